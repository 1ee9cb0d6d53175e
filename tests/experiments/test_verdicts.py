"""What `verify` concludes from a run. The simulator records these runs, so each differs in just one known way."""

import itertools
from dataclasses import replace

import pytest
from typer.testing import CliRunner

import workerplan as wp
from workerplan.cli import app
from workerplan.errors import InputError
from workerplan.experiments import verifying
from workerplan.experiments.sampling import sample_of
from workerplan.experiments.verifying import fingerprint, judge
from workerplan.models.sim import record
from workerplan.scenario.miniatures import on_cores, with_fleets

BACKLOG = """
work.backlog = 20_000
goal.drain_within = "2h"
downstream.api.limits = [{ rate = "200/s" }]
job.a.steps = [{ call = "api", times = 2, latency = { median = "250ms", p95 = "500ms" } }]
"""
TWO_FLEETS = """
work.arrivals = "4/s"
fleet.fast = { jobs = ["email"], instances = 1, concurrency = 2 }
fleet.bulk = { jobs = ["account", "contact"], instances = 1, concurrency = 10 }
downstream.api.limits = ["40/s"]
job.email = { share = 3, steps = [{ wait = { mean = "200ms", cv = 0.3 } }] }
job.account.steps = [{ wait = "200ms" }, { enqueue = "contact", times = 20 }]
job.contact = { share = 0, steps = [{ call = "api", latency = { mean = "300ms", cv = 0.3 } }] }
"""


@pytest.fixture
def run_of(tmp_path):
    """A run of a scenario's sample, in which the system was really as `truth` changes it."""
    numbers = itertools.count()

    def run_of(scenario, fleet=None, truth=lambda sample: sample, seed=0, **info):
        sample = sample_of(scenario, fleet, 20, to_verify=True)
        run = record(truth(sample.scenario), sample.deployment, 1000 + seed)
        info = {"stands_for": str(scenario.deployment(fleet)), "verifies": fingerprint(scenario)} | info
        folder = replace(run, info=run.info.model_copy(update=info)).save(tmp_path / str(next(numbers)))
        wp.save(sample.scenario, folder / "scenario.toml")
        return folder

    return run_of


@pytest.mark.slow
def test_a_sound_model_of_several_fleets_is_seldom_contradicted(make, run_of):
    scenario = make(TWO_FLEETS)
    verdicts = [judge(scenario, run_of(scenario, seed=seed)).verdict for seed in range(12)]
    assert verdicts.count("confirmed") >= 10


def test_slower_calls_are_contradicted_and_named(make, run_of):
    slower = {"job.a.steps.0.latency": {"median": "300ms", "p95": "600ms"}}
    verification = judge(make(BACKLOG), run_of(make(BACKLOG), "2x8", lambda sample: sample.set(slower)))
    cause = verification.cause
    assert (verification.verdict, cause.kind, cause.downstream) == ("contradicted", "latency", "api")
    assert cause.measured / cause.modelled == pytest.approx(1.2, abs=0.05)
    assert "latency under load: calls to api" in verification.reason


def test_a_small_fleet_that_falls_behind_is_seen_beside_a_large_one(make, run_of):
    scenario = make(TWO_FLEETS)
    run = run_of(scenario, truth=lambda sample: sample.set({"job.email.steps.0.wait": "650ms"}))
    verification = judge(scenario, run)
    assert verification.verdict == "contradicted"
    assert ("email", "wait_p95_s") in {
        (each.job, each.metric) for each in verification.comparisons if not each.inside
    }


@pytest.mark.parametrize(
    ("info", "not_exercised"),
    [
        ({}, None),
        ({"saturated": True}, "saturated"),
        ({"complete": False}, "incomplete"),
        ({"reached_limit": True}, "time limit"),
        ({"verifies": "another"}, "changed"),
    ],
)
def test_only_a_clean_run_confirms_and_only_that_exits_with_zero(
    make, run_of, monkeypatch, info, not_exercised
):
    folder = run_of(make(BACKLOG), "2x8", **info)
    verification = judge(make(BACKLOG), folder)
    assert verification.not_exercised == not_exercised
    monkeypatch.setattr(wp.experiments, "verify", lambda *_, **__: verification)
    result = CliRunner().invoke(app, ["verify", str(folder / "scenario.toml")])
    assert (result.exit_code, verification.verdict) == (
        (4, "not exercised") if not_exercised else (0, "confirmed")
    )
    assert verification.verdict in result.output


def test_a_limit_that_the_sample_did_not_reach_confirms_nothing(make, run_of):
    hourly = make(BACKLOG, {"downstream.api.limits.1": {"rate": "9000/h", "algorithm": "fixed-window"}})
    verification = judge(hourly, run_of(make(BACKLOG), "2x8", verifies=fingerprint(hourly)))
    assert verification.verdict == "not exercised" and "9,000/h" in verification.reason


def test_a_sample_of_a_few_jobs_confirms_nothing(make, run_of):
    scenario = make('work.arrivals = "20/min"\njob.a.steps = [{ wait = "200ms" }]')
    assert judge(scenario, run_of(scenario, "1x2")).not_exercised == "few jobs"


@pytest.mark.parametrize(("cores", "not_exercised"), [(1.0, None), (4.0, "cores")])
def test_a_run_on_other_cores_is_compared_like_with_like_and_confirms_nothing(
    make, run_of, cores, not_exercised
):
    scenario = make('work.backlog = 200\nworker.runtime = "celery"\njob.a.steps = [{ cpu = "50ms" }]')

    def on_those_cores(sample):
        return with_fleets(sample, lambda fleet: on_cores(fleet, cores))

    verification = judge(scenario, run_of(scenario, "1x4", on_those_cores, cores=cores))
    assert verification.not_exercised == not_exercised
    assert ("had 4 vCPU here and not 1" in verification.reason) == bool(not_exercised)


def test_a_sample_that_could_not_finish_is_refused_before_it_runs(make, tmp_path):
    scenario = make(TWO_FLEETS, {"job.account.steps": [{"wait": "2h"}]})
    with pytest.raises(InputError, match=r"Scenario\.only"):
        verifying.verify(scenario, "fast=1x2,bulk=10x1000", tmp_path)
    assert not list(tmp_path.iterdir())


def test_children_with_no_enqueue_time_leave_only_their_parents_waits_to_compare(make, run_of):
    scenario = make(TWO_FLEETS)
    run = wp.load_run(run_of(scenario))
    attempts = run.attempts.assign(enqueued_at=run.attempts.enqueued_at.where(run.attempts.parent_id.isna()))
    verification = judge(scenario, replace(run, attempts=attempts))
    assert verification.verdict == "confirmed"
    assert [each.job for each in verification.comparisons if each.metric == "wait_p95_s"] == ["email"]


def test_the_waits_of_a_batch_at_time_zero_count_on_both_sides(make, run_of):
    work = {"batches": [{"jobs": 150}], "arrivals": "2/s", "duration": "20s"}
    scenario = make(BACKLOG, {"work": work})
    assert judge(scenario, run_of(scenario, "1x8")).verdict == "confirmed"
