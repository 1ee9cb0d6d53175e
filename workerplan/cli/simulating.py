"""What the commands that simulate share: progress on standard error, and a Dask cluster if one is named."""

import signal
import sys
import threading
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
WIDTH = 68
ERASE_LINE = "\r\x1b[2K"


class _StatusLine:
    """It is drawn by a thread of its own, since a single stage can take long."""

    def __init__(self) -> None:
        self.stage = "Working"
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True)
        self._thread.start()

    def hear(self, stage: str) -> None:
        self.stage = stage

    def hear_estimate(self, sentence: str) -> None:
        text = "".join(filter(str.isprintable, f"Estimate, not yet confirmed: {sentence}"))
        print(ERASE_LINE * sys.stderr.isatty() + text, file=sys.stderr, flush=True)

    def _draw(self) -> None:
        is_terminal = sys.stderr.isatty()
        started_at = time.monotonic()
        if self._ended.wait(progress.QUIET_S):
            return
        while not self._ended.is_set():
            stage = (
                self.stage
                if len(self.stage) <= WIDTH
                else f"{self.stage[: WIDTH // 2]}…{self.stage[-WIDTH // 2 :]}"
            )
            text = "".join(filter(str.isprintable, f"{stage} ({time.monotonic() - started_at:.0f} s)"))
            print(ERASE_LINE + text if is_terminal else text + "\n", end="", file=sys.stderr, flush=True)
            self._ended.wait(REDRAW_S if is_terminal else LOG_EVERY_S)
        if is_terminal:
            print(ERASE_LINE, end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        self._ended.set()
        self._thread.join()


@contextmanager
def simulating(
    dask: str | None = None, time_limit: float | None = None, can_stop: bool = False
) -> Iterator[Executor | None]:
    """Show progress inside the block. It gives the executor of the scheduler at `dask`, or None for this machine.

    Work that `can_stop` gives its best so far at Ctrl-C.
    """
    with ExitStack() as stack:
        line = _StatusLine()
        stack.callback(line.clear)
        stack.enter_context(progress.listening(line.hear))
        stack.enter_context(progress.listening(line.hear_estimate, progress.estimate_listeners))
        stack.enter_context(progress.time_limit(time_limit))
        if can_stop:
            stack.enter_context(_stopping_on_ctrl_c())
        yield _cluster(dask, stack) if dask else None


@contextmanager
def _stopping_on_ctrl_c() -> Iterator[None]:
    """A second Ctrl-C ends the program at once. So does one before the first run, when there is nothing to give."""
    usual = signal.getsignal(signal.SIGINT)
    pressed = threading.Event()

    def on_ctrl_c(*_: object) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, usual)

    def hear(_stage: str) -> None:
        if pressed.is_set():
            raise progress.StoppedError
        signal.signal(signal.SIGINT, on_ctrl_c)

    try:
        with progress.listening(hear):
            yield
    finally:
        signal.signal(signal.SIGINT, usual)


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
