from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pandas as pd
import pytest

import workerplan as wp
from workerplan.runs import RunInfo
from workerplan.scenario.variants import with_load
from workerplan.views.pages import blocks

# Jobs of 0.5 s. The deadline needs 10 a second, so 5 slots; the API allows 20 a second, so 10 slots.
SIMPLE = {"backlog": 6000, "within": "10min", "calls": 2, "latency": "250ms", "limit": "40/s"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plan():
    return wp.plan(wp.sketch(**SIMPLE).set({"worker.instances": 2, "worker.concurrency": 8}))


def test_the_estimate_lies_between_littles_floor_and_the_limits_ceiling():
    result = wp.estimate(wp.sketch(**SIMPLE))
    assert result.frame().set_index("step").result[["The floor", "A ceiling"]].tolist() == [
        "5 slots",
        "10 slots",
    ]
    assert result.fleet == (1, 7)
    assert wp.estimate(wp.sketch(**SIMPLE | {"within": "4min"})).fleet is None


def test_the_estimate_for_a_stream_leaves_room_for_waits_and_cpu():
    assert wp.estimate(wp.sketch(arrivals="16/s", latency="1s")).fleets["worker"].least_slots == 20
    patient, hasty = (wp.sketch(arrivals="16/s", latency="1s", wait_p95=wait) for wait in ("5s", "10ms"))
    assert (
        16
        < wp.estimate(patient).fleets["worker"].least_slots
        < wp.estimate(hasty).fleets["worker"].least_slots
    )
    assert wp.estimate(wp.sketch(arrivals="30/s", cpu="100ms")).fleet.instances == 4


def test_the_map_and_the_cliff_agree_with_the_plan(plan):
    least, most = plan.choice.safe_slots
    row = wp.grid(plan).frame().query("instances == 1")
    assert (row.meets_goal & ~row.marginal).tolist() == row.concurrency.between(least, most).tolist()
    cliff = wp.cliff(plan)
    assert cliff.holds == (least, most)
    assert cliff.frame().failed_share.iloc[-1] > 0.1


def test_a_sweep_is_the_same_on_an_executor(plan):
    with ThreadPoolExecutor(2) as pool:
        pd.testing.assert_frame_equal(wp.cliff(plan, executor=pool).frame(), wp.cliff(plan).frame())


def test_growth_ends_where_the_deadline_does(plan):
    most = wp.growth(plan).holds[1]
    assert most == pytest.approx(600 / plan.pick.metrics["drain_s"].high, abs=0.06)
    assert not wp.predict(with_load(plan.scenario, most + 0.1), plan.pick.fleet).meets_goal


def test_a_faster_api_throttles_and_a_slower_one_is_late(plan):
    reasons = wp.latency_sweep(plan).frame().why_not
    assert "throttled" in reasons.iloc[0]
    assert "draining" in reasons.iloc[-1]


@pytest.mark.slow
def test_a_looser_deadline_never_costs_more_and_none_beats_the_limit():
    curve = wp.cost_curve(wp.sketch(**SIMPLE, cpu="150ms", cost_per_month=10))
    assert curve.floor_s == pytest.approx(299)
    costs = curve.frame().set_index("goal_s").cost
    assert costs[costs.index < 299].isna().all()
    assert costs.dropna().is_monotonic_decreasing
    assert costs.max() > costs.min() == 10


def test_the_cost_curve_searches_no_goal_between_two_of_one_cost_and_never_undercuts_the_plan(
    plan, monkeypatch
):
    searched = []
    too_cheap = SimpleNamespace(cost=plan.pick.cost / 2)

    def cheapest(scenario, _options):
        searched.append(scenario.goal.drain_within)
        return plan.pick if scenario.goal.drain_within > 600 else too_cheap

    monkeypatch.setattr("workerplan.analysis.sizing.costs.cheapest", cheapest)
    curve = wp.cost_curve(plan)
    assert searched == [210, 1800]
    assert min(curve.points) == 600 and all(best is plan.pick for best in curve.points.values())


def test_a_system_that_is_slow_to_simulate_gets_coarse_figures(plan):
    hourly = {"work.arrivals.profile": [1, 2] * 12}
    large = wp.predict(wp.sketch(arrivals="6/s", latency="1s").set(hourly), "1x14", replications=2)
    assert len(wp.growth(large).points) < len(wp.growth(plan).points)


def test_a_pick_that_runs_today_has_one_verdict(plan):
    settled = wp.plan(plan.scenario.set({"worker.instances": 1, "worker.concurrency": plan.pick.concurrency}))
    pick, today, proposed, *_ = wp.alternatives(settled, settled.pick.fleet).options
    assert pick.prediction is today.prediction is proposed.prediction


def test_sensitivity_draws_the_goal_that_a_change_breaks():
    scenario = wp.sketch(**SIMPLE | {"within": "1h"})
    result = wp.sensitivity(wp.predict(scenario, "1x9"))
    assert result.gauge.metric in ("throttled_share", "avoidable_failed_share")


def test_the_input_that_takes_most_of_the_time_matters_more():
    result = wp.sensitivity(wp.predict(wp.sketch(**SIMPLE | {"limit": None}, cpu="5ms"), "1x10"))
    assert list(result.swings)[-1] == "CPU per job"


def test_ceilings_come_lowest_first(plan):
    growths = wp.next_limits(plan).frame().growth
    assert growths.tolist() == pytest.approx([plan.pick.fleet.slots / 5, 2], rel=0.01)


def test_for_a_storm_pacing_cures_and_another_instance_only_looks_faster(plan):
    ranked = wp.remedies(plan).frame().set_index("remedy")
    assert ranked.filter(like="Pace", axis=0).meets_goal.item()
    assert ranked.failed_share["Add an instance"] > ranked.failed_share["Do nothing"]
    assert ranked.index.get_loc("Add an instance") > ranked.index.get_loc("Resume at the failed step")


def test_a_kill_loses_what_was_acknowledged_early_and_repeats_what_was_not():
    def kill(runtime):
        return wp.drills(wp.predict(wp.sketch(**SIMPLE, runtime=runtime), "2x4"))["kill"]

    assert kill("celery").jobs_failed == pytest.approx(4)
    late = kill("lease")
    assert (late.jobs_failed, late.prediction.mean("jobs_run_twice")) == (0, 4)
    instances = late.timeline.set_index("time_s").instances
    assert (instances.iloc[0], instances.loc[5:100].max(), instances.iloc[-1]) == (2, 1, 2)


def test_a_fleet_that_fails_jobs_anyway_is_not_said_to_lose_none_in_a_rollout():
    scenario = wp.load(wp.example("crm-sync"))
    safe, throttled = (wp.drills(wp.predict(scenario, fleet))["rollout"] for fleet in ("1x8", "2x8"))
    assert safe.jobs_failed == throttled.jobs_failed == 0
    assert (safe.harm, throttled.harm) == ("loses no job", "fails no more jobs than usual")


def test_time_is_split_into_queue_cpu_calls_and_backoff():
    attempts = pd.DataFrame(
        {"job_id": "a", "attempt": [1, 2], "enqueued_at": 0, "started_at": [5, 9], "finished_at": [6, 12]}
    ).assign(outcome=["retry", "ok"], cpu_s=0.25)
    calls = pd.DataFrame({"downstream": "api", "started_at": [5, 9], "finished_at": [5.5, 11.5]})
    run = wp.Run(RunInfo(), attempts, calls.assign(status=["throttled", "ok"], waited_s=[0, 0.5]))
    assert wp.time_spent([run]).seconds[0] == {
        "the queue": 5,
        "CPU": 0.5,
        "calls to api": 2,
        "waiting for a connection": 0.5,
        "rejected calls": 0.5,
        "the rest of the job": 0.5,
        "waiting to be retried": 3,
    }


@pytest.mark.slow
def test_on_real_runs_the_formulas_hold_below_the_limit_and_only_the_simulator_past_it():
    study = wp.Study(wp.example("crm-sync"))
    errors = {case.name: case.errors() for case in wp.compare_models(study.scenario, study.runs).cases}
    assert all(abs(errors["1x4"][model]) < 0.05 for model in ("Little’s law", "MVA", "Simulator"))
    assert abs(errors["2x8"]["Simulator"]) < 0.15 < 0.5 < errors["2x8"]["Little’s law"] < errors["2x8"]["MVA"]


def test_a_replay_exposes_a_wrong_model():
    study = wp.Study(wp.example("crm-sync"), changes={"job.sync_contact.steps.1.times": 5})
    assert not wp.replay(study.scenario, study.runs[:1]).frame().set_index("metric").inside["drain_s"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "scenario",
    [
        wp.sketch(arrivals="5/s", runtime="vercel-queues", limit="20/s").set({"work.duration": "5min"}),
        wp.sketch(backlog=500, within="1min", cpu="50ms", calls=0).set({"job.job.steps.1": None}),
        wp.sketch(backlog=1, within="1h"),
        wp.sketch(**SIMPLE, runtime="celery").set({"worker.host": "render", "worker.pace": "5/s"}),
        wp.sketch(wait_p95="30s").set({"work.batches": [{"jobs": 300, "every": "5min"}]}),
        wp.sketch(backlog=600, within="1h", latency="20s", runtime="celery").set({"worker.host": "railway"}),
    ],
    ids=["pushed", "no calls", "one job", "paced", "batches", "a setting at fault"],
)
def test_every_question_has_an_answer_a_frame_and_a_page_for_any_shape(scenario):
    plan = wp.plan(scenario, effort="quick")
    asks = (wp.alternatives, wp.grid, wp.cliff, wp.cost_curve, wp.latency_sweep, wp.sensitivity, wp.growth)
    results = [ask(plan) for ask in (*asks, wp.next_limits, wp.remedies, wp.drills, wp.advice)]
    results += [wp.estimate(scenario), wp.compare_models(scenario), wp.time_spent(wp.Study(scenario))]
    for result in [*results, *results[9].each.values()]:
        assert result.answer.endswith(".") and "nan" not in result.answer
        assert isinstance(result.frame(), pd.DataFrame)
        assert blocks(result)
