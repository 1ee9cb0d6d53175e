"""Splitting a class by size.

The simulator draws an attempt's steps independently. Real steps are often long together (a big export makes
more calls, and slower ones), which makes queues longer than independent steps would. Such a class is split by
size into `name`, `name/2`, ..., which keeps the variance of the whole.
"""

import math
from typing import NamedTuple

import numpy as np

from workerplan.fitting.intervals import Array
from workerplan.fitting.jobs.around import variance_of
from workerplan.fitting.jobs.sample import FittedStep, Sample
from workerplan.fitting.jobs.steps import traced_steps
from workerplan.fitting.notes import Notes

MAX_PARTS = 4
LEAST_PART = 8  # attempts
MATTERS = 0.03  # of the mean square of an attempt's time, to which waits are proportional
CLOSE_ENOUGH = 0.93  # of the observed variance


class Part(NamedTuple):
    """The steps of a class, or of its jobs of one size."""

    steps: list[FittedStep]
    fraction: float = 1.0
    """Of the class's jobs."""
    error: float = 0.0
    """The relative standard error of `fraction`."""


def varies_together(sample: Sample, whole: Part) -> bool:
    """Whether the attempts vary more than these steps would, each by itself."""
    work = sample.work
    observed = sample.variance(work)
    modelled = _model_variance([whole])
    beyond_chance = observed > modelled * (1 + 5 / math.sqrt(sample.size))
    matters = observed - modelled > MATTERS * (sample.mean(work) ** 2 + modelled)
    return sample.size >= 2 * LEAST_PART and beyond_chance and matters


def split(sample: Sample, whole: Part, name: str, notes: Notes) -> list[Part]:
    """The fewest parts that have the variance of the attempts."""
    work = sample.work
    observed = sample.variance(work)
    best = [whole]
    for count in range(2, MAX_PARTS + 1):
        sizes = _size_groups(work, sample.weights, count)
        groups = [sample.where((sizes == size) & (sample.weights > 0)) for size in range(count)]
        smallest = min(group.size for group in groups)
        if smallest < 2 or (count > 2 and smallest < LEAST_PART):
            break
        parts = [
            Part(
                traced_steps(group, name, notes), group.weights.sum() / sample.weights.sum(), group.size**-0.5
            )
            for group in groups
        ]
        if abs(_model_variance(parts) - observed) < abs(_model_variance(best) - observed):
            best = parts
        if _model_variance(best) > CLOSE_ENOUGH * observed:
            break
    if len(best) > 1:
        notes.say(
            f"The steps of '{name}' are long or short together, so it is split by size, from '{name}' to "
            f"'{name}/{len(best)}'. That keeps its variance, on which waits depend."
        )
    return best


def _model_variance(parts: list[Part]) -> float:
    """The variance of an attempt's demand, if each part's steps are independent."""
    fractions = [part.fraction for part in parts]
    steps = [[each.step for each in part.steps] for part in parts]
    means = np.array([sum(step.times * step.time.average for step in own if step.time) for own in steps])
    within = np.array([sum(map(variance_of, own)) for own in steps])
    between = (means - np.average(means, weights=fractions)) ** 2
    return float(np.average(within + between, weights=fractions))


def _size_groups(work: Array, weights: Array, count: int) -> Array:
    """k-means in one dimension: each attempt's group, from the smallest jobs up."""
    low, high = np.quantile(work[weights > 0], [0.01, 0.99])
    centres = np.linspace(low, high, 2 * count + 1)[1::2]
    for _ in range(30):
        groups = np.searchsorted((centres[1:] + centres[:-1]) / 2, work)
        mass = np.bincount(groups, weights, count)
        centres = np.where(mass > 0, np.bincount(groups, weights * work, count) / mass.clip(1e-12), centres)
    return groups
