"""The search for one fleet: the fewest instances on which some concurrency is both fast enough and harmless.

On one count of instances, low concurrencies are too slow and high ones do harm. Instances are added until there is
room between the two. Paces are searched in the same way.
It knows nothing of simulation: `objections` says what is wrong with a setup.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, Protocol

from workerplan.models.bisection import GOOD, TOO_HIGH, TOO_LOW, first_true, locate
from workerplan.planning.search.candidates import SAME_FIGURE, Setup
from workerplan.planning.search.pacing import AS_STATED, Pacing
from workerplan.prediction.misses import THROTTLING, TOO_FEW, Miss, shortfall

NEXT_COUNTS = 3
"""Each count allows different totals of slots, so a narrow range that one count steps over may suit the next."""
MOST_TOTALS = 6
"""Each total of slots that is tried about halves those that are left."""
SPARE = 2
"""With this many times the slots that it probably needs, a fleet is far from a close call."""
FIRST_SLOWER_STEPS = 5
"""A pace that is throttled is first slowed by a tenth, so that one which works is not at the very edge."""
WIDER = (1.12, 2.0, 8.0)
"""Where a concurrency is too slow, these multiples of it are tried, and then the highest."""

Cost = tuple[bool, float]
"""Whether the size has no price, and then the price or the cores. Unpriced sizes sort last."""


class Size(Protocol):
    """What arithmetic leaves open on one size of instance."""

    size: str | None
    has_bursts: bool

    @property
    def least_instances(self) -> int: ...
    @property
    def likely_instances(self) -> int: ...
    @property
    def max_instances(self) -> int: ...
    @property
    def likely_slots(self) -> int: ...
    def cost(self, instances: int) -> Cost: ...
    def concurrencies(self, instances: int) -> list[int]: ...
    def paces(self, instances: int) -> list[float]: ...


class Row(NamedTuple):
    """What was found on one count. If it has neither setup, every concurrency is too slow."""

    good: Setup | None = None
    harmful: Setup | None = None
    """The lowest concurrency that does harm, where none is good."""
    too_few_slots: int = 0


class Frontier:
    """It starts from the setup `near`, if there is one.

    Where `objections` is costly, it starts at twice the slots and takes longer strides, so most counts need one call.
    """

    def __init__(
        self,
        objections: Callable[[Setup], list[Miss]],
        sizes: Sequence[Size],
        near: Setup | None = None,
        is_costly: bool = False,
    ) -> None:
        self.is_costly = is_costly
        self.objections = cache(objections)
        self.sizes = sizes
        self.near = near
        self.rows: dict[tuple[Size, int], Row] = {}
        self._slots = near.slots if near else None

    def cheapest(self, min_instances: int = 1, under: Cost | None = None) -> Setup | None:
        """A setup that meets the goal on the cheapest instances that were found, if any costs less than `under`."""
        best = None
        near = self.near
        in_order = sorted(
            self.sizes,
            key=lambda each: (
                near is None or each.size != near.size,
                each.cost(max(min_instances, each.likely_instances)),
            ),
        )
        for size in in_order:
            low = max(min_instances, size.least_instances)
            high = most_cheaper_than(size, under)
            if low > high:
                continue
            guess = near.instances if near and near.size == size.size else size.likely_instances
            if setup := self._on_size(size, low, high, high if best else guess):
                best, under = setup, size.cost(setup.instances)
            elif under is None and not self._on_size(
                self.sizes[-1], min_instances, self.sizes[-1].max_instances, guess
            ):
                return None  # the largest size answers for those in between
        return best

    def leanest_fast_enough(self) -> Setup | None:
        """After `cheapest`, the setup with the fewest slots among those that only did harm."""
        harmful = [row.harmful for row in self.rows.values() if row.harmful]
        fast = [each for each in harmful if not self._is_too_slow(each)]
        return min(fast, key=lambda setup: setup.slots, default=None)

    def _on_size(self, size: Size, low: int, high: int, guess: int) -> Setup | None:
        def is_enough(count: int) -> bool:
            return any(self._row(size, count)[:2])

        def works(count: int) -> bool:
            return self._row(size, count).good is not None

        near = min(high, max(low, 2 * guess))
        first = first_true(low, near, guess, is_enough, max(1, guess // (3 if self.is_costly else 30)))
        if first > near:  # it may be that no count is enough, and the highest shows that at once
            if not is_enough(high):
                return None
            first = first_true(first, high - 1, first, is_enough, first)
        failed = first - 1
        for count in self._counts_from(size, first, high):
            if works(count):
                return self._row(size, first_true(failed + 1, count, (failed + count + 1) // 2, works)).good
            failed = count
        return None

    def _counts_from(self, size: Size, first: int, high: int) -> Iterator[int]:
        """Where enough instances leave no room, more may: they overlap less in a deploy, and allow other totals."""
        yield first
        harmful = self._row(size, first).harmful
        assert harmful
        strides = {first + 1, 2 * first + NEXT_COUNTS, high}
        if not any(miss.cause in TOO_FEW and not miss.drill for miss in self.objections(harmful)):
            strides |= {*range(first + 1, first + 1 + NEXT_COUNTS), 4 * first + NEXT_COUNTS}
        tries_left = MOST_TOTALS
        for count in range(first + 1, high + 1):
            if count in strides:
                yield count
            elif tries_left and self._has_an_untried_total(size, count):
                tries_left -= 1
                yield count

    def _has_an_untried_total(self, size: Size, instances: int) -> bool:
        """Whether this count allows as many slots as have been too slow on fewer, and fewer than have done harm."""
        rows = [row for (each, _), row in self.rows.items() if each is size and row.harmful]
        too_many = min(row.harmful.slots for row in rows if row.harmful)
        too_few = max((row.too_few_slots for row in rows if row.too_few_slots < too_many), default=0)
        return any(too_few <= instances * each < too_many for each in size.concurrencies(instances))

    def _row(self, size: Size, instances: int) -> Row:
        if (size, instances) not in self.rows:
            setups = [Setup(size.size, instances, each) for each in size.concurrencies(instances)]
            row = self._search(setups, size.likely_slots) if setups else Row()
            if setups and not row.good and (good := self._with_spare_slots(size, setups, row)):
                row = Row(good)
            self.rows[size, instances] = row
            if (found := row.good or row.harmful) and not self.is_costly:
                self._slots = found.slots
        return self.rows[size, instances]

    def _with_spare_slots(self, size: Size, setups: list[Setup], row: Row) -> Setup | None:
        """Slots to spare, as far as they do no other harm, can end throttling in two ways.

        A pace can then guard the limit. And jobs that only arrive no longer queue, and so no longer call in bunches.
        """

        def does_other_harm(place: int) -> bool:
            return any(miss.cause not in (*TOO_FEW, *THROTTLING) for miss in self.objections(setups[place]))

        paces = size.paces(setups[0].instances)
        if not paces and (size.has_bursts or not row.harmful):
            return None
        wanted = SPARE * max(size.likely_slots, row.harmful.slots) if row.harmful else math.inf
        spare = min(len(setups) - 1, bisect_left([each.slots for each in setups], wanted))
        allowed = setups[: first_true(0, spare, spare, does_other_harm)]
        if allowed and not self.objections(allowed[-1]):
            return allowed[-1]
        return self._at_another_pace(allowed, size.likely_slots, paces) if allowed and paces else None

    def _at_another_pace(self, setups: list[Setup], likely_slots: int, paces: list[float]) -> Setup | None:
        """Slow paces fall behind, and fast ones are throttled. If none lies between, the stated one is tried."""
        paced = [replace(setups[-1], pacing=each) for each in (*map(Pacing, paces), AS_STATED)]

        def side(place: int) -> int:
            causes = {miss.cause for miss in self.objections(paced[place])}
            is_slow, is_throttled = bool(causes & {*TOO_FEW}), bool(causes - {*TOO_FEW})
            return GOOD if is_slow == is_throttled else TOO_LOW if is_slow else TOO_HIGH

        # The search also ends at a pace that is both too slow and throttled, since no other can work.
        usual = paces.index(1.0)
        stride = len(paces) if side(usual) == TOO_LOW else FIRST_SLOWER_STEPS
        found, _, _ = locate(0, len(paces) - 1, usual, side, stride)
        places = (-1,) if found is None else (found, -1)
        good = next((paced[place] for place in places if not self.objections(paced[place])), None)
        if good is None:
            return None
        narrower = [replace(setup, pacing=good.pacing) for setup in setups]
        return self._search(narrower, likely_slots).good or good

    def _search(self, setups: list[Setup], likely_slots: int) -> Row:
        slots = [setup.slots for setup in setups]
        last = len(setups) - 1
        # A guess at the very edge would be a close call, and those are what take long.
        wanted = (self._slots or likely_slots * 17 / 16) * (SPARE if self.is_costly else 1)
        guess = min(last, bisect_left(slots, wanted))
        wider = () if self.is_costly else WIDER
        side = partial(self._side, setups)
        low = 0
        if side(guess) == TOO_LOW:
            first = guess
            for guess in sorted(
                {min(last, bisect_left(slots, slots[first] * each)) for each in wider} | {last}
            ):
                if side(guess) != TOO_LOW:
                    break
                low = guess + 1
                is_no_faster = slots[guess] >= 2 * slots[first] and self._is_no_faster(
                    setups[guess], setups[first]
                )
                # Jobs that wait inside their slots gain nothing from a few more, but do from enough for all of them.
                if guess == last or (is_no_faster and self._is_too_slow(setups[last])):
                    return Row()
        good, below, above = locate(low, last, guess, side, max(1, guess // 10))
        if good is not None:
            return Row(setups[good])
        return (
            Row(None, setups[above], slots[below] if below >= 0 else slots[0] - 1) if above <= last else Row()
        )

    def _side(self, setups: list[Setup], place: int) -> int:
        misses = self.objections(setups[place])
        if not misses:
            return GOOD
        return TOO_LOW if all(miss.cause in TOO_FEW for miss in misses) else TOO_HIGH

    def _is_too_slow(self, setup: Setup) -> bool:
        return any(miss.cause in TOO_FEW for miss in self.objections(setup))

    def _is_no_faster(self, wider: Setup, narrower: Setup) -> bool:
        """Whether it is something other than the slots that holds the jobs back."""
        before, after = (shortfall(self.objections(setup)) for setup in (narrower, wider))
        return before < math.inf and after * SAME_FIGURE > before > SAME_FIGURE


def most_cheaper_than(size: Size, cost: Cost | None) -> int:
    """The most instances that cost less than this."""
    return bisect_left(range(1, size.max_instances + 1), cost, key=size.cost) if cost else size.max_instances
