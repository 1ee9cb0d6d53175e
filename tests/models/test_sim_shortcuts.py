"""Each thing that saves simulating, held against runs in which every job is simulated and nothing is apart."""

import numpy as np
import pytest

from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim import simulate
from workerplan.models.sim.layout import Layout

TWO_FLEETS = """
    work.arrivals = { rate = "20/s", profile = [1, 3], period = "4h" }
    work.batches = [{ job = "sync", jobs = 40, at = "30min", every = "4h" }]
    fleet = { prompt.jobs = ["email"], bulk.jobs = ["sync", "contact"] }
    downstream = { db = { pool = 4, connections = 100 }, crm.limits = [{ rate = "50/s" }] }
    job.email.steps = [{ call = "db", latency = { mean = "50ms" } }, { wait = { mean = "400ms" } }]
    job.sync = { share = 0, steps = [{ wait = "1s" }, { enqueue = "contact", times = 500 }] }
    job.contact = { share = 0, steps = [{ call = "crm", latency = "200ms" }, { call = "db", latency = "20ms" }] }
"""
DEPLOYMENT = "prompt=2x8,bulk=1x6"


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 2),
        ({"downstream.db": {"connections": 22}}, 2),
        ({"downstream.db.connections": 11}, 1),
        ({"downstream.db.limits": [{"rate": "1000/s"}]}, 1),
        ({"downstream.db.contention": 0.01}, 1),
        ({"tenants": {"count": 5, "max_running": 9}}, 1),
        ({"job.email.steps": [{"enqueue": "contact"}]}, 1),
        ({"work.duration": "4h"}, 1),
    ],
)
def test_fleets_are_simulated_apart_only_if_nothing_passes_between_them(make, changes, count):
    scenario = make(TWO_FLEETS, changes)
    assert len(Layout(PreparedScenario(scenario), scenario.deployment(DEPLOYMENT), 1000).parts) == count


def test_fleets_simulated_apart_add_up_to_the_whole(make):
    scenario = make(TWO_FLEETS, {"event": [{"kind": "kill", "fleet": "bulk", "at": "35min"}]})
    whole = simulate(scenario, DEPLOYMENT, 0, range(4))
    apart = simulate(scenario, DEPLOYMENT, 0, range(4), sample_jobs=10_000)
    assert "prompt" in apart.skipping_fleets and apart.steps.sum() < whole.steps.sum() / 2
    for metric in ("jobs", "drain_s", "wait_p95_s", "instances_mean", "instances_peak", "jobs_interrupted"):
        assert apart.metrics[metric].mean() == pytest.approx(whole.metrics[metric].mean(), rel=0.03), metric
    for figure, values in whole.downstreams["db"].items():
        assert apart.downstreams["db"][figure].mean() == pytest.approx(values.mean(), rel=0.08), figure
    assert apart.classes["email"]["jobs"].mean() == pytest.approx(20 * 4 * 3600, rel=0.02)


def test_short_jobs_join_a_long_warm_up_late_and_find_the_long_ones_there(make):
    scenario = make("""work.arrivals = "20/s"
    job.quick.steps = [{ wait = { mean = "1s" } }]
    job.slow = { share = 0.0005, steps = [{ wait = "4h" }] }""")
    whole = simulate(scenario, "1x400", 0, range(6))
    staggered = simulate(scenario, "1x400", 0, range(6), sample_jobs=1000)
    assert staggered.steps.sum() < whole.steps.sum() / 3
    busy_s = staggered.running_totals["used", "slots"]
    assert np.diff(busy_s).mean(axis=0)[0] / (staggered.ended_s[0] / (busy_s.shape[1] - 1)) == pytest.approx(
        20 + 0.01 * 4 * 3600, rel=0.08
    )


def test_what_is_spent_at_time_zero_is_not_skipped_over(make):
    scenario = make("""work.arrivals = "10/s"\nretry.max_retries = 0
    downstream.api.limits = [{ rate = "40,000/h", algorithm = "rolling-window", spent = "100%" }]
    job.a.steps = [{ call = "api", latency = "100ms" }]""")
    whole, sampled = (
        simulate(scenario, "1x8", sample_jobs=jobs).running_totals["throttled", None][0, 1]
        for jobs in (None, 1000)
    )
    assert whole > 100 and sampled == pytest.approx(whole, rel=0.5)


SCALED_STREAM = """work.arrivals = "40/s"\nworker.host = "kubernetes"
    worker.autoscale = { scaler = "hpa", min = 2, max = 8, target = 200 }
    job.a.steps = [{ wait = { mean = "500ms" } }]"""


def test_steady_load_is_skipped_while_a_scaler_rests_at_its_minimum(make):
    scenario = make(SCALED_STREAM)
    whole, sampled = (simulate(scenario, "2x12", 0, range(4), sample_jobs=jobs) for jobs in (None, 12_000))
    assert sampled.steps.sum() < whole.steps.sum() / 2
    assert sampled.metrics["instances_peak"].max() == whole.metrics["instances_peak"].max() == 2
    assert sampled.metrics["wait_mean_s"].mean() == pytest.approx(
        whole.metrics["wait_mean_s"].mean(), rel=0.2
    )


def test_a_queue_that_slowly_grows_toward_the_target_is_not_skipped_over(make):
    changes = {"work.arrivals": {"rate": "40/s", "profile": [0.6, 1.4], "period": "2h"}}
    scenario = make(SCALED_STREAM, changes | {"worker.autoscale.target": 2000})
    whole, sampled = (simulate(scenario, "2x13", 0, range(4), sample_jobs=jobs) for jobs in (None, 1000))
    assert whole.metrics["instances_peak"].min() > 2 and sampled.skipping_fleets
    for metric in ("instances_mean", "wait_p95_s"):
        assert sampled.metrics[metric].mean() == pytest.approx(whole.metrics[metric].mean(), rel=0.15), metric


def test_no_scaler_acts_on_the_silence_after_endless_load_has_been_measured(make):
    scenario = make("""work.arrivals = "1/min"\nworker.host = "kubernetes"\nhost.grace = "1s"
    worker.autoscale = { scaler = "hpa", min = 1, max = 3, target = 1, counts_running = true }
    job.a.steps = [{ wait = "5h" }]""")
    outcomes = simulate(scenario, "3x200", 0, range(2))
    assert outcomes.metrics["instances_mean"].min() == pytest.approx(3)
    assert not outcomes.metrics["jobs_interrupted"].any()


def test_a_backlog_that_outlasts_its_arrivals_is_not_skipped_past_its_end(make):
    scenario = make("""work = { arrivals = "50/s", duration = "20min" }
    job.a.steps = [{ wait = { mean = "500ms" } }]""")
    whole, sampled = (simulate(scenario, "1x12", 0, range(4), sample_jobs=jobs) for jobs in (None, 3000))
    assert sampled.skipping_fleets
    assert sampled.metrics["jobs"].mean() == pytest.approx(50 * 20 * 60, rel=0.02)
    assert sampled.ended_s.mean() == pytest.approx(whole.ended_s.mean(), rel=0.04)
