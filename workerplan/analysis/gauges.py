"""A prediction against its goal, one part at a time."""

import math
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.metrics import METRICS, SUMMARY
from workerplan.prediction import goals
from workerplan.prediction.intervals import Interval
from workerplan.prediction.prediction import Miss, Prediction

CAUSES = {
    "memory": "out of memory",
    "host": "over the host’s cap",
    "connections": "too many connections",
    "stuck": "never ends",
    "lost": "loses jobs",
    "failed": "fails jobs",
    "throttled": "throttled",
    "unstable": "falls behind",
    "slow": "too slow",
    "busy": "too busy",
}
"""Each way of missing the goal in a word or two, gravest first."""
GOAL_WORDS = {
    "drain_within": "to finish within {}",
    "wait_p95": "at most {} in the queue for 95% of jobs",
    "wait_mean": "a mean of at most {} in the queue",
    "finish_p95": "95% of jobs finished within {}",
}
"""Each goal on time, by its key."""
GAUGED_CAUSES = ("slow", "busy", "throttled", "failed")


@dataclass(frozen=True)
class Gauge:
    """One part of the goal, and what a fleet does against it at the worst time."""

    metric: str
    job: str | None
    """The class whose goal it is, or None for the scenario's."""
    value: Interval | None
    """None if it grows without bound."""
    limit: float

    @property
    def label(self) -> str:
        """The metric's label, with the class."""
        if self.job is None:
            return METRICS[self.metric].label
        return f"{METRICS[self.metric].label} ({self.job})"

    @property
    def ratio(self) -> float:
        """The interval's high end over the goal."""
        if self.value is None:
            return math.inf
        if self.limit:
            return self.value.high / self.limit
        return math.inf if self.value.high else 0.0

    @property
    def met(self) -> bool:
        """Whether the whole interval is within the goal."""
        return self.ratio <= 1

    @property
    def in_doubt(self) -> bool:
        """The mean is within the goal, and only the interval's high end is past it."""
        return self.value is not None and self.value.mean <= self.limit < self.value.high

    def format(self, value: float) -> str:
        """A value of its metric, with the unit."""
        return METRICS[self.metric].format(value)

    def reading(self) -> str:
        """The mean, or the high end if only that misses the goal."""
        if self.value is None:
            return "keeps growing"
        if self.in_doubt:
            return f"up to {self.format(self.value.high)}"
        return self.format(self.value.mean)

    def of(self, other: Prediction) -> "Gauge":
        """The same part of the goal, for another prediction."""
        same = (gauge for gauge in gauges(other) if (gauge.metric, gauge.job) == (self.metric, self.job))
        return next(same, Gauge(self.metric, self.job, other.metrics.get(self.metric), self.limit))


def gauges(prediction: Prediction) -> list[Gauge]:
    """Each part of the goal. Those on time come first."""
    read = []
    if (busiest := goals.max_busy(prediction.scenario)) is not None:
        busy = prediction.utilisation["slots"]
        read.append(Gauge("busy_share", None, Interval(busy, busy, busy), busiest))
    for target in goals.targets(prediction.scenario):
        values = [
            (figures.metrics if target.job is None else figures.classes[target.job]).get(target.metric)
            for figures in (prediction, *prediction.drills.values())
        ]
        worst = values[0] and max(filter(None, values), key=lambda value: value.high)
        read.append(Gauge(target.metric, target.job, worst, target.limit))
    return sorted(read, key=lambda gauge: METRICS[gauge.metric].unit != "seconds")


def main_gauge(prediction: Prediction) -> Gauge:
    """The goal on speed that the fleet is nearest to missing, or else the first that there is."""
    read = gauges(prediction)
    on_speed = [gauge for gauge in read if METRICS[gauge.metric].kind == "speed"]
    return max(on_speed or read[:1], key=lambda gauge: gauge.ratio)


def other_misses(prediction: Prediction) -> list[Miss]:
    """The ways of missing the goal that no gauge shows, such as running out of memory."""
    if all(gauge.met for gauge in gauges(prediction)):
        return list(prediction.misses)
    return [miss for miss in prediction.misses if miss.cause not in GAUGED_CAUSES]


def main_cause(prediction: Prediction) -> str | None:
    """The gravest way in which a fleet misses the goal, as a key of `CAUSES`."""
    causes = {miss.cause for miss in prediction.misses}
    return next((cause for cause in CAUSES if cause in causes), None)


def through(prediction: Prediction) -> str:
    """The drills that a fleet's gauges include, as a clause."""
    if not prediction.drills:
        return ""
    return f", through {words.listed(map(words.one, prediction.drills))}"


def row_of(prediction: Prediction) -> dict[str, Any]:
    """A prediction as a row of a frame."""
    verdict = {
        "fleet": str(prediction.fleet),
        "meets_goal": prediction.meets_goal,
        "why_not": prediction.why_not,
    }
    return verdict | {name: prediction.mean(name) for name in SUMMARY if name in prediction.metrics}
