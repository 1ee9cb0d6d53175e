"""The second stage: what each attempt asked for, apart from what it waited for.

A recorded time is demand plus waiting, and the simulator adds its own waiting. A query that took 80 ms, 60 of
them in line for a connection, must be fitted as 20 ms, or the model counts the line twice.

    connections   takes the wait for a connection or a limiter out of each call
    cores         divides the time between calls into CPU, plain waiting, and waiting for a core
    replies       takes the wait for a GIL or an event loop out of each call
    overhead      finds what the runtime itself costs
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workerplan.fitting.demand.connections import without_waits
from workerplan.fitting.demand.cores import divide_time
from workerplan.fitting.demand.overhead import Overhead, find_overhead, with_runtime_cpu
from workerplan.fitting.evidence import Evidence
from workerplan.fitting.notes import Notes
from workerplan.scenario import Scenario


@dataclass(frozen=True, eq=False)
class Demand:
    """One run, without its waiting."""

    evidence: Evidence
    attempts: pd.DataFrame
    """The evidence's attempts, with the `cpu` and the plain `wait` of each."""
    calls: pd.DataFrame
    """Its calls, with the `latency` of service alone, its `latency_error`, and the `cpu` and `wait` before."""
    overheads: dict[str, Overhead]
    """By the run's fleets."""
    contended: frozenset[str]
    """The fleets in which some waiting for a core could not be taken out exactly."""


def find_demand(evidence: Evidence, scenario: Scenario, rng: np.random.Generator, notes: Notes) -> Demand:
    """The demand in one run. Connections are shared by all its fleets, and each fleet has its own cores."""
    served = without_waits(evidence, scenario, notes)
    attempts: list[pd.DataFrame] = []
    calls = [served.calls[(served.calls.row < 0) | (not evidence.traced)].assign(row=-1, cpu=0.0, wait=0.0)]
    overheads = {}
    contended = set()
    for name in evidence.fleets:
        own = served.of_fleet(name)
        division = divide_time(own, scenario, rng, notes)
        overhead = find_overhead(own, division, scenario, notes)
        division, overheads[name] = with_runtime_cpu(own, division, overhead, scenario, notes)
        calls.append(division.calls.assign(row=division.calls.row + sum(map(len, attempts))))
        attempts.append(division.attempts)
        if division.contended:
            contended.add(name)
    return Demand(
        evidence,
        pd.concat(attempts, ignore_index=True),
        pd.concat(calls, ignore_index=True),
        overheads,
        frozenset(contended),
    )
