"""Taking out of each call the time that it spent waiting at its downstream.

A recorded `waited_s` is believed. Without one, the wait follows from the stated pool: a call is served once
enough earlier ones have ended. A limiter that holds calls is replayed, and stated contention is divided out.
"""

import numpy as np
import pandas as pd

from workerplan.fitting.evidence import Evidence, Notes
from workerplan.fitting.timeline import TICK_S, Array, open_at, turns
from workerplan.models.limiters import admit, limiters_of
from workerplan.scenario import Scenario

HANDOVER_S = 0.002  # a call that starts this soon after a full pool frees a connection was waiting for it


def remove_waits(evidence: Evidence, scenario: Scenario, notes: Notes) -> None:
    """Set each call's `latency`, and `queued` where it waited for a connection before its clock started."""
    calls = evidence.calls
    latency, queued = calls.latency.to_numpy().copy(), np.zeros(len(calls), bool)
    for name, rows in calls[~calls.throttled].groupby("downstream", observed=True).groups.items():
        own, downstream = calls.loc[rows], scenario.downstream.get(str(name))
        waited = own.waited.fillna(0).to_numpy()
        if downstream and own.waited.isna().all():
            waited, queued[rows] = _pool_waits(evidence, own, scenario, str(name))
            if evidence.speedup == 1 and any(limit.excess == "hold" for limit in downstream.limits):
                waited = np.maximum(waited, _holds(own, scenario, str(name)))
            if (share := waited.sum() / max(own.latency.sum(), 1e-12)) > 0.005:
                notes.say(
                    f"{share:.0%} of the time in calls to {name} was waiting for a turn. That was worked out "
                    "from its stated connections and limits, and is left out of the latency."
                )
        served = own.latency.to_numpy() - waited
        if served.min() < 0:  # served out of turn: the total is right, though single waits are not
            served = served.clip(0) * max(served.sum(), 0) / max(served.clip(0).sum(), 1e-12)
        if downstream and (downstream.contention or downstream.coherency):
            begun = own.end.to_numpy() - served
            n = open_at(begun, own.end.to_numpy(), begun + 1e-7).clip(1)
            served = served / (1 + downstream.contention * (n - 1) + downstream.coherency * n * (n - 1))
        latency[rows] = served
    calls["latency"], calls["queued"] = latency, queued


def _pool_waits(
    evidence: Evidence, calls: pd.DataFrame, scenario: Scenario, name: str
) -> tuple[Array, Array]:
    downstream, attempts = scenario.downstream[name], evidence.attempts
    starts, ends = calls.start.to_numpy(), calls.end.to_numpy().copy()
    asks, lanes = np.ones(len(calls), bool), np.zeros(len(calls), int)
    waited, queued = np.zeros(len(calls)), np.zeros(len(calls), bool)
    size = downstream.usable_connections
    if downstream.pool and evidence.traced:
        size, lanes = downstream.pool * evidence.instances_per_lane, attempts.lane.to_numpy()[calls.row]
    elif downstream.pool:
        size = downstream.pool * evidence.instances_per_lane * evidence.lanes
    if size is None:
        return waited, queued
    for kind in {kind for kind, step in scenario.calls(name) if step.hold and evidence.traced}:
        holds = (attempts.kind == kind).to_numpy()[calls.row] & (calls.row >= 0).to_numpy()
        releases = any(step.release == name for step in scenario.job[kind].steps)
        until = calls.groupby("row").end.transform("max") if releases else attempts.end.to_numpy()[calls.row]
        ends[holds] = np.asarray(until)[holds]
        asks &= ~(holds & calls.row.duplicated().to_numpy())
    early = turns(starts[asks], ends[asks], size, lanes[asks]) - starts[asks]
    waited[asks] = early.clip(0)
    if (early > 5 * TICK_S).mean() < 0.002:
        handed_over = early > -HANDOVER_S
        # Chance alone puts as many starts in the next such stretch as in the first.
        if handed_over.sum() > 5 + 3 * ((early > -2 * HANDOVER_S) & ~handed_over).sum():
            queued[asks] = handed_over
    return waited, queued


def _holds(calls: pd.DataFrame, scenario: Scenario, name: str) -> Array:
    limiters = [limiter for limiter in limiters_of(scenario, name) if limiter.max_hold_s > 0]
    ordered = calls.sort_values("start")
    holds = [
        admit(limiters, at, cost, 0)[1]
        for at, cost in zip(ordered.start, ordered.cost.fillna(1), strict=True)
    ]
    return np.minimum(pd.Series(holds, ordered.index)[calls.index], calls.latency).to_numpy()
