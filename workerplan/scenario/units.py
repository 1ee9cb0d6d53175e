"""Quantities as people write them: "120ms", "500,000/day", "0.1%", "2GiB".

Each is read into base units (seconds, a fraction, bytes) and written back with its unit. A duration without
a unit is refused, since 30 could as well be milliseconds as minutes.
"""

import math
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

MAX_SECONDS = 400 * 86_400.0

_NUMBER = r"(?:[1-9]\d{0,2}(?:,\d{3})+|\d[\d_]*)(?:\.\d*)?(?:e[-+]?\d{1,3})?|\.\d+"
_SECONDS = {
    name: seconds
    for seconds, names in {
        1e-6: "us µs μs",
        1e-3: "ms msec millisecond milliseconds",
        1.0: "s sec secs second seconds",
        60.0: "m min mins minute minutes",
        3600.0: "h hr hrs hour hours",
        86_400.0: "d day days",
        604_800.0: "w week weeks",
        2_592_000.0: "month months",
    }.items()
    for name in names.split()
}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in {"b": 1000, "": 1024, "i": 1024, "ib": 1024}.items()
}


class Seconds(float):
    """A duration. Its own type lets a whole scenario be run on a faster clock."""


@dataclass(frozen=True)
class Rate:
    """`count` things every `period_s`. The period is kept, as it is the window of a windowed limit."""

    count: float
    period_s: float

    @property
    def per_s(self) -> float:
        """The rate per second."""
        return self.count / self.period_s

    def times(self, factor: float) -> "Rate":
        """The rate multiplied, over the same period."""
        return Rate(self.count * factor, self.period_s)

    def __str__(self) -> str:
        return f"{self.count:.12g}/{re.sub(r'^1(?=[a-z])', '', write_duration(self.period_s))}"


def _number(text: str) -> float:
    value = float(text.replace(",", "").replace("_", ""))
    if not math.isfinite(value):
        raise ValueError(f"{text} is too large")
    return value


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def read_duration(value: object) -> Seconds:
    """Seconds from "120ms", "1.5 h" or "1h30min"."""
    if isinstance(value, Seconds):
        return value
    text = str(value).strip().lower()
    part = re.compile(rf"({_NUMBER})\s*([a-zµμ]+)\s*")
    parts = part.findall(text) if len(text) < 100 else []
    if not parts or part.sub("", text) or any(unit not in _SECONDS for _, unit in parts):
        example = f"{text}s" if re.fullmatch(_NUMBER, text[:30]) else "30s"
        raise ValueError(f'{value!r} is not a duration. Give a unit (ms, s, min, h, day), as in "{example}"')
    seconds = sum(_number(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > MAX_SECONDS:
        raise ValueError(f"{value!r} is past the limit of 400 days")
    return Seconds(f"{seconds:.12g}")


def write_duration(seconds: float) -> str:
    """A duration as a scenario file would have it."""
    for unit in ("day", "h", "min"):
        if seconds > 0 and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.12g}{unit}"
    return f"{seconds * 1000:.12g}ms" if 0 < seconds < 1 else f"{seconds:.12g}s"


def read_rate(value: object) -> Rate:
    """A rate from "100/s", "500,000 per day" or "44/30min"."""
    if isinstance(value, Rate):
        return value
    match = re.fullmatch(rf"({_NUMBER})\s*(k|m)?\s*(?:/|per\b)\s*(\S.*)", str(value).strip().lower()[:100])
    try:
        assert match
        count = _number(match[1]) * {"k": 1e3, "m": 1e6, None: 1}[match[2]]
        period_s = read_duration(match[3] if match[3][0] in "0123456789." else f"1{match[3]}")
    except (AssertionError, ValueError):
        raise ValueError(f'{value!r} is not a rate. Write it as "100/s", "20/min" or "5000/day"') from None
    if period_s < 1e-6 or not 1e-9 <= count / period_s <= 1e12:
        raise ValueError(f"{value!r} must be above zero, and at most 1e12 a second")
    return Rate(count, float(period_s))


def read_share(value: Any) -> float:
    """A fraction from "0.1%" or 0.001."""
    if match := re.fullmatch(rf"({_NUMBER})\s*%", str(value).strip().lower()[:100]):
        share = float(f"{_number(match[1]) / 100:.12g}")
    else:
        share = float(value) if _is_number(value) and abs(value) <= 1 else math.nan
    if not 0 <= share <= 1:
        raise ValueError(f'{value!r} is not a share. Write a percentage up to 100, as in "0.1%"')
    return share


def read_size(value: object) -> float:
    """Bytes from "512MiB" or "2 GB"."""
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]+)", str(value).strip().lower()[:100])
    if not match or match[2] not in _BYTES or _number(match[1]) * _BYTES[match[2]] > 2**50:
        raise ValueError(f'{value!r} is not a size. Write it as "512MiB" or "2GiB"')
    return _number(match[1]) * _BYTES[match[2]]


def write_size(size: float) -> str:
    """An amount of memory as a scenario file would have it."""
    return f"{size / 2**30:.15g}GiB" if size and size % 2**29 == 0 else f"{size / 2**20:.15g}MiB"


def _read_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    if isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()[:100]):
        return _number(value)
    return value


def _read_cpus(value: object) -> object:
    """Cores from 0.5, or from Kubernetes' thousandths: "500m"."""
    if isinstance(value, str) and (match := re.fullmatch(rf"({_NUMBER})\s*m", value.strip()[:100])):
        return _number(match[1]) / 1000
    return _read_number(value)


def _above_zero(value: float) -> float:
    if value <= 0:
        raise ValueError("must be above zero")
    return value


Duration = Annotated[float, PlainValidator(read_duration), PlainSerializer(write_duration)]
Period = Annotated[Duration, AfterValidator(_above_zero)]
PerTime = Annotated[Rate, PlainValidator(read_rate), PlainSerializer(str)]
Share = Annotated[float, PlainValidator(read_share), PlainSerializer(lambda share: f"{share * 100:.12g}%")]
Bytes = Annotated[float, PlainValidator(read_size), PlainSerializer(write_size)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_read_number)]
Number = Annotated[float, Field(ge=0, le=1e15, allow_inf_nan=False), BeforeValidator(_read_number)]
Positive = Annotated[Number, AfterValidator(_above_zero)]
Cpus = Annotated[float, Field(ge=0.01, le=1024, allow_inf_nan=False), BeforeValidator(_read_cpus)]
