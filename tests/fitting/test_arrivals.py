"""A run gives the shape of arrivals. The amount of work stays the user's question."""

from functools import partial

import numpy as np
import pytest
from pytest import approx

from workerplan import fitting
from workerplan.fitting.work.stream import fit_stream
from workerplan.models.workload import workload
from workerplan.runs import read_arrivals
from workerplan.scenario import Scenario

pytestmark = pytest.mark.slow

fit = partial(fitting.fit, replay=False)


def ping(attempt):
    yield from attempt.wait(0.01)


def gamma_stream(burstiness, per_s=5, count=2000):
    return np.cumsum(np.random.default_rng(0).gamma(1 / burstiness, burstiness / per_s, count))


def mean_wait_s(times, service_s):
    """Lindley's recursion for one slot."""
    excess = np.arange(len(times)) * service_s - times
    return np.mean(excess - np.minimum.accumulate(excess))


def test_with_no_work_stated_the_runs_own_is_taken(record):
    assert fit(Scenario(), record(ping, 50)).scenario.work.backlog == 50

    arrivals = fit(Scenario(), record(ping, arrivals=gamma_stream(1))).scenario.work.arrivals
    assert (arrivals.rate.per_s, arrivals.burstiness, arrivals.profile) == (approx(5, 0.06), 1, ())
    assert (arrivals.uncertainty, arrivals.source) == (approx(2000**-0.5, 0.1), "production")


@pytest.mark.parametrize("burstiness", [0.01, 6])
def test_a_stated_rate_is_kept_and_takes_its_burstiness_from_production(record, burstiness):
    stated = Scenario.from_dict({"work": {"arrivals": "50/s"}})
    arrivals = fit(stated, record(ping, arrivals=gamma_stream(burstiness))).scenario.work.arrivals

    assert (arrivals.rate.per_s, arrivals.uncertainty, arrivals.source) == (50, 0, "stated")
    assert arrivals.burstiness == approx(burstiness, 0.2)


@pytest.mark.parametrize(
    ("work", "source"),
    [
        ({"backlog": 10}, "production"),
        ({"arrivals": {"rate": "50/s", "burstiness": 2}}, "production"),
        ({"arrivals": "50/s"}, "mock"),
    ],
)
def test_other_stated_work_is_left_alone(record, work, source):
    stated = Scenario.from_dict({"work": work})
    assert (
        fit(stated, record(ping, arrivals=gamma_stream(6, count=300), source=source)).scenario.work
        == stated.work
    )


@pytest.mark.parametrize("trace", ["azure_llm_2023_code.csv", "azure_llm_2023_conv.csv"])
@pytest.mark.parametrize("load", [0.5, 0.8])
def test_fitted_arrivals_queue_like_the_real_trace(shared, trace, load):
    times, rng = read_arrivals(shared / "public" / "traces" / trace), np.random.default_rng(0)
    scenario = Scenario()
    stream = workload(scenario.but(work=scenario.work.but(arrivals=fit_stream(times, rng))))
    service_s = load * times[-1] / len(times)

    fitted_s = np.mean([mean_wait_s(stream.draw_stream(rng, times[-1])[0], service_s) for _ in range(20)])
    assert fitted_s == approx(mean_wait_s(times, service_s), 0.3)
