"""Proposals that keep bulk work out of the way of urgent jobs: a priority, a cap, or a fleet of its own."""

import math
from collections.abc import Iterator
from typing import Any

from workerplan import words
from workerplan.planning.advice.advisor import Proposal
from workerplan.planning.advice.situation import Series, Situation
from workerplan.scenario import FleetSpec
from workerplan.scenario.runtimes import WITHOUT_CAPS

WAIT_KEYS = ("wait_p95", "wait_mean")
SETS_THE_SIZE = 1.5
"""Jobs in each other's way are worth looking into if a fleet has this many times the slots that its work needs."""
FEWEST_TO_SPLIT = 3
"""Two fleets need two instances, so splitting fewer than three saves nothing."""


def _crowded_fleets(situation: Situation) -> Iterator[FleetSpec]:
    """The fleets that are large, or fail, for some reason other than the amount of their work."""
    for name, fleet in situation.prepared.fleets.items():
        slots = situation.failing.deployment[name].slots
        if situation.pick:
            slots = situation.prepared.at_most(situation.pick.deployment)[name].slots
        peak = situation.prepared.work.peak_rates(situation.failing.horizon.window_s)
        at_peak = float(peak @ (situation.prepared.slot_s * situation.prepared.fleet_mask(name)))
        needed = max(situation.search.sizes[name][0].least_slots, at_peak)
        if not situation.forbidding and (situation.pick is None or slots > SETS_THE_SIZE * needed + 2):
            yield fleet


def _tightest_goal_s(situation: Situation, job: str) -> float:
    """The tightest goal on time that covers a class."""
    return min((t.limit for t in situation.targets if t.is_time and t.job in (None, job)), default=math.inf)


def _urgent_and_bulk(situation: Situation, fleet: FleetSpec) -> tuple[list[str], list[str]]:
    """A fleet's classes with its tightest goal, and the rest. Either is empty if all have the same."""
    goals_s = {job: _tightest_goal_s(situation, job) for job in fleet.jobs if situation.prepared.shares[job]}
    tightest = min(goals_s.values(), default=math.inf)
    urgent = [job for job, seconds in goals_s.items() if seconds == tightest]
    return urgent, [job for job in goals_s if job not in urgent]


def _why(urgent: list[str], bulk: list[str]) -> str:
    return (
        f"Today, {words.listed(urgent)} jobs wait behind {words.listed(bulk)} jobs, and that sets the size."
    )


def _ahead(situation: Situation, urgent: list[str], bulk: list[str]) -> dict[str, Any]:
    jobs = situation.scenario.job
    above = 1 + max(jobs[name].priority for name in bulk)
    return {f"job.{name}.priority": above for name in urgent if jobs[name].priority < above}


def priority(situation: Situation) -> Iterator[Series]:
    """Urgent classes are fetched first."""
    for fleet in _crowded_fleets(situation):
        urgent, bulk = _urgent_and_bulk(situation, fleet)
        if bulk and fleet.runtime.has_priorities and (changes := _ahead(situation, urgent, bulk)):
            text = f"give {words.listed(urgent)} a higher priority"
            yield [Proposal("priority", text, changes, _why(urgent, bulk))]


def cap(situation: Situation) -> Iterator[Series]:
    """Bulk classes, or each tenant, may fill only some of the slots."""
    prepared = situation.prepared
    scenario = situation.scenario
    for fleet in _crowded_fleets(situation):
        urgent, bulk = _urgent_and_bulk(situation, fleet)
        uncapped = [job for job in bulk if not scenario.job[job].max_running]
        if uncapped:
            yield [_class_cap(situation, uncapped, margin, _why(urgent, bulk)) for margin in (1.1, 1.5, 3.0)]
    yield from _cap_for_a_limit(situation)
    own_limits = [each for each in prepared.shared_ceilings if each.limit and each.limit.per == "tenant"]
    if (
        scenario.tenants
        and not scenario.tenants.max_running
        and own_limits
        and not situation.failing.meets_goal
    ):
        mix = prepared.work.mix * prepared.largest_tenant_share
        slots = float(prepared.slot_s @ mix) / max(each.load(prepared.work.mix) for each in own_limits)
        why = "One tenant's jobs can take enough slots to overrun that tenant's own limit."
        counts = dict.fromkeys(max(1, math.floor(slots * share)) for share in (0.9, 0.5))
        yield [
            _cap(situation, f"each tenant's running jobs at {count:,}", {"tenants.max_running": count}, why)
            for count in counts
        ]


def _cap(situation: Situation, what: str, changes: dict[str, int], why: str) -> Proposal:
    """A cap, with a warning if a fleet that would have to keep it has no setting for one."""
    scenario = situation.scenario
    capped = [
        job for job in scenario.job if {f"job.{job}.max_running", "tenants.max_running"} & changes.keys()
    ]
    needs_code = any(scenario.fleet_of(job).worker.runtime in WITHOUT_CAPS for job in capped)
    how = " with a semaphore in your own code, since the library has no such cap" * needs_code
    return Proposal("cap", f"cap {what}{how}", changes, why, needs_code=needs_code)


def _class_caps(situation: Situation, counts: dict[str, int], why: str) -> Proposal:
    what = words.listed(f"running {job} jobs at {count:,}" for job, count in counts.items())
    return _cap(situation, what, {f"job.{job}.max_running": count for job, count in counts.items()}, why)


def _class_cap(situation: Situation, classes: list[str], margin: float, why: str) -> Proposal:
    prepared = situation.prepared
    work = prepared.work
    counts = {}
    for job in classes:
        place = work.class_names.index(job)
        allowed_s = min(_tightest_goal_s(situation, job), situation.failing.horizon.measured_s)
        per_s = [burst.jobs[place] / max(1e-3, min(allowed_s, burst.every_s)) for burst in work.bursts]
        per_s = max(per_s, default=0.0) + work.peak_rates(situation.failing.horizon.window_s)[place]
        counts[job] = max(1, math.ceil(margin * per_s * prepared.slot_s[place]))
    return _class_caps(situation, counts, why)


def _cap_for_a_limit(situation: Situation) -> Iterator[Series]:
    """Where only some classes call a limit, a cap on those keeps them under it however many slots there are."""
    prepared = situation.prepared
    throttling = {
        miss.resource for miss in situation.seen("throttled", "failed") if not situation.failing.meets_goal
    }
    for ceiling in prepared.reachable():
        callers = [job for job, used in zip(prepared.scenario.job, ceiling.per_job, strict=True) if used]
        is_alone = len(callers) == len(prepared.scenario.job)
        if ceiling.kind != "limit" or ceiling.resource not in throttling or is_alone or situation.forbidding:
            continue
        slots = prepared.work.mix * prepared.slot_s * ceiling.jobs_per_s
        by_class = dict(zip(prepared.scenario.job, slots.tolist(), strict=True))
        why = f"Slots that the other classes need let {words.listed(callers)} jobs overrun {ceiling.label}."
        series = {}
        for share in (1.0, 0.8, 0.5):
            counts = {job: max(1, math.floor(by_class[job] * share + 1e-9)) for job in callers}
            series[tuple(counts.values())] = _class_caps(situation, counts, why)
        yield list(series.values())
        return


def own_fleet(situation: Situation) -> Iterator[Series]:
    """Bulk classes get workers of their own."""
    for fleet in _crowded_fleets(situation):
        urgent, bulk = _urgent_and_bulk(situation, fleet)
        is_small = situation.pick and situation.pick.deployment[fleet.name].instances < FEWEST_TO_SPLIT
        name = "bulk" if len(bulk) > 1 else "".join(bulk).replace(".", "_")
        if not bulk or is_small or name in situation.prepared.fleets:
            continue
        tables = situation.scenario.to_dict().get("fleet", {})
        own = {key: value for key, value in tables.get(fleet.name, {}).items() if key != "jobs"}
        changes = {
            f"fleet.{fleet.name}.jobs": [job for job in fleet.jobs if job not in bulk],
            f"fleet.{name}": own | {"jobs": bulk},
        }
        yield [
            Proposal(
                "own fleet", f"give {words.listed(bulk)} a fleet of its own", changes, _why(urgent, bulk)
            )
        ]


def batch_apart(situation: Situation) -> Iterator[Series]:
    """A batch of a class that must start promptly becomes a class of its own, behind the others."""
    scenario = situation.scenario
    if not scenario.work.arrivals or not any(_crowded_fleets(situation)):
        return
    data = scenario.to_dict()
    waits = {key: value for key, value in data.get("goal", {}).items() if key in WAIT_KEYS}
    changes: dict[str, Any] = {}
    moved: dict[str, str] = {}
    for index, batch in enumerate(scenario.work.batches):
        mixed = [name for name, share in scenario.shares.items() if share]
        job = batch.job or (mixed[0] if len(mixed) == 1 else None)
        if job is None or not any(
            t.metric.startswith("wait") and t.job in (None, job) for t in situation.targets
        ):
            continue
        if not scenario.fleet_of(job).runtime.has_priorities:
            continue
        name = f"{job.replace('.', '_')}_batch"
        table = {key: value for key, value in data["job"][job].items() if key not in ("goal", "weight")}
        lowest = min(each.priority for each in scenario.job.values())
        changes[f"job.{name}"] = table | {"share": 0, "priority": lowest - 1}
        changes[f"work.batches.{index}.job"] = name
        if table_key := scenario.fleet_of(job).table:
            changes[f"{table_key}.jobs"] = [
                *changes.get(f"{table_key}.jobs", scenario.fleet_of(job).jobs),
                name,
            ]
        moved[job] = name
    if not changes:
        return
    for key, limit in waits.items():
        changes[f"goal.{key}"] = None
        for name, job_table in scenario.job.items():
            if getattr(job_table.goal, key, None) is None:
                changes[f"job.{name}.goal.{key}"] = limit
    why = f"The batch of {words.listed(moved)} jobs sets the size, since its jobs must start as promptly as any other."
    text = "put the batch's jobs on a queue of lower priority, and leave them out of the goal on time in the queue"
    if any(scenario.job[job].max_running or scenario.job[job].pace for job in moved):
        text += ", with a second cap or pace like that of their class"
    yield [Proposal("priority", text, changes, why)]
