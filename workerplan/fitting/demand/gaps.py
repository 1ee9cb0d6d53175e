"""The gaps of an attempt: the stretches before, between and after its calls."""

import numpy as np
import pandas as pd

from workerplan.fitting.evidence import Evidence
from workerplan.fitting.intervals import Array, Occupancy, apart, changes, ordinals

PLACES = 12  # gaps past this many in an attempt are treated alike


def gaps_of(evidence: Evidence) -> pd.DataFrame:
    """A row for each gap of one fleet's attempts.

    `row` is its attempt, `place` its number within that, and `call` the next call to succeed, or -1. `opens` and
    `closes` are its `start` and `end` on an axis that keeps lanes apart.
    """
    attempts = evidence.attempts
    calls = evidence.calls
    count = len(attempts)
    # Each attempt ends with a call of no length, so that every gap comes before a call.
    order = np.argsort(np.append(calls.row, np.arange(count)), kind="stable")

    def column(of_calls: pd.Series | pd.Index, of_ends: object) -> Array:
        return np.append(of_calls, np.broadcast_to(np.asarray(of_ends), count))[order]

    row = column(calls.row, np.arange(count))
    ok = column(calls.ok, True)
    is_first = changes(row)
    reached = pd.Series(column(calls.end, attempts.end)).groupby(row).cummax().to_numpy()
    start = np.where(is_first, attempts.start.to_numpy()[row], np.roll(reached, 1))
    backing_off = ~is_first & ~np.roll(ok, 1)
    end = np.where(backing_off, start, np.maximum(start, column(calls.start, attempts.end)))
    call = pd.Series(column(calls.index, -1)).where(ok).bfill().to_numpy(int)
    lane = attempts.lane.to_numpy()[row]
    opens, closes = apart(lane, start, end)
    return pd.DataFrame(
        {
            "row": row,
            "call": call,
            "lane": lane,
            "job_class": pd.factorize(attempts.job_class)[0][row],
            "place": np.where(call < 0, PLACES, ordinals(row).clip(max=PLACES - 1)),
            "start": start,
            "end": end,
            "opens": opens,
            "closes": closes,
            "length": end - start,
            "queued": column(calls.queued, False),
        }
    )


def fair_share(gaps: pd.DataFrame, cores: float) -> Array:
    """The time that each gap would have had on a core, if all of them wanted one."""
    opens = gaps.opens.to_numpy()
    closes = gaps.closes.to_numpy()
    return Occupancy(opens, closes).over(opens, closes, lambda n: np.minimum(1, cores / n.clip(1))).clip(0)


def waits_without_queueing(gaps: pd.DataFrame, rng: np.random.Generator) -> Array:
    """Each gap's plain waiting. One that ended in a wait for a connection takes that of one like it that did not."""
    wait = gaps.wait.to_numpy().copy()
    queued = gaps.queued.to_numpy()
    if not queued.any():
        return wait
    for rows in gaps.groupby(["job_class", "place"]).indices.values():
        free = rows[~queued[rows]]
        held = rows[queued[rows]]
        if len(free):
            wait[held] = np.minimum(wait[held], rng.choice(wait[free], len(held)))
        else:
            wait[held] = 0.0
    return wait
