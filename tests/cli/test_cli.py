"""The commands as scripts outside the project use them."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import workerplan as wp

pytestmark = pytest.mark.slow  # each test starts the command anew

REFERENCE = Path(__file__).parents[2] / "data" / "accuracy" / "nginx-celery"
METRICS = {
    "drain_s",
    "throughput_per_s",
    "wait_mean_s",
    "wait_p95_s",
    "throttled_share",
    "failed_share",
    "attempts_per_job",
}


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, code=0):
        done = subprocess.run(
            [sys.executable, "-m", "workerplan", *map(str, arguments)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
        )
        assert done.returncode == code, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout) if "--json" in arguments and code < 2 else done

    return run


def test_predict_prints_one_prediction_per_fleet(cli, crm_file, tmp_path):
    good, storm = cli(
        "predict",
        crm_file,
        "--fleet",
        "1x14",
        "--fleet",
        "2x8",
        "--replications",
        5,
        "--timeline",
        "t.csv",
        "--json",
    )
    assert (
        good["instances"],
        good["concurrency"],
        good["meets_goal"],
        good["stable"],
        good["replications"],
    ) == (1, 14, True, True, 5)
    assert (storm["meets_goal"], storm["bottleneck"]) == (False, "api")
    assert set(storm["metrics"]) >= METRICS and set(storm["utilisation"]) >= {
        "slots",
        "cpu",
        "memory",
        "api.limits.0",
    }
    assert (
        storm["metrics"]["drain_s"]["low"]
        < storm["metrics"]["drain_s"]["mean"]
        < storm["metrics"]["drain_s"]["high"]
    )
    assert pd.read_csv(tmp_path / "t.csv").groupby("fleet")["oldest_s"].max().min() > 1400


def test_plan_and_check_exit_1_when_the_goal_is_missed(cli, crm_file):
    assert cli("plan", crm_file, "--json")["recommended"]["concurrency"] == 14
    hopeless = cli("plan", crm_file, "--set", "goal.drain_within=10min", "--json", code=1)
    assert hopeless["recommended"] is None and "api" in hopeless["reason"]
    printed = cli(
        "plan", crm_file, "--set", "worker.instances=2", "--set", "worker.concurrency=20", "--details"
    ).stdout
    assert "--concurrency=14" in printed and "Today’s 2x20, for $50 a month, misses the goal" in printed
    assert (
        "meets the goal"
        in cli("check", crm_file, "--set", "worker.instances=2", "--set", "worker.concurrency=7").stdout
    )
    assert "throttled" in cli("check", crm_file, "--set", "worker.concurrency=20", code=1).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("plan", "absent.toml"), "absent.toml: No such file"),
        (("plan", "{}", "--set", "work.bocklog=1"), "Did you mean 'backlog'?"),
        (("plan", "{}", "--set", "nonsense"), "KEY=VALUE"),
        (("predict", "{}", "--fleet", "four"), "is not a fleet"),
        (("predict", "{}", "--fleet", "1x4", "--replications", "0"), "replications must be"),
        (("predict", "{}", "--fleet", "1x4", "--seed", "-1"), "seed -1"),
        (("check", "{}"), "today's fleet is not stated"),
        (("fit", "{}", "-o", "{}"), "would be lost"),
        (("measure", "{}", "--fleet", "1x2", "--seconds", "0"), "length must be"),
    ],
)
def test_bad_input_exits_2_with_one_message(cli, crm_file, arguments, message):
    done = cli(*(argument.format(crm_file) for argument in arguments), code=2)
    assert message in done.stderr and done.stderr.count("\n") == 1 and not done.stdout


@pytest.mark.parametrize("settings", [(), ("--set", "worker.runtime=lease")])
def test_fit_and_predict_a_run_that_workerplan_did_not_record(cli, settings):
    cli("fit", REFERENCE / "scenario.toml", REFERENCE / "calibration", "-o", "fitted.toml", *settings)
    safe, storm = cli("predict", "fitted.toml", "--fleet", "2x3", "--fleet", "2x8", "--json")
    assert safe["metrics"]["drain_s"]["mean"] == pytest.approx(35.0, rel=0.04)
    assert (safe["meets_goal"], storm["meets_goal"]) == (True, False)


def test_import_a_table_and_plan_from_it(cli, tmp_path):
    rows = "".join(f"[bold]x;{1_800_000_000 + n * 2};{1900 + n % 3 * 100}\n" for n in range(300))
    (tmp_path / "jobs.csv").write_text("kind;began;took\n" + rows)
    (tmp_path / "s.toml").write_text('work.backlog = 3000\ngoal.drain_within = "10min"')
    columns = ("--column", "started_at=began", "--column", "duration_ms=took", "--column", "job=kind")
    assert (
        cli("import", "jobs.csv", "--fleet", "1x1", *columns, "-o", "run", "--json")["metrics"]["jobs"] == 300
    )
    assert "never overwritten" in cli("import", "jobs.csv", *columns, "-o", "run", code=2).stderr
    assert "[bold]x" in cli("fit", "s.toml", "run", "-o", "fitted.toml").stdout
    assert cli("plan", "fitted.toml", "--json")["safe_slots"][0] == 11


@pytest.mark.real
def test_measure_never_overwrites_a_run(cli, crm_file, tmp_path):
    arguments = (
        "measure",
        crm_file,
        "--set",
        "worker.runtime=lease",
        "--fleet",
        "1x4",
        "--seconds",
        2,
        "-o",
        "runs",
        "--json",
    )
    paths = [cli(*arguments)[0]["path"] for _ in range(2)]
    assert len(set(paths)) == len(wp.load_runs(tmp_path / "runs")) == 2


def test_a_report_and_a_summary(cli, crm_file, tmp_path):
    for name in ("report.html", "summary.md"):
        cli("report", crm_file, "-o", name)
        assert "concurrency 14" in (tmp_path / name).read_text()
