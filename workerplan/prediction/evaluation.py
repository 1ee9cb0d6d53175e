"""One deployment, judged by its rules, as it is, and through each drill."""

from collections.abc import Iterator
from functools import cached_property

from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.describing import describe
from workerplan.prediction.drills import drills
from workerplan.prediction.goals import targets
from workerplan.prediction.misses import Miss
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.preparing import require_max
from workerplan.prediction.replicating import Case
from workerplan.prediction.rules import broken_rules
from workerplan.prediction.verdict import Verdict
from workerplan.scenario import Deployment, Scenario


class Evaluation:
    """Nothing is simulated until it is needed, and replications are kept, so asking again costs only the rest."""

    def __init__(
        self, prepared: PreparedScenario, deployment: Deployment, options: SimulationOptions
    ) -> None:
        require_max(prepared)
        self.prepared = prepared
        self.deployment = deployment
        self.options = options
        self.targets = targets(prepared.scenario)
        self.broken_rules = broken_rules(prepared, deployment)
        self.cases: dict[str | None, Case] = {}

    @cached_property
    def drills(self) -> dict[str, Scenario]:
        """The scenario with each disturbance that its goal must survive."""
        return drills(self.prepared, self.deployment)

    def case(self, drill: str | None = None) -> Case:
        """The replications of the scenario as it is, or of one drill."""
        if not self.cases:
            self.options.budget.check()
        if drill not in self.cases:
            prepared = self.prepared if drill is None else self.prepared.with_settings(self.drills[drill])
            self.cases[drill] = Case(prepared, self.deployment, self.targets, self.options, drill)
        return self.cases[drill]

    @property
    def simulated_misses(self) -> list[Miss]:
        """Those that the runs so far have shown. `broken_rules` has the others."""
        return [miss for case in self.cases.values() for miss in case.verdict.misses]

    def finish_runs(self) -> None:
        """Make again, in full, any runs that were given up."""
        for case in self.cases.values():
            case.finish_runs()

    def look_for_tails(self, fleet: str | None) -> None:
        """Make what cheap runs would show that a figure which passes so far has a tail past its limit."""
        for case in self.cases.values():
            case.look_for_tails(fleet)

    def objections(
        self,
        effort: Effort,
        with_margin: bool = True,
        fleet: str | None = None,
        with_drills: bool = True,
        least_runs: int = 0,
    ) -> list[Miss]:
        """The first reasons found why this deployment will not do. It stops simulating as soon as it has one.

        `with_margin` also objects to what is met too narrowly for a pick. With `fleet`, only what bears on that
        fleet counts. A pass has `least_runs`, if they are cheap.
        """
        names: list[str | None] = [None, *self.drills] if with_drills else [None]
        for misses in self._misses_in_turn(names, effort, with_margin, fleet, least_runs):
            relevant = [miss for miss in misses if fleet is None or fleet in miss.fleets]
            if relevant:
                return relevant
        return []

    def _misses_in_turn(
        self, names: list[str | None], effort: Effort, with_margin: bool, fleet: str | None, least_runs: int
    ) -> Iterator[list[Miss]]:
        yield self.broken_rules
        # A first look at every case is cheap, and a clear miss in one spares a close call in another.
        for name in names:
            case = self.case(name)
            if case.verdict.is_clear(len(case.outcomes), fleet):
                yield case.verdict.misses
        for name in names:
            case = self.case(name)
            case.decide(effort, fleet, with_margin, least_runs)
            yield case.verdict.misses
            if with_margin:
                yield case.verdict.doubts

    def prediction(self, effort: Effort | None = None, steady_intervals: bool = True) -> Prediction:
        """The whole prediction, with every drill. At full effort, it goes on past a clear verdict for its intervals."""
        effort = effort or self.options.effort
        for name in [None, *self.drills]:
            self._conclude(name, effort, steady_intervals)
        return self.so_far()

    def as_pick(self, effort: Effort, steady_intervals: bool, least_runs: int = 0) -> Prediction | None:
        """The whole prediction, if it has the margin of a pick. It stops simulating as soon as it has not."""
        for name in [None, *self.drills]:
            verdict = self._conclude(name, effort, steady_intervals, for_a_pick=True, least_runs=least_runs)
            if self.broken_rules or verdict.misses or verdict.doubts:
                return None
        return self.so_far()

    def _conclude(
        self,
        drill: str | None,
        effort: Effort,
        steady_intervals: bool,
        for_a_pick: bool = False,
        least_runs: int = 0,
    ) -> Verdict:
        case = self.case(drill)
        if effort in ("quick", "firm"):
            case.decide(effort)
            return case.verdict
        if effort == "full" and steady_intervals:
            case.steady()
        # A drill has all the ordinary run's bad luck too, so it takes as many runs to rule that out.
        if drill:
            least_runs = max(least_runs, self.case().runs_needed)
        case.confirm(effort, least_runs, for_a_pick)
        return case.verdict

    def so_far(self) -> Prediction:
        """The prediction from what has been simulated. Drills that were not needed are left out."""
        self.case()
        return describe(self.cases, self.broken_rules)
