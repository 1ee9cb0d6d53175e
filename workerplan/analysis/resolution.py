"""How many points a figure gets. Each is a simulation, so a system that is slow to simulate gets fewer."""

from typing import NamedTuple

from workerplan.prediction.prediction import Prediction

MANY_JOBS = 300_000
"""Simulating this many takes about a tenth of a second, and a point needs at least two runs."""


class Resolution(NamedTuple):
    """The size of each figure. A figure always has its edges, even where those are more."""

    map_shape: tuple[int, int]
    cliff_points: int
    latency_points: int
    growth_points: int
    other_goals: int


FINE = Resolution(map_shape=(4, 10), cliff_points=12, latency_points=9, growth_points=7, other_goals=7)
COARSE = Resolution(map_shape=(3, 5), cliff_points=7, latency_points=4, growth_points=4, other_goals=3)


def is_slow_to_simulate(prediction: Prediction) -> bool:
    """Whether one run, with one of each drill, has many jobs."""
    return (prediction.mean("jobs") or 0.0) * (1 + len(prediction.drills)) > MANY_JOBS


def resolution_for(prediction: Prediction) -> Resolution:
    """The resolution of the figures around a deployment."""
    return COARSE if is_slow_to_simulate(prediction) else FINE
