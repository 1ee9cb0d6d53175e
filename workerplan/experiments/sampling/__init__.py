"""A scenario scaled down to a real run of about a minute on this machine.

    sample = sample_of(scenario, "40x16", seconds=60)
    sample.deployment    # 5x16, with the load and the limits at an eighth
    sample.notes         # each thing that was changed

Each step changes the sample only if it must:

    clock       speeds up, where jobs are long
    width       narrows the fleets, with their load and limits, where they would fill the machine
    families    divides a job that enqueues more than the run can finish
    length      cuts the work to the time, and shortens the limits that the whole work would reach
    timers      shortens the timers of scalers, deploys and retries
"""

import math
from collections.abc import Callable
from dataclasses import replace

from workerplan import words
from workerplan.errors import InputError
from workerplan.experiments.sampling import clock, families, length, timers, width
from workerplan.experiments.sampling.sample import Sample
from workerplan.scenario import FleetLike, Scenario

__all__ = ["DEFAULT_SECONDS", "Sample", "sample_of"]

DEFAULT_SECONDS = 60.0
MAX_SECONDS = 86_400.0
USUAL_LIMIT = 3
LONGEST_LIMIT = 5
"""A sample is cut off after between these multiples of the time that was asked for."""
SPARE_S = 20.0
ONLY_TO_VERIFY = (families.divide, timers.start_batches_after_zero, timers.add_drills)


def sample_of(
    scenario: Scenario,
    fleet: FleetLike | None,
    seconds: float = DEFAULT_SECONDS,
    full: bool = False,
    *,
    to_verify: bool = False,
) -> Sample:
    """What to run for about `seconds`; or with `full`, all of the scenario.

    A sample `to_verify` has the goal's drills in it. Its large families are divided, so no fit should learn from it.
    """
    if not 1 <= seconds <= MAX_SECONDS:
        raise InputError(f"A run's length must be from 1 s to {words.duration(MAX_SECONDS)}.")
    if not scenario.job and not scenario.app:
        raise scenario.error("job", "there is nothing to run. Add a [job.NAME], or your own worker as [app]")
    if not scenario.work.backlog and not scenario.work.keeps_coming:
        raise scenario.error("work", "there is nothing to run. Give a backlog, arrivals or batches")
    sample = length.with_an_end(Sample(scenario, scenario.deployment(fleet), seconds))
    for step in _steps(scenario, full):
        if to_verify or step not in ONLY_TO_VERIFY:
            sample = step(sample)
    if full:
        return replace(sample, limit_s=min(MAX_SECONDS, 2 * (sample.expected_s or math.inf) + 3 * SPARE_S))
    limit_s = max(USUAL_LIMIT * seconds + SPARE_S, 2 * (sample.expected_s or 0.0))
    return replace(sample, limit_s=min(limit_s, LONGEST_LIMIT * seconds + SPARE_S))


def _steps(scenario: Scenario, full: bool) -> list[Callable[[Sample], Sample]]:
    if full:
        return [timers.start_batches_after_zero, timers.add_drills]
    if scenario.app:  # the user's own jobs cannot be scaled, nor their library's timers
        return [length.cut, timers.start_batches_after_zero, timers.add_drills, timers.hurry_hosts]
    return [
        clock.speed_up,
        width.narrow,
        families.divide,
        length.cut,
        timers.start_batches_after_zero,
        timers.add_drills,
        timers.hurry_hosts,
        timers.hurry_recovery,
        timers.hurry_retries,
    ]
