"""Simulating part of a very large run, and extrapolating to the whole.

A backlog is cut to a sample that still spans a hundred fillings of every limit that could bind, so that no
limit needs changing. The bulk of the drain is scaled up; the tail, as the last jobs finish, is not. A steady
stream is cut to a shorter time, and a profile to whole periods. Anything else is simulated in full.
"""

import math
from dataclasses import replace

from workerplan.models.demand import Ceiling
from workerplan.models.sim.outcome import Figures, Outcome
from workerplan.models.workload import Workload
from workerplan.scenario import Scenario, Seconds

SAMPLE_JOBS = 100_000
SKETCH_JOBS = 5_000
FILLINGS = 100
JOBS_PER_SLOT = 50


def shorten(
    scenario: Scenario, work: Workload, slots: int, ceilings: list[Ceiling], least_jobs: int
) -> tuple[Scenario, float]:
    """The scenario to simulate, and how many times larger the real one is."""
    stated, arrivals = scenario.work, scenario.work.arrivals
    has_outage = any(downstream.outages for downstream in scenario.downstream.values())
    if scenario.event or has_outage or stated.batches or (arrivals and (stated.backlog or arrivals.trace)):
        return scenario, 1.0
    fastest = min((c.jobs_per_s for c in ceilings if c.kind != "limit"), default=math.inf)
    if arrivals and not arrivals.profile:
        fastest = min(fastest, work.stream_per_s)
    could_bind = [c for c in ceilings if c.jobs_per_s < 1.25 * fastest and c.head_start < 1.25 * work.jobs]
    jobs = max(
        least_jobs * (max(1.0, arrivals.burstiness / 10) if arrivals else 1.0),
        JOBS_PER_SLOT * slots,
        least_jobs / 100 / min(share for share in scenario.shares.values() if share),
        *(FILLINGS * ceiling.head_start for ceiling in could_bind),
    )
    if arrivals and arrivals.profile:
        jobs = math.ceil(jobs / work.profile[-1]) * work.profile[-1]
    if 2 * jobs > work.jobs:
        return scenario, 1.0
    if arrivals:
        return scenario.but(work=stated.but(duration=Seconds(jobs / work.stream_per_s))), work.jobs / jobs
    return scenario.but(work=stated.but(backlog=int(jobs))), work.jobs / int(jobs)


def extrapolate(outcome: Outcome, factor: float, backlog: bool, waits_grow: bool) -> Outcome:
    """The outcome of a run `factor` times as large."""
    if factor == 1:
        return outcome

    def longer(time_s: float) -> float:
        return time_s + (factor - 1) * min(time_s, outcome.bulk_s) if backlog else time_s * factor

    ended_s = longer(outcome.ended_s)
    speed = factor * outcome.ended_s / ended_s if ended_s else 1.0

    def scaled(figures: Figures) -> Figures:
        waits = {
            name: value * factor for name, value in figures.items() if name.startswith("wait_") and waits_grow
        }
        counts = {
            name: value * factor for name, value in figures.items() if name.startswith(("jobs", "calls_rep"))
        }
        times = {
            "drain_s": longer(figures["drain_s"]),
            "throughput_per_s": figures["throughput_per_s"] * speed,
        }
        return figures | waits | counts | times

    classes = {name: scaled(figures) for name, figures in outcome.classes.items()}
    return replace(outcome, metrics=scaled(outcome.metrics), classes=classes, ended_s=ended_s)


def dilute(disturbed: Outcome, calm: Outcome, whole: Outcome, factor: float) -> Outcome:
    """A sample with one disturbance in it, scaled up: `whole`, plus the harm that the disturbance did."""
    if factor == 1:
        return disturbed

    def merged(with_it: Figures, without: Figures, large: Figures) -> Figures:
        shares = {
            k: v + max(0.0, with_it[k] - without[k]) / factor
            for k, v in large.items()
            if k.endswith("_share")
        }
        return (
            with_it | large | shares | {"drain_s": large["drain_s"] + with_it["drain_s"] - without["drain_s"]}
        )

    classes = {
        name: merged(disturbed.classes[name], calm.classes[name], whole.classes[name])
        for name in calm.classes
    }
    return replace(disturbed, metrics=merged(disturbed.metrics, calm.metrics, whole.metrics), classes=classes)
