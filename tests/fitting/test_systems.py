"""Fleets, families and tenants, found in a record of them. The scenario that was recorded is the truth."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import workerplan as wp
from workerplan.models.sim import record
from workerplan.runs import Run, RunInfo
from workerplan.scenario import Scenario, dumps

pytestmark = pytest.mark.slow

TRACED = Path(__file__).parents[1] / "data" / "traced"
FAN_OUT = """
    work = { arrivals = "0.5/s", duration = "400s" }
    worker.cpus = 8
    downstream.crm = {}
    job.account.steps = [
      { call = "crm", times = 3, latency = { mean = "100ms", cv = 0.4 } },
      { enqueue = "contact", times = 15 },
      { wait = "300ms" },
    ]
    job.contact = { share = 0, steps = [{ call = "crm", latency = { mean = "100ms", cv = 0.4 } }] }
"""
BLANK = Scenario.from_dict({"worker": {"cpus": 8}})


def in_production(run, without=()):
    info = run.info.model_copy(update={"source": "production", "time_zero": None})
    return Run(info, run.attempts.drop(columns=list(without)), run.calls)


def calls_of(scenario):
    return {name: sum(step.times for step in job.steps if step.call) for name, job in scenario.job.items()}


@pytest.fixture(scope="module")
def fan_out(make):
    return in_production(record(make(FAN_OUT), "1x4"))


def test_children_are_steps_of_their_parent_and_no_arrivals(fan_out):
    fit = wp.fit(BLANK, fan_out)
    _, enqueue, wait = fit.scenario.job["account"].steps

    assert (enqueue.enqueue, enqueue.times, wait.wait.average) == ("contact", 15, approx(0.3, 0.01))
    assert calls_of(fit.scenario) == {"account": 3, "contact": 1}
    assert fit.scenario.shares == {"account": 1, "contact": 0}
    assert fit.scenario.work.arrivals.rate.per_s == approx(0.5, 0.15)
    assert fit.replay.verdict == "reproduces"
    assert wp.fit(fit.scenario, fan_out, replay=False).scenario.job == fit.scenario.job


def test_a_random_count_keeps_its_mean_and_spread_in_a_record_cut_at_both_ends(make):
    truth = make(FAN_OUT, {"job.account.steps.1.times": {"mean": 12, "cv": 1}, "work.duration": "1500s"})
    run = in_production(record(truth, "1x3"))
    rows = run.attempts
    run = replace(
        run, attempts=rows[rows.started_at.between(*rows.started_at.quantile([0.1, 0.9]))], calls=None
    )
    [(_, step)] = wp.fit(BLANK, run, replay=False).scenario.enqueues()

    assert (step.times, step.count.scv) == (approx(12, 0.1), approx(1, 0.35))


def test_a_log_that_names_no_parent_corrects_the_stated_count(make, fan_out):
    stated = make(FAN_OUT, {"job.account.steps.1.times": 50})
    scenario = wp.fit(stated, in_production(fan_out, ["parent_id"]), replay=False).scenario

    assert [step.times for _, step in scenario.enqueues()] == [15]
    assert scenario.shares["contact"] == 0


def test_a_job_that_enqueues_its_own_next_run_is_a_stream():
    times = 10.0 * np.arange(200) + 0.25
    rows = pd.DataFrame({"job": "poll", "enqueued_at": times, "started_at": times, "finished_at": times + 1})
    rows = rows.assign(job_id=rows.index.astype(str), parent_id=(rows.index - 1).astype(str))
    scenario = wp.fit(BLANK, Run(RunInfo(), rows), replay=False).scenario

    assert not list(scenario.enqueues())
    assert scenario.work.arrivals.rate.per_s == approx(0.1, 0.01)


def without_job_ids(run):
    return replace(run, calls=run.calls.drop(columns=["job_id", "attempt"]))


def test_calls_that_name_no_job_go_to_the_class_that_was_running(make):
    run = without_job_ids(in_production(record(make(FAN_OUT, {"work": {"backlog": 60}}), "1x4")))
    assert calls_of(wp.fit(BLANK, run, replay=False).scenario) == approx({"account": 3, "contact": 1}, 0.1)


def test_they_are_reported_as_unknown_where_the_mix_never_varies(make):
    run = record(make(FAN_OUT, {"work.arrivals.burstiness": 0}), "1x4")
    notes = wp.fit(BLANK, without_job_ids(in_production(run)), replay=False).notes
    assert any("among the classes is unknown" in note for note in notes)


@pytest.fixture(scope="module")
def two_fleets(make):
    truth = make("""
        work = { arrivals = "12/s", duration = "200s" }
        fleet.fast = { jobs = ["mail"], overhead = "2ms" }
        fleet.bulk = { jobs = ["sync"], overhead = "40ms" }
        job.mail.steps = [{ wait = { mean = "100ms" } }]
        job.sync.steps = [{ wait = { mean = "700ms" } }]
    """)
    return truth, in_production(record(truth, "fast=1x1,bulk=2x3"))


def test_each_fleet_gets_its_own_classes_size_and_overhead(two_fleets):
    fit = wp.fit(Scenario(), two_fleets[1])
    fleets = fit.scenario.fleets

    assert {name: fleet.jobs for name, fleet in fleets.items()} == {"fast": ("mail",), "bulk": ("sync",)}
    assert fit.scenario.today == fit.scenario.deployment("fast=1x1,bulk=2x3")
    assert [fleets[name].worker.overhead for name in ("fast", "bulk")] == approx([0.002, 0.04], 0.1)
    assert fit.replay.verdict == "reproduces"


def test_a_log_of_one_fleet_leaves_the_other_as_stated(two_fleets):
    truth, run = two_fleets
    scenario = wp.fit(truth, replace(run, attempts=run.attempts[run.attempts.job == "mail"])).scenario
    assert (scenario.shares, scenario.job["sync"].steps) == (truth.shares, truth.job["sync"].steps)


def test_a_class_that_the_log_lacks_is_not_kept_as_half_of_the_work(two_fleets):
    truth, run = two_fleets
    stated = truth.set({"fleet": None, "job.sync": None, "job.example.steps": [{"wait": "1min"}]})
    fit = wp.fit(stated, run, replay=False)

    assert set(fit.scenario.job) == {"mail", "sync"}
    assert any("'example', so that class is removed" in note for note in fit.notes)


def test_tenants_and_their_own_limit_are_found_and_no_name_is_kept(make):
    truth = make("""
        work.backlog = 1500
        retry = { max_retries = 5, base = "1s" }
        tenants.shares = [0.5, 0.2, 0.1, 0.1, 0.1]
        downstream.api.limits = [{ rate = "6/s", burst = 5, per = "tenant" }]
        job.push.steps = [{ call = "api", latency = { mean = "200ms", cv = 0.5 } }]
    """)
    run = in_production(record(truth, "1x4"))
    run = replace(run, attempts=run.attempts.assign(tenant="SECRET" + run.attempts.tenant))
    fit = wp.fit(truth.set({"downstream": None, "job": None, "tenants": None}), run)
    [limit] = fit.scenario.downstream["api"].limits

    assert fit.scenario.tenants.weights() == approx(truth.tenants.weights(), abs=0.03)
    assert (limit.per, limit.per_s) == ("tenant", approx(6, 0.03))
    assert "SECRET" not in dumps(fit.scenario)
    assert fit.replay.verdict == "reproduces"


def test_real_spans_alone_predict_three_real_fleets():
    fit = wp.fit(wp.load(TRACED / "scenario.toml"), wp.import_run(TRACED / "spans.jsonl.gz"))
    assert fit.replay.verdict == "reproduces"
    assert {name: each.match for name, each in fit.scenario.downstream.items()} == {
        "api": "api.example.com",
        "db": "postgresql",
        "mail": "mail.example.com",
    }
    for options, rows in pd.read_csv(TRACED / "measured.csv").groupby("options"):
        real = rows.groupby(rows.figure.str.removeprefix("metrics.")).value.mean()
        prediction = wp.predict(fit.scenario, options.removeprefix("--fleet "), replications=200)
        drain_error = 0.12 if real.throttled_share > 0.01 else 0.04
        assert prediction.mean("drain_s") == approx(real.drain_s, drain_error)
        for share in ("throttled_share", "failed_share"):
            assert prediction.mean(share) == approx(real[share], abs=0.08)


@pytest.mark.parametrize("stated", [{"job": None}, {"job.account.steps.0.times": 1}], ids=["none", "stale"])
def test_a_short_run_corrects_the_calls_of_each_class(make, stated):
    truth = make(FAN_OUT, {"work": {"backlog": 20}, "job.account.steps.1.times": 6, "downstream.mail": {}})
    fit = wp.fit(truth.set(stated), without_job_ids(record(truth, "1x3")), replay=False)

    assert calls_of(fit.scenario) == approx({"account": 3, "contact": 1}, 0.08)
    assert any("No call to mail" in note for note in fit.notes)
