"""Marks for the functions that are compiled. They stay plain Python, and `models.native` compiles them."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

IS_INLINED: dict[Callable[..., Any], bool] = {}
"""Every function that compiled code may call, and whether it is copied into each caller."""


def compiled(function: Function) -> Function:
    """Make a function callable from compiled code. It is copied into each caller."""
    IS_INLINED[function] = True
    return function


def compiled_apart(function: Function) -> Function:
    """Like `compiled`, for what runs rarely. Not copying it into each caller keeps compiling quick."""
    IS_INLINED[function] = False
    return function
