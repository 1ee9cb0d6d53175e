"""A plan: the deployment to run, and why."""

from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from workerplan.planning import reasons
from workerplan.planning.advice.advisor import RELAXATIONS, Advice
from workerplan.planning.findings import Finding, find, with_side_effects
from workerplan.planning.findings.finding import SEVERITIES
from workerplan.planning.inputs import Input, inputs
from workerplan.planning.result import SearchResult
from workerplan.planning.risks import Risk, risks
from workerplan.planning.search.candidates import Candidates
from workerplan.prediction.budget import Budget
from workerplan.prediction.prediction import Prediction, Predictions
from workerplan.prediction.variants import Evaluator, is_of
from workerplan.progress import StoppedError
from workerplan.scenario.risks import RISKS

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Plan(SearchResult):
    """A search's result, with today's deployment and the risks. Its sentences are made from its fields."""

    @cached_property
    def neighbours(self) -> Candidates:
        """All that the search has simulated, and all that views of the plan have since. The search is left as it is."""
        own = self.search.candidates
        options = Evaluator(self.closest).options
        candidates = Candidates(own.prepared, options)
        candidates.evaluations |= own.evaluations
        return candidates

    @cached_property
    def today(self) -> Prediction | None:
        """Today's deployment, if the scenario states all of it. Where a verdict would be slow, it is an estimate."""
        scenario = self.scenario
        if not scenario.states_today:
            return None
        if self.recommended and is_of(self.recommended, scenario, scenario.deployment()):
            return self.recommended
        options = replace(self.search.options, effort="full", gives_up=False, budget=Budget())
        evaluation = Evaluator(self.closest, options).evaluation(scenario, scenario.deployment())
        with suppress(StoppedError):
            if not evaluation.is_slow or options.exhaustive:
                return evaluation.prediction()
        return evaluation.prediction("thorough")

    @cached_property
    def _todays_findings(self) -> list[Finding]:
        if self.today is None or self.today is self.recommended:
            return []
        return [each for each in find(Evaluator(self.today)) if each.severity != "note"]

    @cached_property
    def stopgap(self) -> Finding | None:
        """Where today's deployment misses the goal, a fault of its own whose advice alone probably fixes that."""
        if self.today is None or self.today.meets_goal:
            return None
        evaluator = Evaluator(self.today)
        for finding in self._todays_findings:
            is_worth_trying = finding.severity == "fault" and finding.changes and finding.is_open
            evaluation = evaluator.changed(finding.changes) if is_worth_trying else None
            if evaluation and not evaluation.objections("thorough", with_margin=False):
                return finding
        return None

    @cached_property
    def all_findings(self) -> list[Finding]:
        """The plan's findings, and those of today's that it lacks or has less gravely. The worst come first."""
        if self.today is None or self.today is self.recommended:
            return self.findings
        planned = {(each.key, each.fleet): SEVERITIES.index(each.severity) for each in self.findings}
        graver = [
            each
            for each in self._todays_findings
            if SEVERITIES.index(each.severity) < planned.get((each.key, each.fleet), len(SEVERITIES))
        ]
        graver = with_side_effects(graver, Evaluator(self.today))
        merged = [*(replace(each, only_today=True) for each in graver), *self.findings]
        return sorted(merged, key=lambda each: (SEVERITIES.index(each.severity), RISKS.index(each.key)))

    def fixes(self, finding: Finding) -> bool:
        """Whether the settings to paste take a finding's advice."""
        pasted = self.to_paste.changes if self.to_paste else {}
        return bool(finding.changes) and all(
            key in pasted and pasted[key] == value for key, value in finding.changes.items()
        )

    @cached_property
    def risks(self) -> list[Risk]:
        """What could still go wrong once the plan is followed, least room first."""
        if self.pick is None:
            return []
        left = [finding for finding in self.final.findings if not self.fixes(finding)]
        return risks(self.pick, left, self.final.growth, self.final.latency_range)

    @property
    def confirmed(self) -> bool:
        """Whether there is a pick, and whole runs have confirmed it."""
        return bool(self.pick and self.pick.confirmed)

    @property
    def to_paste(self) -> Prediction | None:
        """The prediction whose scenario the pasted settings describe."""
        if self.choice is None and self.after_changes:
            return self.after_changes.to_paste
        if "settings" in self.unfinished:
            return None
        return self.advised or self.recommended

    @property
    def changes(self) -> dict[str, Any]:
        """The settings behind `after_changes`, with the size, pace and scaler that it chose."""
        return self.advice[0].changes if self.after_changes else {}

    @property
    def ways_out(self) -> list[Advice]:
        """What a limit, the goal or the search's bounds would have to be, if no deployment works."""
        return [advice for advice in self.advice if advice.kind in RELAXATIONS]

    @cached_property
    def considered(self) -> Predictions:
        """Every deployment that was simulated. Each records why it lost."""
        return Predictions(
            evaluation.so_far() for evaluation in self.search.evaluations if evaluation.has_runs
        )

    @cached_property
    def sentences(self) -> dict[str, str]:
        """The reason, by topic. `answer` comes first."""
        return reasons.sentences(self)

    @property
    def reason(self) -> str:
        """All the sentences."""
        return " ".join(self.sentences.values())

    @property
    def inputs(self) -> list[Input]:
        """What the answer rests on, and where each figure came from."""
        return inputs(self.closest.scenario)

    def __repr__(self) -> str:
        return self.reason

    def frame(self) -> "pd.DataFrame":
        """A row for each deployment that was simulated."""
        return self.considered.frame()

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return self._own_values() | {
            "today": _plain(self.today),
            "findings_today": [asdict(each) for each in self.all_findings if each.only_today],
            "stopgap": asdict(self.stopgap) if self.stopgap else None,
            "risks": [asdict(risk) for risk in self.risks],
        }

    def _own_values(self) -> dict[str, Any]:
        choice = self.choice
        return {
            "recommended": _plain(self.recommended),
            "confirmed": self.confirmed,
            "reason": self.reason,
            "safe_slots": list(choice.safe_slots) if choice and choice.safe_slots else None,
            "safe_ranges": {name: asdict(safe) for name, safe in choice.ranges.items()} if choice else {},
            "latency_range": asdict(self.latency_range) if self.latency_range else None,
            "growth": asdict(self.growth) if self.growth else None,
            "growth_by_fleet": {name: asdict(edge) for name, edge in self.growth_by_fleet.items()},
            "limit_to_growth": asdict(self.limit_to_growth) if self.limit_to_growth else None,
            "next_limits": [asdict(limit) for limit in self.next_limits],
            "bound_fleets": list(choice.bound_fleets) if choice else [],
            "narrow_goals": [{"metric": miss.metric, "job": miss.job} for miss in choice.narrow_goals]
            if choice
            else [],
            "fixed": _plain(self.fixed),
            "safe_max": {name: asdict(safe) if safe else None for name, safe in self.safe_max.items()},
            "redundant": _plain(self.redundant),
            "closest": None if choice else self.closest.to_dict(),
            "changes": self.changes,
            "after_changes": self.after_changes._own_values() if self.after_changes else None,
            "advice": [advice.to_dict() for advice in self.advice],
            "unfinished": self.unfinished,
            "ways_out": [advice.to_dict() for advice in self.ways_out],
            "findings": [asdict(finding) for finding in self.findings],
            "inputs": [asdict(each) for each in self.inputs],
            "considered": [_summary(prediction) for prediction in self.considered],
        }


def _plain(result: Prediction | None) -> dict[str, Any] | None:
    return result.to_dict() if result else None


def _summary(prediction: Prediction) -> dict[str, Any]:
    sizes = dict.fromkeys(fleet.spec.size.name for fleet in prediction.fleets.values())
    return {
        "fleet": str(prediction.fleet),
        "size": "; ".join(sizes),
        "cost": prediction.cost,
        "changes": prediction.changes,
        "why_not": prediction.why_not or None,
    }
