"""A scenario's busiest moments, each as a short scenario of its own in which to try an event."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import Burst
from workerplan.prediction.drills import JOBS_TO_FILL, peak_moments
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Deployment, Fleet, Rate, Scenario, Seconds
from workerplan.scenario.variants import undisturbed
from workerplan.scenario.work import Arrivals, Batch, Work

LEAST_AFTER_S = 30.0
FEWEST_JOBS = 5000
"""A backlog is never cut below this: retries that wait behind a short one would come back too soon."""
OUTLASTS = 2
"""A backlog that is cut lasts this many times as long as the stretch."""


@dataclass(frozen=True)
class Stretch:
    """The load of one moment, held steady, with no events and no background errors."""

    scenario: Scenario
    deployment: Deployment
    at_s: float
    """When the slots have filled, and an event can come."""
    after_s: float
    """How long to watch after that."""
    jobs_left_out: float
    """The part of a large backlog or batch that is not simulated."""

    @property
    def when(self) -> str:
        """Which moment this is, as a clause."""
        if self.scenario.work.backlog:
            return "while the backlog drains"
        if self.scenario.work.batches:
            return "while a batch drains"
        return "at the peak of arrivals"


def busiest_moments(base: Prediction, downstream: str | None = None) -> list[float]:
    """The largest backlog or batch, and the peak of arrivals, where those are different times.

    With `downstream`, only a backlog or a batch that calls it counts.
    """
    prepared = PreparedScenario(base.scenario)
    if downstream:
        prepared = PreparedScenario(base.scenario.but(work=_work_that_calls(prepared, downstream)))
    return list(peak_moments(prepared, base.deployment).values())


def _work_that_calls(prepared: PreparedScenario, downstream: str) -> Work:
    stated = prepared.scenario.work
    calls = np.array([demand.calls[downstream] for demand in prepared.demands])
    calling = [source for source, burst in _sourced_bursts(prepared) if calls @ burst.jobs]
    batches = tuple(source for source in calling if source)
    work = stated.but(backlog=stated.backlog if None in calling else 0, batches=batches)
    return work if calling or stated.arrivals else stated


def _sourced_bursts(prepared: PreparedScenario) -> Iterator[tuple[Batch | None, Burst]]:
    """Each burst with the batch that brings it, or None for the backlog."""
    stated = prepared.scenario.work
    sources = [None] * (stated.backlog > 0) + list(stated.batches)
    return zip(sources, prepared.work.bursts, strict=True)


def stretch_at(base: Prediction, moment_s: float, event_s: float) -> Stretch:
    """The load of a moment, for long enough to watch an event that lasts `event_s`."""
    prepared = PreparedScenario(base.scenario)
    after_s = 2 * event_s + max(LEAST_AFTER_S, JOBS_TO_FILL * prepared.per_job.slot_s)
    # An event in a steady stream comes a third of the way through.
    length_s = 1.5 * after_s
    arrivals = _arrivals_at(prepared, moment_s, length_s)
    work, left_out = _bursts_at(prepared, base.deployment, moment_s, length_s)
    if arrivals:
        work = work.but(arrivals=arrivals, duration=Seconds(length_s))
    scenario = undisturbed(base.scenario).but(work=work)
    deployment = _when_busy(base)
    at_s = peak_moments(PreparedScenario(scenario), deployment)[""]
    return Stretch(scenario, deployment, at_s, after_s, left_out)


def _arrivals_at(prepared: PreparedScenario, moment_s: float, length_s: float) -> Arrivals | None:
    stated = prepared.scenario.work.arrivals
    if stated is None:
        return None
    work = prepared.work
    span = np.clip([moment_s - length_s / 2, moment_s + length_s / 2], 0, work.duration_s)
    per_s = float(np.diff(work.stream_by(span))[0] / np.diff(span)[0]) or work.stream_per_s
    return Arrivals.model_construct(rate=Rate(per_s, 1.0), burstiness=stated.burstiness)


def _bursts_at(
    prepared: PreparedScenario, deployment: Deployment, moment_s: float, length_s: float
) -> tuple[Work, float]:
    """The backlog and the batches that are under way at a moment, and how many of their jobs were left out."""
    stated = prepared.scenario.work
    ceilings = prepared.reachable(deployment)
    work = Work()
    left_out = 0.0
    for source, burst in _sourced_bursts(prepared):
        drain_s = max((ceiling.earliest_s(burst.jobs) for ceiling in ceilings), default=0.0)
        if not 0 <= moment_s - burst.at <= max(drain_s, length_s):
            continue
        kept = min(1.0, max(OUTLASTS * length_s / max(drain_s, 1e-9), FEWEST_JOBS / burst.jobs.sum()))
        left_out += (1 - kept) * burst.jobs.sum()
        if source is None:
            work = work.but(backlog=math.ceil(kept * stated.backlog))
        else:
            jobs = math.ceil(kept * source.jobs * (1 + source.missed))
            work = work.but(
                batches=(*work.batches, source.but(jobs=jobs, at=Seconds(0), every=None, missed=0))
            )
    return work, left_out


def _when_busy(base: Prediction) -> Deployment:
    """Each scaler starts from the count that it reaches at the peak."""
    deployment = base.deployment
    for name, each in base.fleets.items():
        if each.autoscale and (most := each.metrics["instances_peak"]):
            deployment = deployment.but(name, Fleet(max(1, round(most.mean)), each.concurrency))
    return deployment
