"""Findings about what an autoscaler cannot see, and about how late or how often it moves."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workerplan import words
from workerplan.models.backoff import mean_delays_s
from workerplan.models.workload import HOUR_S
from workerplan.planning.findings.context import FleetContext, SystemContext
from workerplan.planning.findings.finding import Finding, Severity, fault_if
from workerplan.planning.findings.visibility import prefetched_per_slot
from workerplan.prediction.misses import TOO_FEW
from workerplan.prediction.safe_max import calculated_bounds
from workerplan.prediction.stranding import is_woken, retries_outlast_fleet, strands_retries
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Autoscale
from workerplan.scenario.scalers import DEFAULT_TARGETS
from workerplan.scenario.units import write_duration

CALM_CYCLE_S = 20 * 60
"""A fleet flaps if it grows and shrinks more often than this, and its load does not."""
COMFORTABLE_LOAD = 0.85
"""A first try at a higher `min` leaves this much of the slots and cores in use at the peak."""
LEAST_REVERSALS = 4
SLOWER_JOBS = 1.25
"""A slow downstream can easily make jobs this many times as long."""


def unsafe_max(fleet: FleetContext) -> Iterator[Finding]:
    """The scaler would answer a rate limit by adding instances. Paces and pools have findings of their own."""
    scaler, prepared, prediction = fleet.spec.worker.autoscale, fleet.whole.prepared, fleet.whole.prediction
    miss = next((m for m in prediction.misses if m.cause == "max" and fleet.spec.name in m.fleets), None)
    if scaler is None or miss is None:
        return
    safe = int(miss.limit or 0)
    bounds = calculated_bounds(prepared, prediction.deployment, fleet.spec.name)
    own = [each for each in bounds if each.kind != "pool" and each.resource == miss.resource]
    # A pace that arithmetic allows has no finding of its own, even where calls bunch behind it.
    if own and all(each.kind == "pace" and each.instances < fleet.instances for each in own):
        return
    label = own[0].label if own else f"{miss.resource}'s limit"
    advice = "Even one instance is too many at this concurrency. Lower the concurrency, or pace job starts."
    changes = {}
    if safe:
        advice = f"Set {'min and ' * (scaler.min > safe)}max to {safe:,}."
        changes = fleet.scaler_changes(max=safe, min=min(scaler.min, safe))
        if (fleet.spec.worker.instances or 0) > safe:
            advice += " Start from no more than that."
            changes[fleet.spec.key("worker.instances")] = safe
    yield Finding(
        "max",
        "fault",
        f"A full queue takes {scaler.rule.label} to its max of {fleet.instances:,}, whose slots outrun "
        f"{label}. Rejected jobs keep the queue full, so it stays there.",
        advice,
        changes,
        {"max": fleet.instances, "safe_max": safe},
    )


def prefetch(fleet: FleetContext) -> Iterator[Finding]:
    """Workers take jobs off the queue long before they start them, and the scaler reads only the queue."""
    scaler = fleet.scaler
    if scaler is None or scaler.watches != "queue" or scaler.counts_running:
        return
    if fleet.runtime.refetch_after and not fleet.runtime.refetches_on_ack:
        return  # with no job to spare, such a worker would stand idle
    per_slot = prefetched_per_slot(fleet)
    hidden = per_slot * fleet.concurrency
    hidden_s = per_slot * fleet.job_times.mean_s
    is_late = hidden_s > fleet.promptness_s
    if hidden < scaler.aim and not is_late:
        return
    severity: Severity = "note"
    if is_late or hidden_s > scaler.rule.every_s:
        severity = fault_if(is_late and fleet.misses("slow"))
    # Under late acknowledgement, the one job that a slot may hold is the one that it runs.
    advice = "Fetch a job only when a slot is free."
    changes: dict[str, Any] = {fleet.spec.key("runtime.prefetch"): 1}
    if fleet.runtime.ack == "early":
        advice = "Fetch a job only when a slot is free, which needs late acknowledgement."
        changes[fleet.spec.key("runtime.ack")] = "late"
    yield Finding(
        "prefetch",
        severity,
        f"Each instance prefetches {words.count(hidden, 'job')}, or {words.duration(hidden_s)} of work, that "
        f"{scaler.rule.label} cannot see. Its target of {words.number(scaler.aim)} is reached only when "
        f"{words.number(hidden + scaler.aim)} are waiting for each instance.",
        advice,
        changes,
        {"hidden_jobs": hidden, "hidden_s": hidden_s},
    )


def running_jobs(fleet: FleetContext) -> Iterator[Finding]:
    """Jobs wait behind running ones that the scaler does not count. It is shown by counting them."""
    scaler = fleet.scaler
    if scaler is None or scaler.watches != "queue" or scaler.counts_running or not fleet.misses("slow"):
        return
    changes = fleet.scaler_changes(counts_running=True)
    evaluation = fleet.whole.evaluator.changed(changes)
    if evaluation and not evaluation.objections("firm", with_margin=False, fleet=fleet.spec.name):
        yield Finding(
            "running-jobs",
            "fault",
            f"{words.capitalised(scaler.rule.label)} counts only the jobs that wait, so it takes an instance whose "
            "slots are all busy to have room for them.",
            "Have the scaler count running jobs too (counts_running).",
            changes,
        )


def cpu_metric(fleet: FleetContext) -> Iterator[Finding]:
    """An instance whose slots are all busy uses too little CPU to make the scaler add another."""
    scaler = fleet.scaler
    if scaler is None or scaler.watches != "cpu":
        return
    prepared, name = fleet.whole.prepared, fleet.spec.name
    cores_wanted = prepared.one_instance_per_s(name, fleet.concurrency) * prepared.per_job_of(name).cpu_s
    full_share = min(cores_wanted, fleet.spec.cores) / fleet.spec.size.cpus
    scales_out_above = scaler.aim * (1 + scaler.rule.tolerance_up)
    # Slower calls leave the same slots less CPU to use.
    stuck_at = cores_wanted / fleet.spec.size.cpus / scales_out_above
    is_stuck = full_share <= scales_out_above
    if stuck_at > SLOWER_JOBS and not is_stuck:
        return
    condition = "" if is_stuck else f"if jobs take {words.percent(stuck_at - 1)} longer, "
    advice, changes = _better_metric(fleet, scaler, full_share)
    yield Finding(
        "cpu-metric",
        fault_if(is_stuck, otherwise="note"),
        f"With every slot busy, an instance uses {words.percent(full_share)} of its CPU. The target is "
        f"{words.percent(scaler.aim)}, so {condition}{scaler.rule.label} adds no instance however long the queue "
        "grows.",
        advice,
        changes,
        {"full_cpu_share": full_share, "target": scaler.aim},
    )


def _better_metric(fleet: FleetContext, scaler: Autoscale, full_share: float) -> tuple[str, dict[str, Any]]:
    if "queue" in scaler.rule.metrics:
        advice = f"Scale on the queue, with a target of {words.count(fleet.concurrency, 'job')}."
        return advice, fleet.scaler_changes(metric="queue", target=fleet.concurrency)
    if percent := math.floor(100 * full_share * DEFAULT_TARGETS["cpu"]):
        return f"Set the target to {percent}%.", fleet.scaler_changes(target=f"{percent}%")
    advice = f"No target is low enough, so run a fixed fleet: set min to {fleet.instances:,}."
    return advice, fleet.scaler_changes(min=fleet.instances)


def cold_start(fleet: FleetContext) -> Iterator[Finding]:
    """A job that finds no instance waits for a poll and a boot, which take longer than the goal."""
    scaler = fleet.scaler
    if scaler is None or scaler.min > 0:
        return
    poll_s = scaler.rule.zero_poll_s or 0.0
    boot_s = fleet.host.boot
    if poll_s + boot_s <= fleet.promptness_s:
        return
    yield Finding(
        "cold-start",
        fault_if(fleet.misses("slow"), otherwise="note"),
        f"At zero instances, a job waits up to {words.duration(poll_s)} for a poll and then "
        f"{words.duration(boot_s)} for a boot. That is {words.duration(poll_s / 2 + boot_s)} on average and "
        f"{words.duration(poll_s + boot_s)} at most, against a goal of {words.duration(fleet.promptness_s)}.",
        "Set min to 1.",
        fleet.scaler_changes(min=1),
        {"mean_s": poll_s / 2 + boot_s, "longest_s": poll_s + boot_s, "goal_s": fleet.promptness_s},
    )


def stranded_retries(fleet: FleetContext) -> Iterator[Finding]:
    """A delayed retry is not in the queue, and at zero instances nothing moves it there."""
    scaler = fleet.scaler
    if scaler is None or not retries_outlast_fleet(fleet.whole.prepared, fleet.spec):
        return
    covered_s = sum(mean_delays_s(fleet.spec.retry))
    cooldown_s = scaler.rule.scale_down_after_s
    otherwise: Severity = "note" if is_woken(fleet.scenario) else "risk"
    yield Finding(
        "stranded-retries",
        fault_if(strands_retries(fleet.whole.prepared, fleet.spec), otherwise),
        f"Retries go on for {words.duration(covered_s)}, and {scaler.rule.label} removes the last instance once the "
        f"queue has been empty for {words.duration(cooldown_s)}. Only a live worker moves a due retry to the queue, "
        "so it then waits until a new job wakes the fleet.",
        "Set min to 1.",
        fleet.scaler_changes(min=1),
        {"covered_s": covered_s, "cooldown_s": cooldown_s},
    )


def scaling_lag(fleet: FleetContext) -> Iterator[Finding]:
    """The goal is missed, and an instance that the scaler adds comes too late to help."""
    scaler = fleet.scaler
    if scaler is None or not fleet.misses("slow"):
        return
    notice_s = scaler.rule.every_s + scaler.rule.scale_up_after_s
    lag_s = notice_s + fleet.host.boot
    peak = round(fleet.mean("instances_peak") or 0)
    if lag_s <= fleet.promptness_s or peak <= max(1, scaler.min):
        return
    counts = _higher_minimums(fleet, scaler)
    least = next((count for count in counts[:-1] if _keeps_up(fleet, count)), peak)
    yield Finding(
        "scaling-lag",
        "fault",
        f"When load rises, {scaler.rule.label} takes up to {words.duration(notice_s)} to act, and an instance "
        f"{words.duration(fleet.host.boot)} to boot. That is longer than the goal of "
        f"{words.duration(fleet.promptness_s)}.",
        f"Keep the instances for the peak running: set min to {least:,}.",
        fleet.scaler_changes(min=least),
        {"lag_s": lag_s, "goal_s": fleet.promptness_s, "instances_peak": peak},
    )


def _higher_minimums(fleet: FleetContext, scaler: Autoscale) -> list[int]:
    """What the peak load needs, and what the scaler ran on average and at most. One that lags overshoots by far."""
    prepared = fleet.whole.prepared
    rates = prepared.work.peak_rates(HOUR_S) * prepared.fleet_mask(fleet.spec.name)
    full = max(
        float(rates @ prepared.slot_s) / fleet.concurrency, float(rates @ prepared.cpu_s) / fleet.spec.cores
    )
    counts = [full / COMFORTABLE_LOAD, fleet.mean("instances_mean") or 0, fleet.mean("instances_peak") or 0]
    return sorted({math.ceil(count) for count in counts if scaler.min < math.ceil(count) <= fleet.instances})


def _keeps_up(fleet: FleetContext, least: int) -> bool:
    evaluation = fleet.whole.evaluator.changed(fleet.scaler_changes(min=least))
    if evaluation is None:
        return False
    return not any(miss.cause in TOO_FEW for miss in evaluation.objections("firm", fleet=fleet.spec.name))


def flapping(fleet: FleetContext) -> Iterator[Finding]:
    """The scaler removes instances that it soon has to add again.

    Every cure keeps instances for longer. A plan picks the cheapest policy that meets the goal, so it takes none,
    and the finding gives the price of one that was simulated.
    """
    scaler = fleet.scaler
    if scaler is None or not _flaps(fleet):
        return
    per_h = fleet.mean("scalings_per_h") or 0.0
    finding = Finding(
        "flapping",
        "risk" if fleet.misses("slow", "failed", "lost") else "note",
        f"At times, the fleet grows and shrinks again every {words.duration(2 * HOUR_S / per_h)}, which its "
        f"load does not. Once it has caught up, {scaler.rule.label} removes the instances that let it keep up.",
        numbers={"reversals_per_h": per_h},
    )
    for advice, changes in _cures(fleet, scaler):
        if calmed := _calmed(fleet, changes):
            price, numbers = _price(fleet, calmed)
            advice += f" That stops it, {price}. The settings to paste leave it out."
            finding = replace(finding, advice=advice, changes=changes, numbers=finding.numbers | numbers)
            break
    yield finding


def _flaps(fleet: FleetContext, spare_per_h: float = 1.0) -> bool:
    """Each cycle has two reversals. `spare_per_h` more allow for where the run happens to end."""
    work = fleet.whole.prepared.work
    per_h = fleet.mean("scalings_per_h") or 0.0
    run_s = max(work.duration_s, fleet.mean("drain_s") or 0.0)
    shortest_cycle_s = min([CALM_CYCLE_S, *work.periods_s])
    return per_h > 2 * HOUR_S / shortest_cycle_s + spare_per_h and per_h * run_s / HOUR_S >= LEAST_REVERSALS


def _cures(fleet: FleetContext, scaler: Autoscale) -> Iterator[tuple[str, dict[str, Any]]]:
    """From the mildest to one that leaves the scaler nothing to do."""
    if scaler.rule.sets_scale_down_after and scaler.rule.scale_down_after_s < CALM_CYCLE_S:
        advice = f"Wait {words.duration(CALM_CYCLE_S)} before scaling in."
        yield advice, fleet.scaler_changes(scale_down_after=write_duration(CALM_CYCLE_S))
    for count in _higher_minimums(fleet, scaler):
        yield f"Set min to {count:,}.", fleet.scaler_changes(min=count)


def _calmed(fleet: FleetContext, changes: dict[str, Any]) -> FleetContext | None:
    """The fleet as it runs with these changes, unless it still flaps or they make it miss the goal."""
    evaluation = fleet.whole.evaluator.changed(changes)
    if evaluation is None:
        return None
    prediction, prepared = evaluation.prediction("thorough"), evaluation.prepared
    if not evaluation.has_runs or (fleet.whole.prediction.meets_goal and not prediction.meets_goal):
        return None
    after = FleetContext(SystemContext(prepared, Evaluator(prediction)), prepared.fleets[fleet.spec.name])
    # It gets half the allowance, so that it is calm at another seed too.
    return None if _flaps(after, spare_per_h=0.5) else after


def _price(before: FleetContext, after: FleetContext) -> tuple[str, dict[str, float]]:
    """What a change adds to the bill, in words and as figures."""
    extra = round((after.mean("instances_billed") or 0.0) - (before.mean("instances_billed") or 0.0), 2)
    numbers = {"extra_instances": extra}
    amount = f"{words.count(extra, 'instance')} more on average"
    if each := before.spec.size.cost_per_month:
        numbers["extra_cost_per_month"] = round(extra * each, 2)
        amount = f"{words.money(extra * each)} a month more"
    if extra <= 0:
        amount = "no more than it costs now"
    return f"for {amount}", numbers
