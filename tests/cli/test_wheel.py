"""The built wheel, installed away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import workerplan as wp

ROOT = Path(__file__).parents[2]


@pytest.mark.real
def test_the_wheel_runs_init_a_notebook_and_the_demo(tmp_path):
    def run(*arguments):
        env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, *map(str, arguments)], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    run("-m", "pip", "install", "--no-deps", "--target", "site", *tmp_path.glob("*.whl"))
    assert run("-c", "import workerplan; print(workerplan.__file__)").startswith(str(tmp_path))
    shims = {
        path.relative_to(ROOT) for path in (ROOT / "loadgen").rglob("*") if path.suffix in (".rb", ".cjs")
    }
    assert shims and all((tmp_path / "site" / shim).is_file() for shim in shims)

    run("-m", "workerplan", "init", "project")
    assert "Run " in run("-m", "workerplan", "plan", "project/scenario.toml")
    run(
        "-m",
        "workerplan",
        "notebook",
        min((tmp_path / "project/notebooks").glob("*.ipynb")),
        "-o",
        "first.html",
    )

    assert "predicted within" in run("-m", "workerplan", "demo", "-o", "demo", "--seconds", 8)
    assert (tmp_path / "demo/report.html").stat().st_size > 100_000
    _, pick, oversized = sorted(wp.load_runs(tmp_path / "demo/runs"), key=lambda run: run.info.time_zero)
    assert oversized.metrics()["throttled_share"] > 0.2 > pick.metrics()["throttled_share"]
    assert oversized.metrics()["throughput_per_s"] < pick.metrics()["throughput_per_s"]
