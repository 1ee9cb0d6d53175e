"""Whatever the scenario, every job is settled once, and the run ends."""

import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import workerplan as wp
from workerplan.models.sim import record, simulate
from workerplan.scenario.hosts import HOSTS
from workerplan.scenario.runtimes import RUNTIMES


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
    algorithm=["fixed-window", "sliding-window"], excess=["hold"], counts=["cost"], counts_rejected=[True],
) | st.just({"in_flight": 2})  # fmt: skip
DOWNSTREAM = some(
    limits=st.lists(LIMIT, max_size=2), retry=some(**RETRY), connections=[1, 5], pool=[1, 3], error_rate=["10%"],
    timeout=["1s"], contention=[0.2], outages=[[{"at": "2s", "lasts": "3s"}]],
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
)
EVENT = some({"kind": ["rollout", "stop", "kill"], "at": ["0s", "1s", "4s", "15s"]}) | st.sampled_from(
    [{"kind": "scale", "at": "2s", "instances": 2}, {"kind": "move", "at": "3s", "overlap": "5s"}]
)
SCENARIO = some(
    {
        "work": some({"backlog": st.integers(1, 60)}, batches=[[{"jobs": 7, "every": "5s", "missed": 2}]]),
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
        visibility_timeout=["2min"],
    ),
    event=st.lists(EVENT, max_size=3),
)


@settings(max_examples=250)
@given(SCENARIO, st.integers(1, 3), st.integers(1, 5))
def test_every_job_is_settled_exactly_once(tables, instances, concurrency):
    scenario, fleet = wp.Scenario.from_dict(tables), wp.Fleet(instances, concurrency)
    outcome = simulate(scenario, fleet)[0]
    if not outcome.finished:  # only duplicates that breed faster than they are served can do that here
        assert not scenario.runtime.renews
        return
    jobs = scenario.work.backlog + (6 * 7 if scenario.work.batches else 0)
    assert outcome.metrics["jobs"] == jobs
    attempts = record(scenario, fleet).attempts
    assert attempts["job_id"].nunique() == jobs or scenario.runtime.max_redeliveries is not None
    succeeded = attempts.loc[attempts["outcome"] == "ok", "job_id"].nunique()
    assert succeeded == round(jobs * (1 - outcome.metrics["failed_share"]))
    assert all(
        0 <= outcome.utilisation[key] <= 1 + 1e-6
        for key in outcome.utilisation
        if key.endswith("connections") and not scenario.event
    )
    if scenario.runtime.ack == "late":
        assert not outcome.metrics.get("jobs_lost")


@pytest.mark.skipif(os.environ.get("NUMBA_BOUNDSCHECK") == "1", reason="this is that run")
def test_no_index_is_ever_out_of_bounds():
    test = f"{__file__}::test_every_job_is_settled_exactly_once"
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", test],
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
