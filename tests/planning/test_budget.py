"""A plan that would take long stops early, says what it left undone, and is still right in what it does say."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

import workerplan as wp
from workerplan import progress
from workerplan.planning import planner
from workerplan.planning.search.candidates import Candidates, Setup
from workerplan.planning.search.cheapest import Search
from workerplan.planning.search.fleets import SystemSearch
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.validation import prepare
from workerplan.views.summaries import headline, today_words

STREAM = 'work.arrivals = "10/s"\njob.a.steps = [{ wait = { mean = "1s" } }]\ngoal.wait_p95 = "2s"'

pytestmark = pytest.mark.slow


def test_a_plan_whose_budget_is_spent_still_confirms_its_pick(make, monkeypatch):
    scenario = make(STREAM)
    full = wp.plan(scenario)
    monkeypatch.setattr(planner, "PLAN_STEPS", 1.0)
    hurried = wp.plan(scenario)
    assert full.unfinished == [] and "stopped early" not in full.reason
    assert hurried.recommended.basis == "runs" and hurried.recommended.instances == full.recommended.instances
    assert hurried.unfinished == ["redundant"]
    assert wp.plan(scenario, exhaustive=True).recommended.fleet == full.recommended.fleet


@pytest.mark.parametrize("stages", [0, 3, 10, 20, 30])
def test_a_plan_that_is_stopped_at_any_stage_gives_a_fleet_and_says_whether_it_is_confirmed(make, stages):
    heard = []

    def stop(stage):
        heard.append(stage)
        if len(heard) > stages:
            raise progress.StoppedError

    with progress.listening(stop):
        plan = wp.plan(make(STREAM))
    assert plan.pick.meets_goal and headline(plan).startswith("Run ")
    assert plan.pick.confirmed == ("confirmation" not in plan.unfinished) == plan.to_dict()["confirmed"]
    assert plan.pick.replications >= 33 or not plan.pick.confirmed


def test_a_plan_that_is_stopped_does_not_recommend_what_runs_have_just_rejected(make, monkeypatch):
    def confirm(candidates, setups):
        candidates.evaluation(setups).simulate("firm")
        raise progress.StoppedError

    monkeypatch.setattr(SystemSearch, "cheapest", lambda *_: {"worker": Setup(None, 1, 10)})
    monkeypatch.setattr(Candidates, "confirm", confirm)
    search = Search(prepare(make(STREAM)), SimulationOptions())
    assert search.cheapest(with_ranges=False) is None and not search.is_finished


def test_an_estimate_of_todays_fleet_is_not_worded_as_a_verdict(make):
    assert today_words(wp.predict(make(STREAM), "1x20")).endswith(", meets the goal.")
    assert "probably meets the goal" in today_words(wp.predict(make(STREAM), "1x20", effort="model"))


def test_ctrl_c_gives_the_best_so_far(tmp_path):
    file = Path(__file__).parents[1] / "data/verdicts/estate.toml"
    command = [sys.executable, "-m", "workerplan", "plan", file, "--write", tmp_path / "settings"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            if line.startswith(("Trying", "Simulating")):
                process.send_signal(signal.SIGINT)
                break
        output, _ = process.communicate(timeout=120)
    assert process.returncode == 1 and "Run these 5 fleets" in output and "This is an estimate" in output
    assert not (tmp_path / "settings").exists()
