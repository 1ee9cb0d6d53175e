"""Fleets that cannot affect one another are simulated apart, and their results are then put together.

A stretch can be skipped only while everything in a run is steady. Apart, a fleet with a steady stream can skip
while another works through its bursts.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.records import Array
from workerplan.scenario import Deployment

Tables = dict[str, Array]

SUMMED = ("snapshots", "cohorts", "histograms", "windows", "peaks")
COMBINED: dict[str, dict[str, Any]] = {
    "world": {
        **dict.fromkeys(
            ("handled", "interrupted", "run_again", "calls_repeated", "reruns", "rerun_delay_s"), np.add
        ),
        **dict.fromkeys(("ended_at", "skipped_ends_at", "recovered_at", "cut_short"), np.maximum),
        "reached_end": np.minimum,
    },
    "accounts": {
        **dict.fromkeys(("drain_s", "longest_wait_s", "longest_finish_s"), np.maximum),
        "lost": np.add,
    },
    "fleets": dict.fromkeys(("peak_replicas", "skipped_s"), np.maximum),
}


def independent_parts(
    prepared: PreparedScenario, deployment: Deployment, most_instances: Mapping[str, int]
) -> list[list[str]]:
    """The fleets, in groups between which nothing passes. `most_instances` bounds those that are ever alive at once."""
    parts = [{name} for name in prepared.fleets]
    for coupled in _couplings(prepared, deployment, most_instances):
        if touched := [part for part in parts if part & coupled]:
            parts = [part for part in parts if not part & coupled] + [set().union(*touched)]
    return sorted([name for name in prepared.fleets if name in part] for part in parts)


def _couplings(
    prepared: PreparedScenario, deployment: Deployment, most_instances: Mapping[str, int]
) -> Iterator[set[str]]:
    scenario = prepared.scenario
    if scenario.tenants and scenario.tenants.max_running:
        yield set(prepared.fleets)
    for parent, step in scenario.enqueues():
        yield {prepared.fleet_names[parent], prepared.fleet_names[str(step.enqueue)]}
    for name, downstream in scenario.downstream.items():
        wanted: dict[str, int] = {}
        for job, step in scenario.calls(name):
            fleet = prepared.fleet_names[job]
            each = min(downstream.pool or np.inf, deployment[fleet].concurrency * step.parallel)
            wanted[fleet] = max(wanted.get(fleet, 0), int(each) * most_instances[fleet])
        # A call that timed out keeps the server's connection, so then the slots do not bound those in use.
        is_unbounded = downstream.timeout_includes_queue and downstream.timeout and not downstream.pool
        usable = downstream.usable_connections
        may_run_out = usable and (is_unbounded or sum(wanted.values()) > usable)
        if may_run_out or downstream.limits or downstream.contention or downstream.coherency:
            yield set(wanted)


def add_part(whole: Tables, part: Tables) -> None:
    """Add the results of one more part, from the same replications."""
    for name in SUMMED:
        whole[name].view(float)[:] += part[name].view(float)
    np.maximum(whole["limit_peaks"], part["limit_peaks"], out=whole["limit_peaks"])
    for name, fields in COMBINED.items():
        for field, combine in fields.items():
            whole[name][field] = combine(whole[name][field], part[name][field])
