"""The steps of a class that only metrics show: a histogram of its run times, and their sum.

The sum gives the mean exactly, and the buckets give the shape only roughly. So the shape is the lognormal with
that mean which best fills the buckets. If none fills them well, the jobs are spread over their own buckets.
"""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from workerplan.fitting.distributions import uncertain
from workerplan.fitting.intervals import Array
from workerplan.fitting.jobs.around import steps_around
from workerplan.fitting.jobs.classes import own_steps
from workerplan.fitting.jobs.sample import FittedStep, Sample
from workerplan.fitting.jobs.splitting import Part
from workerplan.fitting.notes import Notes
from workerplan.runs import Run
from workerplan.scenario import Scenario

POINTS = 2000
POINTS_IN_A_BUCKET = 50
SIGMAS = np.linspace(0.02, 2.5, 249)
USUAL_SIGMA = 0.83  # a standard deviation equal to the mean
OPEN_BUCKET = 10  # the last bucket has no bound, and is taken to reach at least this many times its start


def steps_of_metrics(
    runs: list[Run], scenario: Scenario, known: set[str], rng: np.random.Generator, notes: Notes
) -> dict[str, list[Part]]:
    """The steps of each class that metrics time, and that is not `known` from its own attempts."""
    counts = pd.concat([run.counts for run in runs if run.counts is not None])
    timed = counts.groupby("job")[["timed", "timed_s"]].sum()
    buckets = pd.DataFrame({"job": [], "up_to_s": [], "jobs": []})
    if histograms := [run.histogram for run in runs if run.histogram is not None]:
        buckets = pd.concat(histograms).fillna({"up_to_s": np.inf})
    classes = {}
    for name in sorted({*timed.index, *buckets.job} - known):
        histogram = buckets[buckets.job == name].groupby("up_to_s").jobs.sum()
        jobs, total_s = timed.reindex([name]).fillna(0).iloc[0]
        mean_s = None
        if jobs and total_s:
            mean_s = total_s / jobs
        elif not histogram.sum():
            continue
        values, weights = _job_times(histogram, mean_s, name, notes)
        attempts = pd.DataFrame({"took_s": values, "wait": values, "cpu": 0.0, "weight": weights})
        sample = Sample(attempts, pd.DataFrame(), "production", rng)
        stated = [FittedStep(step) for step in own_steps(scenario.job.get(name))]
        count = max(jobs, histogram.sum())
        error = math.sqrt(sample.variance(values) / count) / max(sample.mean(values), 1e-12)
        steps = steps_around(sample, stated, set(), name, notes)
        classes[name] = [Part([_counted(each, round(count), error) for each in steps])]
    return classes


def _counted(fitted: FittedStep, count: int, error: float) -> FittedStep:
    """A step that was fitted to made-up points is only as sure as the real jobs make it."""
    if not fitted.fits:
        return fitted
    fits = {key: replace(each, samples=count) for key, each in fitted.fits.items()}
    return FittedStep(fitted.step.but(**{"uncertainty": 0.0} | uncertain(error)), fits)


def _job_times(histogram: pd.Series, mean_s: float | None, name: str, notes: Notes) -> tuple[Array, Array]:
    """Times, and a weight for each, that fill the buckets and have the mean."""
    if mean_s is None:
        notes.say(
            f"The metrics lack the sum of the run times of '{name}', so its mean is read off the buckets."
        )
        return _spread(histogram, 1.0)
    sigma = USUAL_SIGMA
    if (histogram > 0).sum() < 2:
        notes.say(
            f"The metrics say little of how much the times of '{name}' vary. As much as they allow is assumed."
        )
    if histogram.sum() > 0:
        sigma, misfit = _likeliest_sigma(histogram, mean_s)
        if misfit > max(1.36 / math.sqrt(histogram.sum()), 0.03):
            return _spread_with_mean(histogram, mean_s)
    values = np.exp(sigma * ndtri((np.arange(POINTS) + 0.5) / POINTS))
    return values * mean_s / values.mean(), np.ones(POINTS)


def _likeliest_sigma(histogram: pd.Series, mean_s: float) -> tuple[float, float]:
    """A lognormal's sigma, and the Kolmogorov-Smirnov distance from the buckets that it leaves."""
    jobs = histogram.to_numpy()
    logs = np.log(histogram.index.to_numpy().clip(1e-12) / mean_s)
    below = ndtr(logs / SIGMAS[:, None] + SIGMAS[:, None] / 2)
    likelihood = np.log(np.diff(below, prepend=0.0).clip(1e-12)) @ jobs
    # Wide buckets fit many spreads equally well. Of those, the one nearest the usual spread is taken.
    as_likely = np.flatnonzero(likelihood >= likelihood.max() - 0.5)
    best = as_likely[np.argmin(np.abs(SIGMAS[as_likely] - USUAL_SIGMA))]
    return float(SIGMAS[best]), float(np.abs(below[best] - np.cumsum(jobs) / jobs.sum()).max())


def _spread(histogram: pd.Series, power: float, reach_s: float = 0.0) -> tuple[Array, Array]:
    """Points in each bucket: even at a power of 1, and nearer its lower bound at a higher one."""
    upper = histogram.index.to_numpy().copy()
    lower = np.append(0.0, upper[:-1])
    upper[np.isinf(upper)] = max(OPEN_BUCKET * lower[-1], reach_s)
    places = ((np.arange(POINTS_IN_A_BUCKET) + 0.5) / POINTS_IN_A_BUCKET) ** power
    values = (lower[:, None] + (upper - lower)[:, None] * places).ravel()
    weights = np.repeat(histogram.to_numpy(), POINTS_IN_A_BUCKET)
    return values[weights > 0], weights[weights > 0]


def _spread_with_mean(histogram: pd.Series, mean_s: float) -> tuple[Array, Array]:
    bounded = histogram[np.isfinite(histogram.index)]
    reach_s = 0.0
    if beyond := histogram.sum() - bounded.sum():  # the last bucket has the time that the others leave
        values, weights = _spread(bounded, 1.0) if len(bounded) else (np.zeros(0), np.zeros(0))
        reach_s = 2 * (mean_s * histogram.sum() - values @ weights / POINTS_IN_A_BUCKET) / beyond
    spreads = [_spread(histogram, power, reach_s) for power in np.geomspace(0.01, 100, 161)]
    values, weights = min(spreads, key=lambda spread: abs(np.average(spread[0], weights=spread[1]) - mean_s))
    return values * mean_s / np.average(values, weights=weights), weights
