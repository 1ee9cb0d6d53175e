"""The guards that every model puts on its arguments."""

import math

from workerplan.errors import InputError

MAX_COUNT = 10_000_000


def require_amounts(**amounts: float) -> None:
    """Refuse any value that is negative or not finite."""
    for name, amount in amounts.items():
        if not 0 <= amount < math.inf:
            raise InputError(f"{name} should be a finite number, 0 or more, not {amount}.")


def require_count(name: str, count: float, least: int = 1, most: int = MAX_COUNT) -> int:
    """The value as a whole number, unless it is not one or is out of range."""
    if not least <= count <= most or count % 1:
        raise InputError(f"{name} should be a whole number from {least:,} to {most:,}, not {count}.")
    return int(count)
