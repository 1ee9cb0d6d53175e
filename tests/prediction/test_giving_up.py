"""A long run that has plainly missed its goal is stopped, and nothing is concluded from the part that it lacks."""

import pytest

import workerplan as wp
from workerplan.prediction.budget import Budget
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.validation import prepare

pytestmark = pytest.mark.slow

FAN_OUT = """work.arrivals = { rate = "10/s", profile = [1, 3], period = "8h" }
    fleet = { front.jobs = ["parent"], back.jobs = ["child"] }
    job.parent.steps = [{ wait = { mean = "200ms" } }, { enqueue = "child", times = 10 }]
    job.child = { share = 0, steps = [{ wait = { mean = "100ms" } }], goal.wait_p95 = "5s" }"""
STORM = """work.backlog = 400_000\ngoal.drain_within = "3h"
    retry = { max_retries = 20, backoff = "fixed", base = "30min" }
    downstream.api.limits = [{ rate = "50/s" }]\njob.a.steps = [{ call = "api", latency = "200ms" }]"""


def evaluations(scenario, fleet):
    return [
        Evaluation(
            prepare(scenario),
            scenario.deployment(fleet),
            SimulationOptions(gives_up=gives_up, budget=Budget(0)),
        )
        for gives_up in (True, False)
    ]


@pytest.mark.parametrize(("text", "fleet"), [(FAN_OUT, "front=1x8,back=1x12"), (STORM, "1x200")])
def test_a_run_that_is_given_up_costs_less_and_misses_as_the_whole_run_does(make, text, fleet):
    hasty, whole = evaluations(make(text), fleet)
    causes = [{miss.cause for miss in each.objections("full")} for each in (hasty, whole)]
    assert hasty.is_partial and causes[0] and causes[0] <= causes[1]
    assert hasty.options.budget.left > 0.8 * whole.options.budget.left
    assert hasty.prediction().to_dict() == whole.prediction().to_dict()


def test_one_fleets_miss_does_not_cut_short_the_verdict_on_another(make):
    hasty, _ = evaluations(make(FAN_OUT), "front=1x8,back=1x12")
    assert hasty.objections("full", fleet="back") and hasty.is_partial
    assert not hasty.objections("firm", fleet="front")
    assert hasty.prediction().fleets["front"].metrics["jobs"].mean == pytest.approx(10 * 8 * 3600, rel=0.02)


def test_long_jobs_that_began_in_the_warm_up_count_when_a_rollout_loses_them(make):
    scenario = make("""work.arrivals = "6/min"\ngoal = { max_failed = "1%", wait_p95 = "1min" }
    worker = { runtime = "celery", host = "kubernetes" }\njob.a.steps = [{ wait = "10min" }]""")
    prediction = wp.predict(scenario, "4x25", effort="firm")
    rollout = prediction.drills["rollout"].metrics
    assert rollout["jobs_lost"].mean > 40 and not prediction.meets_goal
    assert rollout["failed_share"].mean * rollout["jobs"].mean == pytest.approx(
        rollout["jobs_lost"].mean, rel=0.02
    )
