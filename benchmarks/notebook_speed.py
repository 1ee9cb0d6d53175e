"""How long each notebook takes to run, and how long a slider takes to answer. Run it on a quiet machine."""

import statistics
import tempfile
import time
from pathlib import Path

import workerplan as wp
from benchmarks.harness import hold
from workerplan import bundle
from workerplan.views.exporting import execute

NOTEBOOK_TARGET_S, SLIDER_TARGET_S = 20, 0.3


def slider_times_s(example: Path) -> list[float]:
    """From a slider's new value to the provisional answer, with each moved halfway to each of its ends."""
    board = wp.board(wp.load(example))
    times_s = []
    for row in board.rows.values():
        start = row.slider.value
        for value in {start // 2, (start + row.slider.max) // 2} - {start}:
            began = time.perf_counter()
            row.slider.value = value
            times_s.append(time.perf_counter() - began)
        board.show(list(board.state.fixed)[-1])
    board.background.wait()
    return times_s


def main() -> None:
    for example in sorted((bundle.data_dir() / "examples").glob("*.toml")):
        times_s = slider_times_s(example)
        figure = f"median {1000 * statistics.median(times_s):.0f} ms, worst {1000 * max(times_s):.0f} ms"
        hold(f"A slider on {example.stem}", figure, f"{SLIDER_TARGET_S} s", max(times_s) < SLIDER_TARGET_S)
    with tempfile.TemporaryDirectory() as folder:
        for notebook in sorted(wp.init(folder).glob("notebooks/*.ipynb")):
            began = time.perf_counter()
            execute(notebook, {})
            took_s = time.perf_counter() - began
            hold(notebook.stem, f"{took_s:.1f} s", f"{NOTEBOOK_TARGET_S} s", took_s < NOTEBOOK_TARGET_S)
