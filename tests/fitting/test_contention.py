"""Recorded times hold waits for connections and cores. The fit gives the demand without them."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from workerplan import fitting
from workerplan.scenario import Scenario

pytestmark = pytest.mark.slow

fit = partial(fitting.fit, replay=False)


def scenario(runtime="lease", cpus=64, **tables):
    return Scenario.from_dict(
        {"work": {"backlog": 1000}, "worker": {"runtime": runtime, "cpus": cpus}, **tables}
    )


def query(attempt, **how):
    yield from attempt.wait(attempt.lognormal(0.02))
    yield from attempt.call("db", attempt.lognormal(0.05), **how)


def render(attempt):
    yield from attempt.cpu(attempt.lognormal(0.02, 0.3))
    yield from attempt.call("api", attempt.lognormal(0.08))
    yield from attempt.cpu(0.01)


@pytest.mark.parametrize("without", [(), ("waited_s",)])
@pytest.mark.parametrize("key", ["connections", "pool"])
def test_waits_for_a_connection_are_not_latency(record, demand, key, without):
    run = record(query, slots=8, pools={"db": 2}, without=without)
    assert (run.calls.finished_at - run.calls.started_at).mean() > 0.15

    fitted = fit(scenario(downstream={"db": {key: 2}}), run).scenario
    assert demand(fitted) == approx({"cpu": 0, "wait": 0.02, "db": 0.05}, 0.05)


def test_nor_are_they_the_jobs_own_waiting_when_the_calls_clock_starts_late(record, demand):
    run = record(lambda attempt: query(attempt, clock_includes_wait=False), slots=3, pools={"db": 2})
    fitted = fit(scenario(downstream={"db": {"connections": 2}}), run).scenario
    assert sum(demand(fitted).values()) == approx(0.07, 0.06)


def test_nor_when_no_calls_were_recorded(record, demand):
    steps = [{"call": "db", "latency": {"mean": "50ms", "sigma": 0.5}}]
    stated = scenario(downstream={"db": {"connections": 1}}, job={"export": {"steps": steps}})

    def job(attempt):
        yield from attempt.wait(attempt.lognormal(0.15))
        yield from attempt.call("db", attempt.lognormal(0.05))

    run = record(job, 2000, slots=4, pools={"db": 1}, without=["calls"])
    assert (run.attempts.finished_at - run.attempts.started_at).mean() > 0.225
    assert demand(fit(stated, run).scenario)["wait"] == approx(0.15, 0.06)


@pytest.mark.parametrize("without", [(), ("cpu_s",)])
@pytest.mark.parametrize(("runtime", "slice_s"), [("bullmq", math.inf), ("celery-threads", 0.005)])
def test_waits_for_the_one_core_are_neither_latency_nor_cpu(record, demand, runtime, slice_s, without):
    run = record(render, 1500, slots=3, cores=1, slice_s=slice_s, without=without)
    assert (run.attempts.finished_at - run.attempts.started_at).mean() > 0.115

    fitted = fit(scenario(runtime), run).scenario
    assert demand(fitted) == approx({"cpu": 0.03, "wait": 0, "api": 0.08}, rel=0.04, abs=1e-3)


def test_processes_that_outnumber_the_cores(record, demand):
    run = record(render, slots=12, cores=2, slice_s=0.003)
    fitted = fit(scenario("celery", cpus=2), run).scenario
    assert demand(fitted) == approx({"cpu": 0.03, "wait": 0, "api": 0.08}, rel=0.05, abs=1e-3)


def test_a_gap_in_which_the_event_loop_ran_other_jobs_is_not_cpu(record, demand):
    def job(attempt):
        yield from attempt.cpu(0.01)
        yield from attempt.call("api", attempt.lognormal(0.1))
        yield from attempt.wait(0.1)

    fitted = fit(scenario("bullmq"), record(job, cores=1, without=["cpu_s"]))
    assert demand(fitted.scenario) == approx({"cpu": 0.01, "wait": 0.1, "api": 0.1}, 0.05)
    assert any("No CPU time was recorded" in note for note in fitted.notes)


def test_cpu_inside_calls_is_not_counted_twice(record, demand):
    run = record(lambda attempt: attempt.call("api", 0.1))
    run = replace(run, attempts=run.attempts.assign(cpu_s=0.02))
    assert demand(fit(scenario(), run).scenario) == approx({"cpu": 0.02, "wait": 0, "api": 0.08}, abs=1e-3)


def test_the_processes_cpu_stands_in_for_the_attempts(record, demand):
    run = record(render, slots=1, without=["cpu_s", "calls"])
    times = np.linspace(run.attempts.started_at.min(), run.attempts.finished_at.max(), 50)
    resources = pd.DataFrame({"time": times, "instance": "w0", "cpu_s": 5 + np.linspace(0, 600 * 0.03, 50)})

    fitted = fit(scenario("bullmq"), replace(run, resources=resources)).scenario
    assert demand(fitted) == approx({"cpu": 0.03, "wait": 0.08}, 0.04)


def test_a_saturated_run_is_left_out_or_doubted(record, demand):
    clean = record(lambda attempt: attempt.call("api", 0.1))
    saturated = record(lambda attempt: attempt.call("api", 0.3), saturated=True)

    assert demand(fit(scenario(), clean, saturated).scenario)["api"] == approx(0.1)
    alone = fit(scenario(), saturated)
    assert alone.scenario.job["export"].steps[0].uncertainty >= 0.15
    assert any("saturated" in note for note in alone.notes)


def test_a_run_with_more_cores_than_the_scenario_is_fitted_on_its_own(record, demand):
    run = record(render, slots=16, cores=16)
    run = replace(run, info=run.info.model_copy(update={"cores": 16.0}))
    assert demand(fit(scenario("celery", cpus=1), run).scenario) == approx(
        {"cpu": 0.03, "wait": 0, "api": 0.08}, 0.05
    )


def test_cpu_inside_calls_is_not_taken_from_a_connections_time(record, demand):
    def job(attempt):
        yield from attempt.call("api", 0.05)
        yield from attempt.call("db", 0.02)
        attempt.cpu_s += 0.006

    fitted = fit(scenario(downstream={"api": {}, "db": {"connections": 9}}), record(job)).scenario
    assert demand(fitted) == approx({"cpu": 0.006, "wait": 0, "api": 0.044, "db": 0.02}, 0.02)
