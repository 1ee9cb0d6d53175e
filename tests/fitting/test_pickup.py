import pytest

import workerplan as wp
from workerplan.models.sim import record


def test_the_delay_in_reaching_an_idle_worker_is_told_from_overhead(make):
    truth = make("""
        work = { arrivals = "20/s", duration = "60s" }
        worker = { overhead = "2ms", pickup = "15ms" }
        job.a.steps = [{ wait = { mean = "200ms" } }]
    """)
    fitted = wp.fit(truth.set({"job": None, "worker": None}), record(truth, wp.Fleet(1, 6))).scenario
    assert (fitted.worker.overhead, fitted.worker.pickup) == pytest.approx((0.002, 0.015), abs=0.001)
    assert wp.predict(fitted, "1x30").mean("wait_mean_s") == pytest.approx(0.017, abs=0.001)
