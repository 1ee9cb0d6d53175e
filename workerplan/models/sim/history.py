"""One replication in detail: sampled over time, or recorded attempt by attempt as a real run would be."""

import math

import numpy as np
import pandas as pd

from workerplan.models.sim.engine import state
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.running import advance, simulate
from workerplan.models.sim.world import World
from workerplan.models.workload import workload
from workerplan.runs import Run, RunInfo
from workerplan.scenario import Fleet, Scenario

MAX_RECORDED_STEPS = 50_000_000
EPOCH_S = 1_700_000_000.0


def timeline(
    scenario: Scenario, fleet: Fleet, seed: int = 0, points: int = 300, until_s: float | None = None
) -> pd.DataFrame:
    """The state of one replication at evenly spaced times. Rates are over the interval that ends at each.

    Columns: `time_s`, `backlog` (jobs not running and not done), `oldest_s` (the age of the oldest job in line),
    `running`, `instances` (alive), `fetching`, `succeeded`, `failed`, and for each downstream `NAME.calls_per_s`,
    `NAME.throttled_per_s` and `NAME.connections`.
    """
    work = workload(scenario)
    until_s = until_s or max(simulate(scenario, fleet, seed, work=work)[0].ended_s, 1e-6)
    world = World(Layout(scenario, fleet, work), seed, 0)
    rows = []
    for time_s in np.linspace(0, until_s, points + 1):
        advance(world, time_s)
        rows.append(_snapshot(world, time_s))
    frame = pd.DataFrame(rows)
    rates = [column for column in frame if column.endswith("_per_s")]
    frame[rates] = frame[rates].diff().bfill() / (until_s / points)
    return frame


def _snapshot(world: World, time_s: float) -> dict[str, float]:
    w, tables = world.record[0], world.tables
    instances, kinds, queues = tables["instances"], tables["kinds"], tables["queues"]
    alive = np.isin(instances["phase"], (state.FETCHING, state.DRAINING))
    lines = (queues["front"], queues["back"], instances["ready"][alive], tables["gates"]["waiting"])
    heads = np.concatenate([line["head"] for line in lines])
    enqueued = np.append(tables["jobs"]["enqueued_at"][heads[heads >= 0]], queues["fresh"]["at"])
    running = int(instances["running"].sum())
    row = {
        "time_s": time_s,
        "backlog": max(0, w["census"]["number"] - w["settled"] - running),
        "oldest_s": max(0.0, time_s - enqueued.min()),
        "running": running,
        "instances": int(alive.sum()),
        "fetching": int(w["fetching"]),
        "succeeded": int(kinds["succeeded"].sum()),
        "failed": int(kinds["failed"].sum() + kinds["lost"].sum()),
    }
    for name, downstream in zip(world.layout.scenario.downstream, tables["downstreams"], strict=True):
        held = (
            "open"
            if downstream["pool_per_instance"]
            else "in_use"
            if downstream["pool"] >= 0
            else "in_flight"
        )
        row[f"{name}.calls_per_s"] = downstream["calls"]
        row[f"{name}.throttled_per_s"] = downstream["throttled"]
        row[f"{name}.connections"] = downstream[held]
    return row


def record(scenario: Scenario, fleet: Fleet, seed: int = 0) -> Run:
    """One replication as a run, with every attempt and call."""
    work = workload(scenario)
    steps = simulate(scenario, fleet, seed, work=work)[0].steps
    if steps > MAX_RECORDED_STEPS:
        raise scenario.error("work", "too large to record attempt by attempt. Use a smaller backlog")
    world = World(Layout(scenario, fleet, work), seed, 0, log_rows=steps * 2)
    advance(world)
    w = world.record[0]
    tried = pd.DataFrame(world.tables["attempt_log"][: w["attempts_logged"]]).sort_values(
        "started_at", kind="stable"
    )
    tried["enqueued_at"] -= scenario.worker.pickup
    failed = np.where(tried["final"], "failed", "retry")
    attempts = pd.DataFrame(
        {
            "job_id": tried["number"],
            "job": np.array(list(scenario.job))[tried["kind"]],
            "attempt": tried.groupby("number").cumcount() + 1,
            "instance": "w" + tried["instance"].astype(str),
            **{key: tried[key] + EPOCH_S for key in ("enqueued_at", "started_at", "finished_at")},
            "outcome": np.select(
                [tried["outcome"] == state.OK, tried["outcome"] == state.LOST], ["ok", "interrupted"], failed
            ),
            "cpu_s": tried["cpu_s"],
        }
    )
    made = pd.DataFrame(world.tables["call_log"][: w["calls_logged"]]).sort_values(
        "started_at", kind="stable"
    )
    calls = pd.DataFrame(
        {
            "job_id": made["number"],
            "downstream": np.array(list(scenario.downstream), dtype=str)[made["downstream"]],
            **{key: made[key] + EPOCH_S for key in ("started_at", "finished_at")},
            "status": np.select(
                [made["status"] == state.OK, made["status"] == state.THROTTLED], ["ok", "throttled"], "error"
            ),
            "cost": made["cost"] if any(step.cost for _, step in scenario.calls()) else math.nan,
            "waited_s": made["sent_at"] - made["started_at"],
        }
    )
    calls = pd.merge_asof(calls, attempts[["job_id", "attempt", "started_at"]], on="started_at", by="job_id")
    info = RunInfo(
        instances=fleet.instances,
        concurrency=fleet.concurrency,
        source="mock",
        origin="simulation",
        runtime=scenario.worker.runtime,
        time_zero=EPOCH_S,
        jobs=int(w["settled"]),
        seed=seed,
    )
    return Run(info, attempts, calls)
