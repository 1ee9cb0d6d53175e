"""The concurrencies at which a fleet meets the goal on its chosen instances, and the one among them to set."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from typing import Literal

from workerplan.models.bisection import RUNS_AT_AN_EDGE, Check, places_that_hold
from workerplan.models.ceilings import Ceiling
from workerplan.models.intervals import TIME_ALLOWANCE
from workerplan.planning.search.candidates import Candidates, Setup, Setups
from workerplan.planning.search.sizes import SizeOption
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.misses import Miss
from workerplan.prediction.prediction import Prediction
from workerplan.scenario.distributions import Floats

HEADROOM = 1.5
"""A pick has at most this many times the least concurrency that works. More would only cost memory."""
COMFORTABLE_MEMORY = 0.8


@dataclass(frozen=True)
class SafeRange:
    """The concurrencies at which one fleet meets the goal, on its chosen instances."""

    instances: int
    least: int
    most: int
    top: Literal["fails", "wasted", "memory", "open"]
    """What lies past `most`: the goal is missed, slots would mostly wait, memory is full, or the search ended."""
    floor_slots: int
    """What rate × duration asks for."""
    below: tuple[int, str] | None = None
    """The next lower concurrency that was tried, and why it will not do."""
    above: tuple[int, str] | None = None
    waits_for: str | None = None
    """Where more slots would be wasted, what they would wait for."""

    @property
    def slots(self) -> tuple[int, int]:
        """The same range, as slots over all instances."""
        return self.least * self.instances, self.most * self.instances


class RangeSearch:
    """Looks outward from a setup that works, while the other fleets keep theirs."""

    def __init__(
        self,
        candidates: Candidates,
        option: SizeOption,
        setups: Setups,
        alone: bool = False,
        narrow_goals: tuple[Miss, ...] | None = None,
    ) -> None:
        self.is_confirmed = narrow_goals is not None
        """A pick comes with its `narrow_goals`. The range then holds it, and runs check its ends."""
        self._needs_margin = not narrow_goals
        self.candidates = candidates
        self.option = option
        self.name = option.name
        self.setups = setups
        self._scope = option.name if alone else None

    def evaluation(self, setup: Setup) -> Evaluation:
        """That of the deployment with this setup for the fleet."""
        return self.candidates.evaluation({**self.setups, self.name: setup})

    def objections(self, setup: Setup, least_runs: int = 0) -> list[Miss]:
        """Why a setup will probably not do."""
        setups = {**self.setups, self.name: setup}
        broken = self.evaluation(setup).broken_rules if self._scope is None else []
        return broken or self.candidates.objections(setups, self.name, least_runs)

    def least_concurrency(self, good: Setup) -> Setup:
        """The setup at the lowest concurrency that clearly works."""
        lower = [
            value for value in reversed(self.option.concurrencies(good.instances)) if value < good.concurrency
        ]
        holding = self._holding(good, lower, 0)
        return replace(good, concurrency=lower[holding - 1]) if holding else good

    def _holding(self, good: Setup, concurrencies: list[int], guess: int) -> int:
        """How many of these concurrencies, which lead away from a good one, clearly work."""

        def fails(place: int, check: Check) -> bool:
            setup = replace(good, concurrency=concurrencies[place])
            if self.is_confirmed and check != "estimate":
                return bool(
                    self.evaluation(setup).objections_at_an_edge(check, self._needs_margin, self.name)
                )
            return bool(self.objections(setup, RUNS_AT_AN_EDGE * (check != "estimate")))

        stride = max(1, min(good.concurrency, 50) // 10)
        is_hurried = not self.is_confirmed or self.candidates.options.budget.is_overdrawn
        return places_that_hold(len(concurrencies), guess, fails, stride, is_hurried)

    def safe_range(self, good: Setup) -> SafeRange:
        """The range around a setup that works. Its ends are estimates."""
        option = self.option
        every = option.concurrencies(good.instances)
        leanest = self.least_concurrency(good)
        least = leanest.concurrency
        good = good if self.is_confirmed else leanest
        useful, waits_for = self._useful_concurrency(good)
        roomy = math.ceil(HEADROOM * least)
        top = useful
        if useful <= least + 1 or (useful < roomy and self._drains_sooner(good, every, useful, roomy)):
            top = roomy
        values = [value for value in every if good.concurrency < value <= top]
        place = self._holding(good, values, bisect_right(values, self._harmless_concurrency(good)))
        most = values[place - 1] if place else good.concurrency
        lower = [value for value in every if value < least]
        safe = SafeRange(good.instances, least, most, "open", option.least_slots)
        if lower:
            safe = replace(safe, below=self._why_not(good, lower[-1]))
        if place < len(values):
            return replace(safe, top="fails", above=self._why_not(good, values[place]))
        if max(top, most) < every[-1]:
            return replace(safe, top="wasted", waits_for=waits_for)
        return replace(safe, top="memory") if most == option.memory_allows else safe

    def _drains_sooner(self, good: Setup, every: list[int], useful: float, roomy: int) -> bool:
        """Whether slots that would mostly wait still shorten a drain by more than the model's allowance."""
        if not self.option.has_bursts:
            return False
        strains = []
        for most in useful, roomy:
            setup = replace(good, concurrency=every[bisect_right(every, most) - 1])
            if self.objections(setup):
                return False
            rows = self.evaluation(setup).verdict(self.name).rows
            strains.append(max((row.strain for row in rows if row.metric == "drain_s"), default=0.0))
        return strains[1] * (1 + TIME_ALLOWANCE) < strains[0]

    def _why_not(self, good: Setup, concurrency: int) -> tuple[int, str] | None:
        setup = replace(good, concurrency=concurrency)
        objections = self.objections(setup)
        if not objections:
            return None
        if misses := self.evaluation(setup).objections(self.candidates.effort, with_margin=False):
            return concurrency, misses[0].text
        return concurrency, "it is too close to call"

    def _concurrencies_that_fill(self, setup: Setup, harmful: bool) -> dict[Ceiling, float]:
        """For each limit that rejects, or else each other resource, the concurrency that would keep it full."""
        evaluation = self.evaluation(setup)
        prepared = evaluation.prepared
        mix = prepared.work.mix * prepared.fleet_mask(self.name)
        return {
            ceiling: float(prepared.slot_s @ mix) / load / setup.instances
            for ceiling in prepared.reachable(evaluation.deployment)
            if ceiling.kind != "slots" and (load := ceiling.load(mix) * prepared.tenant_factor(ceiling))
            if harmful == ceiling.rejects
            if harmful or _holds_back_every_job(ceiling, mix)
        }

    def _useful_concurrency(self, setup: Setup) -> tuple[float, str | None]:
        """The count of jobs that are busy elsewhere varies by chance, so it gets two standard deviations more."""
        useful = []
        for ceiling, filling in self._concurrencies_that_fill(setup, harmful=False).items():
            using = ceiling.per_s / setup.instances if ceiling.kind in ("cpu", "connections", "cap") else 0.0
            useful.append((filling + 2 * math.sqrt(max(0.0, filling - using)) + 1e-9, ceiling.label))
        return min(useful, default=(math.inf, None))

    def _harmless_concurrency(self, setup: Setup) -> float:
        """Where the upper end probably is. A fleet that is never behind can go past it."""
        if not self.option.has_bursts:
            return math.inf
        return min(self._concurrencies_that_fill(setup, harmful=True).values(), default=math.inf)

    def middle_of(self, safe: SafeRange, good: Setup) -> Setup:
        """The setup with the same margin on both sides, as a ratio, and with memory to spare if the range allows."""
        middle = min(round(math.sqrt(safe.least * safe.most)), math.ceil(HEADROOM * safe.least))
        if safe.most == safe.least + 1:  # there is no middle, so take the end that is further from its goal
            ends = [replace(good, concurrency=end) for end in (safe.least, safe.most)]
            middle = min(ends, key=lambda end: _nearness(self.evaluation(end).so_far())).concurrency
        comfortable = self.option.spec.concurrency_that_fits(COMFORTABLE_MEMORY)
        chosen = replace(good, concurrency=max(safe.least, min(middle, comfortable)))
        return replace(good, concurrency=safe.least) if self.objections(chosen) else chosen


def _nearness(prediction: Prediction) -> float:
    """How near a deployment is to a goal or to a limit that rejects calls. At 1 it has reached one."""
    limits = [use.share for use in prediction.uses if use.ceiling.rejects]
    return max([prediction.strain, *limits])


def _holds_back_every_job(ceiling: Ceiling, mix: Floats) -> bool:
    """Where only some classes or tenants wait for a resource, more slots still help the others."""
    return not ceiling.is_per_tenant and bool(ceiling.per_job[mix > 0].all())
