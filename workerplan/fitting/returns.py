"""The latency of calls whose replies had to wait for a GIL or an event loop."""

import numpy as np

from workerplan.fitting.evidence import Evidence
from workerplan.fitting.gaps import PLACES
from workerplan.fitting.timeline import open_at, ordinals
from workerplan.scenario import Scenario

BURST_S = 0.001  # shorter CPU is bookkeeping
LOOP_TURN_S = 0.002  # a call that returns this soon after other CPU work may have been waiting for it


def free_returns(evidence: Evidence, scenario: Scenario, rng: np.random.Generator) -> None:
    """A call that returned to a busy core ended at some unknown time in that busy stretch.

    It takes a latency, within those bounds, from the calls like it that returned to an idle core.
    """
    calls, attempts = evidence.calls, evidence.attempts
    own = calls[calls.ok & (calls.row >= 0)]
    if not evidence.busy or own.empty:
        return
    lanes, starts, ends = evidence.busy
    span = 2 * attempts.end.max() + 10
    starts, ends = np.sort(starts + lanes * span), np.sort(ends + lanes * span)
    returned = own.end.to_numpy() + attempts.lane.to_numpy()[own.row] * span
    opens = np.append(True, starts[1:] > ends[:-1] + LOOP_TURN_S)
    since, until = starts[opens], ends[np.roll(opens, -1)]
    stretch = np.searchsorted(since, returned - BURST_S) - 1
    delayed = (stretch >= 0) & (returned < until[stretch] + LOOP_TURN_S)
    # Each job ahead runs to the end of its burst, or for a slice. A call takes the lock to send and again to
    # receive, so it waits about two slices for each, which is taken as anything up to four.
    burst_s = max(np.quantile(ends - starts, 0.9), (ends - starts).sum() / len(own))
    longest = np.minimum(returned - since[stretch], (evidence.slots_per_lane - 1) * burst_s)
    if (slice_s := scenario.runtime.cpu_slice or np.inf) < burst_s:
        longest = np.minimum(longest, 4 * slice_s * open_at(starts, ends, returned - BURST_S).clip(1))

    latency, doubt = own.latency.to_numpy().copy(), np.zeros(len(own))
    places = [
        attempts.kind.to_numpy()[own.row],
        own.downstream,
        ordinals(own.row.to_numpy()).clip(max=PLACES),
    ]
    for rows in own.groupby(places, observed=True).indices.values():
        late = rows[delayed[rows]]
        clean = np.sort(latency[rows[~delayed[rows]]])
        doubt[late] = np.minimum(latency[rows].std() / np.sqrt(len(clean) + 1), longest[late] / 2)
        if len(clean) < 3:  # the core was never idle: the fastest calls waited least
            clean = np.sort(np.append(clean, np.sort(latency[late])[: 3 - len(clean)]))
        low, high = np.searchsorted(clean, [latency[late] - longest[late], latency[late]], "right")
        pick = (low + rng.random(len(late)) * (high - low)).astype(int)
        drawn = clean[np.where(high > low, pick, high - 1).clip(0)]
        latency[late] = np.clip(drawn, latency[late] - longest[late], latency[late])
    calls.loc[own.index, "latency"], calls.loc[own.index, "doubt"] = latency, doubt
