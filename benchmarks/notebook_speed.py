"""How long each notebook takes to run, and how long a slider takes to answer. Run it on a quiet machine."""

import statistics
import tempfile
import time
from pathlib import Path

import workerplan as wp
from workerplan import bundle
from workerplan.views.exporting import execute

NOTEBOOK_TARGET_S, SLIDER_TARGET_S = 20, 0.3


def slider_times_s(example: Path) -> list[float]:
    """From a slider's new value to the new HTML, with each slider moved halfway to each of its ends."""
    sliders, times_s = wp.sliders(wp.load(example)), []
    for control in (control for control in sliders.controls.values() if not control.disabled):
        start = control.value
        for value in {(start + control.min) // 2, (start + control.max) // 2} - {start}:
            began = time.perf_counter()
            control.value = value
            times_s.append(time.perf_counter() - began)
        control.value = start
    return times_s


def main() -> None:
    print(f"Slider, in the kernel (target: {SLIDER_TARGET_S * 1000:.0f} ms)")
    for example in sorted((bundle.data_dir() / "examples").glob("*.toml")):
        times_s = slider_times_s(example)
        median_ms, worst_ms = 1000 * statistics.median(times_s), 1000 * max(times_s)
        verdict = "" if max(times_s) < SLIDER_TARGET_S else "  MISSED"
        print(f"  {example.stem:24} median {median_ms:4.0f} ms, worst {worst_ms:4.0f} ms{verdict}")
    print(f"Notebook, with the kernel's start (target: {NOTEBOOK_TARGET_S} s)")
    with tempfile.TemporaryDirectory() as folder:
        for notebook in sorted(wp.init(folder).glob("notebooks/*.ipynb")):
            began = time.perf_counter()
            execute(notebook, {})
            took_s = time.perf_counter() - began
            print(f"  {notebook.stem:24} {took_s:4.1f} s{'' if took_s < NOTEBOOK_TARGET_S else '  MISSED'}")


if __name__ == "__main__":
    main()
