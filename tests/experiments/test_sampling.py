"""A sample must be short, fit the machine, and meet what the whole run would."""

import tomllib

import pytest

from workerplan.errors import InputError
from workerplan.experiments.sampling import sample_of, width
from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.predicting import predict
from workerplan.scenario import Scenario, dumps
from workerplan.scenario.miniatures import in_pieces

CALL = '{ call = "api", times = 2, latency = { median = "200ms", p95 = "400ms" } }'
API = f"job.a.steps = [{CALL}]\n"
BACKLOG = API + "work.backlog = 100_000\n"
FAMILIES = f"""
fleet.parents = {{ jobs = ["a"], runtime = "rq" }}
fleet.children = {{ jobs = ["b"], runtime = {{ name = "celery", ack = "late" }} }}
job.a.steps = [{CALL}, {{ wait = "5s" }}, {{ enqueue = "b", times = {{ median = 800, p95 = 3000 }} }}]
job.b.share = 0
job.b.steps = [{CALL}]
"""
CASES = {
    "a long backlog under the limit": (BACKLOG + 'downstream.api.limits = ["60/s"]', "2x5"),
    "a bucket that a short run would never empty": (
        BACKLOG + 'downstream.api.limits = [{ rate = "30/s", burst = 3000 }]',
        "2x8",
    ),
    "an hourly quota": (
        BACKLOG + 'downstream.api.limits = [{ rate = "50000/h", algorithm = "fixed-window" }]',
        "2x8",
    ),
    "jobs of a minute": (
        """
        work.backlog = 50_000
        downstream.db.connections = 120
        job.a.steps = [{ call = "db", latency = { mean = "60s", cv = 0.3 } }]
        """,
        "2x70",
    ),
    "a fleet past this machine": (
        API + 'work.backlog = 200_000\ndownstream.api.limits = ["3000/s"]',
        "40x32",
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
    "small, frequent cron over a long day": (
        API + 'work = { batches = [{ jobs = 30, every = "10s" }], duration = "24h" }\ndownstream.api = {}',
        "1x8",
    ),
    "large families under a limit": (
        FAMILIES + 'work.backlog = 200\nretry.max_retries = 0\ndownstream.api.limits = ["30/s"]',
        "parents=1x2,children=2x5",
    ),
    "two large fleets with a cap": (
        FAMILIES + "work.backlog = 2000\njob.b.max_running = 600\ndownstream.api = {}",
        "parents=4x4,children=100x8",
    ),
    "a limit per tenant": (
        BACKLOG
        + """
        tenants = { count = 200, largest = "40%" }
        downstream.api.limits = [{ rate = "100/10s", per = "tenant", algorithm = "rolling-window" }]
        """,
        "2x5",
    ),
}

pytestmark = pytest.mark.slow


def as_saved(sample):
    return Scenario.from_dict(tomllib.loads(dumps(sample.scenario)))


@pytest.mark.parametrize("case", CASES)
def test_a_sample_takes_about_a_minute_and_behaves_as_the_whole(make, case):
    text, fleet = CASES[case]
    sample = sample_of(make(text), fleet, to_verify=True)
    small = predict(as_saved(sample), sample.deployment, replications=20)
    whole = predict(make(text), fleet, replications=2)

    assert 15 < sample.expected_s < 100  # a storm fails its jobs quickly
    assert sample.notes and sample.deployment.instances <= width.MAX_INSTANCES
    assert small.bottleneck == whole.bottleneck
    # A sample starts with its rolling window empty, and that is one window in six.
    tolerance = 0.05 if "rolling-window" in text else 0.04
    for metric in ("throttled_share", "failed_share"):
        assert small.mean(metric) == pytest.approx(whole.mean(metric), abs=tolerance), metric


def test_a_sample_whose_jobs_fail_fast_is_made_long_enough_to_tell(make):
    scenario = make(BACKLOG + 'retry.max_retries = 0\ndownstream.api.limits = ["5/s"]')
    assert 45 < sample_of(scenario, "2x10").expected_s < 75


def test_retries_of_days_are_cut_to_fit(make):
    scenario = make(BACKLOG + 'worker.runtime = "sidekiq"\ndownstream.api.limits = ["30/s"]')
    sample = sample_of(scenario, "2x8")
    assert as_saved(sample).fleets["worker"].retry.max_retries == 5
    assert sample.expected_s < 120


def test_a_scenario_that_fits_is_run_as_it_is(make):
    scenario = make(API + "work.backlog = 200\ndownstream.api = {}")
    sample = sample_of(scenario, "1x4")
    assert (sample.scenario, sample.notes) == (scenario, ())


def test_each_fleet_keeps_its_own_settings_on_a_faster_clock(make):
    slow = {"job.a.steps.1.wait": "10min", "job.b.steps.0.latency": "30s", "job.a.steps.2.times": 2}
    scenario = make(FAMILIES + "work.backlog = 1000\ndownstream.api = {}", slow)
    sample = sample_of(scenario, "parents=1x2,children=1x2")
    parents, children = as_saved(sample).fleets.values()
    assert sample.speedup > 50  # RQ's timeout ends a parent after 180 s
    assert parents.runtime.job_timeout == pytest.approx(180 / sample.speedup)
    assert (children.worker.runtime, children.runtime.ack, children.retry.max_retries) == (
        "celery",
        "late",
        0,
    )


def test_pieces_ask_as_much_of_everything_as_whole_jobs(make):
    scenario = make(FAMILIES + 'work.arrivals = "1/min"\ndownstream.api.limits = ["30/s"]')

    def loads(scenario):
        prepared = PreparedScenario(scenario)
        ceilings = prepared.ceilings(scenario.deployment("parents=1x2,children=2x5"))
        return {ceiling.key: ceiling.load(prepared.work.rates) for ceiling in ceilings}

    assert loads(in_pieces(scenario, ["a"], 40)) == pytest.approx(loads(scenario))


def test_only_a_sample_to_verify_has_drills_and_divided_families(make):
    text = FAMILIES + 'work.backlog = 200\nworker.host = "kubernetes"\ndownstream.api = {}'
    scenario = make(text, {"goal.survive_instance_loss": True})
    measured = sample_of(scenario, "parents=2x2,children=2x5")
    verified = sample_of(scenario, "parents=2x2,children=2x5", to_verify=True)
    assert (measured.pieces, measured.scenario.event) == (1, ())
    assert verified.pieces > 1
    events = as_saved(verified).event
    assert [event.kind for event in events] == ["rollout", "rollout", "kill", "kill"]
    assert all(event.at + event.down_for < verified.expected_s for event in events)


@pytest.mark.parametrize("scaler", ["hpa", "keda", "ecs"])
def test_a_scaler_acts_within_a_sample_of_a_day(make, scaler):
    text = API + 'work.arrivals = { rate = "300/s", profile = [1, 9, 1, 1] }\ndownstream.api = {}'
    autoscale = {"scaler": scaler, "min": 10, "max": 100, "target": 20}
    sample = sample_of(make(text, {"worker.autoscale": autoscale}), "10x8")
    most = as_saved(sample).worker.autoscale.max
    prediction = predict(as_saved(sample), sample.deployment, replications=10)
    assert most <= width.MAX_INSTANCES
    assert prediction.mean("instances_peak") >= 0.5 * most  # the peak needs half of the maximum
    assert prediction.mean("instances_mean") < 0.8 * prediction.mean("instances_peak")


def test_a_scenario_with_no_work_is_refused(make):
    with pytest.raises(InputError, match="nothing to run"):
        sample_of(make(API + "downstream.api = {}"), "1x4")
