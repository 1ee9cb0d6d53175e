"""Holes in a record: stretches in which nothing was written down, as where a log file is missing.

A hole is not a lull. It is a silence in a stream that was steady on both sides of it, far longer than any of the
stream's own gaps, and not one that comes every night.
"""

from typing import NamedTuple

import numpy as np

from workerplan.fitting.intervals import Array

MOST_HOLES = 8
SIDE = 30  # points on each side of a silence that give its rate
MISSING_JOBS = 50  # that the slower side would have brought in the silence
SHORTEST_S = 60.0
STANDS_OUT = 5  # times the longest gap that is no hole
DAY_S = 86_400.0
NIGHT_S = (4 * 3600.0, 20 * 3600.0)


class Holes(NamedTuple):
    """The holes of one record, in order."""

    starts: Array
    ends: Array

    @property
    def total_s(self) -> float:
        """The time that is missing."""
        return float((self.ends - self.starts).sum())

    def contain(self, times: Array) -> Array:
        """Which times are inside a hole."""
        return np.searchsorted(self.starts, times) > np.searchsorted(self.ends, times, "right")

    def closed(self, times: Array) -> Array:
        """The times on a clock that stops in each hole."""
        for start, end in zip(self.starts[::-1], self.ends[::-1], strict=True):
            times = times - (times - start).clip(0, end - start)
        return times


NO_HOLES = Holes(np.zeros(0), np.zeros(0))


def find_holes(times: Array, jobs: Array, activity: Array) -> Holes:
    """The holes between sorted `times`, at each of which so many `jobs` came.

    `activity` are the sorted times of anything else on record. A silence with some in it is no hole.
    """
    gaps = np.diff(times)
    if len(gaps) < SIDE:
        return NO_HOLES
    longest = np.argsort(gaps)[::-1][: MOST_HOLES + 1]
    standing_out = np.flatnonzero(gaps[longest[:-1]] >= STANDS_OUT * gaps[longest[1:]])
    if not len(standing_out):
        return NO_HOLES
    silences = np.sort(longest[: standing_out[-1] + 1])
    lengths = gaps[silences]
    if _recur(times[silences], lengths):
        return NO_HOLES

    total = np.cumsum(jobs)
    before = (silences - SIDE).clip(0)
    after = (silences + 1 + SIDE).clip(max=len(gaps))
    per_s = np.minimum(
        (total[silences] - total[before]) / (times[silences] - times[before]).clip(1e-9),
        (total[after] - total[silences + 1]) / (times[after] - times[silences + 1]).clip(1e-9),
    )
    middle = np.searchsorted(activity, [times[silences] + 0.1 * lengths, times[silences] + 0.9 * lengths])
    is_hole = (lengths >= SHORTEST_S) & (per_s * lengths >= MISSING_JOBS) & (middle[0] == middle[1])
    # A silence as long as a night is one, unless the record shows jobs at that time on another day.
    middles = times[silences] + lengths / 2
    other_days = np.array([middles - DAY_S, middles + DAY_S])
    worked_then = np.searchsorted(times, other_days + lengths / 4) - np.searchsorted(
        times, other_days - lengths / 4
    )
    is_hole &= (lengths < NIGHT_S[0]) | (lengths > NIGHT_S[1]) | (worked_then >= SIDE).any(axis=0)
    # A few short stretches of work, far apart, are the load itself.
    worked_s = times[-1] - times[0] - lengths.sum()
    is_hole &= (lengths <= worked_s) | (worked_s >= 10 * SHORTEST_S * (len(silences) + 1))
    silences = silences[is_hole]
    return Holes(times[silences] + np.median(gaps), times[silences + 1])


def _recur(starts: Array, lengths: Array) -> bool:
    if len(starts) < 2 or np.ptp(lengths) > 0.25 * lengths.mean():
        return False
    spacing = np.diff(starts)
    return bool(np.ptp(spacing) <= 0.1 * spacing.mean())
