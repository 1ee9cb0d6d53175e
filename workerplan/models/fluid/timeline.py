"""The fluid model's averages, in the columns of a simulated timeline."""

import numpy as np
import pandas as pd

from workerplan.models.fluid.flow import TINY, Flow
from workerplan.models.horizon import horizon_for
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.records import Array
from workerplan.scenario import Deployment


def estimated_timeline(
    prepared: PreparedScenario,
    deployment: Deployment,
    efficiencies: dict[str, float],
    points: int,
    until_s: float | None,
) -> pd.DataFrame:
    """See `sim.history.timeline`."""
    horizon = horizon_for(prepared, deployment)
    if until_s and horizon.endless:
        horizon = horizon_for(prepared, deployment, max(1.0, until_s / horizon.end_s))
    flow = Flow(prepared, deployment, horizon, efficiencies)
    arrays = flow.arrays
    times = np.linspace(0, until_s or flow.span_s, points + 1)
    edges = np.arange(flow.measured.stop - flow.measured.start + 1) * flow.step_s

    def total(by_step: Array) -> Array:
        return np.interp(times, edges, np.append(0.0, np.cumsum(by_step)))

    def rate(by_step: Array) -> Array:
        per_s = np.diff(total(by_step)) / times[1]
        return np.append(per_s[0], per_s)

    by_fleet = {}
    for place, name in enumerate(prepared.fleets):
        queues = arrays.queues["fleet"] == place
        replicas = np.interp(times, edges[:-1], arrays.replicas[flow.measured, place]).round()
        # The oldest job is in the first cohort that has not been served by then.
        served_at = np.maximum.accumulate(
            np.where(arrays.began_at < np.inf, arrays.ended_at, 0)[:, queues].max(axis=1)
        )
        now = times / flow.step_s + flow.measured.start
        by_fleet[name] = {
            "backlog": np.interp(times, edges[1:], arrays.waiting[flow.measured][:, queues].sum(axis=1)).clip(
                0
            ),
            "oldest_s": (now - np.searchsorted(served_at, now, side="right") - 1).clip(0) * flow.step_s,
            "running": rate(arrays.used[flow.measured, arrays.fleets["slots"][place]]),
            **dict.fromkeys(("instances", "fetching", "replicas"), replicas),
        }
    columns = {"time_s": times}
    for key in next(iter(by_fleet.values())):
        values = np.array([each[key] for each in by_fleet.values()])
        columns[key] = values.max(axis=0) if key == "oldest_s" else values.sum(axis=0)
    classes = list(prepared.scenario.job)
    arriving = prepared.work.arriving(times).sum(axis=1) / times[1]
    columns["arriving_per_s"] = np.append(arriving[0], arriving)
    columns |= {
        "succeeded": total(flow.total("succeeded", classes)),
        "failed": total(flow.total("failed", classes)),
    }
    if len(by_fleet) > 1:
        columns |= {
            f"{name}.{key}": values for name, each in by_fleet.items() for key, values in each.items()
        }
    for name in prepared.scenario.downstream:
        throttled, calls = flow.calls(classes, name)
        connection_s = np.array([demand.connection_s[name] for demand in prepared.demands])[
            flow.network.classes
        ]
        columns |= {f"{name}.calls_per_s": rate(calls), f"{name}.throttled_per_s": rate(throttled)}
        columns[f"{name}.connections"] = rate(arrays.succeeded[flow.measured] @ connection_s)
    for row, ceiling in enumerate(flow.network.ceilings):
        if ceiling.kind == "limit":
            columns[ceiling.key] = rate(arrays.used[flow.measured, row]) / max(ceiling.per_s, TINY)
    return pd.DataFrame(columns | {"averaged": True})
