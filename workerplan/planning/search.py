"""The cheapest deployment that meets the goal: fixed counts, then safe ranges and autoscalers, each confirmed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from workerplan.models.prepared import PreparedScenario
from workerplan.planning.candidates import Candidates, Setup, Setups
from workerplan.planning.needs import forbidding, longest_job_s
from workerplan.planning.pacing import pace_groups, paced_limits
from workerplan.planning.policies import PolicySearch
from workerplan.planning.ranges import RangeSearch, SafeRange
from workerplan.planning.sizes import size_options
from workerplan.planning.system_search import SystemSearch
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.misses import TOO_FEW
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.risks import loses_jobs_at_any_size

MOST_RESTARTS = 8
"""A pick that fails its confirmation is remembered as failing, and the search starts again."""
ROOM = 1.15
"""A pick that failed only its confirmation missed narrowly. This many times its instances is well clear of that."""
PACE_HEADROOMS = (1.0, 0.9, 0.75, 0.5)
"""A pace at the limit itself is tried first. Slower ones leave room for bursts of calls."""


@dataclass(frozen=True)
class Choice:
    """A deployment that has been confirmed, and the safe range of each of its fleets."""

    prediction: Prediction
    ranges: dict[str, SafeRange] = field(default_factory=dict)
    """An autoscaled fleet has none."""
    fixed: Prediction | None = None
    """Where the scenario has a scaler, the cheapest deployment without one."""

    @property
    def safe_slots(self) -> tuple[int, int] | None:
        """The safe range in slots, if there is one fleet at a fixed count."""
        if len(self.prediction.deployment) > 1 or not self.ranges:
            return None
        return next(iter(self.ranges.values())).slots


class Search:
    """One scenario's search. Every deployment that it has simulated is in `evaluations`.

    `steering` is the most effort for a close call on the way. The pick is confirmed in full, whatever that is.
    """

    def __init__(
        self, prepared: PreparedScenario, options: SimulationOptions, steering: Effort = "search"
    ) -> None:
        self.prepared = prepared
        self.options = options
        self.steering: Effort = steering
        self.is_finished = True
        """False if `cheapest` spent its budget, so that a cheaper deployment, or any, may have been missed."""
        self.candidates = Candidates(prepared, options, PACE_HEADROOMS[0], steering)
        self.forbidding = forbidding(prepared, self.candidates.targets)
        drains = [target for target in self.candidates.targets if target.metric == "drain_s"]
        longest_s = {target: longest_job_s(prepared, target) for target in drains}
        self.outlasted = {target: seconds for target, seconds in longest_s.items() if seconds > target.limit}
        """Each deadline that a single job can outlast, and how long that job takes."""
        self.loses_jobs = loses_jobs_at_any_size(prepared, self.candidates.targets)
        self.sizes = {name: size_options(self.candidates, name) for name in prepared.fleets}
        self.system = SystemSearch(self.candidates, self.sizes)
        self._earlier: list[Evaluation] = []

    @property
    def evaluations(self) -> list[Evaluation]:
        """In the order in which they were first tried."""
        return [*self._earlier, *self.candidates.evaluations.values()]

    def cheapest(self, with_ranges: bool = True, under: float | None = None) -> Choice | None:
        """The pick. Without ranges it is found sooner, and is nearer to an edge. It must cost at most `under`."""
        if self.forbidding or self.outlasted or self.loses_jobs:
            return None
        choice = self._confirmed(1, with_ranges, under)
        for headroom in PACE_HEADROOMS[1:]:
            if choice or not (self._slower_pace_may_help() and self.options.budget.allows_more()):
                break
            self._earlier = self.evaluations
            self.candidates = Candidates(self.prepared, self.options, headroom, self.steering)
            self.system = SystemSearch(self.candidates, self.sizes)
            choice = self._confirmed(1, with_ranges, under)
        self.is_finished = not self.options.budget.ran_out
        return choice

    def redundant(self) -> Prediction | None:
        """After `cheapest`, the cheapest deployment with two or more instances in every fleet."""
        choice = self._confirmed(2, with_ranges=False, under=None)
        return choice.prediction if choice else None

    def _slower_pace_may_help(self) -> bool:
        if not any(paced_limits(self.prepared, group.classes) for group in pace_groups(self.prepared)):
            return False
        for evaluation in self.candidates.evaluations.values():
            misses = [
                miss
                for case in evaluation.cases.values()
                for miss in case.verdict.misses + case.verdict.doubts
            ]
            if any(miss.resource for miss in misses) and all(miss.cause not in TOO_FEW for miss in misses):
                return True
        return False

    def _confirmed(self, min_instances: int, with_ranges: bool, under: float | None) -> Choice | None:
        scaled = self.prepared.scaled_fleets
        unscaled = None
        for setups in self._attempts(min_instances, None if scaled else under):
            ranges = self._centre(setups) if with_ranges else {}
            fixed = self.candidates.confirm(
                setups, "search" if scaled else "full", with_ranges and not scaled
            )
            if fixed is None:
                continue
            self.system.chosen = self.system.chosen or dict(setups)
            if not scaled:
                return Choice(fixed, ranges)
            with_policies = self._with_policies(setups, ranges, scaled)
            if prediction := self.candidates.confirm(with_policies, "full", with_ranges):
                of_fixed = {name: safe for name, safe in ranges.items() if not with_policies[name].policy}
                return Choice(prediction, of_fixed, fixed)
            # The fault may lie with the fixed fleet that the policies started from. If not, that is an answer too.
            if fixed := self.candidates.confirm(setups, "full", steady_intervals=False):
                unscaled = Choice(fixed, ranges, fixed)
        return unscaled

    def _with_policies(self, fixed: Setups, ranges: dict[str, SafeRange], scaled: list[str]) -> Setups:
        setups = dict(fixed)
        for name in scaled:
            policy = PolicySearch(
                self.system.of_fleet(name, setups), setups[name], ranges.get(name)
            ).cheapest()
            setups[name] = policy or setups[name]
        return setups

    def _attempts(self, min_instances: int, under: float | None) -> Iterator[dict[str, Setup]]:
        """Fixed deployments to confirm. The next is asked for only if the last has failed."""
        budget = self.options.budget
        failed = None
        for restart in range(MOST_RESTARTS):
            setups = self.system.cheapest(min_instances, under) if budget.allows_more() else None
            if setups is None:
                break
            yield setups
            failed = setups
            if restart > 0:
                self._rule_out(failed)
        was_cut_short = budget.ran_out or setups is not None
        if failed and was_cut_short and under is None and (larger := self._with_room(failed)):
            yield larger

    def _rule_out(self, setups: Setups) -> None:
        """Where a second pick fails its confirmation, its neighbours will too, so the search moves to other counts."""
        for miss in self.candidates.evaluation(setups).objections(self.options.effort):
            for name in miss.fleets:
                cores = self.system.of_fleet(name, setups).size_of(setups[name]).spec.cores
                for option in self.sizes[name]:
                    if option.spec.cores == cores:
                        option.ruled_out.add(setups[name].instances)

    def _with_room(self, failed: Setups) -> dict[str, Setup] | None:
        """A pick that turned out too slow, on clearly more instances. That is a better answer than none."""
        misses = self.candidates.evaluation(failed).objections(self.options.effort)
        larger = dict(failed)
        for name in {name for miss in misses if miss.cause in TOO_FEW for name in miss.fleets}:
            most = self.system.of_fleet(name, failed).size_of(failed[name]).max_instances
            larger[name] = replace(
                failed[name], instances=min(most, math.ceil(ROOM * failed[name].instances))
            )
        return larger if larger != failed and self.system.passes(larger) else None

    def _centre(self, setups: dict[str, Setup]) -> dict[str, SafeRange]:
        """Move each fleet to the middle of its safe range."""
        ranges = {}
        for name in setups:
            search = RangeSearch(self.system.of_fleet(name, dict(setups)))
            ranges[name] = search.safe_range(setups[name])
            setups[name] = search.middle_of(ranges[name], setups[name])
        return ranges

    def closest(self) -> Prediction:
        """The deployment that came nearest to the goal. It gets full effort only if it seems to meet it."""
        evaluation = self._closest()
        prediction = evaluation.prediction(self.options.at_most("search"))
        return evaluation.prediction() if prediction.meets_goal else prediction

    def _closest(self) -> Evaluation:
        """Harm counts as further from the goal than being slow."""
        simulated = [evaluation for evaluation in self.evaluations if evaluation.cases]
        if self.evaluations and not simulated:  # each broke a rule, and the smallest does least harm
            return min(self.evaluations, key=lambda each: (each.deployment.instances, each.deployment.slots))
        if not simulated:
            return self.candidates.evaluation(self._within_limits())

        def distance(evaluation: Evaluation) -> tuple[float, ...]:
            prediction = evaluation.so_far()
            causes = [miss.cause for miss in prediction.misses if miss.drill is None]
            harms = any(cause not in TOO_FEW for cause in causes)
            strain = round(min(prediction.strain, 1e3), 2) if causes else 0
            return bool(causes), harms, len(set(causes)), not prediction.stable, strain, prediction.cost

        return min(simulated, key=distance)

    def _within_limits(self) -> dict[str, Setup]:
        """The first guess, slowed to stay under whatever forbids the goal."""
        setups = self.system.first_guess()
        for name, setup in setups.items():
            mix = self.prepared.work.mix * self.prepared.fleet_mask(name)
            load = max((ceiling.load(mix) for ceiling in self.forbidding), default=0.0)
            slots = setup.slots
            if load:
                slots = max(1, min(slots, int(0.9 * float(self.prepared.slot_s @ mix) / load)))
            instances = min(setup.instances, -(-slots // setup.concurrency))
            setups[name] = Setup(setup.size, instances, max(1, slots // instances))
        return setups
