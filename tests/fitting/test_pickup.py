from pathlib import Path

import pytest

import workerplan as wp
from workerplan.models.sim import record

pytestmark = pytest.mark.slow


def test_the_delay_in_reaching_an_idle_worker_is_told_from_overhead(make):
    truth = make("""
        work = { arrivals = "20/s", duration = "60s" }
        worker = { overhead = "2ms", pickup = "15ms" }
        job.a.steps = [{ wait = { mean = "200ms" } }]
    """)
    fitted = wp.fit(truth.set({"job": None, "worker": None}), record(truth, wp.Fleet(1, 6))).scenario
    assert (fitted.worker.overhead, fitted.worker.pickup) == pytest.approx((0.002, 0.015), abs=0.001)
    assert wp.predict(fitted, "1x30").mean("wait_mean_s") == pytest.approx(0.017, abs=0.001)


def test_it_is_also_fitted_on_a_busy_event_loop(make):
    truth = make("""
        work = { arrivals = "20/s", duration = "60s" }
        worker = { runtime = "bullmq", pickup = "10ms" }
        downstream.api = {}
        job.a.steps = [{ call = "api", latency = { mean = "100ms" } }, { cpu = "15ms" }]
    """)
    fitted = wp.fit(truth.set({"job": None, "worker.pickup": None}), record(truth, wp.Fleet(1, 20))).scenario
    waits = [wp.predict(each, "1x20").mean("wait_mean_s") for each in (fitted, truth)]
    assert waits[0] == pytest.approx(waits[1], rel=0.1)


def test_a_delay_is_not_overhead_where_no_job_ever_queued():
    run = wp.import_run(Path(__file__).parents[1] / "data" / "imports" / "idle-delay.json", fleet="1x2")
    worker = wp.fit(wp.Scenario(), run).scenario.worker
    assert (worker.overhead, worker.pickup) == (0, pytest.approx(0.25, 0.01))
