"""Arithmetic on many intervals at once.

Intervals in different lanes (instances, say) never meet. `apart` moves each lane to its own stretch of one
axis, so that one sort serves them all.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

Array = np.ndarray
TICK_S = 2e-4  # stamps closer than this may be in either order


def apart(lanes: ArrayLike, *times: ArrayLike) -> list[Array]:
    """Each array of times, shifted by its lanes."""
    arrays = [np.asarray(values, float) for values in times]
    span = 2 * max(np.nanmax(np.abs(values), initial=0.0) for values in arrays) + 10
    return [values + np.asarray(lanes) * span for values in arrays]


def open_at(starts: Array, ends: Array, times: Array) -> Array:
    """How many intervals have begun, and not yet ended, at each time."""
    return np.searchsorted(np.sort(starts), times, "right") - np.searchsorted(np.sort(ends), times, "right")


def freed_at(starts: Array, ends: Array, servers: int, lanes: ArrayLike = 0) -> Array:
    """When one of `servers` came free for each interval, taken in order of start; -inf if one always was.

    The k-th to start can be served once k - servers have ended. That conserves busy time in any order of
    service.
    """
    lanes = np.broadcast_to(lanes, starts.shape)
    by_start = np.lexsort((starts, lanes))
    by_end = np.lexsort((ends, lanes))
    freed = np.full(len(starts), -np.inf)
    later = by_start[servers:]
    earlier = by_end[: max(len(starts) - servers, 0)]
    freed[later] = np.where(lanes[later] == lanes[earlier], ends[earlier], -np.inf)
    return freed


class Occupancy:
    """The summed weight of the open intervals, over time."""

    def __init__(self, starts: Array, ends: Array, weights: Array | float = 1.0) -> None:
        weights = np.broadcast_to(weights, starts.shape)
        times = np.concatenate([[-1e-9 + starts.min(initial=0.0)], starts, ends])
        order = np.argsort(times, kind="stable")
        self.times = times[order]
        self.level = np.cumsum(np.concatenate([[0.0], weights, -weights])[order])

    def over(self, starts: Array, ends: Array, of: Callable[[Array], Array] = np.asarray) -> Array:
        """The integral of `of(level)` over each interval."""
        total = np.append(0.0, np.cumsum(of(self.level[:-1]) * np.diff(self.times)))
        return np.interp(ends, self.times, total) - np.interp(starts, self.times, total)


def ordinals(groups: Array) -> Array:
    """Each item's place in its run of equal neighbours, from 0."""
    places = np.arange(len(groups))
    return places - np.maximum.accumulate(np.where(changes(groups), places, 0))


def changes(values: Array) -> Array:
    """Where a value differs from the one before. The first does."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]
