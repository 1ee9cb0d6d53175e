"""Timing, and holding a figure against its target."""

import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

MODEL = Path(__file__).with_name("model.toml")
missed: list[str] = []


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str


def cpu_timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def command(*arguments: object, env: dict[str, str] | None = None) -> Usage:
    """Run `workerplan` as a whole process."""
    start = time.perf_counter()
    child = subprocess.Popen(
        [sys.executable, "-m", "workerplan", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | (env or {}),
    )
    assert child.stdout
    output = child.stdout.read()
    usage: resource.struct_rusage
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0, output
    peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return Usage(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_mb, output)


def hold(name: str, figure: str, target: str, met: bool) -> None:
    print(f"{'ok    ' if met else 'MISSED'} {name}: {figure} (target: {target})", flush=True)
    if not met:
        missed.append(name)
