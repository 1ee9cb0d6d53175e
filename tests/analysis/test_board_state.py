"""The board keeps a plan's advice apart from the user's moves, and a saved what-if keeps its meaning."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import workerplan as wp
from workerplan.analysis.board.pins import Pin
from workerplan.analysis.board.state import BoardState
from workerplan.analysis.board.systems import System
from workerplan.scenario.changes import differences

SCENARIO = """
name = "Orders"
[work]
arrivals = "4/s"
duration = "5min"
[worker]
runtime = "celery"
instances = 1
concurrency = 8
[downstream.api]
limits = ["10/s", "50000/day"]
[downstream.db]
pool = 8
[job.order]
steps = [{ call = "db", latency = "20ms" }, { call = "api", latency = "500ms" }]
[goal]
wait_p95 = "20s"
"""
# Enough slots for the slow jobs let the fast ones overrun the API, so the plan caps those.
NEEDS_A_CAP = {
    "work": {"backlog": 1500},
    "worker": {"runtime": "celery"},
    "retry": {"max_retries": 0},
    "downstream": {"api": {"limits": [{"rate": "10/s", "burst": 10}]}},
    "job": {
        "call": {"share": 0.9, "priority": 1, "steps": [{"call": "api", "latency": "500ms"}]},
        "slow": {"share": 0.1, "steps": [{"wait": "20s"}]},
    },
    "goal": {"drain_within": "4min"},
}


@pytest.fixture
def file(tmp_path):
    (tmp_path / "orders.toml").write_text(SCENARIO)
    return tmp_path / "orders.toml"


def opened(file, changes=None, runs=()):
    scenario = wp.Study(file, runs, changes).scenario
    return BoardState(wp.predict(scenario, effort="quick"), file.with_name("board.json"))


def saved_pins(file):
    [board] = json.loads(file.with_name("board.json").read_text())["boards"].values()
    return board["pinned"]


def rate(system):
    return str(system.scenario.work.arrivals.rate)


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def advise(state, changes):
    pick = wp.predict(state.stated.set(changes), effort="quick")
    state.show(System.of(pick, state.stated))


def test_planning_again_drops_the_advice_and_keeps_the_moves_even_after_reopening(file):
    state = opened(file)
    advise(state, {"job.order.max_running": 3, "downstream.db.pool": 2, "worker.pace": "5/s"})
    state.move("Load: jobs arriving", "8/s")
    state.move("db: pool per instance", 5)
    for each in (state, opened(file)):
        assert each.scenario.job["order"].max_running == 3
        assert differences(each.stated, each.question) == {
            "work.arrivals.rate": "8/s",
            "downstream.db.pool": 5,
        }


def test_the_controls_follow_a_pace_that_comes_and_goes(file):
    board = wp.board(wp.predict(wp.load(file), effort="quick"))
    board.wait()
    advise(board.state, {"worker.pace": "5/s"})
    board.pin("Paced")
    assert board.rows["Fleet: pace (job starts)"].box.value == "5/s"
    board.show("Today")
    assert board.changes == {} and "Fleet: pace (job starts)" not in board.rows


def test_a_cap_that_the_plan_added_limits_neither_growth_nor_the_next_plan():
    plan = wp.plan(wp.Scenario.from_dict(NEEDS_A_CAP), effort="quick")
    assert plan.pick.scenario.job["call"].max_running
    assert plan.final.limit_to_growth.resource == "api"
    board = wp.board(plan)
    board.move("api: limit (calls)", "100/s")
    board.move("Load: backlog (jobs)", 4500)
    board.plan_again()
    assert board.prediction.meets_goal
    assert board.scenario.work.backlog == 4500


def test_a_saved_what_if_follows_its_step_and_its_limit(file):
    state = opened(file)
    state.move("api: mean latency", "900ms")
    state.move("api: limit 1 (calls)", "5/s")
    state.pin("Slow")
    edit(file, "steps = [", 'steps = [{ cpu = "5ms" }, ')
    edit(file, "limits = [", "limits = [{ in_flight = 9 }, ")
    state = opened(file)
    assert state.changes == {"job.order.steps.2.latency": "900ms", "downstream.api.limits.1.rate": "5/s"}
    assert state.name_on_screen == "Slow"


def test_a_saved_what_if_outlives_a_new_latency_but_not_a_new_downstream_for_its_step(file):
    state = opened(file)
    state.move("db: mean latency", "90ms")
    state.pin("Slow")
    edit(file, "20ms", "30ms")
    assert opened(file).changes == {"job.order.steps.0.latency": "90ms"}
    edit(file, 'call = "db"', 'call = "api"')
    state = opened(file)
    assert state.changes == {} and state.on_screen is state.start
    assert "“Slow” no longer fits" in state.left_out[0]


def test_pins_outlive_a_new_name_and_another_scenario_is_told_that_it_has_none(file):
    state = opened(file)
    state.move("Load: jobs arriving", "5/s")
    state.pin("Busy")
    edit(file, "Orders", "Checkout")
    assert list(opened(file).pinned) == ["Busy"]
    other = file.rename(file.with_name("other.toml"))
    what_ifs = wp.what_ifs(wp.predict(wp.load(other), effort="quick"), file.with_name("board.json"))
    assert what_ifs.own == [] and "only for other scenarios" in what_ifs.detail


def test_a_file_of_bare_changes_still_opens(file):
    board = {"on_screen": {"worker.concurrency": 6}, "pinned": {"Busy": {"work.arrivals.rate": "5/s"}}}
    file.with_name("board.json").write_text(json.dumps({"boards": {"orders.toml: Orders": board}}))
    state = opened(file)
    assert state.changes == {"worker.concurrency": 6} and list(state.pinned) == ["Busy"]


def test_a_pin_is_not_rewritten_by_a_board_that_has_its_change_already(file):
    state = opened(file)
    state.move("Load: jobs arriving", "8/s")
    state.pin("Double")
    as_pinned = saved_pins(file)
    opened(file, {"work.arrivals.rate": "8/s"}).move("Fleet: concurrency", 5)
    assert saved_pins(file) == as_pinned
    assert rate(opened(file).pinned["Double"]) == "8/s"


@pytest.mark.parametrize("source", ["file", "fit", "no file"])
def test_a_pin_and_the_screen_are_the_same_system_under_any_changes(file, source):
    runs = []
    if source == "fit":
        rows = (f"order,{1.7e9 + n / 3},{1.7e9 + n / 3 + 0.6 + n % 5 / 50}\n" for n in range(200))
        file.with_name("jobs.csv").write_text("job,started_at,finished_at\n" + "".join(rows))
        runs = [wp.import_run(file.with_name("jobs.csv"), output=file.with_name("run"), fleet="1x8")]
    stated = wp.Scenario.from_dict(wp.load(file).to_dict()) if source == "no file" else file

    def under(changes):
        scenario = wp.Study(stated, runs, changes).scenario
        return BoardState(wp.predict(scenario, effort="quick"), file.with_name("board.json"))

    state = under({"goal.wait_p95": "9s", "downstream.api.pool": 3, "name": "Mine"})
    state.move("Fleet: concurrency", 5)
    state.pin("Five")
    assert not any(key.startswith("job.") for key in saved_pins(file)["Five"]["changes"])
    for changes in ({}, {"downstream.db.pool": 1, "goal.wait_p95": "1min"}):
        reopened = under(changes)
        assert differences(reopened.pinned["Five"].scenario, state.scenario) == {}
        assert differences(reopened.scenario, state.scenario) == {}
        assert sorted(reopened.unused_changes) == sorted(changes)


def test_a_saved_pin_that_adds_a_downstream_which_no_job_calls_still_opens(file):
    pin = Pin(changes={"downstream.cache.pool": 3}, new_downstreams=["cache"])
    assert System.reopened(pin, wp.load(file)).scenario.downstream["cache"].pool == 3


def test_a_pin_follows_an_edit_of_a_sketch(tmp_path):
    def sketched(backlog):
        start = wp.predict(wp.sketch(backlog=backlog, within="1min"), "1x4", effort="quick")
        return BoardState(start, tmp_path / "board.json")

    sketched(100).pin("Four")
    assert sketched(200).pinned["Four"].scenario.work.backlog == 200


def test_two_boards_on_one_file_keep_and_see_each_others_pins(file):
    first, second = opened(file), opened(file)
    first.pin("Mine")
    second.move("Fleet: concurrency", 5)
    assert list(saved_pins(file)) == list(second.pinned) == ["Mine"]
    second.unpin("Mine")
    first.move("Fleet: concurrency", 6)
    assert saved_pins(file) == first.pinned == {}

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda state: [state.pin() for _ in range(20)], (first, second)))
    assert len(saved_pins(file)) == 40


def test_unpinning_and_replacing_are_undone_even_after_reopening(file):
    state = opened(file)
    for name, value in (("A", "5/s"), ("B", "6/s"), ("A", "7/s")):
        state.move("Load: jobs arriving", value)
        state.pin(name)
    state.unpin("B")
    state = opened(file)
    assert [state.undo(), state.undo()] == ["B", "A"]
    assert {name: rate(system) for name, system in state.pinned.items()} == {"A": "5/s", "B": "6/s"}
    assert state.name_on_screen == "On screen" and rate(state.on_screen) == "7/s"
    state.undo()
    assert rate(state.pinned["A"]) == "7/s"


def test_a_board_whose_file_cannot_be_written_does_not_change(file):
    state = opened(file)
    state.pin("Kept")
    file.with_name("board.json").chmod(0o444)
    for action in (lambda: state.move("Fleet: concurrency", 5), lambda: state.unpin("Kept"), state.pin):
        with pytest.raises(wp.InputError, match="read-only"):
            action()
    assert state.changes == {} and list(state.pinned) == ["Kept"]


def test_a_share_needs_its_sign_unless_it_is_clear(file):
    state = opened(file)
    for unclear in ("1", 1, "0.5"):
        with pytest.raises(wp.InputError, match="as in 1%"):
            state.move("api: errors", unclear)
    for clear, share in (("1%", 0.01), (0.05, 0.05), ("0", 0)):
        state.move("api: errors", clear)
        assert state.scenario.downstream["api"].error_rate == share
