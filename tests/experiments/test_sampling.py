"""A sample must be short, fit the machine, and meet what the whole run would."""

import tomllib

import pytest

import workerplan as wp
from workerplan.experiments.sampling import MAX_INSTANCES, sample_of
from workerplan.scenario import dumps

API = 'job.a.steps = [{ call = "api", times = 2, latency = { median = "200ms", p95 = "400ms" } }]\n'
CASES = {
    "a long backlog under the limit": (
        API + 'work.backlog = 100_000\ndownstream.api.limits = ["60/s"]',
        "2x5",
    ),
    "a bucket that a short run would never empty": (
        API + 'work.backlog = 100_000\ndownstream.api.limits = [{ rate = "30/s", burst = 3000 }]',
        "2x8",
    ),
    "an hourly quota": (
        API
        + 'work.backlog = 100_000\ndownstream.api.limits = [{ rate = "50000/h", algorithm = "fixed-window" }]',
        "2x8",
    ),
    "jobs of a minute": (
        (
            'work.backlog = 50_000\ndownstream.db.connections = 120\njob.a.steps = [{ call = "db", '
            'latency = { mean = "60s", cv = 0.3 } }]'
        ),
        "2x70",
    ),
    "a fleet past this machine": (
        API + 'work.backlog = 10_000_000\ndownstream.api.limits = ["30000/s"]',
        "400x32",
    ),
    "CPU past this machine": (
        'work.backlog = 1_000_000\nworker.cpus = 64\njob.a.steps = [{ cpu = "200ms" }, { wait = "200ms" }]',
        "4x64",
    ),
    "a day of arrivals": (
        API + 'work.arrivals = { rate = "10/s", profile = [1, 1.3, 1] }\ndownstream.api = {}',
        "1x8",
    ),
    "cron": (API + 'work.batches = [{ jobs = 20_000, every = "1h" }]\ndownstream.api = {}', "1x8"),
    "retries of days": (
        API + 'work.backlog = 100_000\nworker.runtime = "sidekiq"\ndownstream.api.limits = ["30/s"]',
        "2x8",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_sample_takes_about_a_minute_and_behaves_as_the_whole(make, case):
    scenario, fleet = make(CASES[case][0]), wp.Fleet.of(CASES[case][1])
    sample = sample_of(scenario, fleet)
    saved = wp.Scenario.from_dict(tomllib.loads(dumps(sample.scenario)))
    small, whole = (
        wp.predict(saved, sample.fleet, effort="quick"),
        wp.predict(scenario, fleet, effort="quick"),
    )
    assert 10 < wp.timeline(saved, sample.fleet, points=2)["time_s"].max() < min(130, sample.limit_s)
    assert sample.notes and sample.fleet.instances <= MAX_INSTANCES
    assert small.bottleneck == whole.bottleneck
    assert small.mean("throttled_share") == pytest.approx(whole.mean("throttled_share"), abs=0.15)


def test_a_scenario_that_fits_is_run_as_it_is(make):
    scenario = make(API + "work.backlog = 200\ndownstream.api = {}")
    sample = sample_of(scenario, wp.Fleet(1, 4))
    assert (sample.scenario, sample.notes) == (scenario, [])
