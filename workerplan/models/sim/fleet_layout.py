"""The engine's records for fleets: their rules, instances, slots, lanes and scalers."""

import math
from typing import Any

import numpy as np

from workerplan.models.backoff import NEVER, backoff_for, longest_delay_s
from workerplan.models.ceilings import shares_cores
from workerplan.models.lifecycle import NOBODY, changes_of, host_rules
from workerplan.models.scaling import scaler_for
from workerplan.models.sim.draft import Draft
from workerplan.models.sim.engine import state
from workerplan.models.sim.engine.events import PADDING
from workerplan.models.sim.records import EMPTY_FIFO, Link, columns_of, or_forever, stack, starts_of, table
from workerplan.scenario import FleetSpec

MAX_LANES = 3_000_000
SWEEPS_PER_TIMEOUT = 60
"""A sweep reads every message, so even a queue that needs none is swept only at intervals."""


def lay_out_fleets(layout: Draft, queue_counts: list[int]) -> None:
    """Add the tables of every fleet to the layout."""
    prepared = layout.prepared
    specs = list(prepared.fleets.values())
    records = np.array(layout.records)
    concurrency = np.array([layout.deployment[spec.name].concurrency for spec in specs])
    lanes = np.array(
        [max(s.parallel for job in spec.jobs for s in prepared.scenario.job[job].steps) for spec in specs]
    )
    if (records * concurrency * lanes).sum() > MAX_LANES:
        problem = f"{layout.deployment} is past the limit of {MAX_LANES:,} calls open at once"
        raise prepared.scenario.error("worker", problem)
    fleets = stack(
        state.FLEET, [_rules(layout, spec) | _cpu(layout, spec) | _scaler(layout, spec) for spec in specs]
    )
    fleets["first_queue"] = starts_of(queue_counts)
    fleets["end_queue"] = np.cumsum(queue_counts)
    fleets["first_instance"] = starts_of(records)
    fleets["end_instance"] = np.cumsum(records)
    fleets["lanes_per_slot"] = lanes
    fleet_of_instance = np.repeat(np.arange(len(specs)), records)
    slots_of_instance = concurrency[fleet_of_instance]
    lanes_of_slot = np.repeat(lanes[fleet_of_instance], slots_of_instance)
    readings = np.maximum(fleets["scaler"]["up_readings"], fleets["scaler"]["down_readings"])
    cores = slots_of_instance + PADDING + 1
    layout.tables |= {
        "fleets": fleets,
        "lives": _lives(fleets["roster"]["launched"], records),
        "readings": table(state.READING, readings.sum()),
        "instances": table(
            state.INSTANCE,
            records.sum(),
            fleet=fleet_of_instance,
            first_slot=starts_of(slots_of_instance),
            idle_slots=EMPTY_FIFO,
            ready=EMPTY_FIFO,
            share_alarm_at=math.inf,
            life_alarm_at=math.inf,
        ),
        "slots": table(
            state.SLOT,
            slots_of_instance.sum(),
            instance=np.repeat(np.arange(records.sum()), slots_of_instance),
            first_lane=starts_of(lanes_of_slot),
            job=-1,
        ),
        "lanes": table(
            state.LANE, lanes_of_slot.sum(), slot=np.repeat(np.arange(len(lanes_of_slot)), lanes_of_slot)
        ),
        "changes": _changes(layout, specs),
    }
    layout.scratch["cores"] = (state.ENTRY, int(cores.sum()))
    layout.links += [
        Link("fleets", ("roster", "lives"), "lives", starts_of(records), records),
        Link("fleets", ("scaler", "history"), "readings", starts_of(readings), readings),
        Link("instances", ("cores", "entries"), "cores", starts_of(cores), cores),
    ]


def _lives(instances: np.ndarray, records: np.ndarray) -> np.ndarray:
    place = np.arange(records.sum()) - np.repeat(starts_of(records), records)
    return table(
        state.LIFE_ROW,
        len(place),
        in_use=place < np.repeat(instances, records),
        serial=place + 1,
        stops_at=math.inf,
        killed_at=math.inf,
        after=NOBODY,
    )


def _changes(layout: Draft, specs: list[FleetSpec]) -> np.ndarray:
    scenario = layout.prepared.scenario
    cases = [scenario, *(scenario.but(event=drill) for drill in layout.drills)]
    rows = [
        columns_of(change) | {"host": columns_of(change.host), "fleet": index, "drill": drill}
        for drill, case in enumerate(cases)
        for index, spec in enumerate(specs)
        for change in changes_of(case, spec)
    ]
    return stack(state.CHANGE, sorted(rows, key=lambda row: row["at"]))


def _rules(layout: Draft, spec: FleetSpec) -> dict[str, Any]:
    runtime = spec.runtime
    fleet = layout.deployment[spec.name]
    return {
        "concurrency": fleet.concurrency,
        "room": fleet.concurrency * max(1, runtime.prefetch),
        "prefetches": runtime.prefetch > 0,
        "refetch_after_s": _refetch_after_s(layout, spec),
        "acks_early": runtime.ack == "early",
        "visibility_s": runtime.visibility_timeout,
        "renews": runtime.renews,
        "sweep_every_s": runtime.sweep_every or runtime.visibility_timeout / SWEEPS_PER_TIMEOUT,
        "sweeps_at_start": runtime.sweeps_at_start,
        "max_redeliveries": NEVER if runtime.max_redeliveries is None else runtime.max_redeliveries,
        "recovery_spends_retry": runtime.recovery_spends_retry,
        "caps_outlive_worker": runtime.caps_outlive_worker,
        "retry": columns_of(backoff_for(spec.retry)),
        "longest_background_delay_s": layout.horizon.longest_background_delay_s,
        "resumes": spec.retry.resume,
        "give_up_after_s": or_forever(spec.retry.give_up_after),
        "expires_after_s": or_forever(runtime.expires_after),
        "job_timeout_s": or_forever(runtime.job_timeout),
        "retries_wait_in_worker": runtime.retries_wait_in == "worker",
        "poll_every_s": _poll_every_s(spec),
        "poll_jitter": runtime.poll_jitter,
        "poll_full_jitter_from": runtime.poll_full_jitter_from or NEVER,
        "first_poll_after": runtime.first_poll_after,
        "fresh_first": runtime.fresh_first,
        "drains_on_stop": runtime.on_stop == "drain",
        "stop_timeout_s": or_forever(runtime.stop_timeout),
        "exit_s": runtime.exit_takes,
        "waits_out_stop": runtime.waits_out_stop and runtime.stop_timeout is not None,
        "requeues_on_stop": runtime.requeues_on_stop,
        "abandons_on_stop": runtime.abandons_on_stop,
        "overhead_s": spec.worker.overhead,
        "pickup_s": spec.worker.pickup,
        "roster": {"launched": fleet.instances, "host": columns_of(host_rules(spec.host))},
        "may_have_work": True,
        "hungry": EMPTY_FIFO,
        "due": EMPTY_FIFO,
        "arrival_alarm_at": math.inf,
        "sweep_alarm_at": math.inf,
    }


def _cpu(layout: Draft, spec: FleetSpec) -> dict[str, Any]:
    prepared = layout.prepared
    concurrency = layout.deployment[spec.name].concurrency
    cores = spec.cores if spec.has_instances else concurrency
    contended = bool(prepared.cpu_s @ prepared.fleet_mask(spec.name)) and concurrency > cores
    return {
        "cpus": spec.size.cpus,
        "cpu_cores": cores,
        "cpu_speed": cores / math.ceil(cores),
        "cpu_contended": contended,
        "cpu_shared": shares_cores(prepared, spec),
        "cpu_slice_s": or_forever(spec.runtime.cpu_slice),
        "switch_loss": spec.runtime.switch_loss,
        "waits_for_core": spec.runtime.one_core and contended,
    }


def _scaler(layout: Draft, spec: FleetSpec) -> dict[str, Any]:
    autoscale = spec.worker.autoscale
    if autoscale is None:
        return {}
    scaler = scaler_for(autoscale, layout.deployment[spec.name].instances)
    return {
        "autoscales": True,
        "scaler": columns_of(scaler, "history"),
        "scaler_counts_running": autoscale.counts_running,
    }


def _refetch_after_s(layout: Draft, spec: FleetSpec) -> float:
    """With jobs to spare and no pace, a worker waits for a slot and not for room, and so never stalls."""
    runtime = spec.runtime
    acks_late = runtime.ack == "late"
    has_none_to_spare = runtime.prefetch <= acks_late
    ack_makes_room = acks_late or runtime.prefetch > 0
    if runtime.refetches_on_ack and ack_makes_room:
        return 0.0
    return runtime.refetch_after if has_none_to_spare or layout.prepared.pacers[spec.name] else 0.0


def _poll_every_s(spec: FleetSpec) -> float:
    """A retry with no delay goes straight back to its queue, and waits for no poll."""
    if longest_delay_s(spec.retry) == 0 and not spec.retry.honour_retry_after:
        return 0.0
    return spec.runtime.poll_every
