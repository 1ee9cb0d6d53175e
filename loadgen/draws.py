"""Seeded draws from a scenario's distributions, quick enough to make while the clock runs."""

import random
from collections.abc import Iterator

import numpy as np

from workerplan.scenario import Distribution

BLOCK = 512


def draws(distribution: Distribution | None, rng: random.Random) -> Iterator[float]:
    """An endless series, of zeros if there is no distribution.

    It is drawn in blocks, the first at once, to keep NumPy off the clock.
    """
    generator = np.random.default_rng(rng.getrandbits(64))

    def block() -> list[float]:
        if distribution is None:
            return [0.0] * BLOCK
        return list(distribution.sample(generator, BLOCK).tolist())

    def series(values: list[float]) -> Iterator[float]:
        while True:
            yield from values
            values = block()

    return series(block())
