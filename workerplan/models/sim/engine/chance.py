"""Random numbers, and draws from any distribution through a table of its quantiles.

A table has levels. The first covers all but the top sixteenth of the distribution, the next all but the top
sixteenth of what is left, and so on, so that a long tail is as exact as the body.
"""

import numpy as np

from workerplan.models.sim.engine.memory import Record, compiled

LEVELS = 6
BINS = 256
BODY_BINS = 240


@compiled
def uniform(random: Record) -> float:
    """The next number in [0, 1), by SplitMix64."""
    z = random.state = random.state + np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return ((z ^ (z >> np.uint64(31))) >> np.uint64(11)) * 2.0**-53


@compiled
def draw(w: Record, random: Record, distribution: Record) -> float:
    start = distribution.table
    if start < 0:
        return distribution.scale
    place = uniform(random) * BINS
    for _ in range(LEVELS - 1):
        if place < BODY_BINS:
            break
        place = (place - BODY_BINS) * (BINS / (BINS - BODY_BINS))
        start += BINS + 1
    below = int(place)
    low, high = w.quantiles[start + below].value, w.quantiles[start + below + 1].value
    return (low + (high - low) * (place - below)) * distribution.scale


@compiled
def locate(edges: Record, value: float) -> int:
    """The index of the interval between ascending `edges` that holds `value`."""
    low, high = 0, len(edges) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if edges[middle].value <= value:
            low = middle
        else:
            high = middle
    return low
