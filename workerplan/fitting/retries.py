"""The queue's retries, where the scenario states none and a production record contradicts the runtime's own."""

from typing import Any

import pandas as pd

from workerplan import words
from workerplan.fitting.distributions import seconds
from workerplan.fitting.evidence import Evidence
from workerplan.fitting.notes import Notes
from workerplan.models.backoff import mean_delays_s
from workerplan.scenario import QueueRetry, Scenario

ENOUGH_RETRIES = 5
ENOUGH_GAVE_UP = 3
MOST_TRIES = 60_000
ALIKE = 2.0  # a first delay within this factor of the runtime's own is the runtime's own


def with_retries(scenario: Scenario, records: list[Evidence], notes: Notes) -> Scenario:
    """The scenario with each fleet's retries as they were seen."""
    real = [evidence for evidence in records if evidence.info.source == "production"]
    for fleet in scenario.fleets.values():
        if "retry" in fleet.stated or not real:
            continue
        attempts = pd.concat([_with_delays(evidence, scenario, fleet.name) for evidence in real])
        if not (attempts.number > 1).any():
            continue
        keys = _backoff(attempts, fleet.retry) | _max_retries(attempts, fleet.retry)
        if not keys:
            continue
        retry = QueueRetry(**{"max_retries": fleet.retry.max_retries} | keys)
        seen = fleet.retry.overlaid(retry)
        notes.say(
            f"Jobs were not retried as the runtime does by default. [retry] is fitted as seen: up to "
            f"{seen.max_retries:,} times, {seen.backoff} from {words.duration(seen.base)}. State it if you know it."
        )
        if fleet.table is None:
            scenario = scenario.but(retry_overrides=retry)
        else:
            table = scenario.fleet_tables[fleet.name].but(retry=retry)
            scenario = scenario.but(fleet_tables=scenario.fleet_tables | {fleet.name: table})
    return scenario


def _with_delays(evidence: Evidence, scenario: Scenario, fleet: str) -> pd.DataFrame:
    """The attempts, each with its `number`, the delay before it less the usual wait, and the record's time left."""
    classes = [name for name in evidence.attempts.job_class.unique() if scenario.fleet_of(name).name == fleet]
    attempts = evidence.attempts[evidence.attempts.job_class.isin(classes)].sort_values("start")
    by_job = attempts.groupby("job")
    after_a_failure = by_job.failed.shift(fill_value=False)
    number = attempts.attempt.fillna(after_a_failure.groupby(attempts.job).cumsum() + 1).clip(
        upper=MOST_TRIES
    )
    usual_wait_s = (attempts.start - attempts.enqueued)[number == 1].fillna(0).median()
    delay_s = (attempts.start - by_job.end.shift() - usual_wait_s).where(after_a_failure).clip(lower=0)
    return attempts.assign(number=number, delay_s=delay_s, left_s=attempts.end.max() - attempts.end)


def _backoff(attempts: pd.DataFrame, default: QueueRetry) -> dict[str, Any]:
    first_s = attempts.delay_s[attempts.number == 2].dropna()
    second_s = attempts.delay_s[attempts.number == 3].dropna()
    if first_s.empty or (default.max_retries and len(first_s) < ENOUGH_RETRIES):
        return {}
    default_s = next(iter(mean_delays_s(default)), None)
    if default_s and 1 / ALIKE <= first_s.median() / default_s <= ALIKE:
        return {}
    keys = {"backoff": "fixed", "base": seconds(first_s.median(), 2), "jitter": "none"}
    if first_s.quantile(0.1) < first_s.median() / 2:
        keys |= {"base": seconds(2 * first_s.median(), 2), "jitter": "full"}
    if len(second_s) >= ENOUGH_GAVE_UP and second_s.median() > 1.5 * first_s.median():
        keys["backoff"] = "exponential"
    return keys


def _max_retries(attempts: pd.DataFrame, default: QueueRetry) -> dict[str, Any]:
    """A last failure near the end of a log may yet have been retried, so it does not show the limit."""
    most = int(attempts.number.max()) - 1
    gave_up = attempts.gave_up & (attempts.number > most) & (attempts.left_s > 4 * attempts.delay_s)
    if most > default.max_retries or (most < default.max_retries and gave_up.sum() >= ENOUGH_GAVE_UP):
        return {"max_retries": most}
    return {}
