"""Failed attempts that no failed call explains.

Some jobs fail every time; others fail by chance and succeed when retried. The chance is seen in jobs that did
succeed in the end. Jobs that failed for good, beyond what that chance would give, always fail.
"""

import pandas as pd

from workerplan.fitting.distributions import rounded
from workerplan.fitting.evidence import Evidence, Notes
from workerplan.scenario import Downstream, Scenario, Step

OWN_ERRORS = "own-errors"


def with_failures(
    scenario: Scenario, runs: list[Evidence], parts: dict[str, list[str]], notes: Notes
) -> Scenario:
    rows = []
    for number, evidence in enumerate(runs):
        attempts = evidence.attempts[~evidence.attempts.cut]
        explained = attempts.bad_call if evidence.traced else (~evidence.calls.ok).any()
        rows.append(
            attempts.assign(run=number, own=attempts.failed & ~explained, other=attempts.failed & explained)
        )
    attempts = pd.concat(rows, ignore_index=True)
    if runs[0].run.info.latency_replayed and not runs[0].traced:
        return scenario
    for kind, own in attempts.groupby("kind"):
        names = parts.get(str(kind), [])
        if not own.own.any() or not names:
            continue
        doomed, chance = _doomed_and_chance(own, scenario.retry.max_retries)
        if runs[0].run.info.latency_replayed and scenario.job[names[0]].always_fails:
            continue
        if doomed:
            notes.say(f"{doomed:.2%} of '{kind}' jobs failed on every attempt, and are taken to fail always.")
            jobs = {name: scenario.job[name].but(always_fails=rounded(doomed, 3)) for name in names}
            scenario = scenario.but(job=scenario.job | jobs)
        if chance:
            notes.say(
                f"{chance:.2%} of '{kind}' attempts failed with no failed call on record. They are taken as "
                "background errors. If a limit rejected them, the fleet was already too large."
            )
            for name in names:
                scenario = _failing_by_chance(scenario, name, chance)
    return scenario


def _doomed_and_chance(attempts: pd.DataFrame, max_retries: int) -> tuple[float, float]:
    jobs = (
        attempts.assign(ok=~attempts.failed)
        .groupby(["run", "job"])
        .agg(ok=("ok", "max"), own=("own", "sum"), gave_up=("gave_up", "max"))
    )
    recovered = jobs[jobs.ok]
    chance = float(recovered.own.sum() / max(recovered.own.sum() + len(recovered), 1))
    # A job still being retried when the run ended counts if it has failed more often than chance allows.
    hopeless = ~jobs.ok & (jobs.own > 0) & (jobs.gave_up | (chance**jobs.own < 0.01))
    by_chance = chance ** (max_retries + 1)
    return max((float(hopeless.mean()) - by_chance) / (1 - by_chance), 0.0), chance


def _failing_by_chance(scenario: Scenario, name: str, chance: float) -> Scenario:
    """Put the failures on a call that the job makes, or on a call of no length if it makes none."""
    job = scenario.job[name]
    called = [step.call for step in job.steps if step.call and not scenario.downstream[step.call].retry]
    target = called[-1] if called else OWN_ERRORS
    if not called:
        job = job.but(steps=(*job.steps, Step.model_validate({"call": target, "latency": "0s"})))
    calls = sum(step.times for step in job.steps if step.call == target)
    downstream = scenario.downstream.get(target, Downstream())
    rate = max(rounded(1 - (1 - chance) ** (1 / max(calls, 1)), 3), downstream.error_rate)
    return scenario.but(
        job=scenario.job | {name: job},
        downstream=scenario.downstream | {target: downstream.but(error_rate=rate)},
    )
