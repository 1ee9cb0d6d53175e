"""Runs that lack something, or in which something went wrong."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from workerplan import fitting
from workerplan.errors import InputError
from workerplan.runs import Run, RunInfo
from workerplan.scenario import Scenario, load

pytestmark = pytest.mark.slow

fit = partial(fitting.fit, replay=False)

BACKLOG = Scenario.from_dict({"work": {"backlog": 1000}, "worker": {"cpus": 64}})
STATED = BACKLOG.set(
    {
        "downstream.api.limits": ["100/s"],
        "job.export.steps": [{"call": "api", "times": 3, "latency": {"mean": "100ms", "sigma": 0.5}}],
    }
)


def export(attempt, calls=3):
    yield from attempt.cpu(0.02)
    for _ in range(calls):
        yield from attempt.call("api", attempt.lognormal(0.1))
    yield from attempt.wait(0.2)


def bucket(per_s, burst):
    tokens, clock = burst, 0.0

    def admits(now):
        nonlocal tokens, clock
        tokens, clock = min(burst, tokens + (now - clock) * per_s), now
        admitted = tokens >= 1
        tokens -= admitted
        return admitted

    return admits


def test_a_log_without_calls_keeps_the_stated_calls_and_fits_around_them(record, demand):
    fitted = fit(STATED, record(export, without=["calls"])).scenario

    assert [step for _, step in fitted.calls()] == list(STATED.job["export"].steps)
    assert demand(fitted) == approx({"cpu": 0.02, "api": 0.3, "wait": 0.2}, 0.05)
    assert fitted.job["export"].steps[-1].wait.scv < 0.05  # the calls already account for the variance


def test_stated_calls_that_cannot_fit_in_the_attempts_are_shortened(record, demand):
    fitted = fit(STATED, record(lambda attempt: attempt.wait(0.15), without=["calls"]))
    assert demand(fitted.scenario) == approx({"cpu": 0, "api": 0.15, "wait": 0}, abs=1e-3)
    assert any("shortened" in note for note in fitted.notes)


def test_calls_that_name_no_job_are_fitted_in_aggregate(record, demand):
    run = record(export)
    run = replace(run, calls=run.calls.drop(columns=["job_id", "attempt"]))
    assert demand(fit(BACKLOG, run).scenario) == approx({"cpu": 0.02, "api": 0.3, "wait": 0.2}, 0.05)


def test_only_starts_and_ends(record, demand):
    run = record(export)
    run = Run(RunInfo(), run.attempts[["started_at", "finished_at"]])
    assert demand(fit(BACKLOG, run).scenario, "job") == approx({"cpu": 0, "wait": 0.52}, 0.03)


def test_a_held_connection_stays_held(record):
    steps = [{"call": "api", "latency": "1s", "hold": True}, {"wait": "1s"}, {"release": "api"}]
    fitted = fit(STATED.set({"job.export.steps": steps}), record(export)).scenario
    _, call, wait, release = fitted.job["export"].steps

    assert (call.hold, call.times, call.latency.average) == (True, 3, approx(0.1, 0.05))
    assert (wait.wait.average, release.release) == (approx(0.2, 0.01), "api")


def test_failed_attempts_do_not_bias_the_number_of_calls(record):
    run = record(lambda attempt: export(attempt, attempt.rng.choice([1, 7])), 2000, errors=0.15)
    fitted = fit(BACKLOG, run).scenario
    succeeded = run.calls.merge(run.attempts[run.attempts.outcome == "ok"], on=["job_id", "attempt"])

    assert len(succeeded) / (run.attempts.outcome == "ok").sum() < 2.8
    assert sum(fitted.shares[name] * step.times for name, step in fitted.calls()) == approx(4, 0.05)
    assert fitted.downstream["api"].error_rate == approx(0.15, 0.1)


def test_attempts_cut_off_by_the_end_of_a_run_do_not_bias_the_mean(record, demand):
    run = record(lambda attempt: attempt.wait(attempt.rng.uniform(0, 2)), 9000, slots=1500, until=2.5)
    assert (run.attempts.finished_at - run.attempts.started_at).mean() < 0.9
    assert demand(fit(BACKLOG, run).scenario)["wait"] == approx(1, 0.03)


def test_jobs_that_always_fail_are_told_from_those_that_fail_by_chance(record):
    def job(attempt):
        yield from export(attempt)
        if int(attempt.job_id) % 20 == 0 or attempt.rng.random() < 0.1:
            attempt.fail()

    fitted = fit(BACKLOG, record(job, 1000)).scenario
    assert fitted.job["export"].always_fails == approx(0.05, 0.1)
    assert 1 - (1 - fitted.downstream["api"].error_rate) ** 3 == approx(0.1, 0.2)


def test_an_undeclared_limit_is_estimated_from_a_throttled_run(record):
    api = fit(BACKLOG, record(export, slots=16, admits=bucket(40, 25))).scenario.downstream["api"]
    (limit,) = api.limits

    assert (limit.per_s, limit.burst, limit.source) == (approx(40, 0.01), approx(25, 0.05), "production")
    assert api.reject_latency == approx(0.12, 0.01)


def test_a_window_is_told_from_a_bucket(record):
    seconds = []

    def admits(now):
        seconds.append(int(now))
        return seconds.count(int(now)) <= 50

    (limit,) = fit(BACKLOG, record(export, 300, slots=16, admits=admits)).scenario.downstream["api"].limits
    assert (limit.algorithm, str(limit.rate)) == ("fixed-window", "50/s")


def test_a_stated_limit_is_kept_and_only_a_tighter_one_is_added(record):
    for per_s, expected in ((100, [100]), (40, [100, 40])):
        fitted = fit(STATED, record(export, slots=32, admits=bucket(per_s, 100))).scenario
        assert [limit.per_s for limit in fitted.downstream["api"].limits] == approx(expected, 0.01)


def test_undeclared_client_retries_are_neither_steps_nor_waiting(record, demand):
    def job(attempt):
        for _ in range(6):
            try:
                return (yield from attempt.call("api", 0.1))
            except Exception:
                yield from attempt.wait(0.5)

    fitted = fit(BACKLOG, record(job, errors=0.2)).scenario
    assert demand(fitted) == approx({"cpu": 0, "wait": 0, "api": 0.1}, abs=1e-3)
    assert fitted.downstream["api"].retry.base == approx(0.5, 0.01)


@pytest.mark.parametrize("name", ["celery-three-calls", "bullmq-three-calls"])
def test_nginx_limit_is_found_in_the_reference_runs(shared, name):
    folder = shared / "reference" / name
    fitted = fit(load(folder / "scenario.toml", {"downstream": None}), folder / "throttled").scenario
    (limit,) = fitted.downstream["api"].limits

    assert (limit.per_s, limit.burst) == (approx(30, 0.03), approx(10, 0.15))
    assert [step.times for _, step in fitted.calls()] == [3]


def test_flat_throughput_means_one_slot_is_enough():
    fitted = fit(Scenario(), points={1: 1 / 0.4, 5: 5 / 2, 40: 40 / 16})

    assert fitted.scenario.downstream["shared"].contention == approx(1)
    assert fitted.scenario.search.max_slots == 1
    assert any("serialises" in note for note in fitted.notes)


@pytest.mark.parametrize("last", [490, 400])
def test_points_are_reproduced_and_the_search_stops_at_the_peak_or_the_data(last):
    points = {1: 60, 2: 120, 4: 220, 8: 400, 12: 440, 16: last}
    table = pd.DataFrame(points.items(), columns=["concurrency", "throughput_per_s"])
    fitted = fit(Scenario(), Run(RunInfo(), points=table))
    shared, search = fitted.scenario.downstream["shared"], fitted.scenario.search
    latency_s = fitted.scenario.job["job"].steps[0].latency.average
    n = np.array(list(points))

    slowdown = 1 + shared.contention * (n - 1) + shared.coherency * n * (n - 1)
    assert n / (latency_s * slowdown) == approx(list(points.values()), 0.15)
    assert 8 <= search.max_slots <= min(16, round(fitted.usl.peak.value))


def test_runs_of_several_fleets_give_a_scalability_curve(record):
    runs = [record(lambda a: a.call("db", 0.1), 200, slots, pools={"db": 1}) for slots in (1, 2, 4)]
    assert fit(BACKLOG, *runs).usl.alpha.value == approx(1, 0.02)


def test_nothing_to_fit_is_refused_with_the_mend(record):
    with pytest.raises(InputError, match="Give a run folder"):
        fit(BACKLOG)
    with pytest.raises(InputError, match="no attempt has both"):
        fit(BACKLOG, record(export, until=0.01))
    with pytest.raises(InputError, match="longer than these points allow"):
        fit(STATED, points={1: 10, 2: 20})


@pytest.mark.parametrize("lacks", ["earlier attempts", "the starts of failures"])
def test_failures_count_even_where_the_record_does_not_time_them(record, lacks):
    def job(attempt):
        yield from attempt.wait(0.1)
        if attempt.rng.random() < 0.2:
            attempt.fail()

    run = record(job, 1000, without=["calls"])
    rows = run.attempts.drop_duplicates("job_id", keep="last")
    if lacks == "the starts of failures":
        rows = run.attempts.assign(started_at=run.attempts.started_at.where(run.attempts.outcome == "ok"))
    fitted = fit(BACKLOG, replace(run, attempts=rows)).scenario
    assert fitted.downstream["own-errors"].error_rate == approx(0.2, 0.15)
