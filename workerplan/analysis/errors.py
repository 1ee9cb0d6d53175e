"""Errors that name what a user typed in a notebook or on the board, since the scenario's file is not at fault."""

from collections.abc import Callable
from typing import TypeVar

from workerplan.errors import InputError
from workerplan.scenario import Scenario

T = TypeVar("T")


def blaming(typed: str, scenario: Scenario, apply: Callable[[Scenario], T]) -> T:
    """`apply(scenario)`. An error that would begin with the scenario's file begins with `typed` instead."""
    try:
        return apply(scenario)
    except InputError as error:
        refusal = error
    apply(Scenario.from_dict(scenario.to_dict(), origin=typed))
    raise refusal
