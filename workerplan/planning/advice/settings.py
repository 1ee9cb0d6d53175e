"""Proposals that change a setting: what the findings advise, a pace, or what a scaler counts."""

from collections.abc import Iterator
from typing import Any

from workerplan import words
from workerplan.planning.advice.advisor import Proposal
from workerplan.planning.advice.situation import Series, Situation
from workerplan.planning.findings import Finding, fixes, merged_changes
from workerplan.planning.search.candidates import deployment_of
from workerplan.planning.search.pacing import guarding_paces, pace_groups, safe_pace, unpaced_groups
from workerplan.prediction.goals import own_classes
from workerplan.scenario.changes import scaler_changes
from workerplan.scenario.runtimes import WITHOUT_PACE


def from_findings(situation: Situation) -> Iterator[Series]:
    """The findings' own advice: for each fault alone, then for all the faults, and then for the risks too."""
    if situation.forbidding and not situation.loses_jobs:
        return
    findings = fixes(situation.failing)
    if situation.failing.meets_goal:  # they are all pasted, and a scaler may then get by with less
        if findings and any(fleet.autoscale for fleet in situation.failing.fleets.values()):
            yield [
                Proposal(
                    "settings",
                    "paste the settings and then give the scaler other values",
                    merged_changes(findings),
                )
            ]
        return
    faults = [finding for finding in findings if finding.severity == "fault"]
    series = {}
    for chosen in filter(None, [*([fault] for fault in faults), faults, findings]):
        text = "; ".join(_step(situation, finding) for finding in chosen)
        series[text] = Proposal(
            "settings", text, merged_changes(chosen), " ".join(each.text for each in chosen)
        )
    if series:
        yield list(series.values())


def _step(situation: Situation, finding: Finding) -> str:
    """A finding's advice as a clause, which names its fleet if there are several."""
    clause = words.uncapitalised(finding.advice).removesuffix(".")
    if finding.fleet and situation.scenario.fleet_tables:
        return f"in the {finding.fleet} fleet, {clause}"
    return clause


def pace(situation: Situation) -> Iterator[Series]:
    """Without a pace, only the slot count keeps calls under a limit. The search then chooses the rate."""
    prepared = situation.prepared
    is_throttled = situation.seen("throttled", "failed", "max")
    wants_scaler = any(
        f.worker.autoscale and not situation.failing.fleets[n].autoscale for n, f in prepared.fleets.items()
    )
    if situation.forbidding or not (wants_scaler or (is_throttled and not situation.failing.meets_goal)):
        return
    why = "Without a pace, only the number of slots keeps calls under a rate limit."
    series: list[Proposal] = []
    # Only Celery can be set to pace each class apart. Elsewhere that is left to the user's code, so it comes last.
    for shares_a_pace in (True, False):
        changes: dict[str, str] = {}
        needs_code = False
        for fleet in prepared.fleets.values():
            for group in unpaced_groups(prepared, fleet, shares_a_pace and not fleet.runtime.pace_by_class):
                if rate := safe_pace(prepared, group, 1):
                    changes |= group.set_to(rate)
                    needs_code |= fleet.worker.runtime in WITHOUT_PACE
        if changes and all(changes != earlier.changes for earlier in series):
            how = " in your own code, since the library has no limiter" * needs_code
            series.append(Proposal("pace", f"pace job starts{how}", changes, why, needs_code=needs_code))
    if series:
        yield series


def count_running_jobs(situation: Situation) -> Iterator[Series]:
    """A scaler that sees only the queue scales in whenever it has caught up, so it needs spare instances or a queue."""
    prepared = situation.prepared
    changes: dict[str, Any] = {}
    for fleet in prepared.fleets.values():
        scaler = fleet.worker.autoscale
        if scaler is None or scaler.watches != "queue" or scaler.counts_running:
            continue
        if any(
            target.metric.startswith(("wait", "finish"))
            and set(fleet.jobs) & set(own_classes(prepared.scenario, target))
            for target in situation.targets
        ):
            changes |= scaler_changes(prepared.scenario, fleet, {"counts_running": True})
    if changes and not situation.forbidding:
        why = "A scaler that counts only the jobs that wait takes a busy instance to have room for them."
        yield [Proposal("settings", "have the scaler count running jobs too (counts_running)", changes, why)]


def no_pace(situation: Situation) -> Iterator[Series]:
    """Few enough slots also keep calls under a limit, and any class can use what another leaves."""
    prepared, pick = situation.prepared, situation.pick
    groups = pace_groups(prepared)
    if situation.forbidding or not guarding_paces(prepared):
        return
    if pick and pick.instances <= deployment_of(situation.search.system.first_guess()).instances + 1:
        return
    changes = dict.fromkeys(group.key.removesuffix(".rate") for group in groups)
    why = "A pace that is divided among instances and classes leaves some of a rate limit unused."
    yield [Proposal("pace", "remove the pace", changes, why)]
