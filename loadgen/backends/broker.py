"""Runtimes on Redis: a private server, or the user's, where only the run's own keys are touched."""

import asyncio
import contextlib
import importlib.util
import secrets
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

from loadgen.backends.base import Backend
from loadgen.children import Command, program
from loadgen.clock import wait_for
from loadgen.server import LOOPBACK, free_port
from workerplan.errors import InputError, RunError

TIMEOUT_S = 5.0


class Held(NamedTuple):
    """A job in Redis: the key that holds it, and what stands for it there."""

    key: str
    member: str
    job_id: str


def require_package(name: str, requirement: str) -> None:
    if importlib.util.find_spec(name) is None:
        raise RunError(f"This run needs the {name} package. Install it with: pip install '{requirement}'")


class OnRedis(Backend):
    redis: Any = None
    url = ""
    _claimed = False

    @abstractmethod
    def check_installed(self) -> None: ...

    @abstractmethod
    def held(self) -> Iterator[Held]:
        """The jobs that are waiting, delayed or unacknowledged."""

    def check_vacant(self) -> None:
        """Refuse a broker on which the run would disturb something."""
        return None

    def clean(self) -> None:
        self.delete(f"{self.prefix}:*")

    async def open(self) -> None:
        self.check_installed()
        require_package("redis", "redis")
        import redis

        self.prefix = f"workerplan-{secrets.token_hex(4)}"
        self.url = self.stage.order.broker or self._start_server()
        try:
            if not self.url.startswith(("redis://", "rediss://")):
                raise ValueError
            self.redis = redis.Redis.from_url(
                self.url,
                decode_responses=True,
                encoding_errors="surrogateescape",
                socket_timeout=TIMEOUT_S,
                retry=None,
            )
        except ValueError:
            raise InputError("The broker should be a Redis URL, such as redis://localhost:6379/1.") from None
        if self.server:
            await wait_for(self._answers, 30)
        try:
            await asyncio.to_thread(self.redis.ping)
            await asyncio.to_thread(self.check_vacant)
        except redis.RedisError as error:
            raise RunError(f"The broker cannot be used: {str(error).rstrip('.')}.") from None
        self._claimed = True

    async def queued(self) -> set[str]:
        return await asyncio.to_thread(lambda: {held.job_id for held in self.held()})

    def cores(self, machine_cores: int) -> float:
        return 1.0

    def close(self) -> None:
        if self._claimed and not self.server:
            import redis

            with contextlib.suppress(redis.ConnectionError, redis.TimeoutError):
                self.clean()

    def keys(self, pattern: str, kind: str | None = None) -> list[str]:
        return list(self.redis.scan_iter(pattern, count=1000, _type=kind))

    def delete(self, pattern: str) -> None:
        keys = self.keys(pattern)
        for first in range(0, len(keys), 1000):
            self.redis.unlink(*keys[first : first + 1000])

    def members(self, *keys: str) -> Iterator[tuple[str, str]]:
        """Each member of these lists and sorted sets, with its key."""
        for key in keys:
            read = {"list": self.redis.lrange, "zset": self.redis.zrange}.get(self.redis.type(key))
            yield from ((key, member) for member in (read(key, 0, -1) if read else ()))

    def priorities(self) -> dict[str, int]:
        """Each class's rank, from 0 for the highest priority."""
        levels = sorted({job.priority for job in self.scenario.job.values()}, reverse=True)
        return {name: levels.index(job.priority) for name, job in self.scenario.job.items()}

    def _start_server(self) -> str:
        install = "sudo apt-get install redis-server (macOS: brew install redis). Or give a broker's URL."
        port = free_port()
        options = ["--bind", LOOPBACK, "--port", str(port), "--save", "", "--appendonly", "no"]
        command = Command([program("redis-server", install), *options])
        self.server = self.stage.children.start("redis-server", command)
        return f"redis://{LOOPBACK}:{port}/0"

    def _answers(self) -> bool:
        import redis

        with contextlib.suppress(redis.ConnectionError):
            return bool(self.redis.ping())
        return False
