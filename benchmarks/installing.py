"""From `pip install` to a plan, in new environments outside the checkout. It installs the last commit."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import simpy_models
from benchmarks.harness import MODEL, command, cpu_timed, hold

ROOT = Path(__file__).parents[1]
PIP = ("-m", "pip", "--quiet", "--disable-pip-version-check")


def _timed(*arguments: object) -> float:
    started_at = time.perf_counter()
    subprocess.run(list(map(str, arguments)), check=True)
    return time.perf_counter() - started_at


def _from(source: str | Path, name: str, folder: Path, simpy_s: float) -> None:
    python = folder / "bin/python"
    _timed(sys.executable, "-m", "venv", folder)
    install_s = _timed(python, *PIP, "install", "--constraint", ROOT / "constraints.txt", source)
    print(f"       pip install from {name}: {install_s:.0f} s")
    first = command("plan", MODEL, python=python)
    runs = first.cpu_s / simpy_s
    is_met = runs <= 5 and "Compiling" not in first.messages
    hold("  the first plan", f"{first.wall_s:.1f} s; {runs:.1f} SimPy runs", "5 runs, no compiling", is_met)
    later = [command("predict", MODEL, "--fleet", "2x8", python=python) for _ in range(5)]
    runs = statistics.median(each.cpu_s for each in later) / simpy_s
    hold(
        "  a later predict",
        f"{min(each.wall_s for each in later):.2f} s; {runs:.2f} runs",
        "0.8",
        runs <= 0.8,
    )


def main() -> None:
    simpy_s, _ = cpu_timed(lambda: simpy_models.backlog(2, 8))
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        compile_s = _timed(sys.executable, "-m", "workerplan.models.native.building", scratch)
        hold("A compile", f"{compile_s:.1f} s", "25 s", compile_s <= 25)
        _timed(sys.executable, *PIP, "wheel", "--no-deps", "--wheel-dir", scratch, ROOT)
        os.chdir(scratch)  # so that the checkout is not imported
        try:
            _from(next(scratch.glob("*.whl")), "a wheel", scratch / "wheel", simpy_s)
            _from(f"git+{ROOT.as_uri()}", "a git URL", scratch / "git", simpy_s)
        finally:
            os.chdir(ROOT)
