"""A retry's delay as code, for a library whose own options cannot give it. It mirrors `models.backoff`."""

from dataclasses import dataclass

from workerplan.models.backoff import backoff_for
from workerplan.scenario import Retry
from workerplan.views.settings.syntax import number

MOST_DOUBLINGS = 50
SUBTRACTED_SHARE = {"none": 0.0, "full": 1.0, "half": 0.5, "quarter": 0.25}


@dataclass(frozen=True)
class Language:
    """How a language writes each operation, as format strings."""

    declare: str
    assign: str
    assign_if: str
    least: str
    most: str
    floor: str
    random: str


PYTHON = Language(
    declare="delay = {}",
    assign="delay = {}",
    assign_if="if {0}: delay = {1}",
    least="min({}, {})",
    most="max({}, {})",
    floor="int({})",
    random="random.random()",
)
JAVASCRIPT = Language(
    declare="let delay = {};",
    assign="delay = {};",
    assign_if="if ({0}) delay = {1};",
    least="Math.min({}, {})",
    most="Math.max({}, {})",
    floor="Math.floor({})",
    random="Math.random()",
)
RUBY = Language(
    declare="delay = {}",
    assign="delay = {}",
    assign_if="delay = {1} if {0}",
    least="[{}, {}].min",
    most="[{}, {}].max",
    floor="({}).floor",
    random="rand",
)


def reaches_cap(retry: Retry) -> bool:
    """Whether the cap ever shortens a delay."""
    last = max(0, retry.max_retries - 1)
    longest_s = {
        "fixed": retry.base,
        "exponential": retry.base * 2 ** min(last, MOST_DOUBLINGS),
        "polynomial": retry.base + last**4,
    }
    return retry.cap is not None and longest_s[retry.backoff] > retry.cap


def same_delays(retry: Retry, other: Retry) -> bool:
    """Whether two policies wait alike, however many times each tries."""
    keys = ("backoff", "base", "cap", "jitter", "honour_retry_after")
    return all(getattr(retry, key) == getattr(other, key) for key in keys)


def delay_lines(retry: Retry, language: Language) -> list[str]:
    """Statements that set `delay`, in seconds, from `retries` so far and the server's `asked` seconds."""
    lines = [language.declare.format(_growth(retry, language))]
    if reaches_cap(retry) and retry.jitter != "added-full":
        lines.append(language.assign.format(language.least.format("delay", number(retry.cap or 0))))
    lines += _jitter(retry, language)
    if retry.honour_retry_after:
        lines.append(language.assign.format(language.most.format("delay", "asked")))
    return lines


def _growth(retry: Retry, language: Language) -> str:
    base = number(backoff_for(retry).base_s)
    if retry.backoff == "fixed":
        return base
    if retry.backoff == "polynomial":
        return f"{base} + retries ** 4"
    if retry.max_retries > MOST_DOUBLINGS:
        return f"{base} * 2 ** {language.least.format('retries', MOST_DOUBLINGS)}"
    return f"{base} * 2 ** retries"


def _jitter(retry: Retry, language: Language) -> list[str]:
    random = language.random
    floor = language.floor.format
    if retry.jitter == "none":
        return []
    if retry.jitter == "whole-seconds":
        return [language.assign.format(floor(f"{random} * ({floor('delay')} + 1)"))]
    if retry.jitter == "added-seconds":
        return [language.assign.format(f"delay + {floor(f'{random} * 10 * (retries + 1)')}")]
    if retry.jitter != "added-full":
        return [language.assign.format(f"delay * (1 - {number(SUBTRACTED_SHARE[retry.jitter])} * {random})")]
    lines = [language.assign.format(f"delay * (1 + {random})")]
    if retry.cap is not None:
        cap = number(retry.cap)
        lines.append(language.assign_if.format(f"delay > {cap}", f"{cap} * (1 + {random}) / 2"))
    return lines
