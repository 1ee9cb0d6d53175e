"""The process that `workerplan.experiments.launch` starts.

Its order comes on standard input, which then stays open as a lifeline: if the parent goes, so does the run.
Standard output carries one line of JSON for each report to the parent.
"""

import asyncio
import contextlib
import json
import os
import pickle
import signal
import sys
from typing import Any

from loadgen.clock import run_precisely
from loadgen.context import RunContext
from loadgen.supervisor import Supervisor
from workerplan.errors import InputError, RunError
from workerplan.experiments.order import Order

CHECK_PARENT_EVERY_S = 0.5


def carry_out_order() -> int:
    """Carry out the order on standard input, and return the exit code."""
    parent_pid = os.getppid()
    order = pickle.load(sys.stdin.buffer)
    os.set_blocking(sys.stdout.fileno(), False)
    try:
        run_precisely(_supervise(order, parent_pid))
    except (InputError, RunError) as error:
        _tell_parent(error=str(error), bad_input=isinstance(error, InputError))
        return 1
    return 0


async def _supervise(order: Order, parent_pid: int) -> None:
    loop = asyncio.get_running_loop()
    run = RunContext(order)

    def interrupt() -> None:
        loop.remove_reader(sys.stdin)
        run.fail(RunError("The run was interrupted."))

    def check_parent() -> None:  # a fork of the parent can keep its end of the pipe open
        if os.getppid() != parent_pid:
            interrupt()
        loop.call_later(CHECK_PARENT_EVERY_S, check_parent)

    def callback_crashed(_: object, context: dict[str, Any]) -> None:
        if "handle" in context:  # a callback of ours, not a socket's trouble
            run.fail(context["exception"])

    loop.add_reader(sys.stdin, interrupt)
    loop.set_exception_handler(callback_crashed)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        loop.add_signal_handler(number, interrupt)
    check_parent()
    supervisor = Supervisor(
        run,
        on_progress=lambda progress: _tell_parent(progress=progress),
        on_warning=lambda warning: _tell_parent(warning=warning),
    )
    await supervisor.supervise()


def _tell_parent(**report: object) -> None:
    with contextlib.suppress(OSError):  # the parent has gone, or is not reading
        os.write(sys.stdout.fileno(), json.dumps(report).encode() + b"\n")
