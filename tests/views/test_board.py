import json
import shlex
import threading

import pytest

import workerplan as wp
from workerplan.analysis.timelines import AVERAGED
from workerplan.progress import announce
from workerplan.scenario.edits import read_settings
from workerplan.views.html import as_text
from workerplan.views.whatif_board import widget

pytestmark = pytest.mark.slow

# Every kind of control, on a load that is quick to simulate.
EVERYTHING = """
name = "Every control"
[work]
backlog = 200
arrivals = "5/s"
batches = [{ jobs = 50, at = "20s" }]
duration = "1min"
[worker]
runtime = "celery"
instances = 2
concurrency = 4
pace = "6/s"
[downstream.api]
limits = ["20/s", { in_flight = 6 }, { rate = "900,000/min", counts = "cost" }]
[downstream.db]
connections = 12
pool = 3
[job."shop.charge"]
steps = [
  { cpu = "10ms" },
  { call = "api", latency = { median = "200ms", p95 = "500ms" }, cost = 300 },
  { call = "db", latency = "40ms" },
]
[goal]
wait_p95 = "30s"
"""


def as_the_command_line_would(file, board):
    settings = [word for word in shlex.split(board.options) if word != "--set"]
    return wp.predict(wp.load(file, read_settings(settings)))


@pytest.fixture
def file(tmp_path):
    (tmp_path / "scenario.toml").write_text(EVERYTHING)
    return tmp_path / "scenario.toml"


@pytest.fixture
def board(file):
    return wp.board(wp.predict(wp.load(file)), file.with_name("board.json"))


def test_every_control_settles_on_what_predict_says_with_the_options_that_it_offers(file, board):
    assert {"api: limit 3 (tokens)", "db: mean latency", "Fleet: pace (job starts)"} <= set(board.rows)
    for name, row in board.rows.items():
        board.show("Today")
        row.slider.value = row.slider.value - 1 if row.slider.value else 3
        assert board.options, name
        assert row.box.value == row.control.stops[row.slider.value], name
        assert board.prediction.to_dict() == as_the_command_line_would(file, board).to_dict(), name
        assert ">estimate<" not in board.readout.value


def test_the_options_carry_the_seed(file):
    board = wp.board(wp.predict(wp.load(file), seed=7))
    board.move("Fleet: concurrency", 5)
    assert board.options == "--set worker.concurrency=5 --seed 7"
    assert board.prediction.goals == wp.predict(wp.load(file), "2x5", seed=7).goals


def test_a_timeline_from_the_fluid_model_is_marked_as_averages(board):
    assert AVERAGED not in board.readout.value
    scenario = wp.sketch(arrivals="500/s", latency="100ms").set({"work.duration": "2h"})
    simulated, estimated = (wp.timeline(scenario, "8x10", points=48, most_steps=most) for most in (1e9, 0))
    assert estimated.averaged.all() and not simulated.averaged.any()
    assert estimated["api.calls_per_s"].median() == pytest.approx(simulated["api.calls_per_s"].median(), 0.02)
    assert AVERAGED in wp.board(wp.predict(scenario, "8x10", effort="quick")).readout.value


def test_a_slower_api_leaves_the_database_alone(view_file):
    board = wp.board(wp.predict(wp.load(view_file("shop"), {"work.duration": "1min"})))
    mean_ms = float(board.rows["api: mean latency"].box.value.removesuffix("ms"))
    board.move("api: mean latency", f"{2 * mean_ms}ms")
    assert board.changes == {
        "work.duration": "1min",
        "job.charge.steps.1.latency": {"median": "600ms", "p95": "1.4s"},
        "job.report.steps.2.latency": {"median": "600ms", "p95": "1.4s"},
    }


def test_the_first_answer_is_marked_as_an_estimate(board):
    seen = []
    board.readout.observe(lambda change: seen.append(">estimate<" in change.new), "value")
    board.move("Fleet: concurrency", 1)
    assert not board.prediction.meets_goal
    assert seen[0] and not seen[-1]


def test_a_miss_that_no_goal_measures_is_still_a_marked_row(board):
    board.move("Fleet: concurrency", 200)
    assert not board.prediction.meets_goal
    assert "Out of memory" in as_text(board.readout.value)


def test_a_bad_value_is_named_and_changes_nothing(board):
    board.rows["api: limit 1 (calls)"].box.value = "fast"
    assert as_text(board.message.value).startswith("“api: limit 1 (calls)” cannot be fast")
    assert board.rows["api: limit 1 (calls)"].box.value == "20/s"
    assert board.changes == {}


def test_pins_and_the_screen_outlive_the_kernel_and_reach_the_summary(file, board):
    board.move("api: limit 1 (calls)", "2/s")
    board.pin("<b>Throttled")
    board.move("Load: jobs arriving", "7/s")
    changes = board.changes

    plan = wp.plan(wp.load(file))
    assert wp.board(plan, file.with_name("board.json")).changes == changes
    what_ifs = wp.what_ifs(plan, file.with_name("board.json"))
    assert [each.name for each in what_ifs.each] == ["Today", "The pick", "<b>Throttled", "On screen"]
    assert "&lt;b&gt;Throttled" in wp.summary(plan, what_ifs=what_ifs)
    assert "<b>Throttled" not in board.comparison.value
    saved = wp.load(board.save(file.with_name("saved.toml")))
    assert wp.predict(saved).goals == board.prediction.goals
    for taken in (file, file.with_name("board.json")):
        with pytest.raises(wp.InputError, match="already exists"):
            board.save(taken)


def test_a_pin_that_no_longer_fits_is_kept_and_a_foreign_file_is_left_alone(file, board):
    board.move("api: limit 3 (tokens)", "5000/min")
    board.pin("Few tokens")
    file.write_text(EVERYTHING.replace(', { rate = "900,000/min", counts = "cost" }', ""))
    reopened = wp.board(wp.predict(wp.load(file)), file.with_name("board.json"))
    assert "no longer fits" in reopened.message.value
    reopened.pin("Another")
    assert "Few tokens" in file.with_name("board.json").read_text()
    reopened.wait()

    file.with_name("other.json").write_text(json.dumps({"mine": 1}))
    with pytest.raises(wp.InputError, match="not a saved what-if board"):
        wp.board(board.prediction, file.with_name("other.json"))


def test_a_pin_for_a_downstream_that_was_renamed_gets_no_verdict(file, board):
    board.move("db: errors", "30%")
    board.pin("Flaky")
    board.pin("Flaky")
    assert "replaced" in board.message.value
    file.write_text(EVERYTHING.replace('"db"', '"store"').replace("downstream.db", "downstream.store"))
    what_ifs = wp.what_ifs(wp.predict(wp.load(file)), file.with_name("board.json"))
    assert what_ifs.own == [] and "“Flaky” no longer fits" in what_ifs.detail


def test_planning_again_finds_a_fleet_for_what_is_on_screen(board):
    board.move("Fleet: concurrency", 1)
    board.move("db: mean latency", "200ms")
    assert not board.prediction.meets_goal
    board.plan_again()
    assert board.prediction.meets_goal
    assert board.rows["db: mean latency"].box.value == "200ms"


@pytest.fixture
def released(monkeypatch):
    """The board's plans and reports stay under way until this is set."""
    event = threading.Event()

    def held(work):
        def run(*arguments, **options):
            while not event.wait(0.01):
                announce("Held")
            return work(*arguments, **options)

        return run

    monkeypatch.setattr(widget, "plan", held(wp.plan))
    monkeypatch.setattr(widget, "report", held(wp.report))
    yield event
    event.set()


def test_the_name_that_was_chosen_is_the_one_that_is_unpinned(board):
    board.move("Fleet: concurrency", 5)
    board.pin("First")
    board.pin("Second")
    board.chooser.value = "First"
    board.unpin(board.chooser.value)
    assert [each.name for each in board.what_ifs.own] == ["Second"]
    board.undo()
    assert {each.name for each in board.what_ifs.own} == {"First", "Second"}


def test_a_pin_during_plan_again_is_of_the_new_fleet(board, released):
    board.move("Fleet: concurrency", 1)
    board.plan_again()
    threading.Timer(0.2, released.set).start()
    board.pin("Replanned")
    [pinned] = board.what_ifs.own
    assert pinned.name == "Replanned" and pinned.prediction.meets_goal


def test_nothing_is_pinned_if_plan_again_finds_no_fleet(board, released):
    board.move("api: limit 1 (calls)", "1/s")
    board.plan_again()
    threading.Timer(0.2, released.set).start()
    with pytest.raises(wp.InputError, match="no new fleet, so nothing was pinned"):
        board.pin("Replanned")
    assert board.state.pinned == {}


def test_a_move_stops_plan_again_and_the_board_goes_on_saying_so(board, released):
    board.plan_again()
    board.move("Fleet: concurrency", 1)
    released.set()
    board.move("Fleet: retries", 1)
    assert board.changes == {"worker.concurrency": 1, "retry.max_retries": 1}
    assert "Plan again was stopped, because you moved “Fleet: concurrency”" in as_text(board.message.value)


def test_a_report_is_written_as_it_was_asked_for_whatever_is_done_meanwhile(board, released, tmp_path):
    board.pin("Pinned first")
    board.report(tmp_path / "summary.md")
    board.move("Fleet: concurrency", 1)
    board.pin("Pinned later")
    released.set()
    assert board.changes
    summary = (tmp_path / "summary.md").read_text()
    assert "Pinned first" in summary and "Pinned later" not in summary

    board.report(tmp_path / "report.pdf")
    board.move("Fleet: concurrency", 2)
    assert board.changes and "The report was not written" in board.message.value


def press(board, text):
    rows = (row for row in board.widget.children if "wp-buttons" in row._dom_classes)
    next(each for row in rows for each in row.children if each.description == text).click()


def test_a_button_does_not_act_on_the_old_value_of_a_box_that_it_has_just_left(board):
    board.pin_name.value = "Black Friday"
    next(row for name, row in board.rows.items() if "jobs arriving" in name).box.value = "80"
    press(board, "Pin")
    assert not board.state.pinned
    assert "cannot be 80" in board.message.value and "“Pin” did nothing" in board.message.value
    press(board, "Pin")
    assert list(board.state.pinned) == ["Black Friday"]
    board.wait()


def test_the_board_says_when_its_scenarios_file_has_changed(file, board):
    board.pin("Before")
    assert "has changed" not in board.message.value
    file.write_text(EVERYTHING.replace("backlog = 200", "backlog = 400"))
    board.pin("After")
    assert "file has changed" in board.message.value
    board.wait()


def test_files_of_one_name_in_two_folders_keep_their_own_pins_and_reports(tmp_path, monkeypatch):
    def opened(folder):
        return wp.board(wp.predict(wp.load(tmp_path / folder / "scenario.toml")), tmp_path / "board.json")

    for folder in ("eu", "us", "notebooks"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "scenario.toml").write_text(EVERYTHING)
    monkeypatch.chdir(tmp_path / "notebooks")
    for folder in ("eu", "us"):
        board = opened(folder)
        board.pin(folder)
        board.wait()
        assert list(board.state.pinned) == [folder]
        assert widget._report_path(board.state.stated.file).name == f"{folder}-scenario-report.html"
    (tmp_path / "eu").rename(tmp_path / "europe")
    assert list(opened("europe").state.pinned) == ["eu"]
