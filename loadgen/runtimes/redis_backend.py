"""Runtimes on Redis: a private server, or the user's, where only the run's own keys are touched."""

import asyncio
import contextlib
import importlib.util
import secrets
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from loadgen.clock import wait_for
from loadgen.network import LOOPBACK, free_port
from loadgen.processes import Command, find_program
from loadgen.runtimes.backend import Backend
from workerplan.errors import InputError, RunError

TIMEOUT_S = 5.0
START_WITHIN_S = 30.0
KEYS_PER_COMMAND = 1000


class QueuedJob(NamedTuple):
    """A job in Redis: the key that holds it, and what stands for it there."""

    key: str
    member: str
    job_id: str


def require_package(name: str, requirement: str) -> None:
    """Raise an error that says how to install a Python package, if it is missing."""
    if importlib.util.find_spec(name) is None:
        raise RunError(f"This run needs the {name} package. Install it with: pip install '{requirement}'")


class RedisBackend(Backend):
    """After `open`, `url` is the server's address, `redis` a client, and `prefix` the start of the run's keys."""

    uses_broker = True
    redis: Any = None
    url = ""
    prefix = ""
    _must_clean = False

    @abstractmethod
    def check_installed(self) -> None:
        """Raise an error that says what to install, if anything is missing."""

    @abstractmethod
    def in_redis(self) -> Iterator[QueuedJob]:
        """The jobs that are waiting, delayed or unacknowledged."""

    @abstractmethod
    def waiting_keys(self) -> list[str]:
        """The lists and sorted sets that hold the jobs that a worker could fetch now."""

    def check_vacant(self) -> None:
        """Refuse a broker on which the run would disturb something."""
        return None

    def clean(self) -> None:
        """Remove what the run put on the user's broker."""
        self.delete(self.keys(f"{self.prefix}:*"))

    @property
    def private(self) -> bool:
        """Whether the server is the run's own."""
        return not self.run.order.broker

    async def open(self) -> None:
        """Connect to the user's server, or start one."""
        self.check_installed()
        require_package("redis", "redis")
        import redis

        self.prefix = f"workerplan-{secrets.token_hex(4)}"
        self.url = self.run.order.broker or self._start_server()
        self.redis = _client(self.url)
        if self.private:
            await wait_for(self._answers, START_WITHIN_S)
        try:
            await asyncio.to_thread(self.redis.ping)
            await asyncio.to_thread(self.check_vacant)
        except redis.RedisError as error:
            raise RunError(f"The broker cannot be used: {str(error).rstrip('.')}.") from None
        self._must_clean = not self.private

    async def queued(self) -> set[str]:
        """The ids of the jobs `in_redis`."""
        return await asyncio.to_thread(lambda: {job.job_id for job in self.in_redis()})

    async def queue_length(self) -> int:
        """The members of the `waiting_keys`."""
        counters = {"list": self.redis.llen, "zset": self.redis.zcard}

        def length(key: str) -> int:
            count = counters.get(self.redis.type(key))
            return count(key) if count else 0

        return await asyncio.to_thread(lambda: sum(map(length, self.waiting_keys())))

    async def close(self) -> None:
        """Clean the user's broker, if it can still be reached."""
        if self._must_clean:
            import redis

            with contextlib.suppress(redis.ConnectionError, redis.TimeoutError):
                self.clean()

    def keys(self, pattern: str, kind: str | None = None) -> list[str]:
        """The keys that match a pattern, and are of this type."""
        return list(self.redis.scan_iter(pattern, count=KEYS_PER_COMMAND, _type=kind))

    def delete(self, keys: Iterable[str]) -> None:
        """Delete any number of keys."""
        keys = list(keys)
        for first in range(0, len(keys), KEYS_PER_COMMAND):
            self.redis.unlink(*keys[first : first + KEYS_PER_COMMAND])

    def members(self, *keys: str) -> Iterator[tuple[str, str]]:
        """Each member of these lists and sorted sets, with its key."""
        readers = {"list": self.redis.lrange, "zset": self.redis.zrange}
        for key in keys:
            if read := readers.get(self.redis.type(key)):
                yield from ((key, member) for member in read(key, 0, -1))

    def priority_ranks(self) -> dict[str, int]:
        """The rank of each of the fleet's classes, from 0 for the highest priority."""
        priorities = {name: self.scenario.job[name].priority for name in self.fleet.jobs}
        levels = sorted(set(priorities.values()), reverse=True)
        return {name: levels.index(priority) for name, priority in priorities.items()}

    def _start_server(self) -> str:
        install = "sudo apt-get install redis-server (macOS: brew install redis). Or give a broker's URL."
        port = free_port()
        options = ["--bind", LOOPBACK, "--port", str(port), "--save", "", "--appendonly", "no"]
        self.run.processes.start("redis-server", Command([find_program("redis-server", install), *options]))
        return f"redis://{LOOPBACK}:{port}/0"

    def _answers(self) -> bool:
        import redis

        with contextlib.suppress(redis.ConnectionError):
            return bool(self.redis.ping())
        return False


def _client(url: str) -> Any:
    import redis

    if url.startswith(("redis://", "rediss://")):
        with contextlib.suppress(ValueError):
            return redis.Redis.from_url(
                url,
                decode_responses=True,
                encoding_errors="surrogateescape",
                socket_timeout=TIMEOUT_S,
                retry=None,
            )
    raise InputError("The broker should be a Redis URL, such as redis://localhost:6379/1.")
