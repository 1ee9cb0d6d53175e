"""Failed attempts that no failed call explains.

Some jobs fail every time; others fail by chance and succeed when retried. The probability of that is seen in jobs
that did succeed in the end. Jobs that failed for good, beyond what it would give, always fail.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import rounded
from workerplan.fitting.evidence import Evidence
from workerplan.fitting.intervals import Array
from workerplan.fitting.notes import Notes
from workerplan.runs import Run
from workerplan.scenario import Downstream, Scenario, Step

OWN_ERRORS = "own-errors"


class Failures(NamedTuple):
    """How one class fails by itself."""

    always: float
    """The share of its jobs that fail on every attempt."""
    at_random: float
    """The probability that an attempt of any other job fails."""


def failures_in_attempts(records: list[Evidence], scenario: Scenario) -> dict[str, Failures]:
    """The failures of each class that had any."""
    replayed = records[0].info.latency_replayed
    if replayed and not records[0].traced:
        return {}
    failures = {}
    for name, jobs in pd.concat(map(_by_job, records)).groupby("job_class"):
        stated = scenario.job.get(str(name))
        if jobs.own.any() and not (replayed and stated and stated.always_fails):
            failures[str(name)] = _of_class(jobs, scenario.fleet_of(str(name)).retry.max_retries)
    return failures


def _by_job(evidence: Evidence) -> pd.DataFrame:
    """The jobs that ended an attempt: whether each `succeeded` or `gave_up`, and its `own` failures."""
    jobs = evidence.jobs
    outcomes = evidence.run.attempts.outcome
    attempts = evidence.attempts
    own: Array
    if evidence.traced:
        own = np.bincount(attempts.job, attempts.failed & ~attempts.bad_call, len(jobs.rows))
    elif evidence.calls.ok.all():
        # Some records keep only a job's last attempt, or no start for one that failed. Its tries still count.
        own = jobs.rows.tries - np.bincount(jobs.of_attempt, ~outcomes.isin(["retry", "failed"]))
    else:
        own = np.zeros(len(jobs.rows))
    gave_up = np.bincount(jobs.of_attempt, outcomes.isin(["failed"])) > 0
    rows = jobs.rows[["job_class", "succeeded"]].assign(own=own, gave_up=gave_up)
    return rows[jobs.rows.finished_at.notna()]


def _of_class(jobs: pd.DataFrame, max_retries: int) -> Failures:
    recovered = jobs[jobs.succeeded]
    at_random = float(recovered.own.sum() / max(recovered.own.sum() + len(recovered), 1))
    # A job still being retried when the run ended counts if it has failed more often than chance allows.
    hopeless = ~jobs.succeeded & (jobs.own > 0) & (jobs.gave_up | (at_random**jobs.own < 0.01))
    return _beyond_chance(float(hopeless.mean()), at_random, max_retries)


def _beyond_chance(failed_share: float, at_random: float, max_retries: int) -> Failures:
    by_chance = at_random ** (max_retries + 1)
    return Failures(max((failed_share - by_chance) / (1 - by_chance), 0.0), at_random)


def failures_in_metrics(runs: list[Run], scenario: Scenario) -> dict[str, Failures]:
    """The same from counters, which do not say whose retries they count."""
    counts = pd.concat([run.counts for run in runs if run.counts is not None])
    totals = counts.groupby("job")[["succeeded", "retried", "failed"]].sum()
    failures = {}
    for name, total in totals[totals.succeeded > 0].iterrows():
        max_retries = scenario.fleet_of(str(name)).retry.max_retries
        recovered = max(total.retried - total.failed * max_retries, 0.0)
        failed_share = total.failed / (total.failed + total.succeeded)
        failures[str(name)] = _beyond_chance(
            failed_share, recovered / (recovered + total.succeeded), max_retries
        )
    return failures


def with_failures(
    scenario: Scenario, failures: dict[str, Failures], parts: dict[str, list[str]], notes: Notes
) -> Scenario:
    """The scenario, failing so. `parts` gives its names for each recorded class."""
    highest = max((each.at_random for each in failures.values()), default=0.0)
    for name in sorted(failures.keys() & parts.keys()):
        always, at_random = failures[name]
        if always:
            notes.say(f"{always:.2%} of '{name}' jobs failed on every attempt, and are taken to fail always.")
            jobs = {part: scenario.job[part].but(always_fails=rounded(always, 3)) for part in parts[name]}
            scenario = scenario.but(job=scenario.job | jobs)
        if at_random:
            notes.say(
                f"{at_random:.2%} of '{name}' attempts failed with no failed call on record. They are taken as "
                "background errors. If a limit rejected them, the fleet was already too large."
            )
            for part in parts[name]:
                scenario = _failing_at_random(scenario, part, at_random, highest)
    return scenario


def _failing_at_random(scenario: Scenario, name: str, probability: float, highest: float) -> Scenario:
    """Put the failures on a call that only this class makes, or else on a call of no length.

    Classes share that call. It fails at the `highest` of their rates, and each makes it as often as suits its own.
    """
    job = scenario.job[name]
    shared = {step.call for other, step in scenario.calls() if other != name}
    calls = [step for step in job.steps if step.call and step.call not in shared and step.times >= 1]
    targets = [str(step.call) for step in calls if not scenario.downstream[str(step.call)].retry]
    if targets:
        target = targets[-1]
        times = sum(step.times for step in job.steps if step.call == target)
        rate = max(1 - (1 - probability) ** (1 / times), scenario.downstream[target].error_rate)
    else:
        target = OWN_ERRORS
        rate = highest
        keys = {"call": target, "latency": "0s", "times": rounded(probability / highest, 3)}
        job = job.but(steps=(*job.steps, Step.model_validate(keys)))
    downstream = scenario.downstream.get(target, Downstream()).but(error_rate=rounded(rate, 3))
    return scenario.but(job=scenario.job | {name: job}, downstream=scenario.downstream | {target: downstream})
