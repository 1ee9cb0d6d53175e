"""Checking `wait` steps by simulating the very run that they came from.

Where the record cannot part a job's own waiting from its waits for a core or a connection, a `wait` step
holds both, and the simulator would add the second again. Or too much was taken out as waiting for a core.
So waits are scaled until the simulated attempts take as long as the recorded ones did.
"""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from workerplan.fitting.demand import Demand
from workerplan.fitting.distributions import rescaled
from workerplan.fitting.evidence import Evidence
from workerplan.fitting.notes import Notes
from workerplan.fitting.parts import whole_name
from workerplan.fitting.simulation import as_run, simulate
from workerplan.fitting.work.stream import ENOUGH, fit_stream
from workerplan.scenario import Scenario, Seconds, Step
from workerplan.scenario.work import Work

JOBS = 20_000
MAX_CALLS = 300_000
MOST_SLOTS = 1000
LONGEST_S = 3e7
HALVINGS = 8
TOLERANCE = 0.015  # of an attempt's time
MOST_ADDED = 0.05


def wait_factors(
    scenario: Scenario, demand: Demand, rng: np.random.Generator, notes: Notes
) -> dict[str, float]:
    """What the `wait` steps of each class must be multiplied by for the run to come out as it did."""
    factors: dict[str, float] = {}
    for fleet, workers in demand.evidence.fleets.items():
        classes = [name for name in scenario.job if whole_name(name, workers.classes) in workers.classes]
        is_uncertain = fleet in demand.contended or _hides_pool_waits(scenario, demand.evidence, fleet)
        waits = any(step.wait for name in classes for step in scenario.job[name].steps)
        if is_uncertain and waits and workers.size.slots <= MOST_SLOTS and not demand.evidence.is_sample:
            factor = _factor(scenario, demand, fleet, rng)
            if factor != 1:
                factors |= dict.fromkeys(classes, factor)
            _say(factor, notes)
    return factors


def with_waits(scenario: Scenario, factors: dict[str, float]) -> Scenario:
    """The scenario with the `wait` steps of some classes multiplied."""
    jobs = dict(scenario.job)
    for name, factor in factors.items():
        steps = [
            step.but(wait=rescaled(step.wait, factor)) if step.wait else step for step in jobs[name].steps
        ]
        jobs[name] = jobs[name].but(steps=tuple(steps))
    return scenario.but(job=jobs)


def _say(factor: float, notes: Notes) -> None:
    if factor < 1:
        notes.say(
            f"Simulating the run shows that {1 - factor:.0%} of its unexplained time was waiting for a core or a "
            "connection. The wait steps are shortened by that much."
        )
    elif factor > 1:
        notes.say(
            f"The wait steps are made {factor:.3g} times as long, so that a simulation of the run takes as long "
            "as it did."
        )


def _hides_pool_waits(scenario: Scenario, evidence: Evidence, fleet: str) -> bool:
    """Whether calls that the run did not record can have waited for a connection."""
    size = evidence.fleets[fleet].size
    for _, step in scenario.calls():
        downstream = scenario.downstream[str(step.call)]
        if evidence.traced or step.call in evidence.calls.downstream.cat.categories:
            continue
        if size.slots * step.parallel > (downstream.usable_connections or math.inf):
            return True
        if size.concurrency * step.parallel > (downstream.pool or math.inf):
            return True
    return False


def _factor(scenario: Scenario, demand: Demand, fleet: str, rng: np.random.Generator) -> float:
    evidence = demand.evidence.of_fleet(fleet)
    attempts = evidence.attempts
    mix = attempts.groupby("job_class").weight.sum()
    if not mix.sum():
        return 1.0
    work = _long_enough(scenario, evidence, rng)
    healthy, deployment = as_run(_healthy(scenario, demand), evidence, work, mix.to_dict())
    shares = healthy.shares
    took_s = float(np.average(attempts.end - attempts.start, weights=attempts.weight)) * evidence.speedup
    waits_s = sum(
        shares[name] * step.wait.average
        for name, job in healthy.job.items()
        for step in job.steps
        if step.wait
    )
    target_s = (took_s + demand.overheads[fleet].core_wait_s) * (1 + TOLERANCE / 3)

    def too_long(factor: float) -> bool:
        rows = simulate(with_waits(healthy, dict.fromkeys(healthy.job, factor)), deployment, seed=0).attempts
        each_s = (rows.finished_at - rows.started_at).groupby(rows.job).mean()
        return bool(np.average(each_s, weights=[shares[name] for name in each_s.index]) > target_s)

    if not waits_s:
        return 1.0
    least_change = TOLERANCE * took_s / waits_s
    most = 1 + MOST_ADDED * took_s / waits_s
    if least_change < 1 and too_long(1 - least_change):
        bounds = [0.0, 1.0]
    elif not too_long(1 + least_change) and too_long(most):
        bounds = [1.0, most]
    else:
        return 1.0
    for _ in range(HALVINGS):
        middle = sum(bounds) / 2
        bounds[too_long(middle)] = middle
    return bounds[0]


def _long_enough(scenario: Scenario, evidence: Evidence, rng: np.random.Generator) -> Work:
    """The load that one fleet had, children included, for long enough to give a steady mean."""
    most_calls = max(sum(step.times for step in job.steps if step.call) for job in scenario.job.values())
    count = max(int(min(JOBS, MAX_CALLS / (1 + most_calls))), 10 * evidence.workers.size.slots)
    attempts = evidence.attempts
    enqueued = attempts.drop_duplicates("job").enqueued.dropna().to_numpy()
    later = np.sort(enqueued[enqueued > 0]) * evidence.speedup
    if (
        len(later) <= max(len(enqueued) / 2, ENOUGH)
        or np.ptp(later) <= attempts.start.max() * evidence.speedup / 2
    ):
        return Work(backlog=count)
    arrivals = fit_stream(later - later[0], rng).but(uncertainty=0.0)
    assert arrivals.rate
    return Work(arrivals=arrivals, duration=Seconds(min(count / arrivals.rate.per_s, LONGEST_S)))


def _healthy(scenario: Scenario, demand: Demand) -> Scenario:
    """Nothing fails or enqueues, and stated latencies are as they fell, so that luck is not read as waiting."""
    calls = demand.calls[demand.calls.ok & (demand.calls.row >= 0)]
    job_class = demand.attempts.job_class.to_numpy()[calls.row]
    seen_s = (
        calls.latency.groupby([job_class, calls.downstream], observed=True).mean() * demand.evidence.speedup
    )
    jobs = {}
    for name, job in scenario.job.items():
        steps = [step for step in job.steps if step.enqueue is None]
        if f"{name}/2" not in scenario.job:
            steps = [_as_it_fell(step, steps, seen_s.get(name, pd.Series())) for step in steps]
        jobs[name] = job.but(steps=tuple(steps), always_fails=0.0)
    working = {"limits": (), "error_rate": 0.0, "outages": (), "timeout": None, "pool_timeout": None}
    downstreams = {name: downstream.but(**working) for name, downstream in scenario.downstream.items()}
    return scenario.but(job=jobs, downstream=downstreams)


def _as_it_fell(step: Step, steps: Collection[Step], seen_s: pd.Series) -> Step:
    alike = [other for other in steps if other.call == step.call]
    stated_s = sum(other.times * other.latency.average for other in alike if other.latency)
    if not (step.latency and stated_s and step.call in seen_s):
        return step
    factor = seen_s[step.call] * sum(other.times for other in alike) / stated_s
    return step.but(latency=step.latency.times(factor))
