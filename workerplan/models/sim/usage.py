"""How much of each ceiling a run used, as a weighted sum of the engine's tallies."""

import numpy as np

from workerplan.models.ceilings import Ceiling, peak_in_flight, usable_cores
from workerplan.models.limiters import meters_of
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.records import Array

Weights = dict[int, float]


def usage_weights(layout: Layout, ceilings: list[Ceiling]) -> tuple[list[tuple[str, str | None]], Array]:
    """The names of some totals, and the weight of each tally (rows) in each (columns).

    Each fleet has `calls` and `throttled`, and each ceiling has `used`.
    Those that grow with the instances also have `offered`.
    """
    count = len(layout.prepared.scenario.downstream)
    totals: dict[tuple[str, str | None], Weights] = {
        (field, fleet): {layout.tally_index("call", place * count + row, field): 1.0 for row in range(count)}
        for field in ("calls", "throttled")
        for place, fleet in enumerate(layout.prepared.fleets)
    }
    for ceiling in ceilings:
        totals["used", ceiling.key] = _used(layout, ceiling)
        if offered := _offered(layout, ceiling):
            totals["offered", ceiling.key] = offered
    matrix = np.zeros((layout.tally_count, len(totals)))
    for column, weights in enumerate(totals.values()):
        matrix[list(weights), column] = list(weights.values())
    return list(totals), matrix


def _fleet_id(layout: Layout, ceiling: Ceiling) -> int:
    return list(layout.prepared.fleets).index(str(ceiling.fleet))


def _offered(layout: Layout, ceiling: Ceiling) -> Weights:
    if ceiling.fleet is None:
        return {}
    prepared = layout.prepared
    instance_s = layout.tally_index("fleet", _fleet_id(layout, ceiling), "fetching_s")
    concurrency = layout.deployment[ceiling.fleet].concurrency
    if ceiling.kind == "slots":
        return {instance_s: concurrency}
    if ceiling.kind == "cpu":
        return {instance_s: usable_cores(prepared, prepared.fleets[ceiling.fleet], concurrency)}
    return {}


def _used(layout: Layout, ceiling: Ceiling) -> Weights:
    scenario = layout.prepared.scenario
    if ceiling.kind in ("slots", "cpu"):
        field = "busy_s" if ceiling.kind == "slots" else "cpu_s"
        return {layout.tally_index("fleet", _fleet_id(layout, ceiling), field): 1.0}
    if ceiling.key == "tenants.max_running":
        return {layout.tally_index("account", len(scenario.job), "busy_s"): 1.0}
    if ceiling.kind in ("pace", "cap"):
        field = "attempts" if ceiling.kind == "pace" else "busy_s"
        return {
            layout.tally_index("account", row, field): 1.0 for row in np.flatnonzero(ceiling.per_job).tolist()
        }
    downstream_id = list(scenario.downstream).index(ceiling.resource)
    if ceiling.kind == "connections":
        return {layout.tally_index("pool", downstream_id, "in_use_s"): 1.0}
    fleets = len(layout.prepared.fleets)
    callers = [fleets] if ceiling.limit and ceiling.limit.per == "tenant" else list(range(fleets))
    rows = [caller * len(scenario.downstream) + downstream_id for caller in callers]
    weights = _spent(layout, ceiling)
    return {
        layout.tally_index("call", row, field): weight for row in rows for field, weight in weights.items()
    }


def _spent(layout: Layout, ceiling: Ceiling) -> dict[str, float]:
    scenario = layout.prepared.scenario
    limit = ceiling.limit
    if limit is None:
        # A downstream that slows is full at the calls in flight where it does most, or half of its most.
        downstream = scenario.downstream[ceiling.resource]
        full_at = 1 / max(downstream.contention, 1e-12)
        if downstream.coherency:
            full_at = peak_in_flight(downstream.contention, downstream.coherency)
        return {"in_flight_s": ceiling.per_s / max(1.0, full_at)}
    if limit.rate is None:
        return {"in_flight_s": 1.0}
    meters = meters_of(scenario, ceiling.resource)
    return {f"spent_{meters.index(meter)}": 1.0 for meter in limit.meters} or {"admitted": 1.0}
