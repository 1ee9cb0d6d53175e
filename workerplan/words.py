"""Numbers as a person would say them."""

import math
from collections.abc import Iterable


def number(value: float, digits: int = 3) -> str:
    """`digits` significant figures, without an exponent, and never rounding away whole units."""
    if not math.isfinite(value):
        return "unbounded"
    places = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value else 0
    text = f"{value:,.{min(places, 9)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def duration(seconds: float, like: float = 0.0) -> str:
    """A time in the unit that reads best: "250 ms", "90 s", "27.2 min". One near `like` has the same unit as that."""
    if seconds == math.inf:
        return "forever"
    scale_s = like if like / 2 < seconds < 2 * like else seconds
    for unit, size, start in (("days", 86_400, 172_800), ("h", 3600, 7200), ("min", 60, 120), ("s", 1, 1)):
        if scale_s >= start:
            return f"{number(seconds / size)} {unit}"
    if seconds >= 1e-5:
        return f"{number(seconds * 1000)} ms"
    return "0 s"


def percent(share: float) -> str:
    """A share to two figures, or to three where it would otherwise read as exactly 100%."""
    digits = 3 if 0.99 < share < 1.01 else 2
    return f"{number(100 * share, digits)}%"


def room(factor: float) -> str:
    """How far a factor is from 1, as coarsely as a margin is known: "6%", "160%"."""
    return percent(round(abs(factor - 1), 1 + (factor < 2)))


def rate(per_s: float, noun: str = "", like: float | None = None) -> str:
    """Per second, minute, hour or day: the first in which it, or the rate that it is set beside, is at least one."""
    units = (("s", 1), ("min", 60), ("h", 3600), ("day", 86_400))
    unit, size = next((each for each in units if (like or per_s or 1) * each[1] >= 1), units[-1])
    amount = f"{number(per_s * size)} {noun}".strip()
    return f"{amount}/{unit}"


def memory(size: float) -> str:
    """Bytes as MiB or GiB."""
    if abs(size) >= 2**30:
        return f"{number(size / 2**30)} GiB"
    return f"{number(size / 2**20, 2)} MiB"


def money(dollars: float) -> str:
    """Whole dollars, or dollars and cents: "$72", "$72.10", "$1,250"."""
    if dollars >= 1000 or round(dollars, 2) == round(dollars):
        return f"${dollars:,.0f}"
    return f"${dollars:,.2f}"


def times(factor: float) -> str:
    """A multiple, ready for a noun: "1.5×" the load, or "60% of" the load."""
    if factor < 1:
        return f"{percent(factor)} of"
    return f"{number(factor, 3 if factor < 2 else 2)}×"


def capitalised(text: str) -> str:
    """The text with a capital first letter, and the rest as it was."""
    return text[:1].upper() + text[1:]


def uncapitalised(text: str) -> str:
    """The text with a small first letter, for the middle of a sentence."""
    return text[:1].lower() + text[1:]


def sentence(clause: str) -> str:
    """A clause as a whole sentence."""
    return f"{capitalised(clause)}."


def count(amount: float, noun: str) -> str:
    """An amount with its noun: "1 job", "2.5 jobs"."""
    written = number(amount)
    if written == "1":
        return f"1 {noun}"
    return f"{written} {noun}s"


def listed(items: Iterable[str], last: str = "and") -> str:
    """Items as "a, b and c". Empty if there is none."""
    *rest, final = [*items] or [""]
    if not rest:
        return final
    return f"{', '.join(rest)} {last} {final}"


def one(noun: str) -> str:
    """A noun with "a" or "an"."""
    article = "an" if noun[0] in "aeiou" else "a"
    return f"{article} {noun}"
