"""The built wheel, installed away from the checkout."""

import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest

import workerplan as wp

ROOT = Path(__file__).parents[2]
MOST_DRAIN_ERROR = 10
"""Percent. The standard is 4%, and chance adds about 3% to each of the demo's two runs when they are this short."""
BOARD_AND_REPORT = """
import sys, workerplan as wp
plan = wp.plan(wp.load(sys.argv[1]))
board = wp.board(plan)
board.move("crm: limit 1 (calls)", "2/s")
print(board.prediction.meets_goal, wp.estimate(wp.load(wp.example("saas"))).finding)
wp.report(plan, "whole.html", what_ifs=board.what_ifs)
"""


@pytest.mark.real
def test_the_wheel_runs_init_a_notebook_the_board_the_report_and_the_demo(tmp_path, view_file):
    def run(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert "Compiling the simulator" not in done.stderr or "build" in arguments
        return done.stdout

    run("-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    [wheel] = tmp_path.glob(f"*-py3-none-*{platform.machine()}.whl")
    run("-m", "pip", "install", "--no-deps", "--target", "site", wheel)
    assert run("-c", "import workerplan; print(workerplan.__file__)").startswith(str(tmp_path))
    sources = [path for package in ("workerplan", "loadgen") for path in (ROOT / package).rglob("*.*")]
    needed = [path for path in sources if path.suffix in (".rb", ".cjs", ".css", ".html", ".pyi", ".typed")]
    assert [path for path in needed if not (tmp_path / "site" / path.relative_to(ROOT)).is_file()] == []

    run("-m", "workerplan", "init", "project")
    copied = {path.name for path in (tmp_path / "project/notebooks").iterdir()}
    assert copied == {path.name for path in (ROOT / "notebooks").glob("*.ipynb")}
    assert "Run 1 instance × concurrency 14" in run("-m", "workerplan", "plan", "project/scenario.toml")
    run("-m", "workerplan", "notebook", 1, "project/scenario.toml", "-o", "first.html")
    assert "Arithmetic alone suggests 1 instance" in (tmp_path / "first.html").read_text(encoding="utf-8")
    assert run("-c", BOARD_AND_REPORT, view_file("two-fleets")).startswith(
        "False Arithmetic alone suggests prompt"
    )
    whole = (tmp_path / "whole.html").read_text(encoding="utf-8")
    assert "Fixed or autoscaled" in whole and "On screen" in whole

    demo = run("-m", "workerplan", "demo", "-o", "demo", "--seconds", 8)
    assert float(re.search(r"predicted within ([\d.]+)%", demo)[1]) < MOST_DRAIN_ERROR
    assert "A real run of" in (tmp_path / "demo/report.html").read_text(encoding="utf-8")
    _, pick, oversized = sorted(wp.load_runs(tmp_path / "demo/runs"), key=lambda run: run.info.time_zero)
    assert oversized.metrics()["throttled_share"] > 0.2 > pick.metrics()["throttled_share"]
    assert oversized.metrics()["throughput_per_s"] < pick.metrics()["throughput_per_s"]
