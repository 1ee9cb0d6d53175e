"""Whatever a run folder may validly hold, the fit gives a scenario or one clear message."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workerplan.errors import InputError
from workerplan.fitting import fit
from workerplan.runs import OUTCOMES, STATUSES, Run, RunInfo
from workerplan.scenario import Scenario

pytestmark = pytest.mark.slow

TIMES = st.sampled_from([0.0, 0.001, 0.5, 1.0, 2.5, 40.0])


def maybe(*values):
    return st.sampled_from([*values, None])


def table(**columns):
    def frame(rows):
        data = pd.DataFrame(rows, columns=["started_at", "took_s", *columns])
        return data.assign(finished_at=data.started_at + data.took_s.astype(float))

    return st.lists(st.tuples(TIMES, TIMES | st.none(), *columns.values()), max_size=30).map(frame)


ATTEMPTS = table(
    job_id=maybe(*"12345"),
    job=maybe("a", "b"),
    attempt=maybe(1, 2),
    instance=maybe("w0", "w1"),
    enqueued_at=maybe(0.0, 0.3),
    outcome=maybe("ok", "ok", *OUTCOMES),
    cpu_s=maybe(0.0, 0.4),
    parent_id=maybe(None, *"126"),
    fleet=maybe("x", "y"),
    tenant=maybe("s", "t"),
)
CALLS = table(
    job_id=maybe(*"12345"),
    downstream=maybe("api", "db"),
    status=maybe("ok", *STATUSES),
    cost=maybe(0.0, 7.0),
    waited_s=maybe(0.2),
)
STEPS = [{"cpu": "1ms"}, {"call": "db", "latency": "5ms", "hold": True}]
SCENARIOS = st.builds(
    lambda runtime, rest: Scenario.from_dict({"worker": {"runtime": runtime}, **rest}),
    st.sampled_from(["lease", "bullmq", "celery-threads"]),
    st.sampled_from([{}, {"downstream": {"db": {"connections": 1}}, "job": {"a": {"steps": STEPS}}}]),
)
INFO = st.builds(RunInfo, concurrency=maybe(1, 4), complete=st.booleans(), latency_replayed=st.booleans())


@given(SCENARIOS, INFO, ATTEMPTS, st.none() | CALLS, st.sets(st.sampled_from(["cpu_s", "waited_s", "job"])))
def test_any_run_is_fitted_or_refused(scenario, info, attempts, calls, missing):
    attempts, calls = (
        t if t is None else t.drop(columns=list(missing), errors="ignore") for t in (attempts, calls)
    )
    try:
        fitted = fit(scenario, Run(info, attempts, calls)).scenario
    except InputError as error:
        assert "nothing to fit" in str(error)
    else:
        assert fitted.job and all(job.steps for job in fitted.job.values())
