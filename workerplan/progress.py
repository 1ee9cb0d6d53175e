"""What long work is doing now. The work announces each stage, and a terminal or a notebook may show it.

A listener stops the work by raising `StoppedError`, and the work then gives the best that it has so far.

    with listening(print), time_limit(60):
        announce("Simulating 2x8")
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str], None]
QUIET_S = 1.5
"""Work that ends sooner shows no progress."""

listeners: list[Listener] = []
estimate_listeners: list[Listener] = []


class StoppedError(Exception):
    """The time is up, or the user has asked for the answer so far."""


def announce(stage: str) -> None:
    """Tell every listener what is being done now."""
    for listener in list(listeners):
        listener(stage)


def announce_estimate(sentence: str) -> None:
    """Give a first answer, ahead of runs that will take a while."""
    for listener in list(estimate_listeners):
        listener(sentence)


@contextmanager
def listening(listener: Listener, to: list[Listener] = listeners) -> Iterator[None]:
    """Have `listener` hear each stage that is announced inside the block."""
    to.append(listener)
    try:
        yield
    finally:
        to.remove(listener)


@contextmanager
def time_limit(seconds: float | None) -> Iterator[None]:
    """Stop this thread's work at its first announcement after so long."""
    ends_at = time.monotonic() + (float("inf") if seconds is None else seconds)
    thread = threading.current_thread()

    def stop_if_late(_stage: str) -> None:
        if threading.current_thread() is thread and time.monotonic() >= ends_at:
            raise StoppedError

    with listening(stop_if_late):
        yield
