"""Random numbers, and draws from any distribution through a table of its quantiles.

A table has levels. The first covers all but the top sixteenth of the distribution, the next all but the top
sixteenth of what is left, and so on, so that a long tail is as exact as the body.
"""

import numpy as np

from workerplan.models.sim.engine.compiling import compiled, compiled_apart
from workerplan.models.sim.engine.memory import Record

LEVELS = 6
BINS = 256
BODY_BINS = 240
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@compiled
def scrambled(bits: np.uint64) -> np.uint64:
    """SplitMix64's hash."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@compiled
def as_uniform(bits: np.uint64) -> float:
    """A number in [0, 1) from random bits."""
    return float(bits >> np.uint64(11)) * 2.0**-53


@compiled
def uniform(rng: Record) -> float:
    """The next number in [0, 1)."""
    rng.state += GOLDEN
    return as_uniform(scrambled(rng.state))


@compiled
def quantile(world: Record, distribution: Record, share: float) -> float:
    """The value below which `share` of all draws fall."""
    start = distribution.table
    if start < 0:
        return distribution.scale
    place = share * BINS
    for _ in range(LEVELS - 1):
        if place < BODY_BINS:
            break
        place = (place - BODY_BINS) * (BINS / (BINS - BODY_BINS))
        start += BINS + 1
    below = int(place)
    low = world.quantiles[start + below].value
    high = world.quantiles[start + below + 1].value
    return (low + (high - low) * (place - below)) * distribution.scale


@compiled
def draw(world: Record, rng: Record, distribution: Record) -> float:
    """A random value. A constant uses no random number."""
    if distribution.table < 0:
        return distribution.scale
    return quantile(world, distribution, uniform(rng))


@compiled
def draw_count(world: Record, rng: Record, distribution: Record) -> int:
    """A whole number with the distribution's mean: 2.5 is two or three, equally often."""
    value = draw(world, rng, distribution)
    whole = int(value)
    return whole + (value > whole and uniform(rng) < value - whole)


@compiled_apart
def fill_guide(guide: Record, edges: Record) -> None:
    """A guide table (Chen and Asau, 1974) has, for each equal part of the edges' range, where to start looking."""
    place = 0
    last = len(edges) - 1
    for cell in range(len(guide)):
        start = edges[last].value * cell / len(guide) * (1 - 1e-12)
        while place + 1 < last and edges[place + 1].value < start:
            place += 1
        guide[cell] = place


@compiled
def locate(edges: Record, guide: Record, share: float) -> int:
    """The index of the interval between ascending `edges` that holds this share, below 1, of their range."""
    last = len(edges) - 1
    place = guide[int(share * len(guide))] + 0
    while place + 1 < last and edges[place + 1].value <= share * edges[last].value:
        place += 1
    return place


@compiled_apart
def shuffled(index: int, count: int, key: np.uint64) -> float:
    """Where `index` falls, in [0, 1), among `count` evenly spaced places that `key` puts in a random order.

    It stores nothing, so a backlog of any size has its exact shares and can be entered anywhere. The order is a
    Feistel network, applied again whenever it lands past the end.
    """
    half_bits = 1
    while 1 << 2 * half_bits < count:
        half_bits += 1
    mask = (1 << half_bits) - 1
    place = index
    while True:
        left = place >> half_bits
        right = place & mask
        for turn in range(4):
            mixed = scrambled(key + np.uint64(4 * right + turn) * GOLDEN)
            left, right = right, left ^ (int(mixed >> np.uint64(32)) & mask)
        place = left << half_bits | right
        if place < count:
            return (place + as_uniform(scrambled(~key))) / count
