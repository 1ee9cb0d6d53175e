"""The replay passes an honest record, and says what is wrong with one that the model cannot explain."""

from dataclasses import replace

import numpy as np
import pytest

import workerplan as wp
from workerplan.models import sim
from workerplan.planning.inputs import inputs
from workerplan.runs import Run, RunInfo
from workerplan.scenario import Scenario

pytestmark = pytest.mark.slow

BLANK = Scenario.from_dict({"worker": {"cpus": 64}})


def job(attempt):
    yield from attempt.call("api", attempt.lognormal(0.3))


@pytest.fixture(scope="module")
def busy(record):
    """Four slots, 85% busy."""
    return record(job, arrivals=np.cumsum(np.random.default_rng(0).exponential(0.3 / 3.4, 4000)))


def test_an_honest_record_is_reproduced_and_the_verdict_is_saved(busy, tmp_path):
    fit = wp.fit(BLANK, busy)

    assert (fit.replay.verdict, fit.replay.advice) == ("reproduces", ())
    assert "p95 time in the queue" in fit.replay.sentence
    assert wp.load(wp.save(fit.scenario, tmp_path / "fitted.toml")).fit.replay == fit.replay


@pytest.mark.parametrize(
    ("concurrency", "advice"), [(8, "slots of 1x8 were free"), (3, "More jobs ran at once")]
)
def test_a_wrong_fleet_is_found_out(busy, concurrency, advice):
    replay = wp.fit(
        BLANK, replace(busy, info=busy.info.model_copy(update={"concurrency": concurrency}))
    ).replay

    assert replay.verdict == "differs"
    assert "does not reproduce" in replay.sentence
    assert any(advice in each for each in replay.advice)


def test_a_priority_that_was_not_stated_is_found_out(make):
    truth = make("""
        work = { arrivals = "9/s", duration = "2000s" }
        job.urgent = { priority = 1, steps = [{ wait = { mean = "200ms" } }] }
        job.bulk.steps = [{ wait = { mean = "200ms" } }]
    """)
    run = sim.record(truth, "1x2")
    replay = wp.fit(truth.set({"job.urgent.priority": None}), run).replay

    assert "urgent" in [figure.job for figure in replay.figures if not figure.agrees]
    assert any("priority" in each for each in replay.advice)
    assert wp.fit(truth, run).replay.verdict == "reproduces"


def test_a_limit_that_the_record_went_past_is_found_out(busy):
    replay = wp.fit(BLANK.set({"downstream.api.limits": ["5/s"]}), busy).replay
    assert "throttled_share" in [figure.metric for figure in replay.figures if not figure.agrees]


def test_job_times_alone_are_not_called_reproduced(busy):
    replay = wp.fit(BLANK, Run(busy.info, busy.attempts.drop(columns="enqueued_at"))).replay
    assert (replay.verdict, len(replay.advice)) == ("unchecked", 1)


def test_ends_that_are_stamped_late_do_not_add_a_slot(busy):
    rows = busy.attempts.assign(finished_at=busy.attempts.finished_at + 0.003)
    [workers] = wp.fit(BLANK, Run(RunInfo(), rows), replay=False).workers
    assert str(workers.size) == "1x4"


def test_a_slot_that_never_ran_is_not_explained_away_as_overhead(record):
    run = record(job, slots=5)
    fit = wp.fit(BLANK, replace(run, info=run.info.model_copy(update={"concurrency": 6})))
    assert (fit.scenario.worker.overhead, fit.replay.verdict) == (0, "differs")


def test_the_queues_retries_are_fitted_where_they_are_not_the_runtimes_own(make):
    truth = make("""
        work = { arrivals = "5/s", duration = "400s" }
        worker.runtime = "celery"
        retry = { max_retries = 2, backoff = "fixed", base = "2s", jitter = "none" }
        downstream.api.limits = [{ rate = "5/s", burst = 5 }]
        job.a.steps = [{ call = "api", latency = { mean = "200ms" } }]
    """)
    run = sim.record(truth, "1x8")
    run = replace(run, info=run.info.model_copy(update={"source": "production"}))
    fit = wp.fit(truth.set({"retry": None, "job": None}), run)
    retry = fit.scenario.fleets["worker"].retry

    assert (retry.max_retries, retry.backoff, retry.base, retry.jitter) == (2, "fixed", 2, "none")
    assert fit.replay.verdict == "reproduces"
    assert {each.source for each in inputs(fit.scenario) if each.key == "retry"} == {"fitted to runs"}


def test_work_that_the_model_lacks_is_found_out(record):
    run = record(job, arrivals=np.arange(600.0))
    one_id_in_ten = run.attempts.assign(job_id=(run.attempts.index // 10).astype(str))
    replay = wp.fit(BLANK, Run(run.info, one_id_in_ten)).replay
    assert "busy_slots" in [figure.metric for figure in replay.figures if not figure.agrees]
