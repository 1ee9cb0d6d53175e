"""Holes, cron and daily tides, in logs and in metrics."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import workerplan as wp
from workerplan.runs import Run, RunInfo
from workerplan.scenario import Scenario, dumps

pytestmark = pytest.mark.slow

DATA = Path(__file__).parents[1] / "data"
EPOCH = 1_800_000_000.0
HOUR = 3600
DAY = 24 * HOUR
CELERY = Scenario.from_dict({"worker": {"runtime": "celery"}, "goal": {"wait_p95": "2s"}})


def poisson(per_s, start, end, seed=0):
    rng = np.random.default_rng(seed)
    return np.sort(rng.uniform(start, end, rng.poisson(per_s * (end - start))))


def log(enqueue_times=True, **classes):
    """Jobs of 0.1 s that start as they come."""
    rows = pd.concat(
        pd.DataFrame({"job": name, "enqueued_at": EPOCH + times}) for name, times in classes.items()
    )
    rows = rows.assign(started_at=rows.enqueued_at + 0.001, finished_at=rows.enqueued_at + 0.101)
    return Run(RunInfo(), rows if enqueue_times else rows.drop(columns="enqueued_at"))


def counters(step_s, **classes):
    rows = []
    for name, jobs in classes.items():
        starts = EPOCH + step_s * np.arange(len(jobs))
        counts = {"enqueued": jobs, "succeeded": jobs, "timed": jobs, "timed_s": 2.0 * jobs}
        rows.append(
            pd.DataFrame({"job": name, "started_at": starts, "finished_at": starts + step_s, **counts})
        )
    return Run(RunInfo(), counts=pd.concat(rows))


def fitted(*runs, stated=None):
    return wp.fit(Scenario.from_dict(stated or {}), *runs, replay=False).scenario


def test_a_gap_in_a_log_is_not_a_burst():
    scenario = wp.fit(CELERY, wp.import_run(DATA / "imports" / "gap-hour.csv.gz")).scenario
    arrivals = scenario.work.arrivals

    assert (arrivals.rate.per_s, arrivals.burstiness, arrivals.profile) == (approx(2, 0.03), 1, ())
    assert scenario.fit.replay.verdict == "reproduces"
    assert wp.plan(scenario).recommended.deployment.slots <= 6


def test_a_plan_for_cron_spikes_meets_its_goal_on_the_log_itself():
    file = DATA / "imports" / "cron-spikes.csv.gz"
    scenario = wp.fit(CELERY, wp.import_run(file)).scenario
    pick = wp.plan(scenario).recommended.deployment

    assert sum(batch.jobs for batch in scenario.work.batches) == approx(1500, 0.01)
    assert (
        1
        < wp.predict(scenario.set({"work": {"arrivals": {"trace": str(file)}}}), pick).mean("wait_p95_s")
        < 2
    )


def test_nights_are_not_holes():
    days = [poisson(0.2, day * DAY + 9 * HOUR, day * DAY + 17 * HOUR, day) for day in range(4)]
    arrivals = fitted(log(a=np.concatenate(days))).work.arrivals

    assert arrivals.rate.per_s * np.quantile(arrivals.profile, 0.85) == approx(0.2, 0.05)
    assert np.mean(np.array(arrivals.profile) < 0.1) == approx(2 / 3, abs=0.05)


def test_each_class_keeps_its_own_schedule_and_batches_are_not_in_the_mix():
    def cron(every_s, jobs, at_s):
        return np.repeat(np.arange(at_s, 6 * HOUR, every_s), jobs).astype(float)

    report = np.concatenate([cron(600, 40, 100), cron(2 * HOUR, 900, 100)])
    scenario = fitted(log(mail=poisson(0.5, 0, 6 * HOUR), report=report, sweep=cron(420, 25, 200)))

    batches = {(batch.job, batch.jobs, round(batch.every)) for batch in scenario.work.batches}
    assert batches == {("report", 40, 600), ("report", 900, 2 * HOUR), ("sweep", 25, 420)}
    assert scenario.shares == {"mail": 1, "report": 0, "sweep": 0}
    assert (scenario.work.arrivals.rate.per_s, scenario.work.arrivals.burstiness) == (approx(0.5, 0.03), 1)


def test_a_stated_rate_is_divided_as_the_log_was():
    times = np.concatenate([poisson(1, 0, 4 * HOUR), np.repeat(np.arange(300.0, 4 * HOUR, 1800), 1800)])
    work = fitted(log(a=times), stated={"work": {"arrivals": "20/s"}}).work
    assert (work.arrivals.rate.per_s, work.batches[0].jobs) == approx((10, 18_000), 0.03)


def test_starts_stand_in_for_enqueues_only_while_slots_were_free(record):
    assert fitted(log(False, a=poisson(20, 0, 100))).work.arrivals.rate.per_s == approx(20, 0.05)

    always_full = record(lambda attempt: attempt.wait(attempt.lognormal(0.1)), 200, without=["enqueued_at"])
    assert fitted(always_full).work == Scenario().work


def test_a_week_of_metrics_gives_its_tide_its_nightly_batch_and_a_readable_file():
    rng = np.random.default_rng(0)
    hours = np.arange(7 * 288) / 12
    nightly = 50_000.0 * (np.arange(len(hours)) % 288 == 30)
    tide = rng.poisson(300 * 10 * (1 + 0.8 * np.sin(2 * np.pi * hours / 24))).astype(float)
    scenario = fitted(counters(300, web=tide, export=nightly))
    arrivals = scenario.work.arrivals
    [batch] = scenario.work.batches

    assert (arrivals.rate.per_s, max(arrivals.profile)) == approx((10, 1.8), 0.02)
    assert (batch.job, batch.jobs, batch.at, batch.every) == ("export", 50_000, 9000, DAY)
    assert max(map(len, dumps(scenario).splitlines())) < 200


def test_metrics_give_the_load_and_a_shorter_record_gives_the_jobs():
    scenario = fitted(counters(300, a=np.full(288, 3000.0)), log(a=poisson(1, 0, 300)))
    assert scenario.work.arrivals.rate.per_s == approx(10)
    assert scenario.job["a"].steps[0].wait.average == approx(0.1, 0.01)


def test_the_loads_of_records_of_different_classes_add_up():
    scenario = fitted(log(a=poisson(3, 0, 1000)), log(b=poisson(9, 0, 200)))
    assert scenario.work.arrivals.rate.per_s == approx(12, 0.05)
    assert scenario.shares["a"] == approx(0.25, abs=0.02)


def test_a_sample_is_scaled_up():
    run = log(a=poisson(3, 0, 1000))
    assert fitted(Run(RunInfo(sampled={"a": 0.1}), run.attempts)).work.arrivals.rate.per_s == approx(30, 0.05)


@pytest.mark.parametrize(
    "files", [["prometheus-range.json"], ["prometheus-range.json", "flower-metrics.txt"]]
)
def test_real_metrics_alone_give_job_times_and_the_rate(files):
    scenario = fitted(wp.import_run([DATA / "traced" / file for file in files]))
    true = pd.read_csv(DATA / "traced" / "true-attempts.csv")

    assert scenario.work.arrivals.rate.per_s == approx(len(true) / np.ptp(true.enqueued_at), 0.05)
    for name, took_s in (true.finished_at - true.started_at).groupby(true.job):
        [step] = scenario.job[name].steps
        assert step.wait.average == approx(took_s.mean(), 0.05)
        assert step.wait.quantile(0.95) == approx(took_s.quantile(0.95), 0.15)


def test_bursts_at_random_times_keep_no_schedule():
    for seed in range(5):
        times = np.cumsum(np.random.default_rng(seed).gamma(1 / 8, 8 * 7, 3000))
        assert not fitted(log(a=times)).work.batches


def test_a_series_that_names_no_class_counts_them_all():
    series = counters(60, default=np.full(100, 600.0))
    series = Run(series.info, counts=series.counts.drop(columns=["timed", "timed_s"]))
    stated = {"job": {"a": {"share": 3, "steps": [{"wait": "1s"}]}, "b": {"steps": [{"wait": "2s"}]}}}

    for scenario in (
        fitted(series, stated=stated),
        fitted(series, log(a=poisson(3, 0, 900), b=poisson(1, 0, 900))),
    ):
        assert scenario.work.arrivals.rate.per_s == approx(10)
        assert scenario.shares == approx({"a": 0.75, "b": 0.25}, abs=0.02)


@pytest.mark.parametrize("hours", [44, 49])
def test_a_peak_in_the_last_day_keeps_its_height_and_its_hour(hours):
    times = np.concatenate([poisson(0.1, 0, hours * HOUR), poisson(0.9, 36 * HOUR, 40 * HOUR)])
    jobs = np.histogram(times, np.arange(0, hours * HOUR + 1, 300))[0].astype(float)
    for run in (log(a=times), counters(300, a=jobs)):
        arrivals = fitted(run).work.arrivals
        at_38_h = arrivals.profile[int(38 * HOUR / arrivals.period * len(arrivals.profile))]
        assert arrivals.rate.per_s * at_38_h == approx(1, 0.1)


@pytest.mark.parametrize("hours", [2, 6])
def test_a_gap_in_a_log_of_days_is_filled_from_the_others(hours):
    times = np.concatenate(
        [poisson(0.05, 0, 3 * DAY), *(poisson(0.2, d * DAY, (d + 0.5) * DAY) for d in range(3))]
    )
    arrivals = fitted(log(a=times[(times < 27 * HOUR) | (times > (27 + hours) * HOUR)])).work.arrivals
    half_days = arrivals.rate.per_s * np.reshape(arrivals.profile, (6, -1)).mean(axis=1)
    assert list(half_days) == approx([0.25, 0.05] * 3, 0.08)
