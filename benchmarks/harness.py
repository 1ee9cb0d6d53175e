"""Timing, and holding a figure against its target."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

MODEL = Path(__file__).with_name("model.toml")
missed: list[str] = []
_METER = """
import os, sys
_, status, used = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status))
"""


class Usage(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    output: str
    messages: str


def cpu_timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.process_time()
    result = work()
    return time.process_time() - start, result


def command(*arguments: object, python: Path | str = sys.executable) -> Usage:
    """Run `workerplan` as a whole process. A small one starts it, since a child inherits its parent's peak."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-S", "-c", _METER, str(python), "-m", "workerplan", *map(str, arguments)],
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 1), done.stderr  # 1 is a goal that is missed
    output, _, usage = done.stdout.rstrip().rpartition("\n")
    cpu_s, peak = map(float, usage.split())
    return Usage(
        time.perf_counter() - start,
        cpu_s,
        peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
        output,
        done.stderr,
    )


def hold(name: str, figure: str, target: str, met: bool) -> None:
    print(f"{'ok    ' if met else 'MISSED'} {name}: {figure} (target: {target})", flush=True)
    if not met:
        missed.append(name)
