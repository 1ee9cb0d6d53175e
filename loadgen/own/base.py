"""Starting the user's worker, and the guards that keep it away from production.

It gets only the variables that `[app]` lists. Its broker must hold no jobs and have no other workers. Every
downstream is either mocked or declared not to be. One job goes first, and has to succeed and call the mock.
"""

import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import sys
import threading
import uuid
from abc import abstractmethod
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from loadgen.backends.base import Stage
from loadgen.backends.broker import OnRedis
from loadgen.children import Command
from loadgen.clock import wait_for
from loadgen.feed import Feed, Planned
from loadgen.instances import Instance, Instances
from loadgen.ledger import Attempt
from loadgen.mock import Endpoint
from loadgen.own.payloads import read_payloads
from loadgen.server import listen
from workerplan.errors import RunError, suggest

BLOCKING_POPS = ("brpop", "bzpopmin", "brpoplpush", "blmove")


class Own(OnRedis):
    kind = "own"
    default_queue: str | None = None
    records_from: str
    """What a worker must have turned on for its attempts to be seen."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        assert self.scenario.app
        self.app = self.scenario.app
        self.queue = self.app.queue or self.default_queue or ""
        self._endpoints: dict[str, Endpoint] = {}
        self._env = dict(self.app.env)
        self._open: dict[tuple[str, str | None], Attempt] = {}
        self._planned: set[str] = set()
        self.instances: list[Instance] = []

    @abstractmethod
    def task_producer(self) -> dict[str, Any]:
        """The producer for `app.task`."""

    def observe(self) -> None:
        """Begin to listen for the library's events."""
        return None

    def blocked_clients(self) -> int:
        """How many of an idle instance's connections wait for a job."""
        return 1

    def check_installed(self) -> None:
        app, error = self.app, self.scenario.error
        for name in [*app.mock, *app.not_mocked]:
            if name not in self.scenario.downstream:
                raise error(
                    "app", f"there is no [downstream.{name}]. {suggest(name, self.scenario.downstream)}"
                )
        if loose := [name for name in self.scenario.downstream if name not in (*app.mock, *app.not_mocked)]:
            raise error(
                "app",
                f"your worker would call the real {', '.join(loose)}. Add [app.mock.{loose[0]}], "
                "or list it in app.not_mocked if real calls are safe",
            )
        if not self.queue:
            raise error("app.queue", "name the queue that your worker reads")
        if not Path(app.directory).is_dir():
            raise error("app.directory", f"there is no folder {app.directory}")
        if unset := [name for name in app.pass_env if name not in os.environ]:
            raise error("app.pass_env", f"{unset[0]} is not set. Set it, or take it off the list")
        self._env = {name: os.environ[name] for name in app.pass_env} | self._env
        self._payloads = read_payloads(Path(app.directory, app.payloads)) if app.payloads else []
        self._program = self._find(shlex.split(app.command)[0])

    def check_vacant(self) -> None:
        mend = "Leave out the broker to get a private one, or use a Redis database that nothing else does."
        if self._waiting_workers():
            raise RunError(f"Other workers are connected to this broker, and would take the jobs. {mend}")
        if held := next(self.held(), None):
            raise RunError(
                f"The broker's '{held.key}' is not empty, and your worker would run its jobs. {mend}"
            )

    async def open(self) -> None:
        await super().open()
        stage = self.stage
        self._env[self.app.broker_variable] = self.url
        for name, mock in self.app.mock.items():
            endpoint = Endpoint(
                self.scenario, stage.services[name], stage.ledger, stage.clock, stage.order.seed
            )
            if endpoint.latency is None:
                raise self.scenario.error(
                    f"app.mock.{name}.latency", 'say how long a call takes, as in "120ms"'
                )
            self._endpoints[name], self._env[mock.variable] = endpoint, await listen(endpoint.handle)
        if self.app.not_mocked:
            self.notes.append(
                f"Not mocked, so really called and not recorded: {', '.join(self.app.not_mocked)}."
            )
        if self.scenario.event:
            self.notes.append(
                "Your worker cannot wait at a gate: replacements began within about a boot of their time."
            )
        self.observe()

    def worker(self, instance: str) -> Command:
        def fill(text: str) -> str:
            return text.replace("{concurrency}", str(self.fleet.concurrency)).replace("{instance}", instance)

        argv = [self._program, *map(fill, shlex.split(self.app.command)[1:])]
        return Command(argv, {name: fill(value) for name, value in self._env.items()}, self.app.directory)

    def producer(self) -> dict[str, Any]:
        if self.app.enqueue is None:
            return self.task_producer() | {"broker": self.url, "payloads": self._payloads}
        function = {"function": self.app.enqueue, "directory": self.app.directory}
        return function | {
            "kind": "call",
            "env": dict(self.worker("producer").env),
            "payloads": self._payloads,
        }

    def new_job(self, due_s: float) -> Planned:
        self._planned.add(job_id := str(uuid.uuid4()))
        return Planned(job_id, self.app.task or "job", due_s)

    def ours(self) -> set[str]:
        return self._planned | self.stage.ledger.jobs.keys()

    async def try_out(self, instances: Instances, feed: Feed) -> None:
        """Start the fleet and send one job. Then freeze the fleet, so that the backlog can go in."""
        self.instances, began = instances.all, self.stage.clock.now()
        for instance in instances.first:
            instances.boot(instance)
        wanted = len(instances.first) * self.blocked_clients()
        if not await wait_for(lambda: self._waiting_workers() >= wanted, self.app.start_within):
            raise self._stop(
                f"Your worker was not waiting for jobs within {self.app.start_within:g} s. Check that it "
                f"takes its Redis URL from {self.app.broker_variable} and uses the concurrency, "
                "or raise app.start_within."
            )
        instances.boot_s = self.stage.clock.now() - began
        await self._send_one(feed)
        for instance in instances.first:
            assert instance.child
            instance.child.signal_all(signal.SIGSTOP)
            instance.ready = True
        self.stage.ledger.forget()

    def started(self, instance: str) -> None:
        for each in self.instances:
            if each.name == instance and each.child:
                each.child.signal_all(signal.SIGCONT)

    def clean(self) -> None:
        """Take back the run's jobs that are still there."""
        ours = self.ours()
        for key, member, job_id in list(self.held()):
            if job_id in ours:
                self.remove(key, member)

    def remove(self, key: str, member: str) -> None:
        kind = self.redis.type(key)
        if kind == "list":
            self.redis.lrem(key, 1, member)
        else:
            (self.redis.hdel if kind == "hash" else self.redis.zrem)(key, member)

    def saw_start(self, job_id: str, instance: str | None, at: float) -> None:
        self.saw_end(job_id, instance, "interrupted", None)
        ledger = self.stage.ledger
        self._open[job_id, instance] = ledger.start(ledger.job(job_id), instance, at)

    def saw_end(self, job_id: str, instance: str | None, outcome: str, at: float | None) -> None:
        if attempt := self._open.pop((job_id, instance), None):
            self.stage.ledger.end(attempt, outcome, at and max(at, attempt.started_at or at))

    def relay(self, source: Iterable[Any], hear: Callable[[Any], None]) -> None:
        """Read a blocking source in a thread, and hear each item in the event loop."""
        loop = asyncio.get_running_loop()

        def read() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                try:
                    for item in source:
                        loop.call_soon_threadsafe(hear, item)
                except Exception as error:
                    loop.call_soon_threadsafe(
                        self.stage.fail, RunError(f"The broker's events stopped: {error}")
                    )

        threading.Thread(target=read, daemon=True).start()

    async def _send_one(self, feed: Feed) -> None:
        ledger, within_s = self.stage.ledger, self.app.start_within

        def failed() -> bool:
            return any(job.last_outcome not in (None, "ok") for job in ledger.jobs.values())

        def over() -> bool:
            return not feed.unsent and ledger.settled == len(ledger.jobs) and not any(self.held())

        await wait_for(lambda: len(feed.listening) == self.stage.order.processes, 60)
        feed.send([self.new_job(0.0)])
        ended = await wait_for(lambda: failed() or over(), within_s)
        calls = {name: endpoint.calls for name, endpoint in self._endpoints.items()}
        if not any(job.attempts for job in ledger.jobs.values()):
            raise self._stop(
                f"The trial job was not seen to start within {within_s:g} s. Check app.queue and app.task, "
                f"and that {self.records_from}."
            )
        if calls and not any(calls.values()):
            variables = ", ".join(mock.variable for mock in self.app.mock.values())
            raise self._stop(
                "The mock saw no call from the trial job, so no more were sent: your worker may have "
                f"called the real service. Make it take the address from {variables}."
            )
        if failed():
            raise self._stop(
                "The trial job failed. Check app.payloads, and the body that the mock answers with."
            )
        if not ended:
            raise self._stop(f"The trial job did not finish within {within_s:g} s. Raise app.start_within.")
        if silent := [name for name, count in calls.items() if not count]:
            self.notes.append(f"The trial job did not call the mock of: {', '.join(silent)}.")

    def _stop(self, message: str) -> RunError:
        words = (instance.child.last_words(only_errors=True) for instance in self.instances if instance.child)
        return RunError(message + next(filter(None, words), ""))

    def _waiting_workers(self) -> int:
        database = str(self.redis.get_connection_kwargs().get("db", 0))
        return sum(
            each["cmd"] in BLOCKING_POPS and each["db"] == database for each in self.redis.client_list()
        )

    def _find(self, name: str) -> str:
        """Look on the worker's own PATH if it has one, and otherwise beside this Python and on ours."""
        ours = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
        found = shutil.which(
            os.path.join(self.app.directory, name) if "/" in name else name, path=self._env.get("PATH", ours)
        )
        if found is None:
            raise self.scenario.error(
                "app.command", f"there is no program '{name}'. Install it, or give its path"
            )
        return os.path.abspath(found)
