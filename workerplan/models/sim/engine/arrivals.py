"""Fresh jobs, produced one at a time by a cursor over the batches and the stream (see `models.workload`)."""

import math

from workerplan.models.sim.engine.chance import draw, locate, uniform
from workerplan.models.sim.engine.memory import FIRST, Record, compiled
from workerplan.models.sim.engine.state import INF


@compiled
def _draw_stream(w: Record, cursor: Record) -> None:
    parts = len(w.profile) - 1
    per_period = w.profile[parts].value
    cursor.stream_at = INF
    if per_period > 0:
        cursor.clock += draw(w, cursor.random, w.gaps)
        periods = math.floor(cursor.clock / per_period)
        rest = min(max(0.0, cursor.clock - periods * per_period), per_period * (1 - 1e-15))
        part = locate(w.profile, rest)
        start, end = w.profile[part].value, w.profile[part + 1].value
        at = (periods + (part + (rest - start) / (end - start)) / parts) * w.period_s
        if at <= w.duration_s:
            cursor.stream_at = at


@compiled
def _next_job(w: Record, cursor: Record) -> None:
    if cursor.stream_at < 0:
        _draw_stream(w, cursor)
    while cursor.batch < len(w.batches) and cursor.taken == w.batches[cursor.batch].jobs:
        cursor.batch += 1
        cursor.taken = 0
    cursor.number += 1
    cursor.kind = -1
    if cursor.batch < len(w.batches) and w.batches[cursor.batch].at <= cursor.stream_at:
        batch = w.batches[cursor.batch]
        cursor.taken += 1
        cursor.at, cursor.cost, cursor.kind = batch.at, batch.cost, batch.kind
        if batch.kind < 0 and batch.jobs > 1:
            cursor.kind = w.mix[cursor.mixed].count
            cursor.mixed = cursor.mixed + 1 if cursor.mixed + 1 < len(w.mix) else 0
    else:
        cursor.at, cursor.cost = cursor.stream_at, 1.0
        if cursor.at < INF:
            cursor.stream_at = -1.0
    if cursor.kind < 0:
        cursor.kind = locate(w.shares, uniform(cursor.random)) if len(w.kinds) > 1 else FIRST


@compiled
def move_on(w: Record, cursor: Record, queue: int) -> None:
    """Move to the next job that belongs to `queue`, or to any queue if that is NONE. At the end, `at` is INF."""
    while True:
        _next_job(w, cursor)
        if queue < 0 or cursor.at == INF or w.kinds[cursor.kind].queue == queue:
            return
