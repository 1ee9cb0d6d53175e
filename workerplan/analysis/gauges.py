"""A prediction against its goal, one part at a time."""

import math
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.metrics import METRICS, SUMMARY
from workerplan.models.intervals import Interval
from workerplan.planning import wording
from workerplan.prediction.drills import INSTANCE_LOSS, ROLLOUT
from workerplan.prediction.goals import FAILURES, Target, classes_behind
from workerplan.prediction.misses import Cause, Miss
from workerplan.prediction.prediction import Prediction

CAUSES: dict[Cause, str] = {
    "memory": "out of memory",
    "host": "over the host’s cap",
    "connections": "too many connections",
    "stuck": "never ends",
    "unstable": "falls behind",
    "lost": "loses jobs",
    "failed": "fails jobs",
    "throttled": "throttled",
    "interrupted": "reruns jobs late",
    "max": "unsafe maximum",
    "slow": "too slow",
    "busy": "too busy",
}
"""Each way of missing the goal in a word or two, gravest first."""
MANY_FAILED = 0.05
"""Past this share, failed jobs come before every other miss: they are why such a queue may look short."""
GOAL_WORDS = {
    "drain_s": "to finish within {}",
    "wait_p95_s": "at most {} in the queue for 95% of jobs",
    "wait_mean_s": "a mean of at most {} in the queue",
    "finish_p95_s": "95% of jobs finished within {}",
    FAILURES: "at most {} of jobs failed",
}
"""Each goal, by its metric."""


@dataclass(frozen=True)
class Gauge:
    """One part of the goal, and what a deployment does against it at the worst time."""

    target: Target
    label: str
    """The metric's label, with the class or the fleet."""
    value: Interval | None
    """None if it grows without bound, or if no job is measured."""
    met: bool

    @property
    def metric(self) -> str:
        """Its key in `METRICS`."""
        return self.target.metric

    @property
    def limit(self) -> float:
        """The most that the goal allows."""
        return self.target.limit

    @property
    def ratio(self) -> float:
        """The interval's high end over the goal."""
        if self.value is not None and self.limit:
            return self.value.high / self.limit
        return 0.0 if self.met else math.inf

    @property
    def is_close_call(self) -> bool:
        """The mean is within the goal, and the interval's high end is past it or too close to call."""
        return not self.met and self.value is not None and self.value.mean <= self.limit

    def format(self, value: float) -> str:
        """A value of its metric, with the unit."""
        return METRICS[self.metric].format(value, self.limit)

    def reading(self) -> str:
        """The mean, or the high end if only that misses the goal."""
        if self.value is None:
            return "no such job" if self.met else "falls behind"
        if self.is_close_call:
            return f"up to {self.format(self.value.high)}"
        return self.format(self.value.mean)

    def beside_goal(self) -> str:
        """The reading and the goal, as in "4 s of 10 s". A share "of" a share would read as their product."""
        if self.value is None:
            return self.reading()
        beside = "against" if METRICS[self.metric].unit == "share" else "of"
        return f"{self.reading()} {beside} {self.format(self.limit)}{' (default)' * self.target.is_default}"

    def of(self, other: Prediction) -> "Gauge":
        """The same part of the goal, for another prediction. One that has no such goal cannot miss it."""
        alike = [
            gauge
            for gauge in gauges(other)
            if (gauge.metric, gauge.target.job) == (self.metric, self.target.job)
        ]
        same = [gauge for gauge in alike if gauge.target.fleet == self.target.fleet]
        if alike:
            return max(same or alike, key=lambda gauge: (not gauge.met, gauge.ratio))
        return Gauge(self.target, self.label, other.metrics.get(self.metric), met=True)


def gauges(prediction: Prediction) -> list[Gauge]:
    """Each part of the goal. Those on time come first."""
    read = []
    for row in prediction.goals:
        label = METRICS[row.metric].label
        if row.job:
            label += f" for {row.job}"
        elif row.target.fleet and len(prediction.fleets) > 1:
            label += f" in {row.target.fleet}"
        read.append(Gauge(row.target, label, row.value, row.met))
    return sorted(read, key=lambda gauge: not gauge.target.is_time)


def main_gauge(prediction: Prediction, fleet: str | None = None) -> Gauge:
    """The goal on speed that is nearest to being missed, or else the first that there is.

    With `fleet`, it is chosen among the goals that are most nearly that fleet's own.
    """
    read = gauges(prediction)
    on_speed = [gauge for gauge in read if METRICS[gauge.metric].kind == "speed"] or read[:1]
    return max(on_speed, key=lambda gauge: (_ownership(prediction, gauge.target, fleet), gauge.ratio))


def _ownership(prediction: Prediction, target: Target, fleet: str | None) -> float:
    """The share of the classes behind a target that the fleet runs."""
    if fleet is None:
        return 1.0
    if target.fleet:
        return float(target.fleet == fleet)
    classes = classes_behind(prediction.scenario, target)
    return sum(name in prediction.fleets[fleet].spec.jobs for name in classes) / len(classes)


def other_misses(prediction: Prediction) -> list[Miss]:
    """The ways of missing the goal that no gauge's figure shows, such as running out of memory."""
    return [miss for miss in prediction.misses if miss.metric is None or miss.value is None]


def main_miss(prediction: Prediction) -> Miss | None:
    """The gravest way in which a deployment misses the goal."""

    def severity(miss: Miss) -> tuple[bool, bool, int]:
        is_estimate = not (prediction.confirmed or miss.needs_no_run)
        fails_many = miss.metric == FAILURES and (miss.value or 0.0) > MANY_FAILED
        return not fails_many, is_estimate, list(CAUSES).index(miss.cause)

    return min(prediction.misses, key=severity, default=None)


def main_cause(prediction: Prediction) -> Cause | None:
    """The cause of `main_miss`, as a key of `CAUSES`."""
    miss = main_miss(prediction)
    return miss.cause if miss else None


def why_not(prediction: Prediction) -> str:
    """The gravest miss as a clause. A queue that falls behind misses much else, which would only bury the reason."""
    miss = main_miss(prediction)
    return miss.text if miss else ""


def outcome(prediction: Prediction) -> str:
    """Whether it meets the goal, with the gravest miss, as in "probably misses the goal: ..."."""
    miss = main_miss(prediction)
    is_estimate = miss and prediction.is_certain and not (prediction.confirmed or miss.needs_no_run)
    return wording.outcome(prediction, "by estimate, " * bool(is_estimate) + why_not(prediction))


def through(prediction: Prediction) -> str:
    """The drills that a prediction's gauges include, as a clause."""
    kinds = [kind for kind in (ROLLOUT, INSTANCE_LOSS) if kind in prediction.drills]
    if not kinds:
        return ""
    return f", through {words.listed(map(words.one, kinds))}"


def row_of(prediction: Prediction) -> dict[str, Any]:
    """A prediction as a row of a frame."""
    verdict = {
        "fleet": str(prediction.fleet),
        "meets_goal": prediction.meets_goal,
        "why_not": prediction.why_not,
    }
    return verdict | {name: prediction.mean(name) for name in SUMMARY if name in prediction.metrics}
