"""The user's Sidekiq worker, observed through its log. Lines are timed as they arrive."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from loadgen.backends.broker import Held
from loadgen.backends.sidekiq import held_by_sidekiq
from loadgen.children import Command
from loadgen.own.base import Own

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MESSAGE = re.compile(r'(?:: |"msg":")(start|done|fail)(?:"|\s*$)')
_JID = re.compile(r'jid(?:=|":")([\w-]+)')
_CLASS = re.compile(r'class(?:=|":")(\w+(?:::\w+)*)')


class OwnSidekiq(Own):
    default_queue = "default"
    records_from = "the worker logs to standard output at level INFO"

    def worker(self, instance: str) -> Command:
        return replace(super().worker(instance), on_line=lambda line: self._hear(instance, line))

    def task_producer(self) -> dict[str, Any]:
        route = self.app.options | {"class": self.app.task, "queue": self.queue}
        return {"kind": "sidekiq", "routes": {self.app.task: route}}

    def blocked_clients(self) -> int:
        return self.fleet.concurrency

    def held(self) -> Iterator[Held]:
        return held_by_sidekiq(self, "*")

    def _hear(self, instance: str, line: str) -> None:
        line, at = _COLOUR.sub("", line), self.stage.clock.epoch()
        message, jid = _MESSAGE.search(line), _JID.search(line)
        if not (message and jid):
            return
        if message[1] == "start":
            self.saw_start(jid[1], instance, at)
            if name := _CLASS.search(line):
                self.stage.ledger.job(jid[1]).name = name[1]
        else:
            self.saw_end(
                jid[1], instance, "ok" if message[1] == "done" else self._failure(jid[1], instance), at
            )

    def _failure(self, jid: str, instance: str) -> str:
        """By the time that it logs "fail", Sidekiq has put a job that will run again in its retry set."""
        if any(self.redis.zscan_iter("retry", f"*{jid}*", count=1000)):
            return "retry"
        stopping = any(each.name == instance and "sigterm_at" in each.times for each in self.instances)
        dead = any(self.redis.zscan_iter("dead", f"*{jid}*", count=1000)) if stopping else True
        return "failed" if dead else "interrupted"


BACKEND = OwnSidekiq
