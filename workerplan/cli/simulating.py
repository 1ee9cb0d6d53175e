"""What the commands that simulate share: progress on standard error, and a Dask cluster if one is named."""

import sys
import time
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager

from workerplan import progress
from workerplan.errors import InputError, RunError

REDRAW_S = 0.2
LOG_EVERY_S = 10.0
"""Where standard error is not a terminal, each update is a line of a log, so there are few."""
CONNECT_TIMEOUT_S = 10
ERASE_LINE = "\r\x1b[2K"


class _StatusLine:
    def __init__(self) -> None:
        self.is_terminal = sys.stderr.isatty()
        self.started_at = time.monotonic()
        self.due_at = self.started_at + progress.QUIET_S
        self.is_shown = False

    def hear(self, stage: str) -> None:
        now = time.monotonic()
        if now < self.due_at:
            return
        text = "".join(filter(str.isprintable, f"{stage[:68]} ({now - self.started_at:.0f} s)"))
        self.due_at = now + (REDRAW_S if self.is_terminal else LOG_EVERY_S)
        self.is_shown = self.is_terminal
        print(ERASE_LINE + text if self.is_terminal else text + "\n", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self.is_shown:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)


@contextmanager
def simulating(dask: str | None = None) -> Iterator[Executor | None]:
    """Show progress inside the block. It gives the executor of the scheduler at `dask`, or None for this machine."""
    with ExitStack() as stack:
        line = _StatusLine()
        stack.callback(line.clear)
        stack.enter_context(progress.listening(line.hear))
        yield _cluster(dask, stack) if dask else None


def _cluster(address: str, stack: ExitStack) -> Executor:
    try:
        from dask.distributed import Client
    except ImportError:
        raise InputError("--dask needs Dask. Install it with: pip install 'workerplan[dask]'") from None
    try:
        client = stack.enter_context(Client(address, timeout=CONNECT_TIMEOUT_S))
    except (OSError, ValueError) as error:
        raise RunError(f"--dask {address}: no Dask scheduler answers there. {error}") from None
    if not client.nthreads():
        raise RunError(
            f"--dask {address}: the cluster has no workers. Start some, with workerplan installed."
        )
    executor: Executor = client.get_executor(pure=False)
    return executor
