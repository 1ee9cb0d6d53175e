"""What a review asks for beyond the figures: what to set, and whether the pick has been run for real."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from workerplan import words
from workerplan.analysis.base import Result, Subject, focus, planned
from workerplan.experiments.verifying import Verification, fingerprint, recorded
from workerplan.files import PathLike
from workerplan.planning.findings import Finding, find
from workerplan.planning.plans import Plan
from workerplan.prediction.prediction import Prediction


@dataclass(frozen=True, repr=False)
class Advice(Result):
    findings: list[Finding]
    subject: Plan | Prediction

    def rows(self) -> list[dict[str, Any]]:
        return [asdict(finding) for finding in self.findings]


def advice(subject: Subject) -> Advice:
    """The findings and the settings to paste, for a plan or for any fleet."""
    subject = planned(subject, None)
    if isinstance(subject, Plan):
        found = subject.findings
    else:
        found = find(subject)
    to_do = [finding.advice for finding in found if finding.advice and finding.severity != "note"]
    finding = (
        f"{words.count(len(to_do), 'change')} would make it safer." if to_do else "No setting is at fault."
    )
    return Advice(finding, " ".join(to_do), found, subject)


@dataclass(frozen=True, repr=False)
class Verifications(Result):
    state: Literal["verified", "contradicted", "not verified", "no pick"]
    each: Sequence[Verification]

    def __iter__(self) -> Iterator[Verification]:
        return iter(self.each)

    def rows(self) -> list[dict[str, Any]]:
        return [{"fleet": str(v.fleet), "verdict": v.verdict, "reason": v.reason} for v in self.each]


def verifications(plan: Plan, folder: PathLike = "runs") -> Verifications:
    """The runs that `verify` has made of this plan's scenario, and what they say of the pick."""
    return standing(plan, recorded([plan.scenario, focus(plan).scenario], folder, plan.closest.seed))


def standing(plan: Plan, made: Sequence[Verification]) -> Verifications:
    """Only a run of the pick itself, in the pick's own scenario, counts: the latest that tells."""
    if (pick := plan.pick) is None:
        return Verifications("There is no pick to verify.", "", "no pick", made)
    wanted = (pick.fleet, fingerprint(pick.scenario))
    own = [v for v in made if (v.fleet, v.run.info.verifies) == wanted]
    telling = [v for v in own if v.verdict != "not exercised"]
    if not own:
        return Verifications("The pick has not been verified by a real run.", "", "not verified", made)
    if not telling:
        return Verifications(
            f"A real run of {pick.fleet} did not settle it.", own[-1].reason, "not verified", made
        )
    if telling[-1].verdict == "contradicted":
        return Verifications(
            "A real run contradicted the prediction.", telling[-1].reason, "contradicted", made
        )
    earlier = sum(v.verdict == "contradicted" for v in telling)
    caveat = f"{words.count(earlier, 'earlier run')} contradicted it." if earlier else ""
    finding = f"A real run of a sample against the mock confirmed the prediction for {pick.fleet}."
    return Verifications(finding, caveat, "verified", made)
