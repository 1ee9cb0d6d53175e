"""Sizing one fleet by simulation, while any others stay as they are.

Instances are added until some concurrency is both fast enough and safe. `rows` looks for one on each count.
"""

import math
from collections.abc import Iterator
from functools import partial

from workerplan.planning.bisection import first_true
from workerplan.planning.candidates import Candidates, Setup, Setups
from workerplan.planning.rows import FAR_FROM_GOAL, Rows
from workerplan.planning.sizes import Cost, SizeOption
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.misses import TOO_FEW, Miss
from workerplan.prediction.options import Effort

FAR_FROM_ESTIMATE = 1.25
"""Retries, deploys and chance rarely call for more than this many times the estimate, if any count is enough."""
NEXT_COUNTS = 3
"""Each count allows different totals of slots, so a narrow range that one count steps over may suit the next."""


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
        self.rows = Rows(self.evaluation, self.objections)
        self._times_estimate = 1.0
        """How many times its estimate of instances the last size needed. The next probably needs as many."""

    def evaluation(self, setup: Setup) -> Evaluation:
        """The evaluation of the deployment with this setup for the fleet."""
        return self.candidates.evaluation({**self.setups, self.name: setup})

    def objections(self, setup: Setup, effort: Effort = "search", with_drills: bool = True) -> list[Miss]:
        """Why a setup will not do."""
        setups = {**self.setups, self.name: setup}
        return self.candidates.objections(setups, effort, fleet=self.scope, with_drills=with_drills)

    def size_of(self, setup: Setup) -> SizeOption:
        """The option that a setup uses."""
        return next(option for option in self.sizes if option.size == setup.size)

    def cost_of(self, setup: Setup) -> Cost:
        """What a setup costs at its fixed count."""
        return self.size_of(setup).cost(setup.instances)

    def cheapest(self, min_instances: int = 1, under: Cost | None = None) -> Setup | None:
        """A setup that meets the goal on the cheapest instances that were found, if any costs less than `under`."""
        with self.candidates.options.budget.limited():
            self._try_sizes(min_instances, under)
        return self._cheapest_so_far()

    def leanest_fast_enough(self) -> Setup | None:
        """After `cheapest`, the setup with the fewest slots among those that only did harm."""
        return min(self.rows.only_harmful, key=lambda setup: setup.slots, default=None)

    def _cheapest_so_far(self) -> Setup | None:
        return min(self.rows.working(), key=self.cost_of, default=None)

    def _try_sizes(self, min_instances: int, under: Cost | None) -> None:
        def works_on(option: SizeOption) -> bool | None:
            """None if no count of this size would be cheap enough."""
            best = self._cheapest_so_far()
            low = max(min_instances, option.least_instances)
            high = option.most_cheaper_than(self.cost_of(best) if best else under)
            return self._try_counts(option, low, high) if low <= high else None

        for option in sorted(
            self.sizes, key=lambda each: each.cost(max(min_instances, each.likely_instances))
        ):
            has_failed = works_on(option) is False and self._cheapest_so_far() is None
            # Where one size has nothing to offer at any count, the largest answers for those in between.
            is_any_count = option.most_cheaper_than(under) == option.max_instances
            if has_failed and is_any_count and works_on(self.sizes[-1]) is False:
                return

    def _try_counts(self, option: SizeOption, low: int, high: int) -> bool:
        """Look for the fewest instances of one size that work. Returns whether any do."""
        works = partial(self.rows.works, option)
        first = self._fewest_enough(option, low, high)
        self._times_estimate = (first or math.inf) / option.likely_instances
        if first is None:
            return False
        last_failed = first - 1
        for count in self._counts_from(option, first, high):
            if works(count):
                first_true(last_failed + 1, count, (last_failed + count + 1) // 2, works)
                return True
            last_failed = count
        return False

    def _fewest_enough(self, option: SizeOption, low: int, high: int) -> int | None:
        """The fewest instances on which some concurrency is fast enough, whatever harm it does."""
        is_enough = partial(self.rows.is_enough, option)
        if self._times_estimate == math.inf and not is_enough(high):
            return None
        guess = option.likely_instances
        if self._times_estimate < math.inf:
            guess = math.ceil(guess * self._times_estimate - 1e-9)
        stride = max(1, guess // 20)
        near = min(high, max(low, math.floor(FAR_FROM_ESTIMATE * guess) + 1))
        first = first_true(low, near, guess, is_enough, stride)
        if first <= near:
            return first
        # It may be that no count is enough, and the highest shows that at once.
        return first_true(first, high - 1, first, is_enough, 2 * stride) if is_enough(high) else None

    def _counts_from(self, option: SizeOption, first: int, high: int) -> Iterator[int]:
        """Where enough instances have no safe range, more may: they overlap less in a deploy, and share less."""
        yield first
        if self._is_hopeless(option, first):
            yield min(high, 2 * first + NEXT_COUNTS)
            return
        strides = {2 * first + NEXT_COUNTS, 4 * first + NEXT_COUNTS, high}
        tries_left = NEXT_COUNTS + 1
        for count in range(first + 1, high + 1):
            if count <= first + NEXT_COUNTS or count in strides:
                yield count
            elif tries_left and self._offers_the_best_total(option, count):
                tries_left -= 1
                yield count

    def _offers_the_best_total(self, option: SizeOption, instances: int) -> bool:
        """Whether this count allows as many slots as any before it, and still fewer than have done harm."""
        too_few = 0
        harmful = math.inf
        for (tried, count), row in self.rows.searched.items():
            values = self.rows.concurrencies(option, count)
            if tried is option and count < instances and row.above < len(values):
                harmful = min(harmful, count * values[row.above])
                too_few = max(too_few, count * values[row.below] * (row.below >= 0))
        return any(
            too_few <= instances * value < harmful for value in self.rows.concurrencies(option, instances)
        )

    def _is_hopeless(self, option: SizeOption, instances: int) -> bool:
        """Whether the fewest slots that do harm do much of it, while fewer slots cannot be fast enough."""
        row = self.rows.row(option, instances)
        values = self.rows.concurrencies(option, instances)
        harmful = Setup(option.size, instances, values[row.above])
        too_few = instances * values[row.below] if row.below >= 0 else option.least_slots - 1
        far_causes = {
            miss.cause
            for miss in self.objections(harmful, "firm")
            if miss.metric and not miss.drill and (miss.value or 0.0) > FAR_FROM_GOAL * (miss.limit or 0.0)
        }
        does_much_harm = bool(far_causes.difference(TOO_FEW))
        is_also_slow = bool(far_causes.intersection(TOO_FEW))
        has_no_gap = instances * harmful.concurrency <= too_few + 1
        return does_much_harm and (is_also_slow or has_no_gap)
