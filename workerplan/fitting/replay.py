"""Checking `wait` steps by simulating the very run that they came from.

Where the record cannot part a job's own waiting from its waits for a core or a connection, a `wait` step
holds both, and the simulator would add the second again. Or too much was taken out as waiting for a core.
So waits are scaled until the simulated attempts take as long as the recorded ones did.
"""

import numpy as np

from workerplan.fitting.arrivals import ENOUGH, backlog_and_stream, fit_arrivals
from workerplan.fitting.distributions import rescaled
from workerplan.fitting.evidence import Evidence, Notes
from workerplan.scenario import Fleet, Scenario, Seconds
from workerplan.scenario.work import Work

JOBS = 20_000
MAX_CALLS = 300_000
MAX_SLOTS = 1000
HALVINGS = 8
TOLERANCE = 0.015  # of an attempt's time
MOST_ADDED = 0.05


def wait_factor(scenario: Scenario, evidence: Evidence, rng: np.random.Generator, notes: Notes) -> float:
    """What the fitted `wait` steps must be multiplied by for the run to come out as it did."""
    instances = evidence.lanes * evidence.instances_per_lane
    fleet = Fleet(instances, max(evidence.slots_per_lane // evidence.instances_per_lane, 1))
    pooled = not evidence.traced and any(
        fleet.slots * step.parallel > (scenario.downstream[step.call].usable_connections or np.inf)
        or fleet.concurrency * step.parallel > (scenario.downstream[step.call].pool or np.inf)
        for _, step in scenario.calls()
        if step.call and step.call not in evidence.calls.downstream.cat.categories
    )
    attempts = evidence.attempts
    took_s = float(np.average(attempts.end - attempts.start, weights=attempts.weight)) * evidence.speedup
    waits_s = sum(
        scenario.shares[name] * step.wait.average
        for name, job in scenario.job.items()
        for step in job.steps
        if step.wait
    )
    if not (evidence.contended or pooled) or not waits_s or fleet.slots > MAX_SLOTS:
        return 1.0

    from workerplan.models.sim import record

    trial = _as_run(scenario, evidence, fleet, rng)
    target_s = took_s + evidence.start_delay_s

    def too_long(factor: float) -> bool:
        rows = record(with_waits(trial, factor), fleet, 0).attempts
        each_s = (rows.finished_at - rows.started_at).groupby(rows.job).mean()
        mean_s = np.average(each_s, weights=[trial.shares[name] for name in each_s.index])
        return bool(mean_s > target_s * (1 + TOLERANCE / 3))

    step = TOLERANCE * took_s / waits_s
    if step < 1 and too_long(1 - step):
        low, high = 0.0, 1.0
    elif not too_long(1 + step) and too_long(most := 1 + MOST_ADDED * took_s / waits_s):
        low, high = 1.0, most
    else:
        return 1.0
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        low, high = (low, middle) if too_long(middle) else (middle, high)
    notes.say(
        f"Simulating the run shows that {1 - low:.0%} of its unexplained time was waiting for a core or a "
        "connection. The wait steps are shortened by that much."
        if low < 1
        else (
            f"The wait steps are made {low:.2g} times as long, so that a simulation of the run takes as "
            "long as it did."
        )
    )
    return low


def with_waits(scenario: Scenario, factor: float) -> Scenario:
    jobs = {
        name: job.but(steps=tuple(s.but(wait=rescaled(s.wait, factor)) if s.wait else s for s in job.steps))
        for name, job in scenario.job.items()
    }
    return scenario.but(job=jobs)


def _as_run(scenario: Scenario, evidence: Evidence, fleet: Fleet, rng: np.random.Generator) -> Scenario:
    """The scenario under the run's load, with nothing uncertain and nothing failing."""
    calls = sum(scenario.shares[name] * step.times for name, step in scenario.calls())
    count = max(int(min(JOBS, MAX_CALLS / (1 + calls))), 10 * fleet.slots)
    backlog, times = backlog_and_stream(evidence)
    work = Work(backlog=count)
    if len(times) > max(backlog, ENOUGH):
        arrivals = fit_arrivals(times * evidence.speedup, rng).but(uncertainty=0.0)
        assert arrivals.rate
        work = Work(arrivals=arrivals, duration=Seconds(min(count / arrivals.rate.per_s, 3e7)))
    scenario, sure = _as_sampled(scenario, evidence), {"uncertainty": 0.0}
    jobs = {
        name: job.but(steps=tuple(s.but(**sure) for s in job.steps), always_fails=0.0, **sure)
        for name, job in scenario.job.items()
    }
    healthy = {"limits": (), "error_rate": 0.0, "outages": (), "timeout": None}
    downstream = {name: stated.but(**healthy) for name, stated in scenario.downstream.items()}
    as_run = scenario.on_cores(evidence.cores(scenario))
    return as_run.but(work=work, job=jobs, downstream=downstream, event=())


def _as_sampled(scenario: Scenario, evidence: Evidence) -> Scenario:
    """The mix and the stated latencies as they fell in the run, so that luck is not read as waiting."""
    attempts = evidence.attempts
    calls = evidence.calls[evidence.calls.ok & (evidence.calls.row >= 0)]
    seen_s = calls.latency.groupby(
        [attempts.kind.to_numpy()[calls.row], calls.downstream], observed=True
    ).mean()
    mix = attempts.weight.groupby(attempts.kind).sum()
    kind_of = {name: name if name in mix else name.rpartition("/")[0] for name in scenario.job}
    jobs = {}
    for name, job in scenario.job.items():
        parts = [other for other, kind in kind_of.items() if kind == kind_of[name]]
        steps = []
        for step in job.steps:
            alike = [other for other in job.steps if other.call == step.call and other.latency]
            stated_s = sum(other.times * other.time.average for other in alike if other.time)
            if step.latency and stated_s and len(parts) == 1 and (name, step.call) in seen_s:
                factor = seen_s[name, step.call] * evidence.speedup * sum(s.times for s in alike) / stated_s
                step = step.but(latency=step.latency.times(factor))
            steps.append(step)
        within = job.share / (sum(scenario.job[part].share for part in parts) or 1) if len(parts) > 1 else 1
        jobs[name] = job.but(steps=tuple(steps), share=float(mix.get(kind_of[name], 0.0) * within))
    return scenario.but(job=jobs)
