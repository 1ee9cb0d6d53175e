"""The worst time for each goal and each resource.

The worst window is the one that the schedule brings, and not the one that chance does: it is chosen over all
replications together, and each replication is then read in that same window.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workerplan.models.ceilings import Ceiling
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader, ratio
from workerplan.models.sim.windows import Windows, windows_of
from workerplan.prediction.goals import FAILURES, Target
from workerplan.prediction.intervals import Z95
from workerplan.scenario.distributions import Floats

Span = tuple[float, float]
NOTABLE_SHARE = 0.05


class Worst(NamedTuple):
    """A target's figure in each replication, and the window that it was read in."""

    values: Floats
    window: Span | None
    step: float = 0.0
    """For a share of jobs, the most that one job in a window adds to it."""


@dataclass(frozen=True)
class Use:
    """How much of one ceiling is used in its own worst window."""

    ceiling: Ceiling
    share: float
    window: Span
    overflows: bool = False
    """Whether it is a limit that some call found full, if only in a burst."""
    while_draining: float | None = None
    """The share while a backlog or a batch drains, where that is higher because it takes less than a window."""

    @property
    def highest(self) -> float:
        """The higher of its two shares."""
        return self.while_draining or self.share


def worst_for(target: Target, reader: Reader, outcomes: Outcomes) -> Worst:
    """The figure by which a target is judged. A drain, and a goal of no failures, cover the whole run."""
    if target.metric == "drain_s" or target.allows_no_failure:
        figures = outcomes.metrics if target.job is None else outcomes.classes[target.job]
        return Worst(figures[target.metric], None)
    if target.is_time:
        return _worst_of(
            outcomes.times[target.metric, target.job], reader.time_windows[target.job], reader, outcomes
        )
    totals = outcomes.running_totals
    horizon = reader.layout.horizon
    jobs = np.diff(totals["jobs", target.job].mean(axis=0))
    windows = windows_of(jobs, horizon.window_bins, horizon.window_jobs, horizon.repeats)
    if target.metric == FAILURES:
        part = totals["avoidable", target.job]
        whole = totals["jobs", target.job]
    elif target.metric == "throttled_share":
        part = totals["throttled", None]
        whole = totals["calls", None]
    else:
        slots = [each.key for each in reader.ceilings if each.kind == "slots" and each.fleet == target.fleet]
        if not slots:
            return Worst(np.zeros(len(outcomes)), None)
        part = totals["used", slots[0]]
        whole = totals["offered", slots[0]]
    shares = ratio(windows.totals(part), windows.totals(whole), 0.0)
    worst = _worst_of(np.clip(shares, 0.0, 1.0), windows, reader, outcomes)
    if target.metric != FAILURES:
        return worst
    failing = windows.totals(whole).mean(axis=0)[shares.any(axis=0)]
    return worst._replace(step=1 / max(1.0, float(failing.min(initial=math.inf))))


def _worst_of(values: Floats, windows: Windows, reader: Reader, outcomes: Outcomes) -> Worst:
    if values.shape[1] == 1:
        return Worst(values[:, 0], None)
    known = np.nan_to_num(values)
    worst = int(np.argmax(known.mean(axis=0) + Z95 * known.std(axis=0)))
    return Worst(values[:, worst], _span(windows, worst, _edges(reader, outcomes)))


def _edges(reader: Reader, outcomes: Outcomes) -> Floats:
    """The times of the running totals. The last is the end of the run, whether that is early or late."""
    ended_s = float(outcomes.ended_s.mean())
    return np.append(np.minimum(reader.layout.horizon.edges[:-1], ended_s), ended_s)


def _span(windows: Windows, index: int, edges: Floats) -> Span:
    start_s = float(edges[windows.starts[index]])
    return start_s, start_s + float(windows.totals(edges)[index])


def uses(reader: Reader, outcomes: Outcomes) -> list[Use]:
    """Every ceiling's use, fullest first. A quota is judged over its own period, if that is the longer."""
    horizon = reader.layout.horizon
    edges = _edges(reader, outcomes)
    lasting = (np.diff(edges) > 0) * 1.0
    listed = []
    for ceiling in reader.ceilings:
        bins = max(horizon.window_bins, math.ceil(ceiling.period_s / horizon.bin_s - 1e-9))
        windows = windows_of(lasting, bins, 0, horizon.repeats)
        used = windows.totals(outcomes.running_totals["used", ceiling.key].mean(axis=0))
        lasts_s = windows.totals(edges)
        if not horizon.endless:
            lasts_s = np.maximum(lasts_s, ceiling.period_s)
        offered = ceiling.per_s * lasts_s
        if ("offered", ceiling.key) in outcomes.running_totals:
            offered = windows.totals(outcomes.running_totals["offered", ceiling.key].mean(axis=0))
        shares = ratio(used, offered, 0.0)
        worst = int(np.argmax(shares))
        # Only a downstream that slows can be pushed past its ceiling. A limit's burst is not use above 100%.
        share = float(shares[worst]) if ceiling.kind == "contention" else min(1.0, float(shares[worst]))
        overflows = ceiling.key in outcomes.limit_peaks and bool(
            (outcomes.limit_peaks[ceiling.key] > 1 + 1e-6).any()
        )
        draining = _while_draining(ceiling, reader, outcomes)
        is_higher = draining > share + NOTABLE_SHARE
        listed.append(
            Use(ceiling, share, _span(windows, worst, edges), overflows, draining if is_higher else None)
        )
    return sorted(listed, key=lambda use: -use.share)


def _while_draining(ceiling: Ceiling, reader: Reader, outcomes: Outcomes) -> float:
    """The largest burst's work over the time that it took, on top of what was arriving then."""
    prepared = reader.layout.prepared
    work = prepared.work
    burst = max(work.bursts, key=lambda each: ceiling.load(each.jobs), default=None)
    if burst is None or not ceiling.load(burst.jobs):
        return 0.0
    classes = [
        name for name, used in zip(work.class_names, ceiling.per_job * burst.jobs, strict=True) if used
    ]
    drain_s = max(float(np.nan_to_num(outcomes.classes[name]["drain_s"]).mean()) for name in classes)
    if not ceiling.period_s < drain_s < reader.layout.horizon.window_s:
        return 0.0
    arrived = float(np.diff(work.stream_by(np.array([burst.at, burst.at + drain_s])))[0])
    return min(1.0, ceiling.load(burst.jobs + arrived * work.family(None)) / drain_s)
