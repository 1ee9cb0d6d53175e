"""The simulator, and the verdicts of `verify`, against real workers."""

from dataclasses import replace

import pytest

import workerplan as wp
from benchmarks import accuracy, deploys
from workerplan.experiments.verifying import judge, recorded
from workerplan.models.sim import record

PROGRAMS = {
    "Celery": ["redis-server"],
    "BullMQ": ["redis-server", "node"],
    "Sidekiq": ["redis-server", "sidekiq"],
}
SLACK_S = 1.0  # one job: real workers restart the jobs that come back in a slightly different order
# Drain times that miss the 4% asked for, as docs/accuracy.md says. They are held to the figures given there.
PUBLISHED_MISSES = {
    ("bullmq-cpu", "1x7"): 0.051,
    ("bullmq-cpu", "1x20"): 0.042,
    ("sidekiq-cpu", "1x7"): 0.040,
}


@pytest.mark.real
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=pytest.mark.needs(*PROGRAMS[case.replace(",", ":").split(":")[0]]))
        for case in deploys.CASES
    ],
)
def test_deploys_and_crashes_do_what_the_simulator_says(case):
    found, exit_s = deploys.compare(case)
    assert {name: found[name][1] for name in deploys.COUNTS} == {
        name: found[name][0].mean for name in deploys.COUNTS
    }
    for name in deploys.DELAYS:
        predicted, real = found[name]
        if predicted is None:
            assert real is None, name
        else:
            assert predicted.low - SLACK_S <= real - exit_s <= predicted.high + SLACK_S, name


@pytest.mark.parametrize(
    "folder", sorted(path.parent for path in accuracy.DATA.glob("*/measured.csv")), ids=lambda path: path.name
)
def test_a_fit_on_one_safe_run_predicts_the_recorded_fleets(folder):
    for row in accuracy.compare(folder).itertuples():
        if (row.workload, row.fleet) in PUBLISHED_MISSES:
            error = row.predicted_drain_s / row.drain_s - 1
            assert error == pytest.approx(PUBLISHED_MISSES[row.workload, row.fleet], abs=0.005), row.fleet
            assert set(accuracy.misses(row)) <= {"drain"}
        else:
            assert accuracy.misses(row) == [], row.fleet


SCENARIO = """
work.backlog = 20_000
goal.drain_within = "2h"
downstream.api.limits = [{ rate = "200/s" }]
job.a.steps = [{ call = "api", times = 2, latency = { median = "250ms", p95 = "500ms" } }]
"""


@pytest.fixture(scope="module")
def verified(make, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return make(SCENARIO), wp.verify(make(SCENARIO), "2x8", folder, seconds=8), folder


def quiet(run, **info):
    return replace(run, info=run.info.model_copy(update={"saturated": False, "machine_cpu": 0.1} | info))


@pytest.mark.real
def test_verify_runs_a_sample_and_compares_it_with_that_samples_prediction(verified):
    scenario, found, folder = verified
    assert 100 < found.run.info.jobs == found.prediction.scenario.work.backlog < 400
    assert "A sample ran" in found.run.info.notes[0]
    assert abs(next(c for c in found.comparisons if c.metric == "drain_s").error) < 0.15
    assert [v.run.path for v in recorded([scenario], folder)] == [found.run.path]
    assert recorded([scenario.set({"work.backlog": 7})], folder) == []


def test_a_run_on_other_cores_is_compared_like_with_like_and_confirms_nothing(make, tmp_path):
    scenario = make('work.backlog = 400\nworker.runtime = "celery"\njob.a.steps = [{ cpu = "50ms" }]')

    def verdict(cores):
        run = record(scenario.on_cores(cores), wp.Fleet(1, 4))
        folder = replace(run, info=run.info.model_copy(update={"cores": cores})).save(tmp_path / str(cores))
        wp.save(scenario, folder / "scenario.toml")
        return judge(scenario, folder)

    assert verdict(1.0).verdict == "confirmed"
    roomy = verdict(4.0)
    assert roomy.verdict == "not exercised" and "had 4 vCPU here and not 1" in roomy.reason


def stretched(run, factor):
    """The run as it would have been with everything `factor` times as slow."""

    def later(frame):
        times = [name for name in frame if name.endswith("_at")]
        return frame.assign(
            **{name: run.info.time_zero + (frame[name] - run.info.time_zero) * factor for name in times}
        )

    return replace(quiet(run), attempts=later(run.attempts), calls=later(run.calls))


@pytest.mark.real
def test_each_verdict(verified):
    scenario, found, _ = verified
    on_time = stretched(found.run, found.prediction.mean("drain_s") / found.run.metrics()["drain_s"])
    assert judge(scenario, on_time).verdict == "confirmed"
    slow = judge(scenario, stretched(on_time, 1.4))
    assert slow.verdict == "contradicted" and "latency under load" in slow.reason
    for doubt in ({"saturated": True}, {"complete": False}, {"verifies": "another"}):
        assert judge(scenario, quiet(on_time, **doubt)).verdict == "not exercised"
    hourly = scenario.set({"downstream.api.limits.1": {"rate": "9000/h", "algorithm": "fixed-window"}})
    unreached = judge(hourly, quiet(on_time, verifies=wp.experiments.verifying.fingerprint(hourly)))
    assert unreached.verdict == "not exercised" and "9,000/h" in unreached.reason
