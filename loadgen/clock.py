"""The run's clock, and an event loop whose timers are finer than a millisecond."""

import asyncio
import select
import selectors
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Clock:
    """Seconds since time zero, by the event loop's time. Until `start`, time zero is when it was made."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.start()

    def start(self, in_s: float = 0.0) -> None:
        """Put time zero `in_s` from now."""
        self.time_zero = round(time.time() + in_s, 6)
        self._loop_zero = self._loop.time() + in_s
        self.sleeps = 0
        self.slept_s = 0.0
        self.late_s = 0.0

    def now(self) -> float:
        """Seconds since time zero."""
        return self._loop.time() - self._loop_zero

    def epoch(self) -> float:
        """Seconds since 1970. Unlike the system's clock, it never steps."""
        return self.time_zero + self.now()

    def call_at(self, at: float, callback: Callable[[], object]) -> asyncio.TimerHandle:
        """Call back at a time of the run."""
        return self._loop.call_at(self._loop_zero + at, callback)

    async def until(self, at: float) -> None:
        """Sleep until a time of the run."""
        await asyncio.sleep(max(0.0, at - self.now()))

    async def sleep(self, seconds: float) -> None:
        """Sleep, and keep count of how late such sleeps end: the sign of a mock that cannot keep up."""
        if seconds > 0:
            due = self.now() + seconds
            await asyncio.sleep(seconds)
            self.sleeps += 1
            self.slept_s += seconds
            self.late_s += self.now() - due


class _FineSelector(selectors.DefaultSelector):
    """epoll rounds a timeout up to whole milliseconds, which would lengthen every call. `select` does not."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout:
            select.select([self], [], [], timeout)
            timeout = 0
        return super().select(timeout)


def run_precisely(main: Coroutine[Any, Any, T]) -> T:
    """As `asyncio.run`, with fine timers."""
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(_FineSelector())) as runner:
        return runner.run(main)


async def wait_for(condition: Callable[[], object], within_s: float, every_s: float = 0.02) -> bool:
    """Poll a condition, and return whether it came true in time."""
    deadline = time.monotonic() + within_s
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(every_s)
    return True
