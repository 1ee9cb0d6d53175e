"""What a review asks for beyond the figures: what to set, and whether the pick has been run for real."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

from workerplan import words
from workerplan.analysis.changes import Changes
from workerplan.analysis.evidence import as_list
from workerplan.analysis.result import Result
from workerplan.analysis.subject import Subject, planned, prediction_of, this, today
from workerplan.experiments.verification import Verification
from workerplan.experiments.verifying import fingerprint, recorded
from workerplan.files import PathLike
from workerplan.planning.findings import Finding, find, mend, merged_changes
from workerplan.planning.findings.finding import SEVERITIES
from workerplan.planning.plans import Plan
from workerplan.planning.search import Search
from workerplan.planning.side_effects import with_side_effects
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.runs import Run

RUN_FOLDERS = ("runs", "out/runs", "notebooks/out/runs")
"""Where the command line and the notebooks put their runs, unless they are told otherwise."""
_ONLY_TODAY: WeakKeyDictionary[Search, list[Finding]] = WeakKeyDictionary()


@dataclass(frozen=True, repr=False)
class Advice(Result):
    """The settings at fault, and what to paste once they are mended."""

    findings: list[Finding]
    subject: Plan | Prediction
    """Whose settings are to be pasted."""
    only_today: list[Finding] = field(default_factory=list)
    """The faults and risks of today's deployment that `findings` lacks."""

    def rows(self) -> list[dict[str, Any]]:
        return [
            asdict(finding) | {"only_today": finding in self.only_today}
            for finding in (*self.only_today, *self.findings)
        ]


def mends(prediction: Prediction) -> Changes:
    """The changes to the library's and the host's settings that the findings for this deployment ask for."""
    return merged_changes(mend(prediction))


def findings_only_today(plan: Plan, current: Prediction | None) -> list[Finding]:
    """The faults and risks that `check` finds today, and that the plan's own findings lack or rate lower."""
    if current is None:
        return []

    def is_covered(finding: Finding) -> bool:
        as_grave = SEVERITIES[: SEVERITIES.index(finding.severity) + 1]
        return any(
            (each.key, each.fleet) == (finding.key, finding.fleet) and each.severity in as_grave
            for each in plan.findings
        )

    if plan.search not in _ONLY_TODAY:
        found = [
            finding for finding in find(current) if finding.severity != "note" and not is_covered(finding)
        ]
        _ONLY_TODAY[plan.search] = with_side_effects(
            found, current, SimulationOptions(current.seed, gives_up=True)
        )
    return _ONLY_TODAY[plan.search]


def advice(subject: Subject) -> Advice:
    """The findings and the settings to paste, for a plan or for any fleet."""
    subject = planned(subject)
    only_today = []
    if isinstance(subject, Plan):
        findings = subject.findings
        only_today = findings_only_today(subject, today(subject))
    else:
        findings = find(subject)
    to_do = _to_do(findings, subject)
    verdict = (
        f"{words.count(len(to_do), 'change')} would make it safer." if to_do else "No setting is at fault."
    )
    if not only_today:
        return Advice(verdict, " ".join(to_do), findings, subject)
    counts = Counter(finding.severity for finding in only_today)
    found = words.listed(words.count(count, severity) for severity, count in counts.items())
    details = _to_do(only_today, subject)
    if isinstance(subject, Plan) and subject.pick:
        details.append("Or move to the pick, which needs none of that.")
    if to_do:
        details += [f"The plan asks for {words.count(len(to_do), 'change')} too.", *to_do]
    return Advice(f"Today’s deployment has {found}.", " ".join(details), findings, subject, only_today)


def _to_do(findings: list[Finding], subject: Plan | Prediction) -> list[str]:
    return [
        advice_words(finding, subject)
        for finding in findings
        if finding.advice and finding.severity != "note"
    ]


def advice_words(finding: Finding, subject: Plan | Prediction) -> str:
    """A finding's advice, with its fleet if there are several."""
    if finding.fleet and len(subject.scenario.fleets) > 1:
        return f"{finding.fleet}: {finding.advice}"
    return finding.advice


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
