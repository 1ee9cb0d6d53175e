"""What long work is doing now. The work announces each stage, and a terminal or a notebook may show it.

with listening(print):
    announce("Simulating 2x8")
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Listener = Callable[[str], None]
QUIET_S = 1.5
"""Work that ends sooner shows no progress."""

listeners: list[Listener] = []


def announce(stage: str) -> None:
    """Tell every listener what is being done now."""
    for listener in listeners:
        listener(stage)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Have `listener` hear each stage that is announced inside the block."""
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)
