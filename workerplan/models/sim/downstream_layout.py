"""The engine's records for downstreams: their limiters, pools and outages."""

from typing import Any

import numpy as np

from workerplan.models.backoff import backoff_for
from workerplan.models.limiters import FIXED_WINDOW, SLIDING_WINDOW, Limiter, limiters_of, meters_of
from workerplan.models.sim.draft import Draft
from workerplan.models.sim.engine import state
from workerplan.models.sim.records import (
    EMPTY_FIFO,
    Link,
    columns_of,
    joined,
    or_forever,
    stack,
    starts_of,
    table,
)
from workerplan.scenario import Downstream

NO_CAP = 2**62


def lay_out_downstreams(layout: Draft) -> None:
    """Add the tables of every downstream to the layout."""
    scenario = layout.prepared.scenario
    rows = []
    limiter_tables = []
    pool_tables: list[np.ndarray] = []
    for index, (name, downstream) in enumerate(scenario.downstream.items()):
        limiters = limiters_of(scenario, name, layout.prepared.work.most_job_cost)
        shared = sum(limit.per == "all" for limit in downstream.limits)
        templates = stack(
            state.LIMITER, [_limiter(limiter, layout.horizon.warm_up_s) for limiter in limiters]
        )
        own = np.tile(templates[shared:].view(np.uint8), layout.tenants).view(state.LIMITER)
        limiter_tables.append(joined(state.LIMITER, [templates[:shared], own]))
        pools = _pools(downstream, index, sum(layout.records))
        is_metered = downstream.meters or any(step.costs for _, step in scenario.calls(name))
        rows.append(
            _rules(downstream)
            | {
                "limits": {"shared": shared, "per_tenant": len(limiters) - shared},
                "meters": len(meters_of(scenario, name)) if is_metered else 0,
                "pool": sum(map(len, pool_tables)) if len(pools) else -1,
            }
        )
        pool_tables.append(pools)
    downstreams = stack(state.DOWNSTREAM, rows)
    limit_counts = [len(downstream.limits) for downstream in scenario.downstream.values()]
    downstreams["first_limit"] = starts_of(limit_counts)
    outages = [downstream.outages for downstream in scenario.downstream.values()]
    all_limiters = joined(state.LIMITER, limiter_tables)
    layout.tables |= {
        "downstreams": downstreams,
        "limit_peaks": np.zeros(sum(limit_counts)),
        "limiters": all_limiters,
        "pools": joined(state.POOL, pool_tables),
        "outages": stack(
            state.OUTAGE,
            [{"starts_at": out.at, "ends_at": out.at + out.lasts} for each in outages for out in each],
        ),
    }
    log_lengths = all_limiters["log_length"].copy()
    layout.scratch["logs"] = (state.LOG_ENTRY, int(log_lengths.sum()))
    limiter_counts = [len(each) for each in limiter_tables]
    outage_counts = [len(each) for each in outages]
    layout.links += [
        Link("downstreams", ("limits", "limiters"), "limiters", starts_of(limiter_counts), limiter_counts),
        Link("downstreams", ("outages",), "outages", starts_of(outage_counts), outage_counts),
        Link("limiters", ("log",), "logs", starts_of(log_lengths), log_lengths),
    ]


def _limiter(limiter: Limiter, warm_up_s: float) -> dict[str, Any]:
    row = columns_of(limiter, "log") | {"used": 0.0, "spent_at_zero": limiter.used}
    if limiter.kind in (FIXED_WINDOW, SLIDING_WINDOW):  # one opens at the scenario's time zero
        row["opened_at"] = -(-warm_up_s % limiter.window_s)
    return row


def _pools(downstream: Downstream, index: int, instances: int) -> np.ndarray:
    size = downstream.pool or downstream.usable_connections or 0
    count = instances if downstream.pool else int(size > 0)
    return table(state.POOL, count, size=size, downstream=index, waiters=EMPTY_FIFO)


def _rules(downstream: Downstream) -> dict[str, Any]:
    return {
        "retry": columns_of(backoff_for(downstream.retry)),
        "caps_in_flight": any(limit.in_flight for limit in downstream.limits),
        "reject_latency_s": downstream.reject_latency,
        "sends_retry_after": downstream.sends_retry_after,
        "timeout_s": or_forever(downstream.timeout),
        "queue_counts": downstream.keeps_abandoned_calls,
        "pool_timeout_s": or_forever(downstream.pool_timeout),
        "error_rate": downstream.error_rate,
        "contention": downstream.contention,
        "coherency": downstream.coherency,
        "pool_per_instance": bool(downstream.pool),
        "max_open": downstream.usable_connections or NO_CAP,
    }
