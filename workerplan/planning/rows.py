"""A row is one count of instances of one size, at every concurrency.

Low concurrencies are too few, and high ones do harm. The safe range lies between them, if there is room for one.
"""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from operator import attrgetter

from workerplan.planning.bisection import GOOD, TOO_HIGH, TOO_LOW, Bracket, locate
from workerplan.planning.candidates import Setup
from workerplan.planning.sizes import SizeOption, stride_at
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.misses import TOO_FEW, Miss
from workerplan.prediction.options import Effort
from workerplan.prediction.worst import uses

SPARE_SLOTS = 8
FEW_SLOTS = 1000
"""Beyond this many slots, a search for any that work stops at SPARE_SLOTS times the queueing estimate."""
FAR_FROM_GOAL = 2.0
"""A figure this many times its limit is no matter of chance, nor of how the same slots are divided."""
SAME_FIGURE = 1.1
"""Figures from a few runs that are within this ratio cannot be told apart."""
PAST_THE_KNEE = 2
"""Where more concurrency has stopped helping, other counts are tried at up to this many times as much."""
BY_SLOTS = attrgetter("slots")


class Rows:
    """The rows of one fleet that have been searched. A `Bracket` is in places of `concurrencies`."""

    def __init__(
        self, evaluation: Callable[[Setup], Evaluation], objections: Callable[[Setup, Effort], list[Miss]]
    ) -> None:
        self._evaluation = evaluation
        self._objections = objections
        self.searched: dict[tuple[SizeOption, int], Bracket] = {}
        self.only_harmful: list[Setup] = []
        """The setups that were fast enough, and did harm."""
        self.slots_guess: int | None = None
        self._last_was_short = False
        self._knees: dict[SizeOption, Setup] = {}
        """For a size on which a count was too slow at every concurrency, the setup past which more did not help."""

    def concurrencies(self, option: SizeOption, instances: int) -> list[int]:
        """Those of a row, in order."""
        most = max(FEW_SLOTS, SPARE_SLOTS * option.likely_slots) / instances
        values = option.concurrencies(instances)
        return values[: bisect_left(values, most) + 1]

    def working(self) -> list[Setup]:
        """One setup from each row that was found to have one that meets the goal."""
        return [
            Setup(option.size, count, self.concurrencies(option, count)[row.good])
            for (option, count), row in self.searched.items()
            if row.good is not None
        ]

    def works(self, option: SizeOption, instances: int) -> bool:
        """Whether some concurrency meets the goal."""
        return self.row(option, instances).good is not None

    def is_enough(self, option: SizeOption, instances: int) -> bool:
        """Whether some concurrency meets the goal or does harm. If none does, the count is too low."""
        row = self.row(option, instances)
        return row.good is not None or row.above < len(self.concurrencies(option, instances))

    def row(self, option: SizeOption, instances: int) -> Bracket:
        """Look for a concurrency that works on this many instances."""
        if (option, instances) not in self.searched:
            values = self.concurrencies(option, instances)
            row = None
            if values and instances not in option.ruled_out:
                row = self._search(option, [Setup(option.size, instances, value) for value in values])
            self.searched[option, instances] = row or Bracket(None, len(values) - 1, len(values))
        return self.searched[option, instances]

    def _search(self, option: SizeOption, setups: list[Setup]) -> Bracket | None:
        """None if every concurrency is too slow."""
        setups = self._up_to_the_knee(option, setups)
        last = len(setups) - 1
        too_slow: dict[Setup, list[Miss]] = {}

        def side(place: int, effort: Effort) -> int:
            return self._side(setups[place], effort, too_slow)

        # A guess at the very edge would be a close call, and those are what take long.
        guess = bisect_left(setups, self.slots_guess or (1 + 1 / 16) * option.likely_slots, key=BY_SLOTS)
        if self._last_was_short:  # if this count is short too, its highest concurrency shows it
            guess = last
        guess = min(guess, last)
        row = locate(0, last, guess, partial(side, effort="firm"), stride_at(setups[guess].concurrency))
        if row.good is None:  # only now are the close calls at its edge worth settling
            row = locate(0, last, min(row.above, last), partial(side, effort="search"))
        self.slots_guess = setups[min(row.above, last) if row.good is None else row.good].slots
        self._last_was_short = row.good is None and row.above > last
        if not self._last_was_short:
            return row
        if len(too_slow) > 1:
            self._knees.setdefault(option, _knee(too_slow))
        return None

    def _up_to_the_knee(self, option: SizeOption, setups: list[Setup]) -> list[Setup]:
        """What held a shorter count back was an instance's own, or was shared. Either fills as soon on this count."""
        knee = self._knees.get(option)
        if knee is None:
            return setups
        slots = PAST_THE_KNEE * knee.concurrency * max(knee.instances, setups[0].instances)
        return setups[: bisect_left(setups, slots, key=BY_SLOTS) + 1]

    def _side(self, setup: Setup, effort: Effort, too_slow: dict[Setup, list[Miss]]) -> int:
        if _only_gets_later({each: misses for each, misses in too_slow.items() if each.slots < setup.slots}):
            return TOO_LOW
        objections = self._objections(setup, effort)
        if not objections:
            return GOOD
        if all(miss.cause not in TOO_FEW for miss in objections):
            self.only_harmful.append(setup)
        if any(miss.cause not in TOO_FEW for miss in objections) or self._is_past_the_peak(setup):
            return TOO_HIGH
        too_slow[setup] = objections
        return TOO_LOW

    def _is_past_the_peak(self, setup: Setup) -> bool:
        """Whether a downstream that slows under load has so many calls that fewer would be faster."""
        evaluation = self._evaluation(setup)
        downstreams = evaluation.prepared.scenario.downstream
        if None not in evaluation.cases or not any(each.coherency for each in downstreams.values()):
            return False
        case = evaluation.case()
        return any(
            use.share > 1 and downstreams[use.ceiling.resource].coherency > 0
            for use in uses(case.reader, case.outcomes)
            if use.ceiling.kind == "contention"
        )


def _shortfall(misses: list[Miss]) -> float:
    """The worst figure over its limit. Infinite if there is a miss with no figure."""
    return max(miss.value / miss.limit if miss.value and miss.limit else math.inf for miss in misses)


def _knee(too_slow: dict[Setup, list[Miss]]) -> Setup:
    """The setup with the fewest slots that did as well as any. Without figures, it is the one with the most."""
    best = min(map(_shortfall, too_slow.values()))
    if best == math.inf:
        return max(too_slow, key=BY_SLOTS)
    return min(
        (each for each, misses in too_slow.items() if _shortfall(misses) <= SAME_FIGURE * best), key=BY_SLOTS
    )


def _only_gets_later(too_slow: dict[Setup, list[Miss]]) -> bool:
    """Whether a drain that was far too late has become later with more concurrency, as when jobs start to run twice."""
    drains = [
        _shortfall(too_slow[setup])
        for setup in sorted(too_slow, key=BY_SLOTS)
        if all(miss.metric == "drain_s" for miss in too_slow[setup])
    ]
    return bool(drains) and FAR_FROM_GOAL < min(drains) < drains[-1] / SAME_FIGURE
