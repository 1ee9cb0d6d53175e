"""What one replication came to, read from the engine's records. A figure with no value is NaN."""

import math
from dataclasses import dataclass

import numpy as np

from workerplan.models.limiters import BUCKET, IN_FLIGHT
from workerplan.models.sim.engine import state
from workerplan.models.sim.world import World

Figures = dict[str, float]


@dataclass(frozen=True)
class Outcome:
    metrics: Figures
    classes: dict[str, Figures]
    downstreams: dict[str, Figures]
    utilisation: Figures
    """Of `slots`, `cpu`, and each downstream's `NAME.connections` and `NAME.limits.N`."""
    finished: bool
    """False if the run could not end: a deadlock, endless retries, or an overload past the simulator's limit."""
    ended_s: float
    bulk_s: float
    """How long all attempts would take at the pace that held until a worker first found no job to fetch."""
    steps: int
    """The engine's steps: what the replication cost."""


def _ratio(part: float, whole: float) -> float:
    return part / whole if whole else math.nan


def read_outcome(world: World, finished: bool) -> Outcome:
    layout, w = world.layout, _figures(world.record[0])
    scenario = layout.scenario
    kinds = [_figures(row) for row in world.tables["kinds"]]
    ended_s = max(w["ended_at"], layout.work.duration_s) if finished else w["now"]
    total = {
        key: (max if key in ("drain_s", "wait_longest_s") else sum)(k[key] for k in kinds) for key in kinds[0]
    }
    called = dict(zip(scenario.downstream, map(_figures, world.tables["downstreams"]), strict=True))
    drains = finished and w["drains_below"] > 0
    metrics = _job_figures(total, world.waits.sum(axis=0), ended_s, finished, drains)
    calls = sum(row["calls"] for row in called.values())
    metrics["throttled_share"] = sum(row["throttled"] for row in called.values()) / max(1, calls)
    if scenario.event or w["run_again"]:
        first_event_s = min((event.at for event in scenario.event), default=math.nan)
        metrics |= {
            "jobs_interrupted": w["interrupted"],
            "jobs_lost": total["lost"],
            "jobs_run_twice": w["run_again"],
            "calls_repeated": w["calls_repeated"],
            "rerun_delay_s": _ratio(w["rerun_delay_s"], w["reruns"]),
            "recovery_s": float(np.maximum(0.0, w["recovered_at"] - first_event_s)),
        }
    return Outcome(
        metrics=metrics,
        classes={
            name: _job_figures(kind, waits, ended_s, finished, drains)
            | {"slot_time_share": _ratio(kind["busy_s"], total["busy_s"])}
            for name, kind, waits in zip(scenario.job, kinds, world.waits, strict=True)
        },
        downstreams={
            name: {
                "calls_per_s": _ratio(row["calls"], ended_s),
                "throttled_share": row["throttled"] / max(1, row["calls"]),
                "peak_calls_per_s": row["peak_window_calls"] / state.PEAK_WINDOW_S,
                "peak_connections": row["peak_open"] if row["pool"] >= 0 else row["peak_in_flight"],
            }
            for name, row in called.items()
        },
        utilisation=_utilisation(world, w["cpu_s"], total["busy_s"], called, max(ended_s, 1e-9)),
        finished=finished,
        ended_s=ended_s,
        bulk_s=min(ended_s, w["emptied_at"] * total["attempts"] / max(w["attempts_when_emptied"], 1e-9)),
        steps=int(w["handled"]),
    )


def _figures(row: np.void) -> Figures:
    return {k: v for k, v in zip(row.dtype.names or (), row.item(), strict=True) if not isinstance(v, tuple)}


def _job_figures(kind: Figures, waits: np.ndarray, ended_s: float, finished: bool, drains: bool) -> Figures:
    jobs = kind["succeeded"] + kind["failed"] + kind["lost"]
    waited = int(waits.sum()) if finished else 0
    return {
        "drain_s": kind["drain_s"] if drains else math.nan,
        "throughput_per_s": _ratio(kind["succeeded"], ended_s),
        "wait_mean_s": _ratio(kind["wait_total_s"], waited),
        "wait_p95_s": _wait_quantile(waits, 0.95, kind["wait_longest_s"]) if waited else math.nan,
        "wait_max_s": kind["wait_longest_s"] if waited else math.nan,
        "failed_share": _ratio(kind["failed"] + kind["lost"], jobs),
        "avoidable_failed_share": _ratio(kind["failed"] + kind["lost"] - kind["unavoidable"], jobs),
        "attempts_per_job": _ratio(kind["attempts"], jobs),
        "slot_s_per_job": _ratio(kind["busy_s"], jobs),
        "jobs": jobs,
    }


def _wait_quantile(waits: np.ndarray, share: float, longest_s: float) -> float:
    below = np.cumsum(waits)
    place = int(np.searchsorted(below, share * below[-1]))
    if place == 0:
        return 0.0
    low, high = state.SHORTEST_WAIT_S * np.exp(np.array([place - 1, place]) / state.WAIT_BINS_PER_E)
    return float(low + (min(high, longest_s) - low) * (share * below[-1] - below[place - 1]) / waits[place])


def _utilisation(
    world: World, cpu_s: float, busy_s: float, called: dict[str, Figures], ended_s: float
) -> Figures:
    scenario, fleet = world.layout.scenario, world.layout.fleet
    instance_s = sum(
        max(0.0, min(life.stops_at, life.killed_at, ended_s) - life.starts_at) for life in world.layout.lives
    )
    used = {"slots": min(1.0, _ratio(busy_s, instance_s * fleet.concurrency))}
    used["cpu"] = 0.0 if scenario.runtime.pushed else min(1.0, _ratio(cpu_s, instance_s * scenario.cores))
    for (name, row), limiters in zip(called.items(), world.layout.limiters, strict=True):
        if row["pool"] >= 0:
            connections = min(row["max_open"], (scenario.downstream[name].pool or math.inf) * fleet.instances)
            used[f"{name}.connections"] = (row["in_use_s"] + row["in_use"] * ended_s) / (
                connections * ended_s
            )
        for index, limiter in enumerate(map(_figures, limiters)):
            spent = row["admitted_cost" if limiter["weighted"] else "admitted"] + limiter["used"]
            if limiter["kind"] == IN_FLIGHT:
                share = row["in_flight_s"] / (limiter["capacity"] * ended_s)
            elif limiter["kind"] == BUCKET:
                share = spent / (limiter["capacity"] + limiter["per_s"] * ended_s)
            else:
                share = spent / (limiter["capacity"] * math.ceil(ended_s / limiter["window_s"]))
            used[f"{name}.limits.{index}"] = share
    return used
