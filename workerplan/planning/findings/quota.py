"""Findings about rate limits: which binds, pacing against it, and retries that cannot outlast it."""

import math
from collections.abc import Iterator
from typing import Any

from workerplan import words
from workerplan.models.backoff import backoff_for, backoff_s
from workerplan.models.demand import pace_groups
from workerplan.planning.findings.finding import Case, Finding
from workerplan.planning.pacing import pace_key, paced_limit, peak_fetching, safe_pace
from workerplan.scenario import Retry

BURSTY_FROM = 4.0


def binding_limit(case: Case) -> Iterator[Finding]:
    system = case.system
    for name in case.scenario.downstream:
        limits = [c for c in system.ceilings() if c.resource == name and c.limit]
        if len(limits) < 2 or not (lowest := limits[0]).limit:
            continue
        calls_per_s = lowest.jobs_per_s * system.per_job.calls[name]
        spacing = f" (one per {words.duration(1 / calls_per_s)})" if calls_per_s < 1 else ""
        text = (
            f"Of {name}'s limits, {lowest.limit} is the lowest in the long run: "
            f"{words.rate(calls_per_s, 'calls')}{spacing}."
        )
        if lowest.limit.algorithm != "token-bucket" and lowest.limit.rate:
            text += (
                f" The first {words.number(math.floor(lowest.head_start))} jobs of each window go much faster, "
                "so drain time is a staircase in the backlog."
            )
        if lowest not in system.binding():
            text += " This work does not use it up."
        yield Finding("binding-limit", "note", text, numbers={"calls_per_s": calls_per_s})


def pacing(case: Case) -> Iterator[Finding]:
    system, scenario, instances = case.system, case.scenario, case.fleet.instances
    peak = peak_fetching(scenario, case.fleet)
    for classes in pace_groups(scenario):
        pace, ceiling = scenario.pace_of(classes[0]), paced_limit(system, classes)
        if not pace or not ceiling:
            continue
        at_rest, in_deploy = (safe_pace(system, classes, str(pace.per), count) for count in (instances, peak))
        if not at_rest or not in_deploy or pace.rate.per_s <= 1.01 * in_deploy.per_s:
            continue
        sent, most = (
            pace.rate.per_s * (count if pace.per == "instance" else 1) for count in (instances, peak)
        )
        text = (
            f"Pacing at {pace.rate} per {pace.per} lets {words.count(instances, 'instance')} start "
            f"{words.rate(sent, 'jobs', ceiling.jobs_per_s)}"
        )
        text += f", and {words.rate(most, like=ceiling.jobs_per_s)} in a deploy" if most > sent else ""
        overlap = f", or {in_deploy} as {peak} instances overlap in a deploy" if in_deploy != at_rest else ""
        yield Finding(
            "pace",
            "fault",
            f"{text}. {ceiling.label} allows {words.rate(ceiling.jobs_per_s, 'jobs')}.",
            f"Set it to {at_rest}{overlap}.",
            {pace_key(scenario, classes[0]): str(in_deploy)},
            {"fleet_per_s": sent, "safe_per_s": at_rest.per_s, "safe_in_deploy_per_s": in_deploy.per_s},
        )


def unpaced(case: Case) -> Iterator[Finding]:
    """Without pacing, only the slot count keeps calls under a limit, and a deploy or a burst defeats that."""
    system, scenario = case.system, case.scenario
    classes = list(scenario.job)
    ceiling, peak = paced_limit(system, classes), peak_fetching(scenario, case.fleet)
    if pace_groups(scenario) or not ceiling or not ceiling.limit or ceiling.limit.excess == "hold":
        return
    per = scenario.runtime.pace_per
    rate = safe_pace(system, classes, per, peak)
    able = peak * case.fleet.concurrency / max(system.per_job.slot_s, 1e-9)
    misses = {miss.cause for miss in case.prediction.misses}
    overlaps = peak > case.fleet.instances and able > ceiling.jobs_per_s
    if rate and (overlaps or misses):
        when = f"While {peak} instances overlap in a deploy, their" if overlaps else "The fleet's"
        text = (
            f"{when} slots can start {words.rate(able, 'jobs', ceiling.jobs_per_s)}, and {ceiling.label} "
            f"allows {words.rate(ceiling.jobs_per_s)}."
        )
        if able < ceiling.jobs_per_s:
            text = f"Without pacing, the slots must stay few enough never to reach {ceiling.label}."
        yield Finding(
            "unpaced",
            "fault" if misses & {"throttled", "failed"} else "risk",
            text,
            f"Pace job starts at {rate} per {per}.",
            {"worker.pace.rate": str(rate)},
            {"unpaced_per_s": able, "allowed_per_s": ceiling.jobs_per_s},
        )


def covered_s(retry: Retry | None) -> float:
    """The mean time from a first failure to the last retry."""
    policy = backoff_for(retry)
    return sum(backoff_s(policy, k, 0.5, 0.0) for k in range(policy.max_retries))


def retries(case: Case) -> Iterator[Finding]:
    scenario, queue = case.scenario, case.scenario.retry
    for name, downstream in scenario.downstream.items():
        client = downstream.retry
        cover_s = covered_s(queue) + (queue.max_retries + 1) * covered_s(client)
        can_wait = any(r and r.honour_retry_after and r.max_retries for r in (client, queue))
        waits = {
            f"{c.label} can take {{}} to admit a call again": (
                c.limit.rate.period_s
                if c.limit.algorithm != "token-bucket"
                else 1 / (c.jobs_per_s * case.system.per_job.calls[name])
            )
            for c in case.system.binding()
            if c.resource == name
            and c.limit
            and c.limit.rate
            and c.limit.excess == "reject"
            and not (can_wait and downstream.sends_retry_after)
        } | {f"{name}'s outage lasts {{}}": float(outage.lasts) for outage in downstream.outages}
        why = max(waits, key=waits.__getitem__, default=None)
        if why is None or cover_s >= waits[why] or not any(scenario.calls(name)):
            continue
        policy, key = (client, f"downstream.{name}.retry") if client else (queue, "retry")
        base_s = policy.base if 0 < policy.base < waits[why] else 1.0
        # Jitter may take half of each delay away.
        times = max(
            1,
            math.ceil(math.log2(waits[why] * (1 if policy.jitter == "none" and client else 4) / base_s + 1)),
        )
        doubling = f"double the delay from {words.duration(base_s)}, {times} times"
        changes: dict[str, Any] = {f"{key}.max_retries": times}
        if downstream.sends_retry_after and "outage" not in why:
            advice = f"Honour Retry-After, or {doubling}."
            changes = {f"{key}.honour_retry_after": True, f"{key}.max_retries": max(3, policy.max_retries)}
        else:
            advice = f"{doubling.capitalize()}."
            changes |= {
                f"{key}.backoff": "exponential",
                f"{key}.base": f"{base_s:g}s",
                f"{key}.cap": f"{2**times * base_s:g}s",
            }
        covering = (
            f"retries cover {words.duration(round(cover_s, 1))}"
            if cover_s
            else "there is no retry that waits"
        )
        before, after = why.rsplit("{}", 1)
        yield Finding(
            "retries",
            "fault" if case.prediction.mean("avoidable_failed_share") else "risk",
            f"{before}{words.duration(waits[why])}{after}, but {covering}. A job that meets it fails.",
            advice,
            changes,
            {"covered_s": cover_s, "needed_s": waits[why], "doublings": times},
        )


def bursts(case: Case) -> Iterator[Finding]:
    work, arrivals = case.system.work, case.scenario.work.arrivals
    if arrivals is None or arrivals.trace is None or work.duration_s < 120:
        return
    later = work.batches[1:]
    gaps = later["at"][1:] - later["at"][:-1]
    burstiness = float(gaps.var() / gaps.mean() ** 2)
    peak = work.busiest(60.0, weighted=True)[1] / (
        float(later["cost"].sum(dtype=float)) * 60 / work.duration_s
    )
    if burstiness > BURSTY_FROM:
        yield Finding(
            "bursts",
            "note",
            "Arrivals are bursty: their gaps have a variance over squared mean of "
            f"{words.number(burstiness)} (Poisson: 1), and "
            f"the busiest minute carries {peak:.1f}× the mean {'cost' if arrivals.cost_columns else 'jobs'}. "
            "Treating them as Poisson would undersize the fleet.",
            numbers={"burstiness": burstiness, "peak_to_mean": peak},
        )
