"""The seeds that every random result is drawn from."""

from workerplan.errors import InputError


def checked_seed(seed: int) -> int:
    """The seed, unless it is out of range."""
    if not 0 <= seed < 2**63:
        raise InputError(f"seed {seed} is out of range. Give a whole number from 0.")
    return seed
