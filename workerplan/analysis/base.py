"""What every what-if shares: its result, the fleet that it starts from, and how it reads a goal."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import pandas as pd

from workerplan import words
from workerplan.planning.pacing import pace_changes
from workerplan.planning.planner import PACE_HEADROOMS, plan
from workerplan.planning.plans import Plan
from workerplan.prediction import goals
from workerplan.prediction.intervals import Interval
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import Method, Trial
from workerplan.scenario import Fleet, Scenario

Subject = Plan | Prediction | Scenario
BUSY = "busy_share"
SECOND_LOOK = 4


@dataclass(frozen=True, repr=False)
class Result:
    finding: str
    """One sentence, which titles the figure."""
    detail: str
    """What else a reader should know."""

    @property
    def answer(self) -> str:
        return f"{self.finding} {self.detail}".strip()

    def __repr__(self) -> str:
        return self.answer

    def rows(self) -> list[dict[str, Any]]:
        raise NotImplementedError

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.rows())


@dataclass(frozen=True)
class Gauge:
    """One part of the goal, and what a fleet does against it in the worst drill that it must survive."""

    label: str
    metric: str
    value: Interval | None
    limit: float

    @property
    def in_doubt(self) -> bool:
        """The mean is within the goal, and only the interval's high end is past it."""
        return self.value is not None and self.value.mean <= self.limit < self.value.high

    def reading(self, up_to: str = "up to ") -> str:
        """The mean, or the high end if only that misses the goal."""
        if self.value is None:
            return "unbounded"
        if self.in_doubt:
            return up_to + words.metric(self.metric, self.value.high)
        return words.metric(self.metric, self.value.mean)

    @property
    def ratio(self) -> float:
        if self.value is None or (self.value.high and not self.limit):
            return float("inf")
        return self.value.high / self.limit if self.limit else 0.0


def gauges(found: Prediction) -> list[Gauge]:
    """Goals on time come first."""
    read = []
    if (busiest := goals.max_busy(found.scenario)) is not None:
        busy = found.utilisation["slots"]
        read.append(Gauge("Slots busy", BUSY, Interval(busy, busy, busy), busiest))
    for target in goals.targets(found.scenario):
        values = [
            (figures.metrics if target.job is None else figures.classes[target.job]).get(target.metric)
            for figures in (found, *found.drills.values())
        ]
        worst = values[0] and max(filter(None, values), key=lambda value: value.high)
        label = words.METRIC_LABELS[target.metric].removesuffix(" by the fleet")
        whose = "" if target.job is None else f" ({target.job})"
        read.append(Gauge(label + whose, target.metric, worst, target.limit))
    return sorted(read, key=lambda gauge: not gauge.metric.endswith("_s"))


def headline(found: Prediction) -> Gauge:
    """The goal on speed that the fleet is nearest to missing, or else the first that there is."""
    read = gauges(found)
    on_speed = [gauge for gauge in read if gauge.metric.endswith("_s") or gauge.metric == BUSY]
    return max(on_speed or read[:1], key=lambda gauge: gauge.ratio)


def through(found: Prediction) -> str:
    """The drills that a fleet's gauges include, as a clause."""
    return f", through {words.listed(map(words.one, found.drills))}" if found.drills else ""


def gauge_like(gauge: Gauge, found: Prediction) -> Gauge:
    return next(other for other in gauges(found) if other.label == gauge.label)


def planned(subject: Subject, executor: Executor | None) -> Plan | Prediction:
    return plan(subject, executor=executor) if isinstance(subject, Scenario) else subject


def focus(subject: Subject, executor: Executor | None = None) -> Prediction:
    """The fleet in question: a plan's pick, or the closest where none works."""
    subject = planned(subject, executor)
    return subject.pick or subject.closest if isinstance(subject, Plan) else subject


def settled(subject: Plan) -> Plan:
    """The plan that holds the pick: the one after the change of settings, if a change is needed."""
    return subject.after_changes if subject.after_changes and not subject.choice else subject


def try_fleet(scenario: Scenario, fleet: Fleet, seed: int, executor: Executor | None) -> Prediction:
    """A few replications give wide intervals, so a fleet that only they condemn is given more."""
    found = predict(scenario, fleet, seed=seed, effort="quick", executor=executor)
    over = [gauge for gauge in gauges(found) if gauge.ratio > 1]
    if over and len(over) == len(found.misses) and all(gauge.in_doubt for gauge in over):
        more = SECOND_LOOK * found.replications
        return Trial(System.of(scenario), fleet, Method(seed, more, executor=executor)).run()
    return found


def needed_per_s(system: System) -> float:
    """The pace that the work asks for: the backlog by its deadline, or the rate of arrivals."""
    deadline_s = system.scenario.goal.drain_within
    return max(system.work.backlog / deadline_s if deadline_s else 0.0, system.work.arriving_per_s)


def vary(base: Prediction, scenario: Scenario, executor: Executor | None) -> Prediction:
    """The same fleet and seed, in another scenario."""
    if scenario == base.scenario:
        return base
    return try_fleet(scenario, base.fleet, base.seed, executor)


class Neighbours:
    """Other fleets of the same size of instance. A plan's own verdicts are reused."""

    def __init__(self, subject: Subject, executor: Executor | None) -> None:
        subject = planned(subject, executor)
        self.base, self.executor = focus(subject), executor
        self.plan = settled(subject) if isinstance(subject, Plan) else None
        scenario = self.base.scenario
        self.system = System.of(scenario)
        considered = self.plan.considered if self.plan else []
        self.known = {p.fleet: p for p in [*considered, self.base] if p.scenario.size == scenario.size}
        # Where the plan chose the pace, each neighbour gets the pace that the plan would have chosen for it.
        self.headroom = next((h for h in PACE_HEADROOMS if self._paced(self.base.fleet, h) == scenario), None)

    def _paced(self, fleet: Fleet, headroom: float | None) -> Scenario:
        changes = pace_changes(self.system, fleet, headroom) if headroom else {}
        return self.base.scenario.set(changes) if changes else self.base.scenario

    def at(self, fleet: Fleet) -> Prediction:
        if fleet not in self.known:
            scenario = self._paced(fleet, self.headroom)
            self.known[fleet] = try_fleet(scenario, fleet, self.base.seed, self.executor)
        return self.known[fleet]


def row_of(found: Prediction) -> dict[str, Any]:
    """A prediction as a row of a frame."""
    verdict = {"fleet": str(found.fleet), "meets_goal": found.meets_goal, "why_not": found.why_not}
    return verdict | {name: found.mean(name) for name in words.METRIC_LABELS if name in found.metrics}


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."
