"""Notes on the load, and on which limit it meets first."""

import math
from collections.abc import Iterator

import numpy as np

from workerplan import words
from workerplan.planning.findings.context import SystemContext
from workerplan.planning.findings.finding import Finding

BURSTY_FROM = 4.0
MINUTE_S = 60.0


def lowest_limit(system: SystemContext) -> Iterator[Finding]:
    """Which of a downstream's several limits is the lowest."""
    prepared = system.prepared
    for name in system.scenario.downstream:
        limits = [each for each in prepared.ceilings() if each.resource == name and each.kind == "limit"]
        if len(limits) < 2 or not prepared.per_job.calls[name]:
            continue
        lowest = limits[0]
        calls_per_s = lowest.jobs_per_s * prepared.per_job.calls[name]
        allowed = words.rate(calls_per_s, "calls")
        if calls_per_s < 1:
            allowed += f" (one per {words.duration(1 / calls_per_s)})"
        sentences = [f"Of {name}'s limits, {lowest.limit} is the lowest in the long run: {allowed}."]
        if lowest not in prepared.reachable():
            sentences.append("This work does not use it up.")
        elif lowest.limit and lowest.limit.is_window and prepared.work.backlog:
            sentences.append(
                f"The first {words.number(math.floor(lowest.head_start))} jobs of each window go much faster, so "
                "drain time is a staircase in the backlog."
            )
        yield Finding("binding-limit", "note", " ".join(sentences), numbers={"calls_per_s": calls_per_s})


def bursts(system: SystemContext) -> Iterator[Finding]:
    """A trace is far burstier than a Poisson stream of the same rate."""
    trace = system.prepared.work.trace
    arrivals = system.scenario.work.arrivals
    if arrivals is None or len(trace) < 2 or trace["at"][-1] < 2 * MINUTE_S:
        return
    times = trace["at"]
    gaps = np.diff(times)
    burstiness = float(gaps.var() / gaps.mean() ** 2)
    if burstiness <= BURSTY_FROM:
        return
    by_minute = np.bincount((times // MINUTE_S).astype(int), weights=trace["cost"])
    peak = float(by_minute.max() / (by_minute.sum() * MINUTE_S / times[-1]))
    carried = "cost" if arrivals.cost_columns else "jobs"
    yield Finding(
        "bursts",
        "note",
        f"Arrivals are bursty: their gaps have a variance over squared mean of {words.number(burstiness)} "
        f"(Poisson: 1), and the busiest minute carries {peak:.1f}× the mean {carried}. Treating them as Poisson "
        "would undersize the fleet.",
        numbers={"burstiness": burstiness, "peak_to_mean": peak},
    )
