"""Proposals that change a setting: what the findings advise, a pace, a job's parallel calls, or a timeout."""

import math
from collections.abc import Iterator

from workerplan import words
from workerplan.models.demand import overrun, share_above
from workerplan.planning.advice import Proposal
from workerplan.planning.findings import mend, merged_changes
from workerplan.planning.pacing import PaceGroup, safe_pace
from workerplan.planning.proposals.situation import Ladder, Situation
from workerplan.planning.rounding import round_duration
from workerplan.prediction.risks import NEGLIGIBLE

A_DAY_S = 86_400


def together(first: Proposal, second: Proposal) -> Proposal:
    """Two changes as one."""
    why = f"{second.why} {first.why}".strip()
    return Proposal(second.kind, f"{second.text}, and {first.text}", first.changes | second.changes, why)


def settings(situation: Situation) -> Iterator[Ladder]:
    """The findings' own advice: first for the faults, then for the risks too."""
    if situation.forbidding or situation.failing.meets_goal:
        return
    findings = mend(situation.failing)
    faults = [finding for finding in findings if finding.severity == "fault"]
    ladder = []
    for chosen in (faults, findings)[not faults : 1 + (len(findings) > len(faults))]:
        steps = [finding.advice.removesuffix(".") for finding in chosen]
        text = "; ".join(step[:1].lower() + step[1:] for step in steps)
        ladder.append(
            Proposal("settings", text, merged_changes(chosen), " ".join(each.text for each in chosen))
        )
    if ladder:
        yield ladder


def pace(situation: Situation) -> Iterator[Ladder]:
    """Without a pace, only the slot count keeps calls under a limit. The search then chooses the rate."""
    prepared = situation.prepared
    is_throttled = situation.has_seen("throttled", "failed", "max")
    wants_scaler = any(
        f.worker.autoscale and not situation.failing.fleets[n].autoscale for n, f in prepared.fleets.items()
    )
    if situation.forbidding or not (wants_scaler or (is_throttled and not situation.failing.meets_goal)):
        return
    changes = {}
    for fleet in prepared.fleets.values():
        unpaced = [job for job in fleet.jobs if not (fleet.worker.pace or situation.scenario.job[job].pace)]
        per = fleet.runtime.pace_per
        rates = {job: safe_pace(prepared, PaceGroup("", fleet, (job,), per), 1) for job in unpaced}
        if len(unpaced) == 1 == len(fleet.jobs) and rates[unpaced[0]]:
            changes[fleet.key("worker.pace.rate")] = str(rates[unpaced[0]])
        else:
            changes |= {f"job.{job}.pace.rate": str(rate) for job, rate in rates.items() if rate}
    if changes:
        why = "Without a pace, only the number of slots keeps calls under a rate limit."
        yield [Proposal("pace", "pace job starts", changes, why)]


def parallel(situation: Situation) -> Iterator[Ladder]:
    """A job whose own parallel calls overrun a downstream fails even on one slot."""
    if situation.forbidding or not any(
        miss.cause in ("throttled", "failed") for miss in situation.failing.misses
    ):
        return
    scenario = situation.scenario
    fitting: dict[str, int] = {}
    reasons = []
    for name, job in scenario.job.items():
        for index, step in enumerate(job.steps):
            most = _calls_at_once(situation, name, index)
            if step.parallel > max(1, most / 2):
                fitting[f"job.{name}.steps.{index}.parallel"] = max(
                    1, min(step.parallel - 1, math.floor(most))
                )
                reasons.append(f"One {name} job makes {step.parallel} calls to {step.call} at once.")
    ladder = {}
    for divisor in (1, 2, math.inf) if fitting else ():
        changes = {key: max(1, int(count / divisor)) for key, count in fitting.items()}
        counts = words.listed(map(str, dict.fromkeys(changes.values())))
        ladder[counts] = Proposal(
            "parallel", f"lower a job's parallel calls to {counts}", changes, " ".join(reasons)
        )
    yield list(ladder.values())


def _calls_at_once(situation: Situation, job: str, index: int) -> float:
    """The most calls of one step that a downstream can have open, with no other job calling it."""
    step = situation.scenario.job[job].steps[index]
    if step.call is None or step.latency is None:
        return math.inf
    downstream = situation.scenario.downstream[step.call]
    latency_s = max(step.latency.average, 1e-9)
    most = [math.inf]
    for limit in downstream.limits:
        cost = sum(step.cost_of(meter).average for meter in limit.meters) or 1.0
        most += [limit.capacity(cost) / cost, limit.per_s / cost * latency_s]
    patience_s = downstream.pool_timeout or downstream.timeout
    if patience_s and (connections := downstream.pool or downstream.usable_connections):
        most.append(connections * max(1.0, patience_s / latency_s))
    return min(most)


def timeouts(situation: Situation) -> Iterator[Ladder]:
    """A timeout that is shorter than the work fails jobs on any fleet."""
    if not any(miss.cause in ("failed", "slow", "unstable") for miss in situation.failing.misses):
        return
    prepared = situation.prepared
    scenario = situation.scenario
    work = prepared.work
    jobs = max(1.0, work.rates.sum() * A_DAY_S + work.one_off_jobs.sum() if work.endless else work.jobs)
    rare = max(1e-12, NEGLIGIBLE / jobs, (scenario.goal.max_failed or 0.0) / 10)
    needed_s: dict[str, float] = {}
    reasons = []
    for _, step in scenario.calls():
        timeout_s = scenario.downstream[str(step.call)].timeout
        if timeout_s and step.latency and (share := share_above(step.latency, timeout_s)) * step.times > rare:
            key = f"downstream.{step.call}.timeout"
            longest_s = float(step.latency.quantile(1 - max(1e-12, rare / max(1.0, step.times))))
            needed_s[key] = max(needed_s.get(key, 0.0), longest_s)
            reasons.append(
                f"{step.call}'s timeout of {words.duration(timeout_s)} ends {words.percent(share)} of calls."
            )
    for place, (name, job) in enumerate(scenario.job.items()):
        fleet = prepared.fleets[prepared.fleet_names[name]]
        durations = prepared.class_durations[place]
        timeout_s = fleet.runtime.job_timeout
        if timeout_s and (share := overrun(job, durations, timeout_s)[0]) > rare:
            longest_s = timeout_s
            while overrun(job, durations, longest_s)[0] > rare:
                longest_s *= 1.25
            key = fleet.key("runtime.job_timeout")
            needed_s[key] = max(needed_s.get(key, 0.0), longest_s)
            reasons.append(
                f"The job timeout of {words.duration(timeout_s)} ends {words.percent(share)} of {name} jobs."
            )
    ladder = []
    for margin in (1.1, 3.0) if needed_s else ():
        changes = {key: round_duration(margin * seconds) for key, seconds in needed_s.items()}
        text = f"raise the timeout to {words.listed(dict.fromkeys(changes.values()))}"
        ladder.append(Proposal("timeout", text, changes, " ".join(dict.fromkeys(reasons))))
    yield ladder
