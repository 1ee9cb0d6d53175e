"""`init --from`, and the files that `import`, `fit` and `init` must leave alone."""

import stat
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

import workerplan as wp
from workerplan.cli import app

pytestmark = pytest.mark.slow

DATA = Path(__file__).parents[1] / "data"
TRACED = DATA / "traced"


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def answered(text):
    """The file with each example answer taken up."""
    lines = text.splitlines()
    return "\n".join(line[2:] if line.startswith("# ") and " = " in line else line for line in lines)


def test_traces_and_metrics_become_a_scenario_that_asks_for_the_rest_and_plans(tmp_path):
    done = run("init", tmp_path, "--from", TRACED / "spans.jsonl.gz", TRACED / "prometheus-range.json")
    path = tmp_path / "scenario.toml"
    scenario = wp.load(path)

    assert (set(scenario.job), str(scenario.today), scenario.worker.runtime) == (
        {"sync", "digest"},
        "1x6",
        "celery",
    )
    assert scenario.work.arrivals.rate.per_s == pytest.approx(6, 0.05)
    assert len(wp.load_runs(*scenario.fit.runs)) == 2
    for asked in ("limits of api.example.com", "connections to postgresql", "What must the fleet achieve?"):
        assert asked in done.output and asked in path.read_text()
    assert "The model reproduces the evidence" in done.output
    assert wp.plan(wp.Scenario.from_dict(tomllib.loads(answered(path.read_text())))).recommended


@pytest.mark.parametrize(
    ("file", "asked"), [("celery-exporter.txt", {"work", "downstream"}), ("activejob.log", {"downstream"})]
)
def test_it_asks_for_work_and_calls_only_if_the_evidence_lacks_them(tmp_path, file, asked):
    project = wp.init_from(tmp_path, DATA / "imports" / file, fleet="1x2")
    assert {question.key for question in project.questions} == {*asked, "worker", "goal"}
    assert str(project.scenario.today) == "1x2"


def test_a_name_in_the_evidence_stays_text(tmp_path):
    file = tmp_path / "jobs\n[app]\ncommand = 'x'.csv"
    file.write_text('job,started_at,finished_at\n"a""]\n[app]",0.5,1.5\n')
    assert wp.init_from(tmp_path / "new", file).scenario.app is None


def test_evidence_that_is_refused_leaves_nothing_behind(tmp_path):
    with pytest.raises(wp.InputError, match="no durations"):
        wp.init_from(tmp_path / "new", DATA / "imports" / "taskresult-untracked.csv")
    assert not (tmp_path / "new").exists()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("scenario.toml").write_text(
        '[app]\ncommand = "worker -c {concurrency}"\ntask = "sync"\nenv = { KEY = "SECRET" }\n'
    )
    Path("kept.toml").write_text("")
    Path("kept.toml").chmod(0o444)
    Path("worker.log").write_bytes((DATA / "imports" / "activejob.log").read_bytes())
    wp.import_run("worker.log", output="runs/one")
    Path("runs/one/notes.txt").write_text("mine")
    Path("link.toml").symlink_to("runs/one/attempts.csv")
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "fit scenario.toml runs -o scenario.toml",
        "fit scenario.toml runs -o runs/one/attempts.csv",
        "fit scenario.toml runs -o runs/one/notes.txt",
        "fit scenario.toml runs -o link.toml",
        "fit scenario.toml runs -o kept.toml",
        "import worker.log -o worker.log",
        "import worker.log -o runs/one",
        "import worker.log -o .",
        "init . --from worker.log",
    ],
)
def test_no_output_replaces_an_input_or_a_read_only_file(project, command):
    before = contents(project)
    with pytest.raises(wp.InputError, match=r"would be lost|read-only|already exists"):
        run(*command.split())
    assert contents(project) == before


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o400])
def test_a_fitted_file_with_secrets_is_no_more_readable_than_its_source(project, mode):
    Path("scenario.toml").chmod(mode)
    Path("fitted.toml").write_text("")
    Path("fitted.toml").chmod(0o666)
    done = run("fit", "scenario.toml", "runs", "-o", "fitted.toml", "--json")

    assert "SECRET" in Path("fitted.toml").read_text() and "SECRET" not in done.output
    assert stat.S_IMODE(Path("fitted.toml").stat().st_mode) == 0o600


def test_each_option_goes_to_the_files_that_it_is_for_and_each_library_is_a_fleet(tmp_path):
    table = tmp_path / "jobs.csv"
    table.write_text("job,began,duration_s\nsync,1800000000.5,2\n")
    files = [TRACED / "spans.jsonl.gz", DATA / "imports" / "idle-delay.json", table]
    project = wp.init_from(tmp_path / "new", files, sampled="50%", columns={"started_at": "began"})
    fleets = project.scenario.fleets

    assert [bool(run.info.sampled) for run in project.runs] == [True, False, False]
    assert {fleet.worker.runtime: set(fleet.jobs) for fleet in fleets.values()} == {
        "celery": {"sync", "digest"},
        "bullmq": {"step"},
    }
    assert project.scenario.work.arrivals.rate.per_s == pytest.approx(12.2, 0.05)
