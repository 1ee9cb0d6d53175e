"""Which class made the calls that name no job.

A call was made by one of the attempts that were running. Each class makes calls at its own rate for each second
that one of its attempts runs, and the mix of running attempts varies. So the rates are a Poisson regression, which
expectation-maximisation solves. Where the mix never varies they cannot be told apart, and the fit says so.
"""

import numpy as np
import pandas as pd

from workerplan.fitting.intervals import Array, open_at
from workerplan.fitting.jobs.around import SeenCalls
from workerplan.fitting.notes import Notes
from workerplan.scenario import Scenario

ROUNDS = 200
MOST_CALLS = 50_000  # for the regression
KNOWN_WITHIN = 0.15  # the standard error of a class's calls, relative to them or to the mean of all classes
NONE_BELOW = 0.02  # of a downstream's calls: a class that seems to make fewer makes none


def attribute(
    calls: pd.DataFrame, attempts: pd.DataFrame, scenario: Scenario, notes: Notes
) -> dict[str, dict[str, SeenCalls]]:
    """Each class's calls to each downstream. `attempts` and `calls` are on one clock."""
    notes.say(
        "The calls name no job, so calls per attempt are fitted in aggregate, and their order is assumed."
    )
    took_s = attempts.end - attempts.start
    usual_s = took_s[attempts.whole].groupby(attempts.job_class).mean()
    part_done = (took_s / attempts.job_class.map(usual_s).astype(float)).clip(upper=1).fillna(0)
    whole_attempts = part_done.mask(attempts.whole, 1.0).groupby(attempts.job_class).sum()[usual_s.index]
    seen: dict[str, dict[str, SeenCalls]] = {name: {} for name in usual_s.index}
    for downstream, own in calls.groupby("downstream", observed=True):
        stated = [
            sum(step.times for job, step in scenario.calls(str(downstream)) if job == name) for name in seen
        ]
        if any(stated) or len(seen) == 1:
            shares = np.array(stated) * whole_attempts.to_numpy() + 1e-12 * (len(seen) == 1)
            made_by = np.tile(shares / shares.sum(), (len(own), 1))
            errors = np.zeros(len(seen))
        else:
            made_by, errors = _by_running_attempts(own, attempts, whole_attempts, str(downstream), notes)
        for column, name in enumerate(seen):
            weight = made_by[:, column]
            times = float(weight.sum() / whole_attempts[name])
            seen[name][str(downstream)] = SeenCalls(
                own.assign(weight=weight)[weight > 0], times, errors[column]
            )
    return seen


def _by_running_attempts(
    calls: pd.DataFrame, attempts: pd.DataFrame, whole_attempts: pd.Series, downstream: str, notes: Notes
) -> tuple[Array, Array]:
    """The probability that each class (columns) made each call, and the relative error of each class's total."""
    middles = ((calls.start + calls.end) / 2).to_numpy()
    classes = [attempts[attempts.job_class == name] for name in whole_attempts.index]
    running = np.column_stack([open_at(own.start.to_numpy(), own.end.to_numpy(), middles) for own in classes])
    busy_s = np.array([(own.end - own.start).sum() for own in classes]).clip(1e-9)
    by_time = np.tile(busy_s / busy_s.sum(), (len(calls), 1))
    running = np.where(running.any(axis=1, keepdims=True), running, by_time)

    some = running[:: len(calls) // MOST_CALLS + 1]
    rates = np.ones(len(classes))
    for _ in range(ROUNDS):
        rates = _normalised(some * rates).mean(axis=0) * len(calls) / busy_s
    scores = some / (some @ rates).clip(1e-300)[:, None]
    information = scores.T @ scores * len(calls) / len(some) / np.outer(busy_s, busy_s)
    variances = np.diag(np.linalg.inv(information + np.eye(len(classes)) / len(calls) ** 2))
    totals = rates * busy_s
    errors = np.sqrt((variances - totals).clip(0))  # the count itself is known; only its division is not
    if (errors > KNOWN_WITHIN * np.maximum(totals, totals.mean())).any():
        notes.say(
            f"How the calls to {downstream} divide among the classes is unknown. They are shared by running time, "
            "which is right only for this mix of jobs. State each class's call steps, or record each call's job."
        )
        return by_time, np.full(len(classes), 0.5)
    notes.say(f"Calls to {downstream} are shared among the classes by which attempts were running.")
    rates[totals < np.minimum(np.maximum(2 * errors, NONE_BELOW * totals.sum()), totals.max())] = 0.0
    made_by = running * rates
    made_by[~made_by.any(axis=1)] = rates * busy_s
    return _normalised(made_by), errors / totals.clip(1)


def _normalised(rows: Array) -> Array:
    return rows / rows.sum(axis=1, keepdims=True).clip(1e-300)
