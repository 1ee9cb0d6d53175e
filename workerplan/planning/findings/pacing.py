"""Findings about the rate at which jobs start: a pace that passes a limit, or no pace where one is needed."""

import math
from collections.abc import Iterator

from workerplan import words
from workerplan.models.pacing import pace_words, rate_words
from workerplan.models.workload import HOUR_S
from workerplan.planning.findings.context import FleetContext
from workerplan.planning.findings.finding import Finding, fault_if
from workerplan.planning.search.needs import needed_rates
from workerplan.planning.search.pacing import (
    PaceGroup,
    allowed_per_s,
    pace_groups,
    paced_limits,
    safe_pace,
    unpaced_groups,
)
from workerplan.prediction.goals import targets
from workerplan.prediction.misses import TOO_FEW
from workerplan.prediction.overlap import peak_fetching

ROUNDING = 1.01


def too_fast(fleet: FleetContext) -> Iterator[Finding]:
    """A pace, times the instances that each keep it, starts more jobs than a limit allows."""
    for group in pace_groups(fleet.whole.prepared):
        if group.fleet.name == fleet.spec.name:
            yield from _too_fast(fleet, group)


def _too_fast(fleet: FleetContext, group: PaceGroup) -> Iterator[Finding]:
    prepared = fleet.whole.prepared
    peak = peak_fetching(fleet.scenario, fleet.spec, fleet.instances)
    at_rest = safe_pace(prepared, group, fleet.instances)
    in_deploy = safe_pace(prepared, group, peak)
    pace = fleet.scenario.job[group.classes[0]].pace or fleet.spec.worker.pace
    if not (pace and at_rest and in_deploy) or pace.rate.per_s <= ROUNDING * in_deploy.per_s:
        return
    ceiling = paced_limits(prepared, group.classes)[0]
    limit_per_s = allowed_per_s(prepared, ceiling) * float(prepared.work.mix @ prepared.mask(group.classes))
    pacers = [pacer for pacer in prepared.pacers[fleet.spec.name] if pacer.key == group.key]
    at_rest_per_s = sum(pacer.per_s(fleet.instances) for pacer in pacers)
    in_deploy_per_s = sum(pacer.per_s(peak) for pacer in pacers)
    instances = words.count(fleet.instances, "instance")
    if fleet.scaler:
        instances = f"the scaler's max of {instances}"
    text = f"Pacing at {pace_words(pace.rate, group.per)} lets {instances} start "
    text += words.rate(at_rest_per_s, "jobs", like=limit_per_s)
    advice = f"Set it to {rate_words(at_rest)}"
    is_safe_at_rest = pace.rate.per_s <= ROUNDING * at_rest.per_s
    if in_deploy != at_rest:
        text += f", and {words.rate(in_deploy_per_s, like=limit_per_s)} in a deploy"
        advice = "Set it to" if is_safe_at_rest else f"{advice}, or"
        advice += f" {rate_words(in_deploy)} as {peak:,} instances overlap in a deploy"
    yield Finding(
        "pace",
        fault_if(not is_safe_at_rest or fleet.misses("throttled", "failed")),
        f"{text}. {ceiling.label} allows {words.rate(limit_per_s, 'jobs')}.",
        f"{advice}.",
        group.set_to(in_deploy),
        {"fleet_per_s": at_rest_per_s, "safe_per_s": at_rest.per_s, "safe_in_deploy_per_s": in_deploy.per_s},
    )


def unpaced(fleet: FleetContext) -> Iterator[Finding]:
    """Without a pace, only the slot count keeps calls under a limit, and a deploy or a burst defeats that."""
    prepared = fleet.whole.prepared
    if prepared.pacers[fleet.spec.name]:
        return
    in_bursts = {job for job in fleet.classes if prepared.mask([job]) @ prepared.work.in_bursts}
    # Where a shared pace is divided among the classes, a batch would leave next to none of it to the others.
    is_apart = fleet.runtime.pace_by_class and 0 < len(in_bursts) < len(fleet.classes)
    for group in unpaced_groups(prepared, fleet.spec, shares_a_pace=not is_apart):
        if in_bursts.issuperset(group.classes) or not is_apart:
            yield from _unpaced(fleet, group)


def _unpaced(fleet: FleetContext, group: PaceGroup) -> Iterator[Finding]:
    prepared = fleet.whole.prepared
    limits = paced_limits(prepared, group.classes)
    if not limits:
        return
    ceiling = limits[0]
    # Work that keeps coming spends as much of a long quota, however it is paced.
    if not ceiling.rejects or (fleet.scenario.work.recurs and ceiling.period_s > HOUR_S):
        return
    peak = peak_fetching(fleet.scenario, fleet.spec, fleet.instances)
    rate = safe_pace(prepared, group, peak)
    if rate is None:
        return
    work = prepared.work
    own = prepared.mask(group.classes)
    limit_per_s = allowed_per_s(prepared, ceiling) * float(work.mix @ own)
    cores = fleet.spec.cores if fleet.spec.has_instances else math.inf
    able_per_s = peak * prepared.one_instance_per_s(fleet.spec.name, fleet.concurrency, cores)
    mix = work.mix * own
    for cap in prepared.ceilings(prepared.at_most(fleet.whole.prediction.deployment)):
        if cap.kind == "cap" and cap.load(mix):
            able_per_s = min(able_per_s, float(mix.sum()) / cap.load(mix))
    does_harm = fleet.misses("throttled", "failed") and fleet.is_rejected_by(ceiling.resource)
    overlaps = peak > fleet.instances and able_per_s > limit_per_s
    paced_per_s = rate.per_s * (peak if group.per == "instance" else 1)
    # A faster API lets a batch's slots take the part of a limit that other fleets' arrivals need, if its cores can.
    crowds_out = (
        prepared.has_bursts(fleet.spec.name)
        and ceiling.per_job @ (work.rates * (1 - own)) > 0
        and paced_per_s * prepared.per_job_of(fleet.spec.name).cpu_s < peak * cores
    )
    if not (overlaps or does_harm or crowds_out or fleet.misses(*TOO_FEW)):
        return
    # A pace may spread a peak that passes the limit by itself. Otherwise it must keep up with the work.
    at_peak = work.peak_rates(HOUR_S) * own
    arriving_per_s = float((work.rates * own if ceiling.load(at_peak) > 1 else at_peak).sum())
    needed_per_s = max(
        arriving_per_s, *(needed_rates(prepared, targets(fleet.scenario)) * own * work.in_bursts)
    )
    if rate.per_s * (fleet.instances if group.per == "instance" else 1) < needed_per_s:
        return
    if crowds_out:
        limit_per_s = paced_per_s
    whose = "The fleet's"
    if overlaps:
        whose = f"While {peak:,} instances overlap in a deploy, their"
    text = (
        f"{whose} slots can start {words.rate(able_per_s, 'jobs', like=limit_per_s)}, and {ceiling.label} "
        f"allows {words.rate(limit_per_s, 'jobs')}."
    )
    if able_per_s < limit_per_s:
        text = f"Job starts are not paced, so only the number of slots keeps calls under {ceiling.label}."
    if crowds_out:
        text += " If calls get faster, its batch takes what other fleets need of that limit."
    paced = "job starts" if group.classes == fleet.spec.jobs else f"the starts of {group.classes[0]}"
    yield Finding(
        "unpaced",
        fault_if(does_harm),
        text,
        f"Pace {paced} at {pace_words(rate, group.per)}.",
        group.set_to(rate),
        {"unpaced_per_s": able_per_s, "allowed_per_s": limit_per_s},
    )
