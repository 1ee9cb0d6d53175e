"""Each goal's figure in every window, and each resource's use in its worst."""

import math
from dataclasses import dataclass, replace

import numpy as np

from workerplan.models.ceilings import Ceiling
from workerplan.models.horizon import ENOUGH_JOBS
from workerplan.models.intervals import TIME_ALLOWANCE, WAIT_ALLOWANCE, Interval, ModelError
from workerplan.models.job_needs import JobNeeds
from workerplan.models.sequential import Result, Sample
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader, Timed, quantile_of, ratio
from workerplan.models.windows import Windows
from workerplan.prediction.goals import FAILURES, Target, own_classes, running_s
from workerplan.scenario.distributions import Floats

Span = tuple[float, float]
NOTABLE_SHARE = 0.05
OVER_A_P95 = 0.05


@dataclass(frozen=True)
class Use:
    """How much of one ceiling is used in its own worst window."""

    ceiling: Ceiling
    share: float
    window: Span
    overflows: float = 0.0
    """For a limit, the share of runs in which some call found it full, if only in a burst."""
    while_draining: float | None = None
    """The share while a backlog or a batch drains, where that is higher because it takes less than a window."""

    @property
    def highest(self) -> float:
        """The higher of its two shares."""
        return self.while_draining or self.share


def timed(needs: JobNeeds, target: Target, allowance: bool) -> Timed:
    """What the simulator must read for a goal on waits or on the time to finish."""
    over_s = target.limit / (1 + TIME_ALLOWANCE * allowance)
    if allowance and needs.scenario.work.keeps_coming:
        spared_s = running_s(needs, target) * (WAIT_ALLOWANCE - TIME_ALLOWANCE)
        over_s = min(over_s, (target.limit + spared_s) / (1 + WAIT_ALLOWANCE))
    return Timed(target.metric, tuple(own_classes(needs.scenario, target)), over_s)


class Readings:
    """One target's figure in each run (rows) and each window (columns).

    A window of fewer than `ENOUGH_JOBS` is pooled over runs. A p95 cannot be averaged, so there the test is given the
    share of jobs that are over the limit.
    """

    def __init__(self, target: Target, reader: Reader, outcomes: Outcomes, error: ModelError | None) -> None:
        self.target = target
        self.reader = reader
        self.outcomes = outcomes
        self.windows: Windows | None = None
        self.values, self.weights, self.jobs = self._read()
        self.pooled = np.maximum(1.0, np.floor(ENOUGH_JOBS / self.jobs.mean(axis=0).clip(1)))
        if target.limit == 0 or self.windows is None:
            self.pooled[:] = 1
        self.is_counted = (self.pooled > 1) & target.metric.endswith("p95_s")
        self.weights = np.where(self.pooled > 1, self.weights, self.weights > 0)
        self.means = ratio((self.values * self.weights).sum(axis=0), self.weights.sum(axis=0), 0.0)
        error = error and replace(error, running_s=running_s(reader.layout.prepared, target))
        self.allowances = np.array(
            [error.of(target.metric, mean) if error else 0.0 for mean in self.means.tolist()]
        )

    def _read(self) -> tuple[Floats, Floats, Floats]:
        """The figures, what each is a mean or a share of, and the jobs behind each."""
        target, reader, outcomes = self.target, self.reader, self.outcomes
        if target.metric == "drain_s" or target.allows_no_failure:
            values = (outcomes.classes[target.job] if target.job else outcomes.metrics)[target.metric][
                :, None
            ]
            return np.nan_to_num(values), 1.0 * np.isfinite(values), 1.0 * np.isfinite(values)
        if target.is_time:
            self.windows = reader.time_windows
            times = outcomes.times[target]
            return np.nan_to_num(times["value"]), times["jobs"], times["jobs"]
        groups = reader.groups_of(tuple(own_classes(reader.layout.prepared.scenario, target)))
        jobs, failed = (
            np.pad(outcomes.cohorts[name][:, groups].sum(axis=1), [(0, 0), (1, 0)]).cumsum(axis=1)
            for name in ("jobs", "avoidable")
        )
        self.windows = windows = reader.horizon.windows(np.diff(jobs.sum(axis=0)))
        totals = outcomes.running_totals
        fleets = [target.fleet] if target.fleet else list(outcomes.fleets)
        part, whole = failed, jobs
        if target.metric == "throttled_share":
            part, whole = (
                np.sum([totals[name, fleet] for fleet in fleets], axis=0) for name in ("throttled", "calls")
            )
        elif target.metric != FAILURES:
            slots = [
                each.key for each in reader.ceilings if each.kind == "slots" and each.fleet == target.fleet
            ]
            part, whole = (totals[name, slots[0]] if slots else 0 * jobs for name in ("used", "offered"))
        whole = windows.totals(whole)
        return (
            ratio(windows.totals(part), whole, 0.0).clip(0, 1),
            whole * (whole > 1e-9),
            windows.totals(jobs),
        )

    def sample(self) -> Sample:
        """For the test. The allowance for model error lowers the limit, as it would widen an interval."""
        limit = self.target.limit
        counted = self.weights > 0
        if limit == 0:
            ratios = np.where(self.values > 0, 2.0, 0.0)
            return Sample(ratios, self.values > 0, counted, self.pooled, ratios)
        room = limit - self.means
        thresholds = self.means + np.where(
            room > self.allowances, np.sqrt(np.abs(room**2 - self.allowances**2)), room - self.allowances
        )
        alone = own = 1 + (self.values - thresholds) / limit
        shown = np.full(len(self.means), np.nan)
        if self.is_counted.any():
            p95s = np.nan_to_num(quantile_of(self.outcomes.pooled_times[self.target].astype(float)))
            shown = np.where(self.is_counted, p95s, self.means) / limit
            over = ratio(self.outcomes.times[self.target]["over"], self.jobs, 0.0)
            own = np.where(self.is_counted, over / OVER_A_P95, alone)
        means = ratio((own * self.weights).sum(axis=0), self.weights.sum(axis=0), 0.0)
        ratios = means + (own - means) * ratio(self.weights, self.weights.mean(axis=0), 0.0)
        # Where the allowance takes nearly all the room, a small error in the mean moves the threshold far.
        # Four runs can show a miss, and their mean can be high by one standard deviation.
        is_tight = room - self.allowances < np.minimum(self.values.std(axis=0), self.allowances)
        missed = counted & (own > 1 + 1e-9)
        return Sample(ratios, missed, counted, self.pooled, alone * counted, shown, is_tight)

    def interval(self, result: Result) -> Interval:
        """The figure in the window that the test found worst."""
        column = result.window
        mean = float(self.means[column])
        reach = max(0.0, result.high - result.mean) * self.target.limit
        if self.target.limit == 0:
            reach = float(self.values[:, column].max() - mean) * (result.high > 1)
        high = mean + math.hypot(reach, self.allowances[column])
        if self.is_counted[column]:
            histogram = self.outcomes.pooled_times[self.target][column].astype(float)
            unlucky = max(1.0, result.high / result.mean) if result.mean > 0 else 1.0
            mean, high = (float(quantile_of(histogram, 1 - OVER_A_P95 / each)) for each in (1.0, unlucky))
            high *= self.target.limit / self.reader.timed[self.target].over_s
        if self.target.metric.endswith("share"):
            high = min(high, 1.0)
        return Interval(mean, mean * mean / high if high else 0.0, high)

    def span(self, column: int) -> Span | None:
        """When a window is. None if the whole run is judged."""
        if self.windows is None or len(self.windows.starts) == 1:
            return None
        return _span(self.windows, column, _edges(self.reader, self.outcomes))


def _edges(reader: Reader, outcomes: Outcomes) -> Floats:
    """The times of the running totals. The last is the end of the run, whether that is early or late."""
    ended_s = float(outcomes.ended_s.mean())
    return np.append(np.minimum(reader.horizon.edges[:-1], ended_s), ended_s)


def _span(windows: Windows, index: int, edges: Floats) -> Span:
    start_s = float(edges[windows.starts[index]])
    return start_s, start_s + float(windows.totals(edges)[index])


def uses(reader: Reader, outcomes: Outcomes) -> list[Use]:
    """Every ceiling's use, fullest first. A quota is judged over its own period, if that is the longer."""
    horizon = reader.horizon
    edges = _edges(reader, outcomes)
    lasting = np.where(np.diff(edges) > 0, 1.0, 0.0)
    loaded_s = _loaded_s(reader, outcomes)
    attempts = max(1.0, float(np.nan_to_num(outcomes.metrics["attempts_per_job"]).mean()))
    listed = []
    for ceiling in reader.ceilings:
        bins = max(horizon.window_bins, math.ceil(ceiling.period_s / horizon.bin_s - 1e-9))
        windows = horizon.windows(lasting, bins)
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
        if ceiling.period_s < loaded_s:
            whole_run = float(outcomes.running_totals["used", ceiling.key].mean(axis=0)[-1])
            capacity = offered[worst] / lasts_s[worst] if lasts_s[worst] else 0.0
            share = max(share, min(1.0, whole_run / attempts / loaded_s / capacity) if capacity else 0.0)
        overflows = float(np.mean(outcomes.limit_peaks.get(ceiling.key, 0.0) > 1 + 1e-6))
        draining = _while_draining(ceiling, reader, outcomes)
        is_higher = draining > share + NOTABLE_SHARE
        listed.append(
            Use(ceiling, share, _span(windows, worst, edges), overflows, draining if is_higher else None)
        )
    return sorted(listed, key=lambda use: -use.share)


def _loaded_s(reader: Reader, outcomes: Outcomes) -> float:
    """For work that ends, when its first attempts do. A few late retries after that are no part of the load."""
    prepared = reader.layout.prepared
    work = prepared.work
    if work.endless or (work.backlog and prepared.scenario.work.keeps_coming):
        return 0.0
    last_arrival_s = max([work.duration_s, *(burst.at for burst in work.bursts)])
    return last_arrival_s + float(
        np.nan_to_num(outcomes.metrics["wait_max_s"]).mean() + prepared.slot_s.max()
    )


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
    if not ceiling.period_s < drain_s < reader.horizon.window_s:
        return 0.0
    arrived = float(np.diff(work.stream_by(np.array([burst.at, burst.at + drain_s])))[0])
    return min(1.0, ceiling.load(burst.jobs + arrived * work.family(None)) / drain_s)
