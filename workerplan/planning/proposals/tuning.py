"""Proposals that change a setting: what the findings advise, or a pace."""

from collections.abc import Iterator

from workerplan.planning.advice import Proposal
from workerplan.planning.findings import mend, merged_changes
from workerplan.planning.pacing import PaceGroup, safe_pace
from workerplan.planning.proposals.situation import Ladder, Situation


def together(first: Proposal, second: Proposal) -> Proposal:
    """Two changes as one."""
    why = f"{second.why} {first.why}".strip()
    return Proposal(second.kind, f"{second.text}, and {first.text}", first.changes | second.changes, why)


def settings(situation: Situation) -> Iterator[Ladder]:
    """The findings' own advice: for each fault alone, then for all the faults, and then for the risks too."""
    if situation.forbidding or situation.failing.meets_goal:
        return
    findings = mend(situation.failing)
    faults = [finding for finding in findings if finding.severity == "fault"]
    ladder = {}
    for chosen in filter(None, [*([fault] for fault in faults), faults, findings]):
        steps = [finding.advice.removesuffix(".") for finding in chosen]
        text = "; ".join(step[:1].lower() + step[1:] for step in steps)
        ladder[text] = Proposal(
            "settings", text, merged_changes(chosen), " ".join(each.text for each in chosen)
        )
    if ladder:
        yield list(ladder.values())


def pace(situation: Situation) -> Iterator[Ladder]:
    """Without a pace, only the slot count keeps calls under a limit. The search then chooses the rate."""
    prepared = situation.prepared
    is_throttled = situation.seen("throttled", "failed", "max")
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
