"""The fluid model against whole runs. It only steers, so it has to be near and not exact."""

import pytest

import workerplan as wp
from workerplan.models.fluid.flow import Flow
from workerplan.models.prepared import PreparedScenario
from workerplan.models.queueing import mmc

BACKLOG = 'work.backlog = 20_000\ngoal.drain_within = "3h"\n'
PEAK = 'work.arrivals = { rate = "4/s", profile = [1, 1, 4, 2], period = "4h" }\ngoal.wait_p95 = "1min"\n'
CALL = 'job.a.steps = [{ call = "api", latency = { mean = "1s", cv = 0.5 } }]\n'
CASES = {
    "slots": (BACKLOG + 'job.a.steps = [{ wait = { mean = "1s" } }]', "2x8", "drain_s", 0.02),
    "cores": (
        BACKLOG + 'job.a.steps = [{ cpu = { mean = "200ms" } }, { wait = { mean = "1s" } }]',
        "2x6",
        "drain_s",
        0.02,
    ),
    "a lock on part of a core": (
        BACKLOG
        + 'worker = { runtime = "sidekiq", cpus = 0.25 }\ndownstream.db = {}\n'
        + 'job.a.steps = [{ cpu = "40ms" }, { call = "db", latency = { mean = "40ms" }, times = 4 }]',
        "2x3",
        "drain_s",
        0.02,
    ),
    "a pool": (BACKLOG + CALL + "downstream.api.pool = 3", "2x8", "drain_s", 0.02),
    "contention": (BACKLOG + CALL + "downstream.api.contention = 0.1", "2x8", "drain_s", 0.05),
    "a pace": (BACKLOG + CALL + 'downstream.api = {}\nworker.pace = "5/s"', "1x20", "drain_s", 0.02),
    "children": (
        BACKLOG
        + 'job.a.steps = [{ wait = "1s" }, { enqueue = "b", times = 3 }]\n'
        + 'job.b = { share = 0, steps = [{ wait = "1s" }] }',
        "2x8",
        "drain_s",
        0.03,
    ),
    "a tenant's quota": (
        BACKLOG
        + CALL
        + "retry.max_retries = 0\ntenants.count = 2\n"
        + 'downstream.api.limits = [{ rate = "5000/day", algorithm = "fixed-window", per = "tenant" }]',
        "2x8",
        "failed_share",
        0.03,
    ),
    "a peak": (PEAK + CALL + "downstream.api = {}", "1x7", "wait_p95_s", 0.1),
    "a priority": (
        PEAK + 'job.a = { priority = 1, steps = [{ wait = "1s" }] }\njob.b.steps = [{ wait = "1s" }]',
        "1x7",
        "wait_p95_s",
        0.15,
    ),
    "a scaler": (
        PEAK
        + CALL
        + "downstream.api = {}\n"
        + 'worker = { host = "kubernetes", autoscale = { scaler = "keda", max = 10, target = 50 } }',
        "1x2",
        "instances_mean",
        0.15,
    ),
}


@pytest.mark.parametrize(("text", "fleet", "metric", "within"), CASES.values(), ids=CASES)
def test_an_estimate_is_near_the_runs(make, text, fleet, metric, within):
    scenario = make(text)
    estimate = wp.predict(scenario, fleet, effort="model")
    assert (estimate.replications, estimate.confirmed) == (0, False)
    assert estimate.mean(metric) == pytest.approx(
        wp.predict(scenario, fleet, replications=8).mean(metric), rel=within
    )


def test_waits_at_nearly_full_slots_are_those_of_the_queueing_formula(make):
    scenario = make(
        'work.arrivals = "18/s"\njob.a.steps = [{ wait = { distribution = "exponential", mean = "1s" } }]'
    )
    flow = Flow(PreparedScenario(scenario), scenario.deployment("1x20"))
    assert flow.p95_wait_s(["a"]).value == pytest.approx(mmc(18, 1, 20).wait_quantile_s(0.95), rel=0.1)


def test_every_job_is_served_or_fails_or_still_waits(make):
    text = PEAK + CALL + 'retry.max_retries = 2\ndownstream.api.limits = ["5/s"]'
    scenario = make(text)
    arrays = Flow(PreparedScenario(scenario), scenario.deployment("1x7")).arrays
    assert arrays.failed.sum() > 0
    assert arrays.succeeded.sum() + arrays.failed.sum() + arrays.cohorts.sum() == pytest.approx(
        arrays.fresh.sum()
    )


def test_a_timeline_that_would_be_slow_is_estimated_in_the_same_columns(make):
    scenario = make(CASES["a peak"][0])
    whole, estimated = (wp.timeline(scenario, "1x7", most_steps=steps) for steps in (1e9, 0))
    assert list(estimated) == list(whole) and estimated.averaged.all() and not whole.averaged.any()
    for column in ("backlog", "oldest_s", "succeeded"):
        assert estimated[column].max() == pytest.approx(whole[column].max(), rel=0.15), column


def test_a_batchs_children_do_not_make_the_stream_seem_bursty(case):
    scenario = case("systems/batches-on-small-instances", {"worker.autoscale": None})
    assert wp.predict(scenario, "14x20", effort="model").meets_goal


@pytest.mark.parametrize(
    "text",
    [
        BACKLOG
        + CALL
        + "downstream.api = { limits = [{ in_flight = 40 }], pool = 8, retry.max_retries = 3 }",
        PEAK
        + 'job.a.steps = [{ enqueue = "b", times = { median = 5, p95 = 100 } }]\n'
        + "tenants = { count = 2, max_running = 50 }\n"
        + 'job.b = { share = 0, steps = [{ call = "api", latency = "250ms" }] }\n'
        + 'downstream.api.limits = [{ rate = "300/s", algorithm = "fixed-window", per = "tenant" }]',
    ],
)
def test_no_call_is_throttled_where_something_else_holds_the_jobs_back(make, text):
    simulated, estimated = (wp.predict(make(text), "2x40", effort=each) for each in ("thorough", "model"))
    assert simulated.mean("throttled_share") == 0 and estimated.mean("throttled_share") < 0.001


def test_retries_that_dwindle_to_nothing_do_not_stall_it(make):
    scenario = make(BACKLOG + CALL + "downstream.api = {}")
    network = Flow(PreparedScenario(scenario), scenario.deployment("2x8")).network
    network.arrays.cohorts[:] = 5e-324
    network.arrays.queues["head"] = 0
    network.arrays.started[:] = 0
    network.arrays.fill_in()
    assert not network.arrays.started.any()
