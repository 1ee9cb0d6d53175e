"""The warm-up before endless load is measured, and the time after it."""

import numpy as np
import pytest

from workerplan.models.horizon import horizon_for
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim import simulate


def test_short_jobs_join_a_long_warm_up_late_and_find_the_long_ones_there(make):
    scenario = make("""work.arrivals = "20/s"
    job.quick.steps = [{ wait = { mean = "1s" } }]
    job.slow = { share = 0.0005, steps = [{ wait = "4h" }] }""")
    staggered = simulate(scenario, "1x400", 0, range(6))
    warm_up_s = horizon_for(PreparedScenario(scenario), scenario.deployment("1x400")).warm_up_s
    assert staggered.steps.mean() < 20 * warm_up_s * 3
    busy_s = staggered.running_totals["used", "slots"]
    assert np.diff(busy_s).mean(axis=0)[0] / (staggered.ended_s[0] / (busy_s.shape[1] - 1)) == pytest.approx(
        20 + 0.01 * 4 * 3600, rel=0.08
    )


def test_a_limit_has_what_the_scenario_says_is_spent_at_time_zero(make):
    scenario = make("""work.arrivals = "10/s"\nretry.max_retries = 0
    downstream.api.limits = [{ rate = "40,000/h", algorithm = "rolling-window", spent = "100%" }]
    job.a.steps = [{ call = "api", latency = "100ms" }]""")
    assert simulate(scenario, "1x8").running_totals["throttled", "worker"][0, 1] > 10


def test_no_scaler_acts_on_the_silence_after_endless_load_has_been_measured(make):
    scenario = make("""work.arrivals = "1/min"\nworker.host = "kubernetes"\nhost.grace = "1s"
    worker.autoscale = { scaler = "hpa", min = 1, max = 3, target = 1, counts_running = true }
    job.a.steps = [{ wait = "5h" }]""")
    outcomes = simulate(scenario, "3x200", 0, range(2))
    assert outcomes.metrics["instances_mean"].min() == pytest.approx(3)
    assert not outcomes.metrics["jobs_interrupted"].any()
