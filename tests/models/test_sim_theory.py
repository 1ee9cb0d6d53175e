"""The simulator against closed forms where they are exact, and against an independent SimPy model."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import workerplan as wp
from benchmarks import simpy_models
from workerplan.models import queueing
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim import record, running, simulate

MODEL = Path(simpy_models.__file__).with_name("model.toml")


def mean(scenario, fleet, metric, replications=8):
    return np.mean(simulate(scenario, fleet, 1, range(replications)).metrics[metric])


def stream(make, per_s, step, extra=""):
    return make(f'[work]\narrivals = "{per_s}/s"\nduration = "10h"\n[job.a]\nsteps = [{step}]\n{extra}')


@pytest.mark.parametrize(("per_s", "fleet"), [(0.7, "1x1"), (6.4, "2x4"), (28, "32x1")])
def test_mmc(make, per_s, fleet):
    scenario = stream(make, per_s, '{ wait = { mean = "1s" } }')
    exact = queueing.mmc(per_s, 1.0, wp.Fleet.of(fleet).slots)
    assert mean(scenario, fleet, "wait_mean_s", 40) == pytest.approx(exact.response_s - 1, rel=0.04)
    assert mean(scenario, fleet, "wait_p95_s", 40) == pytest.approx(exact.wait_quantile_s(0.95), rel=0.05)


@pytest.mark.parametrize(
    ("time", "scv"), [('"1s"', 0), ('{ mean = "1s", cv = 1.5 }', 2.25), ('{ min = "0s", max = "2s" }', 1 / 3)]
)
def test_pollaczek_khinchine(make, time, scv):
    wait_s = mean(stream(make, 0.6, f"{{ wait = {time} }}"), "1x1", "wait_mean_s", 60)
    assert wait_s == pytest.approx(0.6 * (1 + scv) / (2 * 0.4), rel=0.03)


def test_a_shared_core_is_blind_to_the_shape_of_the_demand(make):
    scenario = stream(make, 0.6, '{ cpu = { mean = "1s", cv = 2, distribution = "gamma" } }')
    assert mean(scenario, "1x200", "slot_s_per_job", 40) == pytest.approx(1 / 0.4, rel=0.03)


def test_a_cap_on_calls_in_flight_loses_what_erlang_b_says(make):
    extra = "[downstream.api]\nlimits = [{ in_flight = 10 }]\n[retry]\nmax_retries = 0"
    scenario = stream(make, 8, '{ call = "api", latency = { mean = "1s", cv = 0.5 } }', extra)
    assert mean(scenario, "1x100", "failed_share") == pytest.approx(queueing.erlang_b(10, 8), rel=0.02)


@pytest.mark.parametrize("slots", [3, 12])
def test_slots_around_a_pool_and_cores_match_mva(make, slots):
    scenario = make("""
        work = { backlog = 100_000 }
        worker = { cpus = 2 }
        downstream.db = { connections = 3 }
        job.a.steps = [{ cpu = { mean = "40ms" } }, { call = "db", latency = { mean = "70ms" } }, { wait = "200ms" }]
    """)
    stations = [queueing.Station("cpu", 0.04, servers=2), queueing.Station("db", 0.07, servers=3)]
    exact = queueing.mva(slots, stations, think_s=0.2).throughput_per_s
    assert mean(scenario, (1, slots), "throughput_per_s") == pytest.approx(exact, rel=0.005)


@pytest.mark.slow
@pytest.mark.parametrize("fleet", [(1, 8), (2, 8), (4, 16)])
def test_the_benchmark_model_agrees_with_simpy(fleet):
    scenario, theirs = wp.load(MODEL, {"work.backlog": 12_000}), simpy_models.backlog(*fleet, jobs=12_000)
    assert mean(scenario, fleet, "drain_s") == pytest.approx(theirs["drain_s"], rel=0.015)
    for share in ("throttled_share", "failed_share"):
        assert mean(scenario, fleet, share) == pytest.approx(theirs[share], abs=0.015)


def test_a_seed_gives_one_result_at_any_thread_count(monkeypatch):
    scenario = wp.load(MODEL, {"work.backlog": 5000, "job.export.steps.0.uncertainty": "3%"})

    def predicted(cores, seed=7, executor=None):
        monkeypatch.setattr(running, "CORES", cores)
        return wp.predict(scenario, "2x8", seed=seed, replications=9, executor=executor).to_dict()

    with ThreadPoolExecutor(3) as pool:
        assert predicted(1) == predicted(2) == predicted(5) == predicted(1, executor=pool)
    assert predicted(1)["metrics"] != predicted(1, seed=8)["metrics"]


def test_the_metrics_are_those_of_the_runs_own_records(crm_file):
    scenario, fleet = wp.load(crm_file, {"work.backlog": 2000}), wp.Fleet(3, 8)
    simulated, recorded = simulate(scenario, fleet).metrics, record(scenario, fleet).metrics()
    for metric in (
        "drain_s",
        "throughput_per_s",
        "wait_mean_s",
        "wait_p95_s",
        "throttled_share",
        "failed_share",
        "attempts_per_job",
    ):
        assert simulated[metric][0] == pytest.approx(recorded[metric], rel=0.005)


@pytest.mark.parametrize(
    "steps",
    [
        '{ call = "api", times = 12, parallel = 4, latency = { median = "1s", p95 = "4s" } }',
        '{ call = "api", times = { median = 40, p95 = 200 }, latency = { median = "10ms", p95 = "50ms" } }',
        '{ wait = { median = "3s", p95 = "5s" } }, { enqueue = "b", times = 0.3 }, { wait = "1s" }',
        '{ wait = "100ms" }, { enqueue = "b", times = { median = 10, p95 = 40 } }',
    ],
)
def test_the_sample_of_times_to_finish_is_that_of_jobs_that_never_wait(make, steps):
    child = '[job.b]\nshare = 0\nsteps = [{ wait = { median = "2s", p95 = "6s" } }]\n'
    scenario = stream(make, 0.2, steps, child + '[downstream.api]\n[goal]\nfinish_p95 = "1h"')
    expected = PreparedScenario(scenario).least_finish_p95_s(["a"])
    assert mean(scenario, "4x250", "finish_p95_s") == pytest.approx(expected, rel=0.04)
