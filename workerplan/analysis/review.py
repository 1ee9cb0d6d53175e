"""What a review asks for beyond the figures: what to set, and whether the pick has been run for real."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

from workerplan import words
from workerplan.analysis.evidence.replay import as_list
from workerplan.analysis.result import Result
from workerplan.analysis.subject import Subject, planned, prediction_of, this
from workerplan.experiments.verification import Verification
from workerplan.experiments.verifying import fingerprint, recorded
from workerplan.files import PathLike
from workerplan.planning.findings import Finding, find, fixes, merged_changes
from workerplan.planning.plans import Plan
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.variants import Evaluator
from workerplan.runs import Run
from workerplan.scenario.changes import Changes

RUN_FOLDERS = ("runs", "out/runs", "notebooks/out/runs")
"""Where the command line and the notebooks put their runs, unless they are told otherwise."""


@dataclass(frozen=True, repr=False)
class Advice(Result):
    """The settings at fault, and what to paste once they are corrected."""

    findings: list[Finding]
    subject: Plan | Prediction
    """Whose settings are to be pasted."""

    def rows(self) -> list[dict[str, Any]]:
        return list(map(asdict, self.findings))


def fixing_changes(prediction: Prediction) -> Changes:
    """The changes to the library's and the host's settings that the findings for this deployment ask for."""
    return merged_changes(fixes(prediction))


def advice(subject: Subject) -> Advice:
    """The findings and the settings to paste, for a plan or for any fleet."""
    subject = planned(subject)
    findings = subject.all_findings if isinstance(subject, Plan) else find(Evaluator(subject))
    to_do = list(dict.fromkeys(_to_do(each, subject) for each in findings if each.advice and each.is_open))
    verdict = (
        f"{words.count(len(to_do), 'change')} would make it safer." if to_do else "No setting is at fault."
    )
    return Advice(verdict, " ".join(to_do), findings, subject)


def _to_do(finding: Finding, subject: Plan | Prediction) -> str:
    text = finding.advice
    if isinstance(subject, Plan) and subject.pick and all(text != each.advice for each in subject.findings):
        text = f"Until you move to the pick: {words.uncapitalised(text)}"
    return f"{finding.fleet}: {text}" if finding.fleet and len(subject.scenario.fleets) > 1 else text


@dataclass(frozen=True, repr=False)
class Verifications(Result):
    """The real runs of a scenario, and what they say of the pick."""

    state: Literal["verified", "contradicted", "not verified", "no pick"]
    each: Sequence[Verification]

    def __iter__(self) -> Iterator[Verification]:
        return iter(self.each)

    def rows(self) -> list[dict[str, Any]]:
        return [{"fleet": str(v.fleet), "verdict": v.verdict, "reason": v.reason} for v in self.each]


def verifications(plan: Plan, *folders: PathLike | Sequence[PathLike] | None) -> Verifications:
    """The runs that `verify` has made of this plan's scenario, and what they say of the pick.

    They are looked for in `folders`, and wherever the command line or a notebook puts them by default: here, in
    the folder above, and beside the scenario.
    """
    scenarios = [each.scenario for each in (plan, prediction_of(plan), plan.to_paste) if each]
    made = [
        each for folder in _places(plan, folders) for each in recorded(scenarios, folder, plan.closest.seed)
    ]
    return standing(plan, sorted(made, key=_made_at))


def _places(plan: Plan, folders: Sequence[PathLike | Sequence[PathLike] | None]) -> list[Path]:
    places = []
    for given in filter(None, folders):
        places += [Path(each) for each in as_list(given) if not isinstance(each, Run)]
    roots = [Path(), Path("..")]
    if plan.scenario.file:
        roots.append(plan.scenario.file.parent)
    places += [root / folder for root in roots for folder in RUN_FOLDERS]
    if plan.scenario.fit:
        places += map(Path, plan.scenario.fit.runs)
    above_runs = (place.parent if (place / "run.toml").is_file() else place for place in places)
    return list(dict.fromkeys(place.resolve() for place in above_runs))


def _made_at(verification: Verification) -> float:
    return float(verification.run.attempts.started_at.min())


def standing(plan: Plan, made: Sequence[Verification]) -> Verifications:
    """Only a run of the pick itself, in the pick's own scenario, counts: the latest that tells."""
    pick = plan.pick
    if pick is None:
        return Verifications("There is no pick to verify.", "", "no pick", made)
    fleet = this(pick)
    fingerprints = {fingerprint(each.scenario) for each in (pick, plan.to_paste) if each}
    own = [each for each in made if each.fleet == pick.fleet and each.run.info.verifies in fingerprints]
    telling = [each for each in own if each.verdict != "not exercised"]
    if not own:
        return Verifications("The pick has not been verified by a real run.", "", "not verified", made)
    if not telling:
        return Verifications(
            f"A real run of {fleet} did not settle it.", own[-1].reason, "not verified", made
        )
    if telling[-1].verdict == "contradicted":
        return Verifications(
            "A real run contradicted the prediction.", telling[-1].reason, "contradicted", made
        )
    finding = f"A real run of a sample against the mock confirmed the prediction for {fleet}."
    detail = ""
    if earlier := sum(each.verdict == "contradicted" for each in telling):
        detail = f"{words.count(earlier, 'earlier run')} contradicted it."
    return Verifications(finding, detail, "verified", made)
