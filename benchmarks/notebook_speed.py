"""How long the notebooks, the board and the report take. Run it on a quiet machine."""

import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import workerplan as wp
from benchmarks.harness import hold
from workerplan import bundle
from workerplan.views.exporting import execute

NOTEBOOK_TARGET_S = 15
SLIDER_TARGET_S = 0.3
REPORT_TARGET = 2
"""As a multiple of the plan alone."""


def slider_times_s(example: Path) -> list[float]:
    """From a slider's new value to the first estimate, with each moved halfway to each of its ends."""
    board = wp.board(wp.predict(wp.load(example), effort="quick"))
    times_s = []
    for row in board.rows.values():
        start = row.slider.value
        for value in {start // 2, (start + row.slider.max) // 2} - {start}:
            began = time.perf_counter()
            row.slider.value = value
            times_s.append(time.perf_counter() - began)
        board.show("Today")
    board.wait()
    return times_s


def cpu_s(*arguments: object) -> float:
    """The CPU time of a whole command."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run([sys.executable, "-m", "workerplan", *map(str, arguments)], capture_output=True)
    assert done.returncode in (0, 1), done.stderr
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for example in sorted((bundle.data_dir() / "examples").glob("*.toml")):
            times_s = slider_times_s(example)
            figure = f"median {1000 * statistics.median(times_s):.0f} ms, worst {1000 * max(times_s):.0f} ms"
            hold(
                f"A slider on {example.stem}", figure, f"{SLIDER_TARGET_S} s", max(times_s) < SLIDER_TARGET_S
            )
            plan_s = cpu_s("plan", example)
            ratio = cpu_s("report", example, "-o", Path(folder) / "report.html") / plan_s
            figure = f"{ratio:.1f}× the plan's {plan_s:.1f} s of CPU"
            hold(f"The report on {example.stem}", figure, f"{REPORT_TARGET}×", ratio <= REPORT_TARGET)
        for notebook in sorted(wp.init(folder).glob("notebooks/*.ipynb")):
            began = time.perf_counter()
            execute(notebook, {})
            took_s = time.perf_counter() - began
            hold(notebook.stem, f"{took_s:.1f} s", f"{NOTEBOOK_TARGET_S} s", took_s < NOTEBOOK_TARGET_S)
