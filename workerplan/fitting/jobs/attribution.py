"""Which class made the calls that name no job.

The calls in a window of time are the attempts of each class in it, times that class's calls per attempt. As the mix
of classes varies from window to window, a regression tells them apart. Where it never varies, the fit says that they
are unknown.
"""

import math

import numpy as np
import pandas as pd

from workerplan.fitting.evidence.workers import OVERLAP_S
from workerplan.fitting.intervals import Array, Occupancy, open_at
from workerplan.fitting.jobs.around import SeenCalls
from workerplan.fitting.notes import Notes
from workerplan.scenario import Scenario

WINDOW = 4  # attempts of the slowest class, end to end
MOST_WINDOWS = 2000
SPARE_WINDOWS = 3
ROUNDS = 100
MOST_CALLS = 20_000  # in those rounds
STATED_WITHIN = 0.05  # of the calls that were made
NONE_BELOW = 0.02  # of a downstream's calls: a class that seems to make fewer makes none
KNOWN_WITHIN = 0.1  # the standard error of a class's calls, relative to them or to the mean of all classes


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
        shares = np.array(stated) * whole_attempts.to_numpy()
        as_stated = abs(shares.sum() - len(own)) <= STATED_WITHIN * len(own)
        if any(stated) and not as_stated:
            notes.say(
                f"The run made {len(own):,} calls to {downstream}, and the stated steps explain "
                f"{shares.sum():,.0f}. Their counts are fitted to the run."
            )
        if as_stated or len(seen) == 1:
            shares += 1e-12 * (len(seen) == 1)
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
    """How much of each call is each class's (columns), and the relative error of each class's total."""
    middles = ((calls.start + calls.end) / 2).to_numpy()
    classes = [attempts[attempts.job_class == name] for name in whole_attempts.index]
    busy_s = np.array([(own.end - own.start).sum() for own in classes]).clip(1e-9)
    could_be = np.column_stack([_spanned(calls, own) for own in classes])
    could_be[~could_be.any(axis=1)] = True
    running = np.column_stack([open_at(own.start.to_numpy(), own.end.to_numpy(), middles) for own in classes])
    candidates = could_be * running.clip(1)
    totals, errors = _regression(np.sort(middles), classes, _cuts(attempts, classes))
    if not _are_known(totals, errors):
        # A call that only one class's attempts span is surely that class's. The rest are all that is in doubt.
        totals = busy_s
        some = candidates[:: len(calls) // MOST_CALLS + 1]
        for _ in range(ROUNDS):
            totals = _normalised(some * totals / busy_s).mean(axis=0) * len(calls)
        in_doubt = could_be[could_be.sum(axis=1) > 1].sum(axis=0)
        errors = np.minimum(errors, in_doubt / math.sqrt(12))  # as if anywhere between none and all of them
    if _are_known(totals, errors):
        notes.say(f"Calls to {downstream} are shared among the classes by which attempts were running.")
    else:
        notes.say(
            f"How the calls to {downstream} divide among the classes is unknown, and is guessed from which attempts "
            "were running. State each class's call steps, or record each call's job."
        )
    totals = np.where(totals <= np.minimum(2 * errors, NONE_BELOW * len(calls)), 0.0, totals)
    made_by = _normalised((candidates + 1e-9) * totals / busy_s)
    # Who was running says whose latency a call shows. The totals say how many each class made.
    scale = totals / totals.sum() * len(calls) / made_by.sum(axis=0).clip(1e-300)
    return made_by * scale, errors / totals.clip(1)


def _are_known(totals: Array, errors: Array) -> bool:
    return bool((errors <= KNOWN_WITHIN * np.maximum(totals, totals.mean())).all())


def _spanned(calls: pd.DataFrame, attempts: pd.DataFrame) -> Array:
    """Whether one of these attempts ran from before each call until after it."""
    attempts = attempts.sort_values("start")
    latest_end = np.append(-np.inf, attempts.end.cummax())
    begun = np.searchsorted(attempts.start, calls.start + OVERLAP_S, "right")
    return latest_end[begun] >= calls.end.to_numpy() - OVERLAP_S


def _cuts(attempts: pd.DataFrame, classes: list[pd.DataFrame]) -> Array:
    """Times that part the run into windows, each at the moment nearby when the fewest attempts were running."""
    starts = attempts.start.to_numpy()
    ends = np.sort(attempts.end.to_numpy())
    longest_s = max((own.end - own.start).mean() for own in classes)
    window_s = max(WINDOW * longest_s, (ends[-1] - starts.min()) / MOST_WINDOWS, 1e-6)
    running = pd.Series(open_at(starts, ends, ends), ends)
    return np.unique([starts.min() - 1, *running.groupby(ends // window_s).idxmin(), ends[-1]])


def _regression(middles: Array, classes: list[pd.DataFrame], cuts: Array) -> tuple[Array, Array]:
    """Each class's calls in all, and the standard error of that."""
    from scipy.optimize import nnls

    made = np.diff(np.searchsorted(middles, cuts, "right")).astype(float)
    done = _attempts_in_windows(classes, cuts, 0.0, 1.0)
    totals, residual = nnls(done, made, maxiter=1000)
    spare = len(made) - len(classes)
    if spare < SPARE_WINDOWS or not totals.any():
        return totals, np.full(len(classes), np.inf)
    # Even an exact fit leaves a call or so in doubt in each window.
    variance = max(residual**2 / spare, 1.0)
    variances = variance * np.diag(np.linalg.inv(done.T @ done + 1e-14 * np.eye(len(classes))))
    # Nor is it known when, in an attempt that a cut divides, its calls were made.
    early = nnls(_attempts_in_windows(classes, cuts, 0.0, 0.5), made, maxiter=1000)[0]
    late = nnls(_attempts_in_windows(classes, cuts, 0.5, 1.0), made, maxiter=1000)[0]
    return totals, np.sqrt(variances + (early - late) ** 2 / 4)


def _attempts_in_windows(classes: list[pd.DataFrame], cuts: Array, since: float, until: float) -> Array:
    """The share of each class's attempts (columns) in each window, counting only this part of each attempt."""
    columns = []
    for own in classes:
        starts = own.start.to_numpy()
        took_s = (own.end.to_numpy() - starts).clip(1e-6)
        progress = Occupancy(starts + since * took_s, starts + until * took_s, 1 / (until - since) / took_s)
        columns.append(progress.over(cuts[:-1], cuts[1:]) / len(own))
    return np.column_stack(columns)


def _normalised(rows: Array) -> Array:
    return rows / rows.sum(axis=1, keepdims=True).clip(1e-300)
