"""Every notebook, the board and the report, on three fleets with tenants, children and token limits."""

import re
import shlex

import pytest

import workerplan as wp
from workerplan import progress
from workerplan.scenario.edits import read_settings
from workerplan.views import terminal
from workerplan.views.exporting import NO_SIDE_EFFECTS, execute, find_notebook
from workerplan.views.html import as_text

pytestmark = pytest.mark.slow

# Five minutes of the saas example, in place of its endless days.
FIVE_MINUTES = {
    "work": {"arrivals": "6/s", "duration": "5min", "batches": [{"job": "sync_account", "jobs": 4}]},
    "tenants": {"shares": [0.7, 0.3]},
    "job.sync_account.share": 0,
    "job.sync_account.steps.1.times": 250,
    "goal.drain_within": "4min",
}


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return wp.save(wp.load(wp.example("saas"), FIVE_MINUTES), tmp_path_factory.mktemp("saas") / "small.toml")


@pytest.fixture(scope="module")
def plan(file):
    return wp.plan(wp.load(file))


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (1, "summaries"),
        (2, "this is a simulated sample"),
        (3, "No run is recorded"),
        (4, "the safe range is"),
        (5, "What matters most to this deployment"),
        (6, "a kill of one instance in each fleet"),
        (7, "Today’s deployment misses the goal"),
        (8, "The best fixed fleet"),
    ],
)
def test_each_notebook_answers(file, number, expected):
    parameters = {"SCENARIO": str(file), "BOARD": None}
    notebook = execute(find_notebook(number), parameters | NO_SIDE_EFFECTS)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    texts = [output.data.get("text/plain", "") for output in outputs if "data" in output]
    assert expected in [text for text in texts if text][-1]
    assert not re.search(r"\b(nan|inf)\b", " ".join(texts))


def test_the_board_settles_on_predict_and_its_pin_reaches_the_report(file, plan, tmp_path):
    board = wp.board(plan)
    board.move("Fleet sync: concurrency", 1)
    board.move("llm: mean latency", "12s")
    board.pin("One slot")
    changes = read_settings(shlex.split(board.options)[1::2])
    assert board.prediction.to_dict() == wp.predict(wp.load(file, changes)).to_dict()
    assert "misses the goal" in as_text(board.readout.value)

    page = wp.report(plan, tmp_path / "report.html", what_ifs=board.what_ifs).read_text(encoding="utf-8")
    assert "Run these 3 fleets" in page
    assert "The goal is met in 0 of 1 what-if from the board" in page


@pytest.mark.needs("chromium")
def test_on_a_phone_the_report_stacks_its_tables_and_folds_its_settings(plan, tmp_path, open_offline):
    page = open_offline(wp.report(plan, tmp_path / "report.html"), width=375)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.locator("table.stacks td:last-child").first.bounding_box()["width"] > 300
    command = page.locator("details .setting pre").first
    assert not command.is_visible()
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert "celery" in command.inner_text()


def test_both_systems_of_a_drill_are_drawn_under_the_same_load(plan):
    work = {"arrivals": {"rate": "6/s", "profile": [1, 1, 4], "period": "15min"}, "duration": "15min"}
    scenario = plan.scenario.set({f"work.{key}": value for key, value in work.items()})
    drilled = wp.drills(wp.predict(scenario, effort="quick"))
    for drill in drilled.each.values():
        assert len(drill.at_each_peak) == 2 and drill.stretch.when in drill.detail
        assert drill.after_at_this_peak.stretch.when == drill.stretch.when


def test_the_views_of_a_plan_share_their_predictions(plan):
    today, pick = (each.prediction for each in wp.what_ifs(plan, None).each)
    options = {each.role: each.prediction for each in wp.alternatives(plan).options}
    assert today is options["Today"] and pick is plan.pick

    first = wp.grid(plan, shape=(2, 3))
    stages = []
    with progress.listening(stages.append):
        again = wp.grid(plan, shape=(2, 3))
    assert stages == [] and again.finding == first.finding


@pytest.mark.parametrize(
    ("use", "typed"),
    [
        (lambda file: wp.Study(file, changes={"work.backlg": 5}), "CHANGES: work.backlg"),
        (lambda file: wp.Study(wp.load(file), changes={"work.backlog": "many"}), "CHANGES: work.backlog"),
        (lambda file: wp.Study(file).deployment("2x8"), "FLEET = '2x8'"),
        (lambda file: wp.Study(file).autoscaled("kedda"), "SCALER = 'kedda'"),
    ],
)
def test_an_error_begins_with_what_was_typed(file, use, typed):
    with pytest.raises(wp.InputError, match=f"^{typed}"):
        use(file)


def test_a_fault_in_the_file_is_still_the_files(tmp_path):
    (tmp_path / "bad.toml").write_text("[work]\nbacklg = 5\n")
    with pytest.raises(wp.InputError, match=r"bad\.toml: work\.backlg"):
        wp.Study(tmp_path / "bad.toml", changes={"name": "Other"})
    assert wp.Study(tmp_path / "bad.toml", changes={"work.backlg": None}).stated.work.backlog == 0


@pytest.mark.needs("chromium")
def test_a_plan_fits_one_screen_and_its_report_is_short(plan, tmp_path, open_offline, capsys):
    terminal.show_plan(plan)
    assert len(capsys.readouterr().out.splitlines()) <= 40
    page = open_offline(wp.report(plan, tmp_path / "report.html"))
    page.evaluate("document.querySelectorAll('figure .plot').forEach(plot => plot.remove())")
    assert len(page.inner_text("main").split()) < 1500
