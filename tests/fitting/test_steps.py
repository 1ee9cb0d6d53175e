"""From a clean run, the fit gives back the steps that made it."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from workerplan import fitting
from workerplan.fitting.distributions import fit_distribution
from workerplan.scenario import Scenario, load, save

fit = partial(fitting.fit, replay=False)

BACKLOG = Scenario.from_dict({"work": {"backlog": 1000}, "worker": {"cpus": 64}})


def export(attempt):
    yield from attempt.cpu(0.015)
    for _ in range(3):
        yield from attempt.call("api", attempt.lognormal(0.12), cost=attempt.rng.uniform(100, 300))
    yield from attempt.wait(attempt.rng.uniform(0.04, 0.06))
    yield from attempt.call("db", attempt.rng.exponential(0.03))


def test_steps_come_back_in_order_with_their_families(record):
    fitted = fit(BACKLOG, record(export, overhead_s=0.004))
    cpu, api, wait, db = fitted.scenario.job["export"].steps

    assert cpu.cpu.shape()[:2] == ("constant", approx(0.015))
    assert (api.call, api.times, api.source) == ("api", 3, "production")
    assert api.latency.shape() == ("lognormal", approx(0.12, 0.03), approx(0.5, 0.05))
    assert api.uncertainty == approx(0.53 / np.sqrt(1800), 0.25)
    assert api.cost.shape()[:2] == ("uniform", approx(200, 0.02))
    assert wait.wait.average == approx(0.05, 0.02)
    assert db.latency.shape()[:2] == ("exponential", approx(0.03, 0.1))
    assert fitted.scenario.worker.overhead == approx(0.004, 0.05)
    assert set(fitted.scenario.downstream) == {"api", "db"}
    assert list(fitted.frame().step) == ["cpu", "call api", "wait", "call db"]
    candidates = fitted.distributions["job.export.steps.1.latency"].candidates
    assert min(candidates, key=lambda c: c.aic or np.inf).family == "lognormal"


@pytest.mark.slow
def test_the_fitted_scenario_survives_saving_and_names_its_runs(record, tmp_path):
    record(export, 100).save(tmp_path / "runs" / "1x4")
    fitted = fit(BACKLOG, tmp_path / "runs").scenario

    assert fitted.fit.runs == (str(tmp_path / "runs" / "1x4"),)
    assert load(save(fitted, tmp_path / "fitted.toml")).model_dump() == fitted.model_dump()
    assert fit(BACKLOG, tmp_path / "runs").scenario == fitted


def test_calls_to_one_downstream_are_parted_where_they_differ(record):
    def job(attempt):
        for mean_s in (0.01, 0.2, 0.2):
            yield from attempt.call("db", attempt.lognormal(mean_s))

    steps = fit(BACKLOG, record(job)).scenario.job["export"].steps
    assert [(s.times, s.latency.average) for s in steps] == [(1, approx(0.01, 0.1)), (2, approx(0.2, 0.1))]


def test_fractional_and_parallel_calls(record):
    def job(attempt):
        def lane():
            for _ in range(2):
                yield from attempt.call("api", attempt.lognormal(0.1))

        yield attempt.env.all_of([attempt.env.process(lane()) for _ in range(3)])
        if attempt.rng.random() < 0.25:
            yield from attempt.call("db", 0.02)

    api, db = fit(BACKLOG, record(job)).scenario.job["export"].steps
    assert (api.times, api.parallel) == (6, 3)
    assert db.times == approx(0.25, abs=0.05)


def test_calls_to_different_downstreams_at_once_keep_the_length_of_the_job(record, demand):
    def job(attempt):
        yield attempt.env.all_of([attempt.env.process(attempt.call(name, 0.1)) for name in ("api", "db")])

    assert sum(demand(fit(BACKLOG, record(job)).scenario).values()) == approx(0.1, 0.01)


def test_the_mix_is_fitted_and_what_a_run_cannot_show_is_kept(record):
    stated = BACKLOG.set(
        {
            "job.export": {
                "share": 0.5,
                "priority": 3,
                "steps": [{"wait": "1s"}],
                "goal": {"wait_p95": "5s"},
            },
            "job.yearly": {"share": 0.001, "steps": [{"wait": "1h"}]},
            "job.mail": {"share": 0.4, "steps": [{"wait": "1s"}]},
        }
    )
    run = record({"tasks.Export": export, "mail": lambda attempt: attempt.wait(0.01)}, shares=[0.2, 0.8])
    fitted = fit(stated, run).scenario

    assert fitted.shares == approx({"export": 0.2, "yearly": 0.001, "mail": 0.8}, abs=0.04)
    assert fitted.job["export"].uncertainty == approx(1 / np.sqrt(120), 0.2)
    assert (fitted.job["export"].priority, fitted.job["export"].goal.wait_p95) == (3, 5)
    assert fitted.job["yearly"].steps == stated.job["yearly"].steps


@pytest.mark.slow
def test_steps_that_are_long_together_keep_the_variance_of_the_job(record):
    def job(attempt):
        size = attempt.lognormal(1, 0.7)
        yield from attempt.cpu(0.05 * size)
        for _ in range(1 + attempt.rng.poisson(3 * size)):
            yield from attempt.call("api", attempt.lognormal(0.05, 0.3))

    run = record(job, 1500)
    fitted = fit(BACKLOG, run).scenario
    mean_s = square = 0.0
    for name, share in fitted.shares.items():
        steps = [(step.times, step.time) for step in fitted.job[name].steps]
        own_s = sum(n * time.average for n, time in steps)
        mean_s += share * own_s
        square += share * (own_s**2 + sum(n * time.scv * time.average**2 for n, time in steps))

    took = run.attempts.finished_at - run.attempts.started_at
    assert mean_s == approx(took.mean(), 0.002)
    assert square - mean_s**2 == approx(took.var(), 0.15)
    assert list(fit(fitted, run).scenario.job) == list(fitted.job)  # fitting again does not pile up classes


def test_a_replayed_latency_stays_stated_and_a_fast_run_is_scaled_back(record, demand, tmp_path):
    def scenario(cpu, latency):
        steps = [{"cpu": cpu}, {"call": "api", "times": 2, "latency": {"mean": latency, "cv": 0.5}}]
        return BACKLOG.set({"downstream.api": {}, "job.export.steps": steps})

    def job(attempt):
        yield from attempt.cpu(0.02 + 0.003)  # 3 ms of it is the client's own, and was not sped up
        for _ in range(2):
            yield from attempt.call("api", attempt.lognormal(0.1))

    record(job, 200, overhead_s=0.002, source="mock", latency_replayed=True, speedup=10).save(
        tmp_path / "run"
    )
    save(scenario("20ms", "100ms"), tmp_path / "run" / "scenario.toml")
    stated = scenario("200ms", "1s")
    fitted = fit(stated, tmp_path / "run").scenario

    cpu, call = fitted.job["export"].steps
    assert call == stated.job["export"].steps[1] and call.source == "stated"
    assert (cpu.cpu.average, cpu.source) == (approx(0.203, 0.002), "mock")
    assert fitted.worker.overhead == approx(0.002, 0.05)


def test_a_sample_that_no_family_fits_speaks_for_itself():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(2000) < 0.9, 0.01, 1.0) * rng.lognormal(0, 0.1, 2000)
    fitted = fit_distribution(values)

    assert fitted.family == "empirical"
    assert fitted.chosen.scv == approx(values.var() / values.mean() ** 2, 0.03)


@given(st.lists(st.just(0.0) | st.floats(1e-4, 1e4), min_size=1, max_size=200))
def test_every_candidate_has_the_mean_of_the_sample(values):
    for candidate in fit_distribution(np.array(values)).candidates:
        assert candidate.distribution.average == approx(np.mean(values), rel=1e-3, abs=1e-8)


@pytest.mark.parametrize("name", ["celery-three-calls", "bullmq-three-calls"])
def test_the_reference_runs_are_three_calls(shared, demand, name):
    folder = shared / "reference" / name
    fitted = fit(load(folder / "scenario.toml"), folder / "calibration").scenario
    attempts = np.genfromtxt(folder / "calibration" / "attempts.csv", delimiter=",", names=True)

    assert [step.times for _, step in fitted.calls()] == [3]
    took_s = np.mean(attempts["finished_at"] - attempts["started_at"])
    assert sum(demand(fitted).values()) == approx(took_s, 0.005)


def test_a_heavy_tail_takes_few_values_and_keeps_its_spread():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(50_000) < 0.998, 0.1, 30) * rng.lognormal(0, 0.5, 50_000)
    chosen = fit_distribution(values).chosen

    assert len(chosen.quantiles) <= 20
    assert (chosen.average, chosen.scv) == approx((values.mean(), values.var() / values.mean() ** 2), 0.08)
    assert np.mean(chosen.sample(rng, 200_000) > 5) == approx(0.002, 0.15)
