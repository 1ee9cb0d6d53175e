"""The stretches of time in which a goal must hold: each is a run of bins, long enough in both time and jobs."""

from typing import NamedTuple

import numpy as np

from workerplan.models.sim.records import Array

NEARLY_ENOUGH = 0.9
"""A window that is short of jobs only by chance is not stretched, since that would water down its worst figures."""


class Windows(NamedTuple):
    """The first bin of each window, and the bin after its last. Past the last bin, a window wraps round."""

    starts: Array
    ends: Array

    def totals(self, running: Array, axis: int = -1) -> Array:
        """The sum in each window, from running totals at the edges of the bins."""
        bins = running.shape[axis] - 1
        totals = running.take(np.minimum(self.ends, bins), axis) - running.take(self.starts, axis)
        if self.ends.max() > bins:
            totals += running.take(np.maximum(self.ends - bins, 0), axis) - running.take([0], axis)
        return totals


def windows_of(jobs: Array, least_bins: int, least_jobs: float, wraps: bool) -> Windows:
    """The windows over bins that hold these numbers of jobs. Work that is too small for one is one window."""
    bins = len(jobs)
    whole = Windows(np.array([0]), np.array([bins]))
    running = np.append(0.0, np.cumsum(np.tile(jobs, 1 + wraps)))
    starts = np.arange(bins)
    ends = np.searchsorted(running, running[:bins] + least_jobs * NEARLY_ENOUGH)
    ends = np.maximum(ends, starts + least_bins)
    if wraps:
        return Windows(starts, np.minimum(ends, starts + bins)) if (ends - starts < bins).any() else whole
    used = len(np.trim_zeros(jobs, "b"))
    fits = ends <= used
    if not fits.any():
        return whole
    # What is left after the last whole window belongs to it.
    ends = np.where(ends == ends[fits][-1], bins, ends)
    return Windows(starts[fits], ends[fits])
