"""Sizing one fleet by simulation, while any others stay as they are.

On a given number of instances, low concurrencies are too few, and high ones do harm. The safe range lies between
them, if there is room for one. Instances are added until there is.
"""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from workerplan.models.ceilings import Ceiling
from workerplan.planning.bisection import (
    GOOD,
    TOO_HIGH,
    TOO_LOW,
    Bracket,
    first_true,
    locate,
    places_that_hold,
)
from workerplan.planning.candidates import Candidates, Setup, Setups
from workerplan.planning.sizes import Cost, SizeOption, stride_at
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.misses import TOO_FEW, Miss
from workerplan.prediction.options import Effort
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.worst import uses
from workerplan.scenario.distributions import Floats

HEADROOM = 1.5
"""A pick has at most this many times the least concurrency that works. More would only cost memory."""
COMFORTABLE_MEMORY = 0.8
SPARE_SLOTS = 8
FEW_SLOTS = 1000
"""Beyond this many slots, a search for any that work stops at SPARE_SLOTS times the queueing estimate."""
FAR_FROM_GOAL = 2.0
"""A figure this many times its limit is not mended by the same slots on one instance more."""
NEXT_COUNTS = 3
"""Each count allows different totals of slots, so a narrow range that one count steps over may suit the next."""


@dataclass(frozen=True)
class SafeRange:
    """The concurrencies at which one fleet meets the goal, on its chosen instances."""

    instances: int
    least: int
    most: int
    top: Literal["fails", "wasted", "memory", "open"]
    """What lies past `most`: the goal is missed, slots would only wait, memory is full, or the search ended."""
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


class FleetSearch:
    """With `alone`, a miss that this fleet has no bearing on is left for the other fleets to mend."""

    def __init__(
        self, candidates: Candidates, name: str, sizes: list[SizeOption], setups: Setups, alone: bool = False
    ) -> None:
        self.candidates = candidates
        self.name = name
        self.sizes = sizes
        self.setups = setups
        self.scope = name if alone else None
        self.slots_guess: int | None = None
        self._last_was_short = False
        self._only_harmful: list[Setup] = []
        self._rows: dict[tuple[str | None, int], Bracket] = {}

    def evaluation(self, setup: Setup) -> Evaluation:
        """The evaluation of the deployment with this setup for the fleet."""
        return self.candidates.evaluation({**self.setups, self.name: setup})

    def objections(self, setup: Setup, effort: Effort = "search", with_drills: bool = True) -> list[Miss]:
        """Why a setup will not do."""
        return self.evaluation(setup).objections(
            self.candidates.options.at_most(effort), fleet=self.scope, with_drills=with_drills
        )

    def size_of(self, setup: Setup) -> SizeOption:
        """The option that a setup uses."""
        return next(option for option in self.sizes if option.size == setup.size)

    def cheapest(self, min_instances: int = 1, under: Cost | None = None) -> Setup | None:
        """A setup that meets the goal on the cheapest instances, if any costs less than `under`."""
        best = None
        failed = 0
        for option in sorted(
            self.sizes, key=lambda each: each.cost(max(min_instances, each.likely_instances))
        ):
            low = max(min_instances, option.least_instances)
            high = option.most_cheaper_than(under)
            # Where one size has nothing to offer, the largest answers for those in between.
            if low > high or (failed and best is None and not self._works_on_largest(min_instances, under)):
                continue
            setup = self._fewest_instances(option, low, high)
            if setup:
                best = setup
                under = option.cost(setup.instances)
            failed += setup is None and high == option.max_instances
        return best

    def leanest_fast_enough(self) -> Setup | None:
        """After `cheapest`, the setup with the fewest slots among those that only did harm."""
        return min(self._only_harmful, key=lambda setup: setup.instances * setup.concurrency, default=None)

    def _works_on_largest(self, min_instances: int, under: Cost | None) -> bool:
        largest = self.sizes[-1]
        low = max(min_instances, largest.least_instances)
        high = largest.most_cheaper_than(under)
        return low > high or self._fewest_instances(largest, low, high) is not None

    def _fewest_instances(self, option: SizeOption, low: int, high: int) -> Setup | None:
        def is_enough(count: int) -> bool:
            row = self._row(option, count)
            return row.good is not None or row.above < len(self._concurrencies(option, count))

        def works(count: int) -> bool:
            return self._row(option, count).good is not None

        def is_past_short_counts(count: int) -> bool:
            """Far past the estimate, it may be that no count is enough. The highest shows that at once."""
            is_far = count > 1.25 * option.likely_instances + 1
            return (is_far and not is_enough(high)) or is_enough(count)

        stride = max(1, option.likely_instances // 20)
        first = first_true(low, high, option.likely_instances, is_past_short_counts, stride)
        if first > high or not is_enough(first):
            return None
        last_failed = first - 1
        for count in self._counts_from(option, first, high):
            if works(count):
                fewest = first_true(last_failed + 1, count, (last_failed + count + 1) // 2, works)
                good = self._row(option, fewest).good
                assert good is not None
                return Setup(option.size, fewest, self._concurrencies(option, fewest)[good])
            last_failed = count
        return None

    def _counts_from(self, option: SizeOption, first: int, high: int) -> list[int]:
        """Where enough instances have no safe range, more may: they overlap less in a deploy, and share less."""
        counts = {first, 2 * first + NEXT_COUNTS}
        if not self._is_hopeless(option, first):
            counts |= {*range(first, first + NEXT_COUNTS + 1), 4 * first + NEXT_COUNTS, high}
        return sorted({min(count, high) for count in counts})

    def _is_hopeless(self, option: SizeOption, instances: int) -> bool:
        """Whether the fewest slots that do harm do much of it, and no other count offers slots just below those."""
        row = self._row(option, instances)
        if row.good is not None:
            return False
        values = self._concurrencies(option, instances)
        harmful = Setup(option.size, instances, values[row.above])
        too_few = instances * values[row.below] if row.below >= 0 else option.least_slots - 1
        objections = self.objections(harmful, "firm")
        is_far = [
            miss.cause in TOO_FEW
            for miss in objections
            if miss.metric and not miss.drill and (miss.value or 0.0) > FAR_FROM_GOAL * (miss.limit or 0.0)
        ]
        has_no_gap = instances * harmful.concurrency <= too_few + 1
        return False in is_far and (has_no_gap or True in is_far)

    def _concurrencies(self, option: SizeOption, instances: int) -> list[int]:
        most = max(FEW_SLOTS, SPARE_SLOTS * option.likely_slots) / instances
        values = option.concurrencies(instances)
        return values[: bisect_left(values, most) + 1]

    def _row(self, option: SizeOption, instances: int) -> Bracket:
        """Look for a concurrency that works on this many instances. The result is in places of `_concurrencies`."""
        if (option.size, instances) in self._rows:
            return self._rows[option.size, instances]
        values = self._concurrencies(option, instances)
        if instances in option.ruled_out:
            return Bracket(None, len(values) - 1, len(values))
        # A guess at the very edge would be a close call, and those are what take long.
        guess = math.ceil((self.slots_guess or (1 + 1 / 16) * option.likely_slots) / instances)
        if self._last_was_short and values:  # if this count is short too, its highest concurrency shows it
            guess = values[-1]

        def side(place: int, effort: Effort) -> int:
            return self._side(Setup(option.size, instances, values[place]), effort)

        last = len(values) - 1
        row = locate(0, last, bisect_left(values, guess), partial(side, effort="firm"), stride_at(guess))
        if row.good is None:  # only now are the close calls at its edge worth settling
            row = locate(0, last, min(row.above, last), partial(side, effort="search"))
        if values:
            self.slots_guess = instances * values[min(row.above, last) if row.good is None else row.good]
        self._last_was_short = bool(values) and row.good is None and row.above == len(values)
        self._rows[option.size, instances] = row
        return row

    def _side(self, setup: Setup, effort: Effort) -> int:
        objections = self.objections(setup, effort)
        if not objections:
            return GOOD
        if all(miss.cause not in TOO_FEW for miss in objections):
            self._only_harmful.append(setup)
        if any(miss.cause not in TOO_FEW for miss in objections) or self._is_past_the_peak(setup):
            return TOO_HIGH
        return TOO_LOW

    def _is_past_the_peak(self, setup: Setup) -> bool:
        """Whether a downstream that slows under load has so many calls that fewer would be faster."""
        evaluation = self.evaluation(setup)
        downstreams = evaluation.prepared.scenario.downstream
        if None not in evaluation.cases or not any(each.coherency for each in downstreams.values()):
            return False
        case = evaluation.case()
        return any(
            use.share > 1 and downstreams[use.ceiling.resource].coherency > 0
            for use in uses(case.reader, case.outcomes)
            if use.ceiling.kind == "contention"
        )

    def least_concurrency(self, good: Setup) -> Setup:
        """The setup at the lowest concurrency that clearly works."""
        option = self.size_of(good)
        lower = [
            value for value in reversed(option.concurrencies(good.instances)) if value < good.concurrency
        ]
        guess = sum(value * good.instances >= option.likely_slots for value in lower)
        holding = self._holding(good, lower, guess)
        return replace(good, concurrency=lower[holding - 1]) if holding else good

    def _holding(self, good: Setup, concurrencies: list[int], guess: int) -> int:
        """How many of these concurrencies, which lead away from a good one, clearly work."""

        def fails(place: int, with_drills: bool) -> bool:
            return bool(self.objections(replace(good, concurrency=concurrencies[place]), "firm", with_drills))

        return places_that_hold(len(concurrencies), guess, fails, stride_at(good.concurrency))

    def safe_range(self, good: Setup) -> SafeRange:
        """The range around a setup that works. Each end is a concurrency that was simulated, and passed."""
        option = self.size_of(good)
        every = option.concurrencies(good.instances)
        good = self.least_concurrency(good)
        least = good.concurrency
        useful, waits_for = self._useful_concurrency(good)
        top = useful if useful > least + 1 else math.ceil(HEADROOM * least)
        values = [value for value in every if good.concurrency < value <= top]
        place = self._holding(good, values, bisect_right(values, self._harmless_concurrency(good)))
        most = values[place - 1] if place else good.concurrency
        lower = [value for value in every if value < least]
        safe = SafeRange(good.instances, least, most, "open", option.least_slots)
        if lower:
            safe = replace(safe, below=self._why_not(good, lower[-1]))
        if place < len(values):
            return replace(safe, top="fails", above=self._why_not(good, values[place]))
        if top < every[-1]:
            return replace(safe, top="wasted", waits_for=waits_for)
        return replace(safe, top="memory") if most == option.memory_allows else safe

    def _why_not(self, good: Setup, concurrency: int) -> tuple[int, str] | None:
        setup = replace(good, concurrency=concurrency)
        objections = self.objections(setup, "firm")
        if not objections:
            return None
        if self.evaluation(setup).objections(self.candidates.options.at_most("firm"), with_margin=False):
            return concurrency, objections[0].text
        return concurrency, "it is too close to call"

    def _concurrencies_that_fill(self, setup: Setup, harmful: bool) -> list[tuple[float, str]]:
        """For each limit that rejects, or else each other resource, the concurrency that would keep it full."""
        evaluation = self.evaluation(setup)
        prepared = evaluation.prepared
        mix = prepared.work.mix * prepared.fleet_mask(self.name)
        return [
            (float(prepared.slot_s @ mix) / load / setup.instances, ceiling.label)
            for ceiling in prepared.reachable(evaluation.deployment)
            if ceiling.kind != "slots" and (load := ceiling.load(mix) * prepared.tenant_factor(ceiling))
            if harmful == ceiling.rejects
            if harmful or _holds_back_every_job(ceiling, mix)
        ]

    def _useful_concurrency(self, setup: Setup) -> tuple[float, str | None]:
        filling, label = min(self._concurrencies_that_fill(setup, harmful=False), default=(math.inf, None))
        return filling + 1e-9, label

    def _harmless_concurrency(self, setup: Setup) -> float:
        """Where the upper end probably is. A fleet that is never behind can go past it."""
        prepared = self.candidates.prepared
        if not any(burst.jobs @ prepared.fleet_mask(self.name) for burst in prepared.work.bursts):
            return math.inf
        return min(self._concurrencies_that_fill(setup, harmful=True), default=(math.inf, None))[0]

    def middle_of(self, safe: SafeRange, good: Setup) -> Setup:
        """The setup with the same margin on both sides, as a ratio, and with memory to spare if the range allows."""
        middle = min(round(math.sqrt(safe.least * safe.most)), math.ceil(HEADROOM * safe.least))
        if safe.most == safe.least + 1:  # there is no middle, so take the end that is further from its goal
            ends = [replace(good, concurrency=end) for end in (safe.least, safe.most)]
            middle = min(ends, key=lambda end: _nearness(self.evaluation(end).so_far())).concurrency
        comfortable = self.size_of(good).spec.concurrency_that_fits(COMFORTABLE_MEMORY)
        chosen = replace(good, concurrency=max(safe.least, min(middle, comfortable)))
        return replace(good, concurrency=safe.least) if self.objections(chosen) else chosen


def _nearness(prediction: Prediction) -> float:
    """How near a deployment is to a goal or to a limit that rejects calls. At 1 it has reached one."""
    limits = [use.share for use in prediction.uses if use.ceiling.rejects]
    return max([prediction.strain, *limits])


def _holds_back_every_job(ceiling: Ceiling, mix: Floats) -> bool:
    """Where only some classes or tenants wait for a resource, more slots still help the others."""
    is_per_tenant = ceiling.key == "tenants.max_running" or bool(
        ceiling.limit and ceiling.limit.per == "tenant"
    )
    return not is_per_tenant and bool(ceiling.per_job[mix > 0].all())
