"""Values as a person would set them."""

import math

from workerplan.scenario.units import MAX_SECONDS, write_duration


def round_up(value: float, digits: int = 2) -> float:
    """The next number of this many significant figures."""
    step = 10.0 ** (math.floor(math.log10(value)) - digits + 1)
    return float(f"{math.ceil(value / step - 1e-9) * step:.{digits + 1}g}")


def round_down(value: float, digits: int = 3) -> float:
    """The last number of this many significant figures."""
    step = 10.0 ** (math.floor(math.log10(value)) - digits + 1)
    return float(f"{math.floor(value / step + 1e-9) * step:.{digits}g}")


def round_duration(seconds: float) -> str:
    """A duration rounded up to two figures, as a scenario would have it."""
    return write_duration(round_seconds_up(seconds))


def round_seconds_up(seconds: float) -> float:
    """A duration rounded up to two figures of seconds, minutes, hours or days."""
    unit_s = next((unit for unit in (86_400, 3600, 60) if seconds >= 2 * unit), 1)
    return min(MAX_SECONDS, round_up(max(seconds, 1e-3) / unit_s) * unit_s)
