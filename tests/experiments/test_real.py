"""The simulator, and the verdicts of `verify`, against real workers."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import workerplan as wp
from benchmarks import deploys
from workerplan.experiments.verifying import recorded

PROGRAMS = {
    "Celery": ["redis-server"],
    "BullMQ": ["redis-server", "node"],
    "Sidekiq": ["redis-server", "sidekiq"],
}
SLACK_S = 1.0  # one job: real workers restart the jobs that come back in a slightly different order


@pytest.fixture(scope="module")
def first_tries(request):
    """The runs mostly sleep, so three go at once. A case that is tried again runs afresh."""
    chosen = [
        item.callspec.params["case"] for item in request.session.items if "first_tries" in item.fixturenames
    ]
    with ThreadPoolExecutor(3) as threads:
        yield {case: threads.submit(deploys.compare, case) for case in chosen}


@pytest.mark.real
@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, marks=pytest.mark.needs(*PROGRAMS[case.replace(",", ":").split(":")[0]]))
        for case in deploys.CASES
    ],
)
def test_deploys_and_crashes_do_what_the_simulator_says(case, first_tries):
    first_try = first_tries.pop(case, None)
    figures, exit_s = first_try.result() if first_try else deploys.compare(case)
    assert {name: figures[name][1] for name in deploys.COUNTS} == {
        name: figures[name][0].mean for name in deploys.COUNTS
    }
    for name in deploys.DELAYS:
        predicted, real = figures[name]
        if predicted is None:
            assert real is None, name
        else:
            assert predicted.low - SLACK_S <= real - exit_s <= predicted.high + SLACK_S, name


ONE_FLEET = """
work.backlog = 20_000
goal.drain_within = "2h"
downstream.api.limits = [{ rate = "200/s" }]
job.a.steps = [{ call = "api", times = 2, latency = { median = "250ms", p95 = "500ms" } }]
"""
TWO_FLEETS = """
work = { backlog = 400 }
worker = { runtime = "celery", cpus = 2, overhead = "3ms" }
fleet.accounts.jobs = ["account"]
fleet.contacts.jobs = ["contact"]
downstream.crm.limits = [{ rate = "60/s", burst = 30 }]
job.account.steps = [{ call = "crm", latency = "300ms" }, { enqueue = "contact", times = 50 }]
job.contact = { share = 0, steps = [{ call = "crm", latency = { median = "200ms", p95 = "400ms" } }] }
goal.drain_within = "12min"
"""


@pytest.mark.real
def test_an_untouched_real_run_is_confirmed(make, tmp_path):
    scenario = make(ONE_FLEET)
    verification = wp.verify(scenario, "2x8", tmp_path, seconds=6)

    assert verification.verdict == "confirmed", verification
    assert 100 < verification.run.info.jobs == verification.prediction.scenario.work.backlog < 400
    assert any("A sample ran" in note for note in verification.run.info.notes)
    assert [each.run.path for each in recorded([scenario], tmp_path)] == [verification.run.path]
    assert recorded([scenario.set({"work.backlog": 7})], tmp_path) == []


@pytest.mark.real
@pytest.mark.needs("redis-server")
def test_a_plan_of_two_fleets_with_fan_out_is_confirmed_on_celery(make, tmp_path):
    verification = wp.verify(make(TWO_FLEETS), output=tmp_path, seconds=7)
    attempts = verification.run.attempts

    assert verification.verdict == "confirmed" and verification.whole.meets_goal, verification
    assert {info.runtime for info in verification.run.info.fleets.values()} == {"celery"}
    assert not any("stood in" in note for note in verification.run.info.notes)
    assert set(attempts.fleet[attempts.parent_id.notna()]) == {"contacts"}
    assert "contact" in {comparison.job for comparison in verification.comparisons}
