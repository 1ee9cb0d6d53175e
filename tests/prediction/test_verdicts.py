"""The rules of an answer, one at a time."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workerplan as wp
from workerplan import progress
from workerplan.models.intervals import ModelError, interval_of
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.full_queue import highest_safe_max
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.validation import prepare

STREAM = 'work.arrivals = "10/s"\njob.a.steps = [{ wait = { mean = "1s" } }]\ngoal.wait_p95 = "2s"'


@given(
    st.lists(st.sampled_from([0.0, 0.0, 0.0, 1e-4, 0.3, 1.0]), min_size=1, max_size=60),
    st.sampled_from(["wait_p95_s", "failed_share", "drain_s", "jobs_lost"]),
)
def test_an_interval_contains_its_mean(values, metric):
    interval = interval_of(metric, np.array(values), ModelError(0.1, 0.1, arriving=True))
    assert 0 <= interval.low <= interval.mean <= interval.high
    assert interval.mean == pytest.approx(np.mean(values))


def test_endless_load_starts_warm_and_a_stated_duration_starts_empty(case):
    endless = wp.predict(case("answers/long-jobs"), "12x253", effort="firm")
    first_hour = wp.predict(case("answers/long-jobs", {"work.duration": "1h"}), "12x253", effort="firm")
    assert endless.utilisation["slots"] > 0.97 and not endless.meets_goal
    assert first_hour.utilisation["slots"] < 0.7 and first_hour.meets_goal
    assert "never stops" in endless.notes[0] and "starts empty" in first_hour.notes[0]


@pytest.mark.parametrize(("fleet", "meets"), [("1x11", False), ("1x14", True)])
def test_doubling_the_horizon_changes_no_verdict(make, fleet, meets):
    scenario = make(STREAM)
    for stretch in (1, 2):
        prediction = Evaluation(
            prepare(scenario), scenario.deployment(fleet), SimulationOptions(stretch=stretch)
        )
        assert prediction.prediction().horizon.measured_s == 3600 * stretch
        assert prediction.prediction().meets_goal == meets


def test_a_goal_is_judged_in_the_worst_window_and_metrics_stay_the_whole_runs(case):
    prediction = wp.predict(case("answers/daily-stall"), "1x3", effort="firm")
    row = prediction.goals[0]
    assert prediction.mean("wait_p95_s") < 0.1 and row.value.mean == pytest.approx(450, rel=0.05)
    assert row.window[0] <= 9 * 3600 < row.window[1] and not prediction.meets_goal
    assert wp.predict(case("answers/daily-stall", {"goal.window": "1day"}), "1x3", effort="firm").meets_goal


def test_a_fleet_on_the_very_edge_is_too_close_to_call(make):
    scenario = make(STREAM, {"work.duration": "3min"})
    edge = wp.predict(scenario, "1x12", seed=5, replications=4000).goals[0].value.high
    at_edge = scenario.set({"goal.wait_p95": f"{edge}s"})
    close = [
        each
        for seed in range(10)
        if (each := wp.predict(at_edge, "1x12", seed=seed, replications=20)).too_close
    ]
    assert len(close) >= 6 and not any(each.meets_goal for each in close)
    assert not wp.predict(scenario.set({"goal.wait_p95": f"{2 * edge}s"}), "1x12").too_close


def test_a_pick_needs_room_for_an_error_in_its_mean_beside_the_allowance(make):
    scenario = make("""
    work = { arrivals = "1/s", batches = [{ jobs = 3000, every = "20min" }] }
    goal.wait_p95 = "1h"
    job.a.steps = [{ wait = { mean = "1s", p95 = "1.5s" } }]
    """)
    wait = wp.predict(scenario, "1x10", replications=34).goals[0].value

    def objections(limit_s):
        limited = scenario.set({"goal.wait_p95": f"{limit_s}s"})
        evaluation = Evaluation(
            prepare(limited), limited.deployment("1x10"), SimulationOptions(replications=34)
        )
        assert evaluation.prediction().meets_goal
        return evaluation.objections("full")

    assert objections(1.002 * wait.high) and not objections(1.05 * wait.high)


def test_failures_that_the_goal_leaves_out_are_said_first(make):
    scenario = make(STREAM, {"job.a.always_fails": "2%", "retry.max_retries": 0})
    check = wp.check(scenario, "1x20")
    assert check.meets_goal and check.prediction.excused_failed_share == pytest.approx(0.02, rel=0.05)
    assert "of jobs fail from always_fails" in wp.plan(scenario, effort="quick").sentences["answer"]
    assert not wp.predict(
        scenario.set({"goal.max_failed": "5%"}), "1x20", effort="quick"
    ).excused_failed_share


def test_a_failure_too_rare_for_the_runs_still_misses_a_goal_of_none(make):
    text = """work.arrivals = "5/s"\nworker.runtime = "celery"\ndownstream.api.timeout = "8s"
    job.a.steps = [{ call = "api", latency = { median = "100ms", p95 = "400ms" } }]"""
    prediction = wp.predict(make(text), "1x8", effort="quick")
    assert prediction.mean("failed_share") == 0
    assert [(miss.cause, miss.resource) for miss in prediction.misses] == [("failed", "api")]
    assert wp.predict(make(text, {"retry.max_retries": 1}), "1x8", effort="quick").meets_goal


def test_a_prediction_knows_how_it_differs_from_the_file(case):
    scenario = case("answers/pace-binds", {"work.backlog": 100}).set({"goal.drain_within": "2h"})
    assert wp.predict(scenario).to_dict()["changes"] == {"work.backlog": 100, "goal.drain_within": "2h"}


def test_long_work_announces_the_time_left(make):
    stages = []
    with progress.listening(stages.append):
        wp.predict(make(STREAM), "1x14", replications=40)
    assert stages[0].endswith("left") and all("1x14" in stage for stage in stages)


SCALED = """
    work.arrivals = "5/s"
    worker = { host = "kubernetes", autoscale = { scaler = "keda", max = 30 } }
    downstream.api.limits = [{ rate = "100/s" }]
    job.a.steps = [{ call = "api", latency = "1s" }]
    goal.wait_p95 = "30s"
"""


@pytest.mark.parametrize(
    ("changes", "safe"),
    [
        ({}, 10),
        ({"host.overlap": "10s"}, 8),
        ({"worker.pace": {"rate": "5/s", "per": "instance"}}, 20),
        ({"downstream.api": {"pool": 5, "connections": 100}}, 16),
    ],
)
def test_a_max_past_the_highest_safe_one_fails_though_todays_load_never_gets_there(make, changes, safe):
    def causes(most):
        scenario = make(SCALED, changes | {"worker.autoscale.max": most})
        return {miss.cause for miss in wp.predict(scenario, "1x10", effort="quick").misses}

    assert causes(safe) == set()
    assert causes(safe + 1) in ({"max"}, {"connections"})


def test_a_fleet_wide_pace_makes_any_max_safe(make):
    assert wp.predict(make(SCALED, {"worker.pace": "90/s"}), "1x10", effort="quick").meets_goal


def test_only_a_plan_can_do_without_a_max(make):
    with pytest.raises(wp.InputError, match="no max"):
        wp.predict(make(SCALED, {"worker.autoscale.max": None}), "1x10")


def test_a_fleet_that_keeps_up_has_its_figures_while_another_falls_behind(make):
    scenario = make("""work.arrivals = "4/s"\nfleet = { x.jobs = ["a"], y.jobs = ["b"] }
    job.a = { steps = [{ wait = "1s" }], goal.wait_p95 = "5s" }
    job.b = { steps = [{ wait = "1s" }], goal.wait_p95 = "5s" }""")
    prediction = wp.predict(scenario, "x=1x8,y=1x1", effort="quick")
    assert {row.job: row.met for row in prediction.goals if row.job} == {"a": True, "b": False}
    assert prediction.classes["a"]["wait_p95_s"].mean < 1 and prediction.classes["b"]["wait_p95_s"] is None


def test_reservations_that_are_refunded_do_not_make_a_queue_unstable(make):
    scenario = make("""work.arrivals = "1.6/s"\ngoal = { wait_p95 = "30s", max_failed = "0.1%" }\nretry.max_retries = 5
    downstream.llm.limits = [{ rate = "80,000/min", burst = 80_000, counts = "cost" }]
    job.a.steps = [{ call = "llm", latency = "20s", cost = 500, reserve = 4096 }]""")
    assert wp.predict(scenario, "1x36", effort="quick").stable


def test_a_rollout_comes_at_any_point_in_a_limits_window(make):
    """Twice the slots for 20 s pass the limit only if most of those seconds fall within one window."""
    scenario = make("""work.backlog = 6000\ngoal = { drain_within = "1h", max_failed = "5%" }
    worker.host = "render"\nhost = { overlap = "20s", boot = "0s" }\nretry.max_retries = 0
    downstream.api.limits = [{ rate = "750/min", algorithm = "fixed-window" }]
    job.a.steps = [{ call = "api", latency = "1s" }]""")
    throttled = wp.predict(scenario, "1x10", replications=40, allowance=False).drills["rollout"]
    assert throttled.metrics["throttled_share"].low == 0 < throttled.metrics["throttled_share"].high


def test_a_bad_run_that_comes_once_in_seven_fails_a_fleet_at_every_seed(make):
    scenario = make("""work.backlog = 1\ngoal.drain_within = "100s"
    job.a.steps = [{ wait = { quantiles = ["1s", "500s"], weights = [6, 1] } }]""")
    for seed in range(8):
        evaluation = Evaluation(prepare(scenario), scenario.deployment("1x1"), SimulationOptions(seed))
        assert evaluation.objections("full")


def test_rare_long_jobs_that_fill_the_slots_one_hour_in_seven_fail_a_pick_at_every_seed(make):
    scenario = make("""work.arrivals = "8/s"\ngoal.wait_p95 = "5s"
    job.short = { share = 0.998, steps = [{ wait = "2s" }] }
    job.export = { share = 0.002, steps = [{ wait = { median = "20min", p95 = "90min" } }] }""")
    for seed in range(5):
        evaluation = Evaluation(prepare(scenario), scenario.deployment("1x54"), SimulationOptions(seed))
        assert evaluation.objections("full")


def test_a_batch_shorter_than_a_window_has_its_own_use(make):
    scenario = make("""work.batches = [{ jobs = 6000, every = "1h" }]\ndownstream.api.limits = [{ rate = "20/s" }]
    job.a.steps = [{ call = "api", latency = "1s" }]""")
    uses = {use.ceiling.key: use for use in wp.predict(scenario, "1x10", effort="quick").uses}
    assert uses["api.limits.0"].share == pytest.approx(6000 / 3600 / 20, rel=0.02)
    assert uses["api.limits.0"].while_draining == pytest.approx(10 / 20, rel=0.02)


def test_a_safe_max_leaves_room_for_another_fleets_batch(make):
    scenario = make("""work.arrivals = "1/s"\ngoal.survive_rollout = false
    worker.host = "kubernetes"\ndownstream.api.limits = [{ rate = "100/s" }]
    fleet = { web = { jobs = ["a"], autoscale = { scaler = "keda", max = 5 } }, bulk.jobs = ["b"] }
    job.a.steps = [{ call = "api", latency = "1s" }]
    job.b = { share = 0, steps = [{ call = "api", latency = "1s" }] }""")
    batched = scenario.set({"work.batches": [{"job": "b", "jobs": 50_000, "every": "1day"}]})
    deployment = scenario.deployment("web=1x10,bulk=6x10")
    safe = [highest_safe_max(prepare(each), deployment, "web").instances for each in (scenario, batched)]
    assert safe == [10, 4]


def test_copies_that_feed_themselves_make_a_queue_unstable(make):
    """A prefetched job waits about as long as the visibility timeout, and every copy makes the others wait longer."""
    scenario = make("""work.arrivals = { rate = "0.0294/s", burstiness = 4 }\nworker.runtime = "celery"
    job.a.steps = [{ wait = { mean = "4340s", sigma = 0.54 } }]\ngoal.wait_p95 = "28h" """)
    assert not wp.predict(scenario, "6x24").stable
    assert wp.predict(scenario.set({"runtime.visibility_timeout": "12h"}), "6x24").meets_goal
