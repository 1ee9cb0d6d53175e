"""The stretches of time in which a goal must hold. Each is a run of bins."""

from typing import NamedTuple

import numpy as np

Array = np.ndarray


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


def windows_of(in_use: Array, length: int, wraps: bool) -> Windows:
    """The windows of `length` bins, up to the last bin that is in use. What comes later belongs to the last window."""
    bins = len(in_use)
    if wraps and length < bins:
        return Windows(np.arange(bins), np.arange(bins) + length)
    starts = np.arange(max(1, len(np.trim_zeros(in_use, "b")) - length + 1))
    return Windows(starts, np.append(starts[:-1] + length, bins))
