"""From a scenario and a deployment to the arrays of the fluid model."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from workerplan.models.backoff import mean_delays_s
from workerplan.models.ceilings import Ceiling, fleet_ceilings
from workerplan.models.fluid import stepping
from workerplan.models.fluid.variability import variability_of
from workerplan.models.horizon import Horizon, longest_deadline_s
from workerplan.models.lifecycle import events_of, fetching_spans, timetable
from workerplan.models.native.loading import machine_code
from workerplan.models.prepared import PreparedScenario
from workerplan.models.scaling import scaler_for
from workerplan.models.sim.engine import state
from workerplan.models.sim.engine.memory import pointing_at
from workerplan.models.sim.records import Array, columns_of, stack, starts_of, table
from workerplan.models.workload import ANY
from workerplan.scenario import Deployment, Fleet, FleetSpec

LEAST_STEPS = 400
OF_AN_INSTANCE = ("slots", "cpu", "connections")
MOST_STEPS = 8000
STEPS_PER_DEADLINE = 50
"""A child joins its queue in the next step, so this keeps that delay to the model's allowance on times."""
STEPS_PER_WINDOW = 12
STEPS_PER_LOSS = 3
SHORT_WINDOW_STEPS = 4
"""A limit whose window is shorter than this many steps is taken as a steady rate."""
MOST_RETRIES = 30


class Arrays(NamedTuple):
    """What `stepping.run` reads and fills in. Each of the later arrays has a row for each step."""

    start_s: float
    step_s: float
    first_measured: int
    has_children: bool
    ceilings: Array
    queues: Array
    classes: Array
    fleets: Array
    usage: Array
    """What a job of each class (rows) uses of each ceiling (columns)."""
    exposed: Array
    """The share of each class's jobs that a limit can reject: under a tenant's own limit, only that tenant's."""
    offspring: Array
    delay_steps: Array
    levels_at_zero: Array
    queue_usage: Array
    rates: Array
    fetching: Array
    """The share of each fleet's instances that an event leaves fetching."""
    cohorts: Array
    fresh: Array
    started: Array
    succeeded: Array
    failed: Array
    throttled: Array
    throttled_by: Array
    used: Array
    offered: Array
    began_at: Array
    ended_at: Array
    load_ahead: Array
    """How full a queue's fleet was, with that queue's jobs and those that go before them."""
    waiting: Array
    replicas: Array

    def fill_in(self) -> None:
        """Run the model through every step."""
        machine_code().fluid(pointing_at(stepping.NETWORK, self._asdict()), len(self.cohorts) - 1)


@dataclass(frozen=True)
class Network:
    """The arrays, and what their rows and columns stand for."""

    arrays: Arrays
    ceilings: list[Ceiling]
    classes: Array
    """The scenario's class for each of the model's. A class has a second where some batch is one tenant's alone."""
    queue_of: Array
    batches: Array
    history: Array
    """The scalers' memory, to which their records point."""


def network_of(
    prepared: PreparedScenario, deployment: Deployment, horizon: Horizon, efficiencies: Mapping[str, float]
) -> Network:
    """The network at the start of the warm-up. A fleet's efficiency scales the lowest ceiling of its instances."""
    work = prepared.work
    specs = list(prepared.fleets.values())
    edges = _edges(prepared, horizon)
    step_s = float(edges[1] - edges[0])
    steps = len(edges) - 1
    keys = _queue_keys(prepared)
    copies = 1 + any(batch.tenant for batch in work.batches)
    order = np.array(sorted(range(copies * len(keys)), key=lambda index: keys[index % len(keys)]))
    classes, is_one_tenants = order % len(keys), order >= len(keys)
    queues = sorted(set(keys))
    queue_of = np.array([queues.index(keys[index]) for index in classes])
    ceilings = _ceilings(prepared, deployment)
    usage, exposed = _usage(prepared, ceilings, classes, is_one_tenants)
    batches = work.batch_rows(edges[0], edges[-1])
    cohorts = _arrivals(prepared, edges, batches)[:, order]
    delays_s = [mean_delays_s(spec.retry)[:MOST_RETRIES] for spec in specs]
    fleets = stack(stepping.FLEET, [_fleet(prepared, spec, deployment, ceilings, step_s) for spec in specs])
    fleets["retries"] = list(map(len, delays_s))
    rows = stack(stepping.CEILING, [_ceiling(prepared, each, step_s) for each in ceilings])
    for name, efficiency in efficiencies.items():
        own = [row for row, each in enumerate(ceilings) if each.fleet == name and each.kind in OF_AN_INSTANCE]
        rows["per_s"][min(own, key=lambda row: ceilings[row].jobs_per_s)] *= efficiency
    sizes = np.bincount(queue_of)
    slot_s = (prepared.slot_s * prepared.attempts)[classes].clip(stepping.TINY)
    reject_s = min((each.reject_latency for each in prepared.scenario.downstream.values()), default=0.0)
    padded = [[*each, *[0.0] * (MOST_RETRIES - len(each))] for each in delays_s]

    def zeros(columns: int) -> Array:
        return np.zeros((steps + 1, columns))

    arrays = Arrays(
        start_s=float(edges[0]),
        step_s=step_s,
        first_measured=round(-edges[0] / step_s),
        has_children=any(prepared.scenario.enqueues()),
        ceilings=rows,
        queues=table(
            stepping.QUEUE,
            len(queues),
            fleet=[key[0] for key in queues],
            priority=[-key[1] for key in queues],
            weight=[key[2] for key in queues],
            first_class=starts_of(sizes),
            end_class=np.cumsum(sizes),
        ),
        classes=table(
            stepping.JOB_CLASS,
            len(classes),
            slot_s=slot_s,
            rejected_s=np.minimum(slot_s, prepared.cpu_s[classes] + reject_s),
            admitted=1.0,
        ),
        fleets=fleets,
        usage=usage,
        exposed=exposed,
        offspring=prepared.scenario.offspring()[np.ix_(classes, classes)]
        * (is_one_tenants[:, None] == is_one_tenants),
        delay_steps=np.ceil(np.array(padded) / step_s).clip(1, steps).astype(np.int64),
        levels_at_zero=np.array([each.at_once for each in ceilings]),
        queue_usage=np.zeros((len(queues), len(ceilings))),
        rates=np.zeros(len(ceilings)),
        fetching=fetching_of(prepared, deployment, edges),
        cohorts=np.ascontiguousarray(cohorts),
        fresh=cohorts.copy(order="C"),
        started=zeros(len(classes)),
        succeeded=zeros(len(classes)),
        failed=zeros(len(classes)),
        throttled=zeros(len(classes)),
        throttled_by=zeros(len(ceilings)),
        used=zeros(len(ceilings)),
        offered=zeros(len(ceilings)),
        began_at=zeros(len(queues)) + np.inf,
        ended_at=zeros(len(queues)) + np.inf,
        load_ahead=zeros(len(queues)),
        waiting=zeros(len(queues)),
        replicas=zeros(len(specs)),
    )
    return Network(arrays, ceilings, classes, queue_of, batches, _link_histories(fleets))


def _edges(prepared: PreparedScenario, horizon: Horizon) -> Array:
    """Time zero is one of them. They go on past the horizon, so that its last jobs are served."""
    scenario = prepared.scenario
    until_s = horizon.span_s
    if horizon.endless:
        until_s = horizon.end_s + min(horizon.end_s, max(horizon.window_s, 2 * longest_deadline_s(prepared)))
    span_s = horizon.warm_up_s + until_s
    goals = [scenario.goal, *(job.goal for job in scenario.job.values() if job.goal)]
    wanted_s = [span_s / LEAST_STEPS, horizon.window_s / STEPS_PER_WINDOW]
    wanted_s += [goal.drain_within / STEPS_PER_DEADLINE for goal in goals if goal.drain_within]
    wanted_s += [
        each.worker.autoscale.rule.every_s for each in prepared.fleets.values() if each.worker.autoscale
    ]
    wanted_s += [batch.every for batch in scenario.work.batches if batch.every]
    if scenario.goal.survive_instance_loss:  # the queue that builds while it is away must not be averaged out
        wanted_s += [each.host.replace_after / STEPS_PER_LOSS for each in prepared.fleets.values()]
    step_s = max(min(wanted_s), span_s / MOST_STEPS)
    if horizon.endless:
        step_s = horizon.end_s / math.ceil(horizon.end_s / step_s - 1e-9)
    return np.arange(-math.ceil(horizon.warm_up_s / step_s), math.ceil(until_s / step_s) + 1) * step_s


def _queue_keys(prepared: PreparedScenario) -> list[tuple[int, int, float, str]]:
    """Sorted, these put each fleet's queues together, highest priority first. A blocked class has its own."""
    fleets = list(prepared.fleets)
    paced = {
        job: pacer.classes[0] for each in prepared.pacers.values() for pacer in each for job in pacer.classes
    }
    return [
        (
            fleets.index(prepared.fleet_names[name]),
            -job.priority,
            job.weight or 1.0,
            name if job.weight or job.max_running else paced.get(name, ""),
        )
        for name, job in prepared.scenario.job.items()
    ]


def _ceilings(prepared: PreparedScenario, deployment: Deployment) -> list[Ceiling]:
    """Those that grow with the instances are given for one instance. Each fleet has its own pools."""
    ones = Deployment({name: Fleet(1, fleet.concurrency) for name, fleet in deployment.items()})
    ceilings = list(prepared.shared_ceilings)
    for ceiling in fleet_ceilings(prepared, ones):
        if ceiling.kind != "connections":
            ceilings.append(ceiling)
            continue
        pool = prepared.scenario.downstream[ceiling.resource].pool or 0
        for name in prepared.fleets_using(ceiling):
            per_job = ceiling.per_job * prepared.fleet_mask(name)
            ceilings.append(
                replace(ceiling, per_s=pool, per_job=per_job, fleet=name, grows_with_instances=True)
            )
    for name in prepared.fleets:
        for kind in ("slots", "cpu"):
            if not any((each.fleet, each.kind) == (name, kind) for each in ceilings):
                unused = 0 * prepared.slot_s
                ceilings.append(Ceiling(kind, kind, kind, "", 1.0, unused, prepared.work.mix, fleet=name))
    return ceilings


def _usage(
    prepared: PreparedScenario, ceilings: list[Ceiling], classes: Array, is_one_tenants: Array
) -> tuple[Array, Array]:
    usage = np.column_stack([(ceiling.per_job * prepared.attempts)[classes] for ceiling in ceilings])
    exposed = 1.0 * (usage > 0)
    if tenants := prepared.scenario.tenants:
        weights = tenants.weights()
        for row, ceiling in enumerate(ceilings):
            if ceiling.is_per_tenant:
                usage[is_one_tenants, row] /= weights.max()
                exposed[~is_one_tenants, row] *= weights[np.isclose(weights, weights.max())].sum()
    return usage, exposed


def _arrivals(prepared: PreparedScenario, edges: Array, batches: Array) -> Array:
    """The jobs from outside in each step, by class, and then by class for batches of one tenant."""
    work = prepared.work
    count = len(work.shares)
    jobs = np.zeros((len(edges), 2, count))
    jobs[:-1, 0] = np.outer(np.diff(work.stream_by(edges)), work.shares)
    shares = np.vstack([np.eye(count), work.shares])[batches["job_class"]]
    steps = step_of(batches["at"], edges)
    np.add.at(jobs, (steps, 1 * (batches["tenant"] != ANY)), shares * batches["jobs"][:, None])
    return jobs.reshape(len(edges), -1)


def step_of(times: Array, edges: Array) -> Array:
    """The step that holds each time."""
    return np.searchsorted(edges, times + 1e-6, side="right").clip(1, len(edges) - 1) - 1


def _ceiling(prepared: PreparedScenario, ceiling: Ceiling, step_s: float) -> dict[str, object]:
    row: dict[str, object] = {"per_s": ceiling.per_s, "fleet": -1, "latency_factor": 1.0}
    if ceiling.fleet and ceiling.grows_with_instances:
        row["fleet"] = list(prepared.fleets).index(ceiling.fleet)
    downstream = prepared.scenario.downstream.get(ceiling.resource)
    if downstream and ceiling.kind == "contention":
        row |= {"contention": downstream.contention, "coherency": downstream.coherency}
    if downstream and ceiling.limit:
        delays_s = mean_delays_s(downstream.retry)
        row["rejects"] = ceiling.rejects and not delays_s
        if ceiling.rejects and delays_s:
            row["client_retry_s"] = downstream.reject_latency + float(np.mean(delays_s[:2])) + stepping.TINY
        is_long = ceiling.period_s > SHORT_WINDOW_STEPS * step_s
        if ceiling.limit.rate and (is_long or not ceiling.limit.is_window):
            row["at_once"] = row["level"] = ceiling.per_s * ceiling.period_s
            row["window_s"] = ceiling.period_s * ceiling.limit.is_window
    return row


def _fleet(
    prepared: PreparedScenario,
    spec: FleetSpec,
    deployment: Deployment,
    ceilings: list[Ceiling],
    step_s: float,
) -> dict[str, object]:
    rows = {ceiling.kind: row for row, ceiling in enumerate(ceilings) if ceiling.fleet == spec.name}
    instances, concurrency = deployment[spec.name]
    row: dict[str, object] = {
        "slots": rows["slots"],
        "cpu": rows["cpu"],
        "concurrency": concurrency,
        "cpus": spec.size.cpus,
        "prefetched": concurrency * max(0, spec.runtime.prefetch - (spec.runtime.ack == "late")),
        "boot_steps": round(spec.host.boot / step_s),
        "variability": sum(variability_of(prepared, spec.name)) / 2,
        "replicas": instances,
    }
    if autoscale := spec.worker.autoscale:
        scaler = columns_of(scaler_for(autoscale, instances), "history")
        return row | {"autoscales": True, "counts_running": autoscale.counts_running, "scaler": scaler}
    return row


def _link_histories(fleets: Array) -> Array:
    scalers = fleets["scaler"]
    lengths = np.maximum(scalers["up_readings"], scalers["down_readings"])
    history = table(state.READING, lengths.sum())
    address, length = scalers["history"].dtype.names or ()
    scalers["history"][address] = history.ctypes.data + starts_of(lengths) * history.itemsize
    scalers["history"][length] = lengths
    return history


def fetching_of(prepared: PreparedScenario, deployment: Deployment, edges: Array) -> Array:
    """For each step (rows), the share of each fleet's instances that its events leave fetching."""
    shares = np.ones((len(edges) - 1, len(prepared.fleets)))
    for column, (name, spec) in enumerate(prepared.fleets.items()):
        if not events_of(prepared.scenario, spec):
            continue
        count = max(1, deployment[name].instances)
        spans = np.array(fetching_spans(timetable(prepared.scenario, spec, count)))
        spans[:count, 0] = edges[0]
        times = spans.clip(None, edges[-1]).ravel()
        order = np.argsort(times, kind="stable")
        fetching = np.cumsum(np.tile([1, -1], len(spans))[order])[:-1]
        fetching_s = np.append(0.0, np.cumsum(fetching * np.diff(times[order])))
        shares[:, column] = np.diff(np.interp(edges, times[order], fetching_s)) / np.diff(edges) / count
    return shares
