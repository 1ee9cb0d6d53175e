"""Bursts: many jobs of one class enqueued together, as by cron.

A burst is a stretch in which jobs come several times faster than they do around it, and too many for chance.
Bursts that keep a schedule become a batch, and so does one that is far larger than the rest. Any others stay in
the stream, where they count toward its burstiness.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import gammainc

from workerplan.fitting.intervals import Array
from workerplan.fitting.work.holes import Holes

FEWEST_JOBS = 10
DENSER = 4  # times the rate around it
AROUND = 1 / 20  # of the record, on each side
MINUTES = (
    1 / 6,
    1 / 4,
    1 / 2,
    1,
    2,
    3,
    4,
    5,
    6,
    10,
    12,
    15,
    20,
    30,
    60,
    120,
    180,
    240,
    360,
    480,
    720,
    1440,
    10_080,
)
"""The periods that schedules usually have."""
KEPT = 0.8  # the share of its rounds that a schedule must be seen to keep
MOST_SINGLES = 5
LEAST_SINGLE = 50  # jobs
MOST_TRIED = 5000  # bursts. More than this are the stream's own


@dataclass(frozen=True)
class Schedule:
    """Bursts that are one batch."""

    at_s: float
    """When the first is due."""
    every_s: float | None
    """None for a burst that the record has once."""
    jobs: float
    """The size of the burst that the usual job is in."""
    length_s: float
    """How long it takes to enqueue."""
    bursts: tuple[int, ...]


def find_bursts(times: Array, span_s: float) -> tuple[pd.DataFrame, Array]:
    """The bursts in sorted times, as rows of `at_s`, `length_s` and `jobs`, and each job's row, or -1."""
    burst_of = np.full(len(times), -1)
    reach = FEWEST_JOBS - 1
    if len(times) <= reach or span_s <= 0:
        return _table([]), burst_of
    since = (times - AROUND * span_s).clip(min(times[0], 0.0))
    until = (times + AROUND * span_s).clip(max=span_s)
    per_s = (np.searchsorted(times, until, "right") - np.searchsorted(times, since)) / (until - since).clip(
        1e-9
    )
    dense = (times[reach:] - times[:-reach]) * per_s[:-reach] * DENSER < reach
    firsts = np.flatnonzero(dense)
    if not len(firsts):
        return _table([]), burst_of
    lasts = firsts + reach
    parted = (times[firsts[1:]] - times[lasts[:-1]]) * per_s[firsts[1:]] > 3
    firsts = firsts[np.append(True, parted)]
    lasts = lasts[np.append(parted, True)]
    by_chance = gammainc(lasts - firsts, (times[lasts] - times[firsts]) * per_s[firsts]) * len(times)
    real = by_chance < 0.01
    if real.sum() > MOST_TRIED:
        return _table([]), burst_of
    rows: list[tuple[float, float, float]] = []
    for first, last in zip(firsts[real], lasts[real], strict=True):
        # A few of the stream's own jobs cling to each end.
        low, high = np.quantile(times[first : last + 1], [0.15, 0.85])
        first = max(first, np.searchsorted(times, low - (high - low) / 2))
        last = min(last, np.searchsorted(times, high + (high - low) / 2, "right") - 1)
        burst_of[first : last + 1] = len(rows)
        rows.append((times[first], (high - low) / 0.7, last + 1 - first))
    return _table(rows), burst_of


def find_spikes(edges: Array, jobs: Array) -> tuple[pd.DataFrame, Array, Array]:
    """The same in counts of jobs between `edges`: the bursts, each interval's row or -1, and its jobs in that."""
    usual = pd.Series(jobs).rolling(9, center=True, min_periods=1).median().to_numpy()
    excess = jobs - usual
    high = (excess > usual) & (excess > 6 * np.sqrt(usual)) & (excess >= FEWEST_JOBS)
    spike_of = np.where(high, np.cumsum(high & ~np.append(False, high[:-1])) - 1, -1)
    rows = []
    for spike in range(spike_of.max() + 1):
        intervals = np.flatnonzero(spike_of == spike)
        # Two steps in a row may share one instant, since the steps are laid over the scrapes.
        length_s = edges[intervals[-1] + 1] - edges[intervals[0]]
        rows.append((edges[intervals[0]], length_s * (len(intervals) > 2), excess[intervals].sum()))
    return _table(rows), spike_of, excess * high


def _table(rows: list[tuple[float, float, float]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=["at_s", "length_s", "jobs"], dtype=float)


def find_schedules(bursts: pd.DataFrame, span_s: float, holes: Holes, step_s: float = 0.0) -> list[Schedule]:
    """The batches among the bursts of a record from 0 to `span_s`, whose times are right to `step_s`."""
    schedules = []
    left = bursts
    for every_s in _periods_s(bursts):
        while len(on_time := _on_time(left, every_s, span_s, holes, step_s)):
            rounds = on_time.groupby(((on_time.at_s - on_time.at_s.iloc[0]) / every_s).round()).jobs.sum()
            # A round that is far larger than the rest holds a second, rarer batch as well.
            usual = float(rounds.quantile(0.5, "lower"))
            doubled = on_time[on_time.jobs > 2 * usual + 3 * math.sqrt(usual)]
            sizes = rounds.mask(rounds > 2 * usual + 3 * math.sqrt(usual), usual)
            at_s = max(on_time.at_s.iloc[0], 0.0) % every_s
            jobs = float((sizes**2).sum() / sizes.sum())
            schedules.append(Schedule(at_s, every_s, jobs, on_time.length_s.median(), tuple(on_time.index)))
            left = pd.concat(
                [left.drop(on_time.index), doubled.assign(jobs=doubled.jobs - usual)]
            ).sort_index()
    claimed = left.index.isin([burst for schedule in schedules for burst in schedule.bursts])
    by_size = left.jobs.sort_values(ascending=False).to_numpy()
    least = max([LEAST_SINGLE, *(DENSER * by_size[MOST_SINGLES : MOST_SINGLES + 1])])
    for burst, row in left[claimed | (left.jobs >= least)].iterrows():
        schedules.append(Schedule(max(row.at_s, 0.0), None, row.jobs, row.length_s, (int(burst),)))
    return schedules


def _periods_s(bursts: pd.DataFrame) -> list[float]:
    """The usual periods, then the bursts' own if they are evenly spaced at another."""
    periods_s = [60.0 * minutes for minutes in MINUTES]
    gaps = np.diff(bursts.at_s)
    if len(gaps) > 1 and np.median(gaps) > 1:
        periods_s.append(float(gaps.sum() / (gaps / np.median(gaps)).round().sum()))
    return periods_s


def _on_time(
    bursts: pd.DataFrame, every_s: float, span_s: float, holes: Holes, step_s: float
) -> pd.DataFrame:
    """The bursts that keep a schedule of this period, or none."""
    none = bursts.iloc[:0]
    fewest = 2 if every_s >= 3600 else 3
    slack_s = max(min(every_s / 10, max(2.0, every_s / 50)), 1.5 * step_s)
    if len(bursts) < max(fewest, KEPT * (span_s - holes.total_s) / every_s - 1) or 3 * slack_s > every_s:
        return none
    phases = np.sort(bursts.at_s.to_numpy() % every_s)
    near = np.searchsorted(np.append(phases, phases + every_s), phases + 2 * slack_s, "right") - np.arange(
        len(phases)
    )
    phase_s = phases[np.argmax(near)]
    on_time = bursts[(bursts.at_s - phase_s + 1e-6) % every_s <= 2 * slack_s]
    kept = ((on_time.at_s - phase_s) / every_s).round().nunique()
    due = (~holes.contain(np.arange(phase_s, span_s, every_s))).sum()
    # Among many bursts, some line up by chance, at one of the periods and phases that are tried.
    one_by_chance = min((len(bursts) - len(on_time)) * 2 * slack_s / span_s / KEPT, 1.0)
    all_by_chance = one_by_chance ** (kept - 1) * len(bursts) * len(MINUTES)
    if kept < max(fewest, KEPT * due) or all_by_chance > 0.05:
        return none
    return on_time
