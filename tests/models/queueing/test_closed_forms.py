import csv
import json
import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from workerplan.errors import InputError
from workerplan.models import queueing as q


def erlang_b(metric, c, a=None, p_block=None):
    if metric == "max_offered_load":
        return brentq(lambda load: q.erlang_b(c, load) - p_block, 0, c)
    return {"p_block": q.erlang_b, "ln_p_block": q.log_erlang_b}[metric](c, a)


def erlang_c(metric, c, a=None, lam=None, mu=None, t=0):
    if metric == "ln_p_wait":
        return q.log_erlang_c(c, a)
    queue = q.mmc(lam, 1 / mu, c)
    return {"p_wait": queue.p_wait, "p_wait_le_t": queue.p_wait_within(t)}[metric]


def mva(metric, N, S, V, servers, Z):
    stations = [q.Station("", s * v, c if c > 0 else None) for s, v, c in zip(S, V, servers, strict=True)]
    network, i = q.mva(N, stations, Z), int(metric[2])
    load = network.stations[i]
    figures = {"R": load.residence_s / V[i], "Q": load.jobs, "U": load.utilisation}
    return (figures | {"X": network.throughput_per_s * V[i]})[metric[0]]


FIELDS = {
    "Lq": "jobs_waiting",
    "L": "jobs_in_system",
    "W": "response_s",
    "Wq": "wait_mean_s",
    "p0": "p_empty",
}
MODELS = {
    "erlang_b": erlang_b,
    "erlang_c": erlang_c,
    "mva": mva,
    "mmc": lambda metric, lam, mu, c: getattr(q.mmc(lam, 1 / mu, c), FIELDS[metric]),
    "mmck": lambda metric, lam, mu, c, K: getattr(q.mmck(lam, 1 / mu, c, K), FIELDS.get(metric, metric)),
    "mg1": lambda _, lam, mu, service_scv: q.ggc(lam, 1 / mu, 1, 1, service_scv).response_s,
    "gg1": lambda _, lam, mean_service, **scvs: q.ggc(lam, mean_service, 1, **scvs).wait_mean_s,
}


@pytest.mark.parametrize("model", MODELS)
def test_published_values(shared, model):
    with (shared / "public/oracles.csv").open() as file:
        rows = [
            row for row in csv.DictReader(file) if row["model"] == model and "kingman" not in row["metric"]
        ]
    assert rows
    for row in rows:
        given = json.loads(row["parameters"])
        numbers = {name: float(Fraction(x)) if isinstance(x, str) else x for name, x in given.items()}
        expected = pytest.approx(float(row["recomputed"]), abs=float(row["abs_tolerance"] or 1e-6))
        assert MODELS[model](row["metric"], **numbers) == expected, row


def test_an_unstable_queue_is_called_unstable():
    queue = q.mmc(44.34 / 1800, 646, 14)
    assert (queue.stable, queue.min_slots, queue.p_wait) == (False, 16, 1)
    assert queue.wait_mean_s == queue.wait_quantile_s(0.95) == math.inf
    assert queue.p_wait_within(1e9) == 0
    assert all(words in queue.summary for words in ("Unstable", "15.9", "at least 16 slots"))
    assert not q.mmc(1 / 49, 49, 1).stable


def test_erlang_b_matches_its_recurrence_at_100_000_slots():
    load, blocked = 99_500.0, 1.0
    for slots in range(1, 100_001):
        blocked = load * blocked / (slots + load * blocked)
    assert q.erlang_b(100_000, load) == pytest.approx(blocked, rel=1e-9)
    assert q.mmck(load, 1, 100_000, 100_000).p_block == pytest.approx(blocked, rel=1e-6)
    roomy = q.mmck(load, 1, 100_000, 110_000)
    assert roomy.wait_mean_s == pytest.approx(q.mmc(load, 1, 100_000).wait_mean_s, rel=1e-6)


@given(st.integers(1, 500), st.floats(0.01, 0.99))
def test_another_slot_never_lengthens_the_wait_and_quantiles_invert(slots, busy):
    queue = q.mmc(busy * slots, 1, slots)
    assert 0 <= q.mmc(busy * slots, 1, slots + 1).wait_mean_s <= queue.wait_mean_s
    assert queue.p_wait_within(queue.wait_quantile_s(0.95)) == pytest.approx(max(0.95, 1 - queue.p_wait))


@given(
    st.integers(1, 400),
    st.lists(st.tuples(st.floats(1e-4, 100), st.integers(1, 200)), min_size=1, max_size=4),
    st.floats(0, 100),
)
def test_mva_conserves_slots_and_respects_the_bounds(slots, demands, think_s):
    stations = [q.Station(str(i), *demand) for i, demand in enumerate(demands)]
    network = q.mva(slots, stations, think_s)
    job_s = think_s + sum(station.demand_s for station in stations)
    bounds = q.bottleneck_bounds(slots, job_s, {s.name: s.servers / s.demand_s for s in stations})
    assert network.throughput_per_s <= bounds.throughput_per_s * (1 + 1e-9)
    assert network.throughput_per_s * (network.response_s + think_s) == pytest.approx(slots)


def test_mva_holds_at_100_000_servers():
    # Slots that circle through one server and a delay see an Erlang loss system.
    network = q.mva(100_000, [q.Station("lock", 1e-5), q.Station("pool", 1.0, 100_000)])
    assert network.throughput_per_s == pytest.approx(1e5 * (1 - q.erlang_b(100_000, 1e5)), rel=1e-8)
    assert network.bottleneck == "lock"


def test_slots_bind_below_the_knee_and_the_api_above_it():
    capacities = {"api": 100 / 3, "db": 20 / 0.03, "unlimited": math.inf}
    few, many = (q.bottleneck_bounds(slots, 0.45, capacities) for slots in (9, 30))
    assert (few.bottleneck, few.throughput_per_s) == ("slots", 20)
    assert (many.bottleneck, many.knee_slots, many.job_s) == ("api", pytest.approx(15), pytest.approx(0.9))


def test_littles_law_gives_whichever_is_left_out():
    assert q.littles_law(rate_per_s=5, time_s=2) == 10
    assert q.littles_law(jobs=10, time_s=2) == 5
    assert q.littles_law(jobs=10, rate_per_s=5) == 2


def test_a_backlog_drains_at_the_spare_rate():
    assert q.fluid_drain_s(1000, 10, 5) == 200
    assert q.fluid_drain_s(1000, 10, burst_jobs=100) == 90
    assert q.fluid_drain_s(1000, 10, 10) == math.inf


@pytest.mark.parametrize(
    "call",
    [
        lambda: q.mmc(-1, 1, 1),
        lambda: q.mmc(1, math.nan, 1),
        lambda: q.mmc(1, 1, 2.5),
        lambda: q.erlang_b(10**12, 1),
        lambda: q.mmck(1, 1, 4, 3),
        lambda: q.mva(4, []),
        lambda: q.littles_law(jobs=1),
    ],
)
def test_impossible_arguments_are_refused(call):
    with pytest.raises(InputError):
        call()
