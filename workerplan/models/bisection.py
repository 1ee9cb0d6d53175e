"""Searching a range with few probes, since each is a simulation: stride out from a guess, and then bisect."""

from collections.abc import Callable
from typing import Literal, NamedTuple

Check = Literal["estimate", "few runs", "many runs"]

TOO_LOW, GOOD, TOO_HIGH = -1, 0, 1
RUNS_AT_AN_EDGE = 8
"""Two runs can both be lucky, so the last place that seems to hold gets this many, if they are cheap."""
NEAR_ENOUGH = 3
"""Places are 2% to 3% apart, so an edge may be given up to a tenth too near."""


class Bracket(NamedTuple):
    """Where a search ended. `below` and `above` are one past the range if nothing in it was too low or too high."""

    good: int | None
    below: int
    above: int


def locate(low: int, high: int, guess: int, compare: Callable[[int], int], stride: int = 1) -> Bracket:
    """Find a number from `low` to `high` that is GOOD, where lower ones are TOO_LOW and higher ones TOO_HIGH."""
    below = low - 1
    above = high + 1
    probe = min(max(guess, low), high)
    while above - below > 1:
        side = compare(probe)
        if side == GOOD:
            return Bracket(probe, below, above)
        if side == TOO_LOW:
            below = probe
        else:
            above = probe
        if below < low:
            probe = max(low, above - stride)
        elif above > high:
            probe = min(high, below + stride)
        else:
            probe = (below + above) // 2
        stride *= 2
    return Bracket(None, below, above)


def first_true(low: int, high: int, guess: int, test: Callable[[int], bool], stride: int = 1) -> int:
    """The first number that passes a test which all later ones pass too. One past `high` if none does."""
    return locate(low, high, guess, lambda probe: TOO_HIGH if test(probe) else TOO_LOW, stride).above


def places_that_hold(
    count: int, guess: int, fails: Callable[[int, Check], bool], stride: int = 1, is_hurried: bool = False
) -> int:
    """How many of `count` places hold, where each is further from one that is known to.

    An estimate finds the edge, and a few runs may move it outward. The last place to pass has often been lucky,
    so it gets many runs, unless no place failed. If it `is_hurried`, a few runs only move the edge inward.
    """

    def first_to_fail(low: int, high: int, start: int, check: Check, step: int) -> int:
        return first_true(low, high, start, lambda place: fails(place, check), step)

    holding = first_to_fail(0, count - 1, guess, "estimate", stride)
    near = min(stride, NEAR_ENOUGH)
    if is_hurried:
        return first_to_fail(0, holding - 1, holding - 1, "few runs", near)
    if holding < count and not fails(further := min(count, holding + near) - 1, "few runs"):
        holding = first_to_fail(further + 1, count - 1, further + near, "few runs", near)
    return first_to_fail(0, holding - 1, holding - 1, "many runs" if holding < count else "few runs", near)
