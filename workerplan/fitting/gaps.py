"""The gaps of an attempt: the stretches before, between and after its calls."""

import numpy as np
import pandas as pd

from workerplan.fitting.evidence import Evidence
from workerplan.fitting.timeline import Array, apart, changes, ordinals

PLACES = 12  # gaps past this many in an attempt are treated alike


def gaps_of(evidence: Evidence) -> pd.DataFrame:
    """The stretches of each attempt outside its calls. `call` is the next call to succeed, or -1."""
    attempts = evidence.attempts
    calls = evidence.calls[(evidence.calls.row >= 0) & evidence.traced]
    count = len(attempts)
    # Each attempt ends with a call of no length, so that every gap comes before a call.
    order = np.argsort(np.append(calls.row, np.arange(count)), kind="stable")

    def column(of_calls: pd.Series | pd.Index, of_ends: object) -> Array:
        return np.append(of_calls, np.broadcast_to(np.asarray(of_ends), count))[order]

    row, ok = column(calls.row, np.arange(count)), column(calls.ok, True)
    first = changes(row)
    reached = pd.Series(column(calls.end, attempts.end)).groupby(row).cummax().to_numpy()
    start = np.where(first, attempts.start.to_numpy()[row], np.roll(reached, 1))
    backing_off = ~first & ~np.roll(ok, 1)
    end = np.where(backing_off, start, np.maximum(start, column(calls.start, attempts.end)))
    call = pd.Series(column(calls.index, -1)).where(ok).bfill().to_numpy(int)
    lane, kind = attempts.lane.to_numpy()[row], pd.factorize(attempts.kind)[0][row]
    place = np.where(call < 0, PLACES, ordinals(row).clip(max=PLACES - 1))
    opens, closes = apart(lane, start, end)
    columns = {
        "row": row,
        "call": call,
        "lane": lane,
        "kind": kind,
        "place": place,
        "start": start,
        "end": end,
    }
    queued = column(calls.queued, False)
    return pd.DataFrame(columns).assign(opens=opens, closes=closes, length=end - start, queued=queued)


def mend_queued(gaps: pd.DataFrame, rng: np.random.Generator) -> None:
    """A gap that ended in a wait for a connection takes the waiting of one like it that did not."""
    if not gaps.queued.any():
        return
    wait, queued = gaps.wait.to_numpy().copy(), gaps.queued.to_numpy()
    for rows in gaps.groupby(["kind", "place"]).indices.values():
        free, held = rows[~queued[rows]], rows[queued[rows]]
        wait[held] = np.minimum(wait[held], rng.choice(wait[free], len(held))) if len(free) else 0.0
    gaps["wait"] = wait
