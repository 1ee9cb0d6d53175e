"""The cheapest deployment that meets the goal. Estimates propose one, and whole runs confirm it or correct them."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from workerplan import progress
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.search.candidates import MODEL_ERROR, Candidates, Setup, Setups, deployment_of
from workerplan.planning.search.fleets import WORTH_SAVING, SystemSearch
from workerplan.planning.search.needs import forbidding, longest_job_s
from workerplan.planning.search.ranges import RangeSearch, SafeRange
from workerplan.planning.search.scalers import with_policies
from workerplan.planning.search.sizes import size_options
from workerplan.prediction.correction import Correction
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.misses import TOO_FEW, Miss
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.rare_failures import loses_jobs_at_any_size

MOST_PROPOSALS = 10
"""By then, rejections have ruled out several times the first proposal's slots."""


@dataclass(frozen=True)
class Choice:
    """A deployment, and the safe range of each of its fleets. It is confirmed, unless the search was stopped."""

    prediction: Prediction
    setups: Setups
    ranges: dict[str, SafeRange] = field(default_factory=dict)
    """An autoscaled fleet has none."""
    fixed: Prediction | None = None
    """Where the scenario has a scaler, the cheapest deployment without one."""
    bound_fleets: tuple[str, ...] = ()
    """Those that would probably need fewer instances if the search went to a higher concurrency."""
    narrow_goals: tuple[Miss, ...] = ()
    """Those that it meets without a margin, because twice the instances do no better."""

    @property
    def safe_slots(self) -> tuple[int, int] | None:
        """The safe range in slots, if there is one fleet at a fixed count."""
        if len(self.prediction.deployment) > 1 or not self.ranges:
            return None
        return next(iter(self.ranges.values())).slots


class Search:
    """One scenario's search. Every deployment that it has tried is in `evaluations`."""

    def __init__(
        self,
        prepared: PreparedScenario,
        options: SimulationOptions,
        steering: Effort = "firm",
        is_the_answer: bool = False,
    ) -> None:
        self.prepared = prepared
        self.is_the_answer = is_the_answer
        """If so, it takes no estimate's word that there is no fleet."""
        self.steering = options.at_most(steering)
        self.options = options = replace(options, correction=Correction())
        self.is_finished = True
        """False if it was stopped or gave up, so that a cheaper deployment, or any, may have been missed."""
        self.candidates = Candidates(prepared, options)
        self.forbidding = forbidding(prepared, self.candidates.targets)
        longest_s = {target: longest_job_s(prepared, target) for target in self.candidates.targets}
        self.outlasted = {target: seconds for target, seconds in longest_s.items() if seconds > target.limit}
        """Each goal that the jobs outlast with nothing in their way, and how long they take."""
        self.sizes = {name: size_options(self.candidates, name) for name in prepared.fleets}
        most = {name: max(each.max_instances for each in sizes) for name, sizes in self.sizes.items()}
        self.loses_jobs = loses_jobs_at_any_size(prepared, self.candidates.targets, most)
        self.system = SystemSearch(self.candidates, self.sizes)

    @property
    def evaluations(self) -> list[Evaluation]:
        """In the order in which they were first tried."""
        return list(self.candidates.evaluations.values())

    def cheapest(
        self, with_ranges: bool = True, under: float | None = None, aloud: bool = False
    ) -> Choice | None:
        """The pick, for at most `under`. Without ranges it is nearer to an edge. `aloud` announces a first estimate."""
        if self.forbidding or self.outlasted or self.loses_jobs:
            return None
        return self._confirmed(1, with_ranges, under, aloud)

    def adopt(self, other: Choice) -> Choice | None:
        """What another search picked, if whole runs confirm it for this scenario too."""
        with suppress(progress.StoppedError):
            if prediction := self.candidates.confirm(other.setups):
                return Choice(prediction, other.setups)
        return None

    def with_checked_ranges(self, choice: Choice) -> Choice:
        """The safe ranges again, now that the pick's runs have corrected the estimates."""
        ranges = {}
        with suppress(progress.StoppedError):
            for name in choice.ranges:
                setup = choice.setups[name]
                search = RangeSearch(
                    self.candidates,
                    self.system.size_of(name, setup),
                    choice.setups,
                    narrow_goals=choice.narrow_goals,
                )
                ranges[name] = search.safe_range(setup)
        return replace(choice, ranges=choice.ranges | ranges)

    def redundant(self) -> Prediction | None:
        """After `cheapest`, the cheapest deployment with two or more instances in every fleet."""
        choice = self._confirmed(2, with_ranges=False, under=None)
        return choice.prediction if choice else None

    def _confirmed(
        self, min_instances: int, with_ranges: bool, under: float | None, aloud: bool = False
    ) -> Choice | None:
        candidates = self.candidates
        fixed_under = (
            None if self.prepared.scaled_fleets else under
        )  # a scaler costs less than its fixed fleet
        candidates.effort = "model"
        self._announce(self.system.first_guess() if aloud else None)
        latest: Setups | None = self.system.cheapest(min_instances, fixed_under)
        self._announce(latest if aloud and latest != self.system.first_guess() else None)
        candidates.effort = self.steering
        best: Choice | None = None
        confirmed: Setups | None = None
        unscaled: Choice | None = None  # fixed counts that have passed, while no policy for them has
        try:
            for attempt in range(MOST_PROPOSALS):
                if attempt and self.is_the_answer:
                    self.options.budget.renew()
                if unscaled is None:
                    estimated = self._by_estimate(min_instances, fixed_under, confirmed)
                    fixed = estimated or (self._by_runs(min_instances, confirmed) if under is None else None)
                    if fixed is None:
                        return best
                    fixed = self.system.with_stated_paces(fixed)
                    ranges = self._ranges(fixed, is_by_runs=estimated is None) if with_ranges else {}
                assert fixed
                # Once fixed counts have been rejected, scalers are planned only around counts that pass.
                if candidates.rejected_counts and not candidates.confirm(fixed):
                    continue
                latest = with_policies(self.system, fixed, ranges, best.setups if best else {})
                latest = self.system.with_stated_paces(latest)
                if under is not None and round(candidates.evaluation(latest).mean_cost, 2) > round(under, 2):
                    return best
                if prediction := candidates.confirm(latest):
                    confirmed, unscaled = fixed, None
                    if best is None or prediction.cost <= best.prediction.cost:
                        best = self._choice(prediction, latest, fixed, ranges)
                    if self.options.effort != "full":
                        return best
                elif attempt and latest != fixed and (prediction := candidates.confirm(fixed)):
                    unscaled = self._choice(prediction, fixed, fixed, ranges)
            self.is_finished = best is not None
        except progress.StoppedError:
            self.is_finished = False
            if latest and not (best or unscaled):
                estimate = candidates.evaluation(latest).so_far("firm")
                return None if estimate.misses else Choice(estimate, latest)
        return best or unscaled

    def _by_estimate(
        self, min_instances: int, under: float | None, confirmed: Setups | None
    ) -> dict[str, Setup] | None:
        """The cheapest setups that pass by estimate, if they save enough against those that are confirmed."""
        if under is None and self.candidates.estimates_mislead:
            return None
        fixed = self.system.cheapest(min_instances, under)
        if fixed and confirmed:
            cost, to_beat = (self.candidates.evaluation(each).fixed_cost for each in (fixed, confirmed))
            return fixed if cost < to_beat * (1 - WORTH_SAVING) else None
        return fixed

    def _by_runs(self, min_instances: int, confirmed: Setups | None) -> dict[str, Setup] | None:
        """The same search with runs of each candidate, for what estimates have rejected wrongly."""
        is_a_relaxation = self.steering == "quick"
        if self.options.effort != "full" or (is_a_relaxation and not self.candidates.estimates_mislead):
            return None
        candidates = self.candidates
        if not self.options.budget.is_overdrawn:
            candidates.forget_guesses()
        candidates.lacks_runs = any(each.nearly for each in candidates.rejections)
        candidates.is_near_an_edge |= not confirmed
        error = math.inf if self.is_the_answer and not confirmed else MODEL_ERROR
        self.system.objections = partial(candidates.second_opinion, effort="full", model_error=error)
        try:
            if confirmed:
                cheaper = self.system.shrunk(confirmed, min_instances, by_much=True)
                return None if cheaper == confirmed else cheaper
            return self.system.cheapest(min_instances, None)
        finally:
            self.is_finished &= not (self.is_the_answer and candidates.lacks_runs)
            self.system.objections = candidates.objections

    def _announce(self, setups: Setups | None) -> None:
        if setups and progress.estimate_listeners and self.candidates.evaluation(setups).is_slow:
            fixed = ", at fixed counts" * bool(self.prepared.scaled_fleets)
            progress.announce_estimate(f"run {deployment_of(setups)}{fixed}.")

    def _choice(
        self, pick: Prediction, setups: Setups, fixed: Setups, ranges: dict[str, SafeRange]
    ) -> Choice:
        unscaled = None
        if self.prepared.scaled_fleets:
            unscaled = pick if setups == fixed else self.candidates.evaluation(fixed).prediction("firm")
        bound = [
            name
            for name, safe in ranges.items()
            if self.system.size_of(name, fixed[name]).is_bound_by_the_search(safe.instances, safe.slots[0])
        ]
        of_fixed = {name: safe for name, safe in ranges.items() if not setups[name].policy}
        narrow = {
            (miss.metric, miss.job): miss for miss in self.candidates.evaluation(setups).verdict().narrow
        }
        return Choice(pick, dict(setups), of_fixed, unscaled, tuple(bound), tuple(narrow.values()))

    def _ranges(self, setups: dict[str, Setup], is_by_runs: bool) -> dict[str, SafeRange]:
        """Each fleet's safe range. Its setup is moved to the middle, unless whole runs have chosen it."""
        ranges = {}
        self.candidates.effort = "thorough" if is_by_runs else self.steering
        for name in setups:
            search = self.system.ranges(name, setups)
            safe = search.safe_range(setups[name])
            if not is_by_runs:
                setups[name] = search.middle_of(safe, setups[name])
            ranges[name] = replace(safe, most=max(safe.most, setups[name].concurrency))
        self.candidates.effort = self.steering
        return ranges

    def closest(self) -> Prediction:
        """The deployment that came nearest to the goal. It gets a verdict unless it seems to miss."""
        evaluation = self._closest()
        prediction = evaluation.prediction("thorough" if self.is_the_answer else "firm")
        with suppress(progress.StoppedError):
            return evaluation.prediction() if prediction.meets_goal or prediction.too_close else prediction
        return prediction

    def _closest(self) -> Evaluation:
        """Harm counts as further from the goal than being slow."""
        judged = [each for each in self.evaluations if each.was_judged]
        judged = [each for each in judged if each.has_runs] or judged
        if self.evaluations and not judged:  # each broke a rule, and the smallest does least harm
            return min(self.evaluations, key=lambda each: (each.deployment.instances, each.deployment.slots))
        if not judged:
            return self.candidates.evaluation(self._within_limits())

        def distance(evaluation: Evaluation) -> tuple[float, ...]:
            verdict = evaluation.verdict()
            causes = {miss.cause for miss in evaluation.broken_rules + verdict.misses if miss.drill is None}
            strain = round(min(max(row.strain for row in verdict.rows), 1e3), 2) if causes else 0
            is_unstable = "unstable" in causes
            return (
                bool(causes),
                bool(causes.difference(TOO_FEW)),
                len(causes),
                is_unstable,
                strain,
                evaluation.fixed_cost,
            )

        return min(judged, key=distance)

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
