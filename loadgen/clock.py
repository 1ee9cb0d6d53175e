"""The run's clock, and an event loop whose timers are finer than a millisecond."""

import asyncio
import select
import selectors
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Clock:
    """Seconds since time zero. Until `start`, time zero is when the clock was made."""

    def __init__(self) -> None:
        self.start()

    def start(self, in_s: float = 0.0) -> None:
        self.time_zero = round(time.time() + in_s, 6)
        self._monotonic_zero = time.monotonic() + in_s
        self.timers, self.slept_s, self.late_s = 0, 0.0, 0.0

    def now(self) -> float:
        return time.monotonic() - self._monotonic_zero

    def epoch(self) -> float:
        return self.time_zero + self.now()

    async def until(self, at: float) -> None:
        await asyncio.sleep(max(0.0, at - self.now()))

    async def sleep(self, seconds: float) -> None:
        """Sleep, and keep count of how late such sleeps end: the sign of a mock that cannot keep up."""
        if seconds > 0:
            due = self.now() + seconds
            await asyncio.sleep(seconds)
            self.timers += 1
            self.slept_s += seconds
            self.late_s += self.now() - due


class _FineSelector(selectors.DefaultSelector):
    """epoll rounds a timeout up to whole milliseconds, which would lengthen every call. `select` does not."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout:
            select.select([self], [], [], timeout)
            timeout = 0
        return super().select(timeout)


def run(main: Coroutine[Any, Any, T]) -> T:
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(_FineSelector())) as runner:
        return runner.run(main)


async def wait_for(done: Callable[[], object], within_s: float) -> bool:
    """Whether `done` came true in time."""
    deadline = time.monotonic() + within_s
    while not done():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True
