"""Taking out of each call the time that it spent waiting at its downstream.

A recorded `waited_s` is believed. Without one, the wait follows from the stated pool: a call is served once
enough earlier ones have ended. A limiter that holds calls is replayed, and stated contention is divided out.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from workerplan.fitting.evidence import Evidence
from workerplan.fitting.intervals import TICK_S, Array, freed_at, open_at
from workerplan.fitting.notes import Notes
from workerplan.models.contention import slowdown
from workerplan.models.limiters import admit, limits_of
from workerplan.scenario import Scenario

HANDOVER_S = 0.002  # a call that starts this soon after a full pool frees a connection was waiting for it
WORTH_A_NOTE = 0.005  # of the time in calls


def without_waits(evidence: Evidence, scenario: Scenario, notes: Notes) -> Evidence:
    """The evidence with each call's `latency` as served. `queued` marks a wait before the call's clock started."""
    calls = evidence.calls
    latency = calls.latency.to_numpy().copy()
    queued = np.zeros(len(calls), bool)
    for name, rows in calls[~calls.throttled].groupby("downstream", observed=True).groups.items():
        own = calls.loc[rows]
        downstream = scenario.downstream.get(str(name))
        waited = own.waited.fillna(0).to_numpy()
        if downstream and own.waited.isna().all():
            waited, queued[rows] = _pool_waits(evidence, own, scenario, str(name))
            if evidence.speedup == 1 and any(limit.excess == "hold" for limit in downstream.limits):
                waited = np.maximum(waited, _held_s(own, scenario, str(name)))
            if (share := waited.sum() / max(own.latency.sum(), 1e-12)) > WORTH_A_NOTE:
                notes.say(
                    f"{share:.0%} of the time in calls to {name} was waiting for a turn. That was worked out "
                    "from its stated connections and limits, and is left out of the latency."
                )
        served = own.latency.to_numpy() - np.asarray(waited)
        if served.min() < 0:  # served out of turn: the total is right, though single waits are not
            served = served.clip(0) * max(served.sum(), 0) / max(served.clip(0).sum(), 1e-12)
        if downstream and (downstream.contention or downstream.coherency):
            begun = own.end.to_numpy() - served
            in_flight = open_at(begun, own.end.to_numpy(), begun + 1e-7).clip(1)
            served = served / slowdown(in_flight, downstream.contention, downstream.coherency)
        latency[rows] = served
    return replace(evidence, calls=calls.assign(latency=latency, queued=queued, latency_error=0.0))


def _pool_waits(
    evidence: Evidence, calls: pd.DataFrame, scenario: Scenario, name: str
) -> tuple[Array, Array]:
    """Each call's wait inside its own clock, and whether it waited before that clock started."""
    downstream = scenario.downstream[name]
    waited = np.zeros(len(calls))
    queued = np.zeros(len(calls), bool)
    lanes = np.zeros(len(calls), int)
    size = downstream.usable_connections
    if downstream.pool and evidence.traced:
        size = downstream.pool * max(workers.instances_per_lane for workers in evidence.fleets.values())
        lanes = evidence.attempts.lane.to_numpy()[calls.row]
    elif downstream.pool:
        size = downstream.pool * sum(workers.size.instances for workers in evidence.fleets.values())
    if size is None:
        return waited, queued

    checks_out, given_back = _checkouts(evidence, calls, scenario, name)
    starts = calls.start.to_numpy()[checks_out]
    early_s = freed_at(starts, given_back[checks_out], size, lanes[checks_out]) - starts
    waited[checks_out] = early_s.clip(0)
    if (early_s > 5 * TICK_S).mean() < 0.002:
        handed_over = early_s > -HANDOVER_S
        # Chance alone puts as many starts in the next such stretch as in the first.
        by_chance = ((early_s > -2 * HANDOVER_S) & ~handed_over).sum()
        if handed_over.sum() > 5 + 3 * by_chance:
            queued[checks_out] = handed_over
    return waited, queued


def _checkouts(evidence: Evidence, calls: pd.DataFrame, scenario: Scenario, name: str) -> tuple[Array, Array]:
    """Which calls take a connection, and when each is given back. A step with `hold` keeps its first."""
    attempts = evidence.attempts
    checks_out = np.ones(len(calls), bool)
    given_back = calls.end.to_numpy().copy()
    for job_class in {job_class for job_class, step in scenario.calls(name) if step.hold and evidence.traced}:
        holds = (attempts.job_class == job_class).to_numpy()[calls.row] & (calls.row >= 0).to_numpy()
        until = attempts.end.to_numpy()[calls.row]
        if any(step.release == name for step in scenario.job[job_class].steps):
            until = calls.groupby("row").end.transform("max").to_numpy()
        given_back[holds] = until[holds]
        checks_out &= ~(holds & calls.row.duplicated().to_numpy())
    return checks_out, given_back


def _held_s(calls: pd.DataFrame, scenario: Scenario, name: str) -> Array:
    """How long the downstream's shared limits held each call."""
    downstream = scenario.downstream[name]
    holding = tuple(limit for limit in downstream.limits if limit.excess == "hold" and limit.per == "all")
    limits = limits_of(scenario.but(downstream={name: downstream.but(limits=holding)}), name)
    ordered = calls.sort_values("start")
    held_s = [
        admit(limits, 0, start, (cost, 0.0, 0.0, 0.0))[1]
        for start, cost in zip(ordered.start, ordered.cost.fillna(1), strict=True)
    ]
    return np.minimum(pd.Series(held_s, ordered.index)[calls.index], calls.latency).to_numpy()
