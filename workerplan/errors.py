"""The errors that a user can act on. The command line and Jupyter print them without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """An error whose message says all that a user needs."""

    def _render_traceback_(self) -> list[str]:
        """Jupyter shows these lines in place of a traceback."""
        return [str(self)]


class InputError(UserError, ValueError):
    """Bad input. The message names the file or key at fault, and the fix."""


class RunError(UserError, RuntimeError):
    """A real run could not start, or could not finish."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the nearest of `choices`, or all of them when none is near."""
    known = sorted(choices)
    if nearest := get_close_matches(word.lower(), known, n=1, cutoff=0.7):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "None is defined."
