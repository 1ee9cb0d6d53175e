"""The latency of calls whose replies had to wait for a GIL or an event loop."""

import numpy as np
import pandas as pd

from workerplan.fitting.demand.gaps import PLACES
from workerplan.fitting.evidence import Evidence
from workerplan.fitting.intervals import Array, apart, open_at, ordinals

BURST_S = 0.001  # shorter CPU is bookkeeping
LOOP_TURN_S = 0.002  # a call that returns this soon after other CPU work may have been waiting for it


def without_core_waits(evidence: Evidence, bursts: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """The calls of one fleet, less their waits for the core that `bursts` held.

    A call that returned to a busy core ended at some unknown time in that busy stretch. It takes a latency,
    within those bounds, from the calls like it that returned to an idle core. `latency_error` is the error of that.
    """
    calls = evidence.calls.copy()
    own = calls[calls.ok]
    if own.empty:
        return calls
    delayed, longest_s = _possible_waits(evidence, own, bursts)
    latency = own.latency.to_numpy().copy()
    latency_error = np.zeros(len(own))
    job_class = evidence.attempts.job_class.to_numpy()[own.row]
    place = ordinals(own.row.to_numpy()).clip(max=PLACES)
    for rows in own.groupby([job_class, own.downstream, place], observed=True).indices.values():
        late = rows[delayed[rows]]
        clean = np.sort(latency[rows[~delayed[rows]]])
        latency_error[late] = np.minimum(latency[rows].std() / np.sqrt(len(clean) + 1), longest_s[late] / 2)
        if len(clean) < 3:  # the core was never idle: the fastest calls waited least
            clean = np.sort(np.append(clean, np.sort(latency[late])[: 3 - len(clean)]))
        shortest = latency[late] - longest_s[late]
        low, high = np.searchsorted(clean, [shortest, latency[late]], "right")
        pick = (low + rng.random(len(late)) * (high - low)).astype(int)
        drawn = clean[np.where(high > low, pick, high - 1).clip(0)]
        latency[late] = np.clip(drawn, shortest, latency[late])
    calls.loc[own.index, "latency"] = latency
    calls.loc[own.index, "latency_error"] = latency_error
    return calls


def _possible_waits(evidence: Evidence, calls: pd.DataFrame, bursts: pd.DataFrame) -> tuple[Array, Array]:
    """Whether each call returned to a busy core, and the longest that it can have waited for it."""
    lanes = np.concatenate([bursts.lane, bursts.lane, evidence.attempts.lane.to_numpy()[calls.row]])
    [times] = apart(lanes, np.concatenate([bursts.start, bursts.end, calls.end]))
    starts, ends, returned = np.split(times, [len(bursts), 2 * len(bursts)])
    starts = np.sort(starts)
    ends = np.sort(ends)
    begins_stretch = np.append(True, starts[1:] > ends[:-1] + LOOP_TURN_S)
    since = starts[begins_stretch]
    until = ends[np.roll(begins_stretch, -1)]
    stretch = np.searchsorted(since, returned - BURST_S) - 1
    delayed = (stretch >= 0) & (returned < until[stretch] + LOOP_TURN_S)
    # Each job ahead runs to the end of its burst, or for a slice. A call takes the lock to send and again to
    # receive, so it waits about two slices for each, which is taken as anything up to four.
    burst_s = max(np.quantile(ends - starts, 0.9), (ends - starts).sum() / len(calls))
    longest_s = np.minimum(returned - since[stretch], (evidence.workers.slots_per_lane - 1) * burst_s)
    slice_s = evidence.workers.spec.runtime.cpu_slice or np.inf
    if slice_s < burst_s:
        longest_s = np.minimum(longest_s, 4 * slice_s * open_at(starts, ends, returned - BURST_S).clip(1))
    return delayed, longest_s
