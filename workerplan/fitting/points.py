"""A scenario from a few points of concurrency against throughput.

The points say how jobs slow each other down, though not why. The scenario gets one downstream, `shared`,
whose latency grows with the calls in flight just as the Universal Scalability Law has it.
"""

import math

import numpy as np

from workerplan.errors import InputError
from workerplan.fitting.distributions import rounded, seconds, uncertain
from workerplan.fitting.intervals import Array
from workerplan.fitting.notes import Notes
from workerplan.models.queueing.usl import UslFit, fit_usl
from workerplan.scenario import Downstream, Job, Scenario, Step, Time
from workerplan.scenario.deployment import MAX_SLOTS

SHARED = "shared"
UNKNOWN_ERROR = 0.05  # of a curve that has as many parameters as there are points


def from_points(scenario: Scenario, slots: Array, per_s: Array, usl: UslFit, notes: Notes) -> Scenario:
    """The scenario whose throughput at each of `slots` is `per_s`. `usl` is the curve through those points."""
    jobs = {name: [step for step in job.steps if step.call != SHARED] for name, job in scenario.job.items()}
    jobs = jobs or {"job": []}
    stated_s = scenario.worker.overhead + sum(
        scenario.shares.get(name, 0) * math.ceil(step.times / step.parallel) * step.time.average
        for name, steps in jobs.items()
        for step in steps
        if step.time
    )
    inside = slots - per_s * stated_s  # by Little's law, the jobs that the stated steps do not account for
    if inside.min() <= 0:
        raise InputError(
            f"The stated steps take {stated_s:.3g} s, longer than these points allow a job. "
            "Shorten or remove them, or check that the points are total concurrency and jobs per second."
        )
    curve = usl
    if stated_s:
        curve = fit_usl(inside, per_s)
    misfit = usl.throughput(slots) / per_s.clip(1e-12) - 1
    spare = len(slots) - 3
    error = UNKNOWN_ERROR
    if spare > 0:
        error = math.sqrt((misfit**2).sum() / spare / len(slots))
    latency = Time.model_validate(seconds(1 / curve.gamma.value))
    call = Step(call=SHARED, latency=latency, source="production", **uncertain(error))
    shared = Downstream(contention=rounded(curve.alpha.value), coherency=min(rounded(curve.beta.value), 10))

    candidates = np.arange(1, min(max(int(slots.max()), 1), MAX_SLOTS) + 1)
    curve_per_s = usl.throughput(candidates)
    most = int(candidates[np.argmax(curve_per_s >= 0.999 * curve_per_s.max())])
    most = min(most, scenario.search.max_slots or most)
    notes.say(usl.advice)
    notes.say(
        f"Only throughput was measured. Jobs are modelled as a call to '{SHARED}', of constant latency that "
        "grows with the calls in flight. It stands for whatever they share, on one instance or many."
    )
    notes.say(f"The search stops at {most} slots in all: the points support no more.")
    return scenario.but(
        downstream=scenario.downstream | {SHARED: shared},
        job={
            name: scenario.job.get(name, Job(steps=(call,))).but(steps=(*steps, call))
            for name, steps in jobs.items()
        },
        search=scenario.search.but(max_slots=most),
    )
