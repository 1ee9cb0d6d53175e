"""Whether a scenario fits the engine's narrow fields. Compiled code silently wraps a value that is too large."""

import numpy as np

from workerplan.models.sim.draft import Draft
from workerplan.models.sim.engine import state
from workerplan.models.sim.engine.messages import MOST_COPIES
from workerplan.models.sim.engine.recovery import MOST_REDELIVERIES
from workerplan.models.workload import BATCH
from workerplan.scenario.jobs import MAX_CALLS

CAPS_PER_JOB = 2

Field = tuple[np.dtype, str]


def largest_values(layout: Draft) -> dict[str, tuple[int, list[Field]]]:
    """For each thing that is counted, the largest value that a run can store, and the fields that store it."""
    scenario = layout.prepared.scenario
    job = state.JOB
    job_ids = [(job, "next"), (job, "root"), (job, "parent"), (job, "pending"), (state.JOB_ID, "job")]
    return {
        "jobs at once": (layout.scratch["jobs"][1], job_ids),
        "instances": (sum(layout.records), [(job, "owner")]),
        "tenants": (layout.tenants, [(job, "tenant"), (BATCH, "tenant")]),
        "classes": (len(scenario.job), [(job, "job_class"), (BATCH, "job_class")]),
        "steps in a job": (max(len(each.steps) for each in scenario.job.values()), [(job, "resume_step")]),
        "calls in a step": (MAX_CALLS, [(job, "resume_calls")]),
        "retries": (int(layout.tables["fleets"]["retry"]["max_retries"].max()), [(job, "retries")]),
        "copies of a job": (MOST_COPIES, [(job, "copies")]),
        "redeliveries": (MOST_REDELIVERIES, [(job, "redeliveries")]),
        "caps on a job": (CAPS_PER_JOB, [(job, "woken_by")]),
        "intervals of time": (layout.horizon.bins, [(job, "start_bin")]),
        "downstreams": (2 ** len(scenario.downstream) - 1, [(state.SLOT, "holds")]),  # a bit for each
    }


def check_widths(layout: Draft) -> None:
    """Refuse a scenario with a count that one of its fields cannot hold."""
    for counted, (largest, fields) in largest_values(layout).items():
        if any(largest > np.iinfo(record[name]).max for record, name in fields):
            raise layout.prepared.scenario.error(
                "scenario", f"it has more {counted} than the simulator can hold"
            )
