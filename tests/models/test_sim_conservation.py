"""Whatever the scenario, every job is settled once, and the run ends."""

import copy
import math
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workerplan as wp
from benchmarks.audit.scenarios import random_scenario
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim import record, simulate
from workerplan.models.sim.history import timeline
from workerplan.planning.search.candidates import deployment_of
from workerplan.planning.search.cheapest import Search
from workerplan.prediction.options import SimulationOptions
from workerplan.scenario.hosts import HOSTS
from workerplan.scenario.runtimes import RUNTIMES

pytestmark = pytest.mark.slow


def some(required=None, **optional):
    def pick(choices):
        return st.sampled_from(choices) if isinstance(choices, list) else choices

    return st.fixed_dictionaries(
        {k: pick(v) for k, v in (required or {}).items()}, optional={k: pick(v) for k, v in optional.items()}
    )


TIME = ["0s", "20ms", "2s", {"mean": "300ms"}, {"median": "100ms", "p95": "2s"}]
RETRY = {
    "max_retries": [0, 1, 4],
    "base": ["0s", "1s"],
    "backoff": ["fixed", "exponential"],
    "honour_retry_after": [True],
}
LIMIT = some(
    {"rate": ["5/s", "40/10s"]},
    algorithm=["fixed-window", "sliding-window", "rolling-window"], excess=["hold"], counts=["cost"],
    counts_rejected=[True],
) | st.just({"in_flight": 2})  # fmt: skip
DOWNSTREAM = some(
    limits=st.lists(LIMIT, max_size=2), retry=some(**RETRY), connections=[1, 5], pool=[1, 3], error_rate=["10%"],
    timeout=["1s"], pool_timeout=["500ms"], contention=[0.2], outages=[[{"at": "2s", "lasts": "3s"}]],
)  # fmt: skip
CALL = {"call": ["api", "db"], "latency": TIME}
STEP = st.one_of(
    some({"cpu": TIME}),
    some({"wait": TIME}),
    some(CALL, times=[0.5, 3], parallel=[2], cost=[3, 50]),
    some(CALL | {"call": ["db"], "hold": [True]}),
    st.just({"release": "db"}),
)
PACE = some({"rate": ["3/s"]}, per=["instance", "fleet"])
JOB = some(
    {"steps": st.lists(STEP, min_size=1, max_size=4)},
    priority=[1],
    weight=[3],
    always_fails=["20%"],
    pace=PACE,
    max_running=[1, 2],
)
EVENT = some({"kind": ["rollout", "stop", "kill"], "at": ["0s", "1s", "4s", "15s"]}) | st.sampled_from(
    [{"kind": "scale", "at": "2s", "instances": 2}, {"kind": "move", "at": "3s", "overlap": "5s"}]
)
SCENARIO = some(
    {
        "work": some({"backlog": st.integers(1, 60)}, batches=[[{"jobs": 7, "at": "5s"}, {"jobs": 3}]]),
        "worker": some(
            {"runtime": list(RUNTIMES)}, host=list(HOSTS), cpus=[0.5, 2], overhead=["5ms"], pace=PACE
        ),
        "retry": some(
            {"max_retries": [0, 3]}, resume=[True], **{k: v for k, v in RETRY.items() if k != "max_retries"}
        ),
        "downstream": some({"api": DOWNSTREAM, "db": DOWNSTREAM}),
        "job": some({"a": JOB}, b=JOB),
    },
    runtime=some(
        ack=["early", "late"],
        prefetch=[0, 2],
        on_stop=["drain"],
        stop_timeout=["1s"],
        refetch_after=["2s"],
        visibility_timeout=["2min"],
    ),
    event=st.lists(EVENT, max_size=3),
    tenants=some({"count": [1, 3]}, max_running=[1, 2]),
)


SYSTEMS = given(
    SCENARIO, st.integers(1, 3), st.integers(1, 5), st.sampled_from([0, 0, 2]), st.booleans(), st.booleans()
)


def whole_system(tables, children, apart, scaled):
    """The tables with fan-out, a second fleet or a scaler."""
    tables = copy.deepcopy(tables)
    for downstream in tables["downstream"].values():
        if not {"pool", "connections"} & set(downstream):
            downstream.pop("pool_timeout", None)
    if children:
        tables["job"]["a"]["steps"].insert(0, {"enqueue": "child", "times": children})
        tables["job"]["child"] = {"share": 0, "steps": [{"wait": "100ms"}]}
    if tables["worker"]["runtime"].startswith("vercel"):
        return tables
    if scaled:
        tables["worker"] |= {
            "host": "kubernetes",
            "autoscale": {"scaler": "keda", "min": 0, "max": 3, "every": "2s"},
        }
        tables["event"] = [event for event in tables.get("event", []) if event["kind"] in ("rollout", "kill")]
    if apart and len(tables["job"]) > 1:
        tables["fleet"] = {
            "x": {"jobs": ["a"]},
            "y": {"jobs": [name for name in tables["job"] if name != "a"]},
        }
        tables["event"] = [event | {"fleet": "x"} for event in tables.get("event", [])]
    return tables


def ends_once_leases_are_renewed(scenario, fleet):
    """The only run here that may go on for ever is one whose jobs outlast the visibility timeout, and so breed."""
    return simulate(scenario.set({"runtime.renews": True}), fleet).finished[0]


@settings(max_examples=250)
@SYSTEMS
def test_every_job_is_settled_exactly_once(tables, instances, concurrency, children, apart, scaled):
    scenario = wp.Scenario.from_dict(whole_system(tables, children, apart, scaled))
    fleet = dict.fromkeys(scenario.fleets, (instances, concurrency))
    runtime = next(iter(scenario.fleets.values())).runtime
    outcomes = simulate(scenario, fleet)
    if not outcomes.finished[0]:
        assert not runtime.renews and ends_once_leases_are_renewed(scenario, fleet)
        return
    attempts = record(scenario, fleet).attempts
    jobs = outcomes.metrics["jobs"][0]
    born = outcomes.classes["child"]["jobs"][0] if children else 0
    assert jobs - born == scenario.work.backlog + sum(batch.jobs for batch in scenario.work.batches)
    if children and not scenario.event and not scaled:
        assert born == children * (attempts["job"] == "a").sum() or scenario.retry_overrides.resume
    assert (
        attempts["job_id"].nunique() == jobs
        or runtime.max_redeliveries is not None
        or runtime.recovery_spends_retry
    )
    succeeded = attempts.loc[attempts["outcome"] == "ok", "job_id"].nunique()
    assert succeeded == round(jobs * (1 - outcomes.metrics["failed_share"][0]))
    for name, downstream in scenario.downstream.items():
        assert outcomes.downstreams[name]["peak_connections"][0] <= (downstream.connections or math.inf)
    if runtime.ack == "late":
        assert not outcomes.metrics["jobs_lost"][0]


@settings(max_examples=40)
@SYSTEMS
def test_a_timeline_keeps_to_its_tables(tables, instances, concurrency, children, apart, scaled):
    """With `simulate` and `record` above and the verdicts below, this calls every entry point to the engine."""
    scenario = wp.Scenario.from_dict(whole_system(tables, children, apart, scaled))
    fleet = dict.fromkeys(scenario.fleets, (instances, concurrency))
    for points, until_s in ((1, None), (40_000, None), (7, 2.0), (7, 1e6)):
        over_time = timeline(scenario, fleet, points=points, until_s=until_s)
        assert len(over_time) == points + 1
        assert over_time["failed"].is_monotonic_increasing and over_time["succeeded"].is_monotonic_increasing


def test_endless_load_and_drills_keep_to_their_tables():
    """Beside the bounds check below, this runs the branches and the fluid model, on every feature of the audit."""
    for seed in range(2, 27):
        scenario, _ = random_scenario(seed)
        prepared = PreparedScenario(scenario)
        if not any(fleet.worker.autoscale for fleet in prepared.fleets.values()):
            fleet = deployment_of(Search(prepared, SimulationOptions()).system.first_guess())
            assert timeline(scenario, fleet, points=33_000)["failed"].diff().min() > -1e-6
            for options in ({"replications": 1}, {"effort": "model"}):
                assert wp.predict(scenario, fleet, **options).mean("jobs") > 0


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") == "1", reason="this is that run")
def test_no_index_is_ever_out_of_bounds():
    tests = ["-k", "settled_exactly_once or _tables", __file__]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *tests],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:]


HOPELESS = {
    "endless retries with no delay": """
        retry = { max_retries = 60_000, backoff = "fixed", base = "0s" }
        downstream.api = { limits = ["1/day"], reject_latency = "0s", retry = { max_retries = 60_000, base = "0s" } }
        job.a.steps = [{ call = "api", latency = "1ms" }]
    """,
    "a pool that deadlocks": """
        downstream = { a = { connections = 1 }, b = { connections = 1 } }
        job.ab.steps = [{ call = "a", latency = "1s", hold = true }, { call = "b", latency = "1s" }]
        job.ba.steps = [{ call = "b", latency = "1s", hold = true }, { call = "a", latency = "1s" }]
    """,
    "jobs that a scaler always cuts off": """
        worker = { runtime = "sidekiq", host = "kubernetes", autoscale = { scaler = "keda", min = 0, max = 30 } }
        job.a.steps = [{ wait = "8min" }]
    """,
    "a fleet that is gone": """
        event = [{ kind = "kill", at = "1s", restart = false }]
        job.a.steps = [{ wait = "1s" }]
    """,
}


@pytest.mark.parametrize("text", HOPELESS.values(), ids=HOPELESS)
def test_a_run_that_cannot_end_says_so(make, text):
    found = wp.predict(make(f"work.backlog = 100\n{text}"), "1x4")
    assert (found.meets_goal, found.stable, found.metrics["drain_s"]) == (False, False, None)
    assert "never ends" in found.why_not


@pytest.mark.parametrize("excess", ["reject", "hold"])
def test_a_cost_above_the_buckets_capacity_fails_every_job(make, excess):
    scenario = make(f"""
        work.backlog = 100
        downstream.api.limits = [{{ rate = "100/s", burst = 100, counts = "cost", excess = "{excess}" }}]
        job.a.steps = [{{ call = "api", latency = "1s", cost = 101 }}]
    """)
    assert wp.predict(scenario, "1x4").mean("failed_share") == 1


def test_an_overload_that_never_ends_is_unstable(make):
    found = wp.predict(make('work.arrivals = "100/s"\njob.a.steps = [{ wait = "1s" }]'), "1x4")
    assert (found.stable, found.metrics["wait_p95_s"]) == (False, None)
