"""Values as a person would set them."""

import math

from workerplan.scenario.units import MAX_SECONDS, write_duration

_UNITS = {86_400: "day", 3600: "h", 60: "min"}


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
    unit_s = _unit_s(seconds)
    count = min(MAX_SECONDS / unit_s, round_up(max(seconds, 1e-3) / unit_s))
    return f"{count:g}{_UNITS[unit_s]}" if unit_s in _UNITS else write_duration(count)


def round_timeout_s(seconds: float) -> float:
    """A duration rounded up to a whole number of seconds, minutes, hours or days."""
    unit_s = _unit_s(seconds)
    return min(MAX_SECONDS, max(1, math.ceil(seconds / unit_s - 1e-9)) * unit_s)


def _unit_s(seconds: float) -> int:
    return next((unit_s for unit_s in _UNITS if seconds >= 2 * unit_s), 1)
