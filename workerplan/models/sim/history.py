"""One replication in detail: sampled over time, or recorded attempt by attempt as a real run would be."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from workerplan.models.horizon import horizon_for
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.engine import state
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.records import table
from workerplan.models.sim.running import run_to_end, simulate
from workerplan.models.sim.usage import usage_weights
from workerplan.models.sim.world import World
from workerplan.runs import Run, RunInfo
from workerplan.runs.info import FleetInfo
from workerplan.scenario import Deployment, FleetLike, Scenario, Seconds

MAX_RECORDED_STEPS = 50_000_000
EPOCH_S = 1_700_000_000.0
GAUGES = {
    "backlog": "waiting",
    "oldest_s": "oldest_s",
    "running": "running",
    "instances": "alive",
    "fetching": "fetching",
    "replicas": "replicas",
}


def timeline(
    scenario: Scenario, fleet: FleetLike, seed: int = 0, points: int = 300, until_s: float | None = None
) -> pd.DataFrame:
    """The state of one replication at evenly spaced times. Rates are over the interval that ends at each.

    Columns: `time_s`, `backlog` (jobs not running and not done), `oldest_s` (the age of the oldest job in the
    queue), `running`, `instances` (alive), `fetching`, `replicas` (as the host counts them), `arriving_per_s`,
    `succeeded`, `failed`, and for each downstream `NAME.calls_per_s`, `NAME.throttled_per_s` and
    `NAME.connections`. Each limit has `NAME.limits.N`, its use as a share of its sustained rate. With several
    fleets, each also has the six columns from `backlog` to `replicas`, as `FLEET.backlog`.
    """
    prepared = PreparedScenario(scenario)
    deployment = scenario.deployment(fleet)
    horizon = horizon_for(prepared, deployment)
    if until_s is None and not horizon.endless:
        until_s = float(simulate(scenario, deployment, seed).ended_s[0])
    until_s = max(until_s or horizon.end_s, 1e-6)
    if horizon.endless:
        horizon = horizon_for(prepared, deployment, max(1.0, until_s / horizon.end_s))
    horizon = replace(horizon, bins=points, bin_s=until_s / points)
    layout = Layout(prepared, deployment, horizon, has_windows=False)
    layout.tables["fleet_gauges"] = table(state.FLEET_GAUGE, (points + 1) * len(deployment))
    layout.tables["connection_gauges"] = np.zeros((points + 1) * len(scenario.downstream))
    world = World(layout)
    world.reset(seed, 0)
    run_to_end(world)
    return pd.DataFrame({"time_s": _times(world)} | _queues(world) | _calls(world) | {"averaged": False})


def _times(world: World) -> np.ndarray:
    return np.arange(world.layout.horizon.bins + 1) * world.layout.horizon.bin_s


def _tally(world: World, kind: str, rows: range, field: str) -> np.ndarray:
    layout = world.layout
    snapshots = world.tables["snapshots"].reshape(-1, layout.tally_count)[: layout.horizon.bins + 1]
    total = snapshots[:, [layout.tally_index(kind, row, field) for row in rows]].sum(axis=1)
    return total - total[0] * layout.horizon.endless


def _rate(world: World, running_total: np.ndarray) -> np.ndarray:
    per_s = np.diff(running_total) / world.layout.horizon.bin_s
    return np.append(per_s[0], per_s)


def _queues(world: World) -> dict[str, np.ndarray]:
    layout = world.layout
    prepared = layout.prepared
    gauges = world.tables["fleet_gauges"].reshape(-1, len(prepared.fleets))
    columns = {name: np.maximum(0.0, gauges[field].sum(axis=1)) for name, field in GAUGES.items()}
    columns["oldest_s"] = gauges["oldest_s"].max(axis=1)
    arriving = prepared.work.arriving(_times(world)).sum(axis=1)
    columns["arriving_per_s"] = _rate(world, np.append(0.0, np.cumsum(arriving)))
    classes = range(len(prepared.scenario.job))
    columns["succeeded"] = _tally(world, "account", classes, "succeeded")
    columns["failed"] = _tally(world, "account", classes, "failed")
    if len(prepared.fleets) > 1:
        for index, fleet in enumerate(prepared.fleets):
            columns |= {
                f"{fleet}.{name}": np.maximum(0.0, gauges[field][:, index]) for name, field in GAUGES.items()
            }
    return columns


def _calls(world: World) -> dict[str, np.ndarray]:
    layout = world.layout
    downstreams = layout.prepared.scenario.downstream
    points = layout.horizon.bins + 1
    connections = world.tables["connection_gauges"].reshape(points, len(downstreams))
    columns = {}
    for index, name in enumerate(downstreams):
        rows = range(index, len(layout.prepared.fleets) * len(downstreams), len(downstreams))
        columns[f"{name}.calls_per_s"] = _rate(world, _tally(world, "call", rows, "calls"))
        columns[f"{name}.throttled_per_s"] = _rate(world, _tally(world, "call", rows, "throttled"))
        columns[f"{name}.connections"] = connections[:, index]
    limits = [ceiling for ceiling in layout.prepared.shared_ceilings if ceiling.kind == "limit"]
    names, weights = usage_weights(layout, limits)
    used = world.tables["snapshots"].reshape(-1, layout.tally_count)[:points] @ weights
    for ceiling in limits:
        columns[ceiling.key] = _rate(world, used[:, names.index(("used", ceiling.key))]) / ceiling.per_s
    return columns


def record(scenario: Scenario, fleet: FleetLike, seed: int = 0) -> Run:
    """One replication as a run, with every attempt and call. Endless work is recorded for one horizon, from empty."""
    deployment = scenario.deployment(fleet)
    if scenario.work.endless:
        end_s = horizon_for(PreparedScenario(scenario), deployment).end_s
        scenario = scenario.but(work=scenario.work.but(duration=Seconds(end_s)))
    layout = Layout(PreparedScenario(scenario), deployment)
    too_large = scenario.error("work", "too large to record attempt by attempt. Use a smaller backlog")
    if layout.prepared.work.jobs > MAX_RECORDED_STEPS:
        raise too_large
    steps = int(simulate(scenario, deployment, seed).steps[0])
    if steps > MAX_RECORDED_STEPS:
        raise too_large
    layout.scratch |= {"attempt_log": (state.ATTEMPT_ROW, 2 * steps), "call_log": (state.CALL_ROW, 2 * steps)}
    world = World(layout)
    world.reset(seed, 0)
    run_to_end(world)
    attempts = _attempts(world)
    return Run(_info(scenario, deployment, attempts, seed), attempts, _logged_calls(world, attempts))


def _info(scenario: Scenario, deployment: Deployment, attempts: pd.DataFrame, seed: int) -> RunInfo:
    fleets = {
        name: FleetInfo(instances=fleet.instances, concurrency=fleet.concurrency, runtime=spec.worker.runtime)
        for (name, fleet), spec in zip(deployment.items(), scenario.fleets.values(), strict=True)
    }
    only = deployment.only
    return RunInfo(
        instances=only.instances if only else None,
        concurrency=only.concurrency if only else None,
        fleets=fleets if scenario.fleet_tables else {},
        source="mock",
        origin="simulation",
        runtime=scenario.worker.runtime,
        time_zero=EPOCH_S,
        jobs=attempts["job_id"].nunique(),
        seed=seed,
    )


def _attempts(world: World) -> pd.DataFrame:
    prepared = world.layout.prepared
    scenario = prepared.scenario
    logged = world.tables["attempt_log"][: world.record[0]["attempts_logged"]]
    tried = pd.DataFrame(logged).sort_values("started_at", kind="stable")
    jobs = np.array(list(scenario.job))[tried["job_class"]]
    endings = [tried["outcome"] == state.OK, tried["outcome"] == state.LOST, tried["final"]]
    attempts = pd.DataFrame(
        {
            "job_id": tried["number"],
            "job": jobs,
            "attempt": tried.groupby("number").cumcount() + 1,
            "instance": "w" + (tried["serial"] - 1).astype(str),
            **{key: tried[key] + EPOCH_S for key in ("enqueued_at", "started_at", "finished_at")},
            "outcome": np.select(endings, ["ok", "interrupted", "failed"], "retry"),
            "cpu_s": tried["cpu_s"],
        }
    )
    if any(scenario.enqueues()):
        attempts["parent_id"] = tried["parent"].astype("Int64").mask(tried["parent"] < 0)
    if scenario.tenants:
        attempts["tenant"] = (tried["tenant"] + 1).astype(str)
    if scenario.fleet_tables:
        attempts["fleet"] = attempts["job"].map(prepared.fleet_names)
        attempts["instance"] = attempts["fleet"] + "-" + attempts["instance"]
    return attempts


def _logged_calls(world: World, attempts: pd.DataFrame) -> pd.DataFrame:
    scenario = world.layout.prepared.scenario
    logged = world.tables["call_log"][: world.record[0]["calls_logged"]]
    made = pd.DataFrame(logged).sort_values("started_at", kind="stable")
    answers = [made["status"] == state.OK, made["status"] == state.THROTTLED]
    calls = pd.DataFrame(
        {
            "job_id": made["number"],
            "downstream": np.array(list(scenario.downstream), dtype=str)[made["downstream"]],
            **{key: made[key] + EPOCH_S for key in ("started_at", "finished_at")},
            "status": np.select(answers, ["ok", "throttled"], "error"),
            "cost": made["cost"] if any(step.cost for _, step in scenario.calls()) else math.nan,
            "waited_s": made["sent_at"] - made["started_at"],
        }
    )
    return pd.merge_asof(calls, attempts[["job_id", "attempt", "started_at"]], on="started_at", by="job_id")
