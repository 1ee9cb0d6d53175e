"""Fleets that are simulated apart and drills that branch, against plain runs of the whole system."""

import pytest

import workerplan as wp
from workerplan.models.sim import simulate
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.parts import parts_of
from workerplan.prediction.validation import prepare

TWO_FLEETS = """
    work.arrivals = { rate = "5/s", profile = [1, 3], period = "4h" }
    work.batches = [{ job = "sync", jobs = 40, at = "30min", every = "4h" }]
    fleet = { prompt.jobs = ["email"], bulk.jobs = ["sync", "contact"] }
    downstream = { db = { pool = 4, connections = 100 }, crm.limits = [{ rate = "50/s" }] }
    job.email.steps = [{ call = "db", latency = { mean = "50ms" } }, { wait = { mean = "400ms" } }]
    job.sync = { share = 0, steps = [{ wait = "1s" }, { enqueue = "contact", times = 500 }] }
    job.contact = { share = 0, steps = [{ call = "crm", latency = "200ms" }, { call = "db", latency = "20ms" }] }
"""
DEPLOYMENT = "prompt=2x3,bulk=1x6"


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 2),
        ({"downstream.db": {"connections": 24}}, 2),
        ({"downstream.db": {"connections": 11}}, 1),
        ({"downstream.db.limits": [{"rate": "1000/s"}]}, 1),
        ({"downstream.db.contention": 0.01}, 1),
        ({"tenants": {"count": 5, "max_running": 9}}, 1),
        ({"job.email.steps": [{"enqueue": "contact"}]}, 1),
        ({"work.duration": "4h"}, 1),
        ({"goal.each_fleet": False}, 1),
    ],
)
def test_fleets_are_simulated_apart_only_if_nothing_passes_between_them(make, changes, count):
    scenario = make(TWO_FLEETS, changes)
    assert len(parts_of(prepare(scenario), scenario.deployment(DEPLOYMENT))) == count


def test_fleets_simulated_apart_add_up_to_the_whole(make):
    scenario = make(TWO_FLEETS, {"event": [{"kind": "kill", "fleet": "bulk", "at": "35min"}]})
    whole = simulate(scenario, DEPLOYMENT, 0, range(8))
    apart = wp.predict(scenario, DEPLOYMENT, replications=8)
    for metric in (
        "jobs",
        "drain_s",
        "wait_p95_s",
        "wait_mean_s",
        "throughput_per_s",
        "instances_mean",
        "jobs_interrupted",
    ):
        assert apart.mean(metric) == pytest.approx(whole.metrics[metric].mean(), rel=0.03), metric
    assert apart.downstreams["db"]["calls_per_s"].mean == pytest.approx(
        whole.downstreams["db"]["calls_per_s"].mean(), rel=0.02
    )


def test_a_small_fleet_gets_many_more_runs_than_a_large_one_beside_it(make):
    scenario = make("""work.arrivals = "300/s"\nfleet = { big.jobs = ["a"], small.jobs = ["b"] }\ngoal.wait_p95 = "30s"
    job.a.steps = [{ wait = "10ms" }]\njob.b = { share = 0.0005, steps = [{ wait = { mean = "10s" } }] }""")
    fleets = wp.predict(scenario, "big=1x8,small=1x4").fleets
    assert fleets["small"].replications >= 200 > 40 > fleets["big"].replications


def test_a_drill_that_branches_is_the_run_that_it_would_be_from_the_start(make):
    scenario = make("""work.backlog = 3000\nworker = { runtime = "celery", host = "railway" }\nruntime.ack = "late"
    goal = { drain_within = "2h", survive_instance_loss = true }\njob.a.steps = [{ wait = { mean = "2s" } }]""")
    evaluation = Evaluation(prepare(scenario), scenario.deployment("3x4"), SimulationOptions(replications=4))
    evaluation.simulate("full")
    [(runs, _)] = evaluation.parts
    assert len(runs.drills) == 2
    for name, events in {None: (), **runs.drills}.items():
        alone = simulate(scenario.but(event=events), "3x4", 0, range(4))
        for metric in ("drain_s", "jobs_interrupted"):
            assert runs.outcomes[name].metrics[metric] == pytest.approx(alone.metrics[metric]), (name, metric)


def test_a_drill_does_not_repeat_the_day(make):
    scenario = make("""work.arrivals = { rate = "1/s", profile = [1, 1, 1, 3, 1, 1] }\nworker.host = "kubernetes"
    job.a.steps = [{ wait = "1s" }]""")
    evaluation = Evaluation(prepare(scenario), scenario.deployment("1x8"), SimulationOptions(replications=2))
    evaluation.simulate("full")
    calm, rollout = evaluation.parts[0][0].outcomes.values()
    assert 0 < rollout.steps.sum() < calm.steps.sum() / 5


def test_a_drill_has_the_same_worst_window_whenever_its_batch_is_due(make):
    """The worst hour ends a quarter of an hour into the batch. For one due at midnight, it begins the day before."""
    scenario = make("""
        work.batches = [{ jobs = 20_000, every = "6h" }]
        worker = { runtime = "sidekiq", host = "kubernetes" }
        downstream.api.limits = [{ rate = "5/s" }]
        job.a.steps = [{ call = "api", latency = "1s" }]
        goal.drain_within = "2h"
    """)
    shares = [
        next(row.value.mean for row in prediction.goals if row.metric == "throttled_share")
        for at in ("0s", "2h")
        for prediction in [wp.predict(scenario.set({"work.batches.0.at": at}), "1x4", replications=8)]
    ]
    assert shares[0] > 0 and shares[0] == pytest.approx(shares[1], rel=0.2)


def test_each_class_of_a_batch_has_the_tenants_exact_shares_as_it_has_when_simulated_apart(make):
    scenario = make("""
        work.backlog = 2000
        tenants = { count = 2, largest = "60%" }
        downstream.api.limits = [{ rate = "601/h", per = "tenant", algorithm = "fixed-window" }]
        job = { a.steps = [{ call = "api", latency = "10ms" }], b.steps = [{ wait = "10ms" }] }
    """)
    assert not simulate(scenario, "1x2", 0, range(20)).metrics["throttled_share"].any()
    tighter = scenario.set({"downstream.api.limits.0.rate": "599/h"})
    assert simulate(tighter, "1x2", 0, range(20)).metrics["throttled_share"].all()
