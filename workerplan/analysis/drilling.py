"""A fleet put through a rollout, a kill and an outage, each at peak load and each on its own.

What one event does is much the same however long the work lasts, so a very large run is cut to a sample that
outlasts the event. Background errors are left out, so that what is counted is the event's doing.
"""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from workerplan import words
from workerplan.analysis.changes import changes_between
from workerplan.analysis.result import Result
from workerplan.analysis.review import mends
from workerplan.analysis.subject import Subject, fleet_words, planned, prediction_of, today
from workerplan.analysis.variants import main_downstreams
from workerplan.errors import InputError
from workerplan.models.lifecycle import timetable
from workerplan.planning.plans import Plan
from workerplan.prediction import goals
from workerplan.prediction.predicting import predict, timeline
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.shorten import shorten
from workerplan.prediction.system import System
from workerplan.scenario import Event, Scenario, Seconds
from workerplan.scenario.downstream import Outage
from workerplan.scenario.units import read_duration

REPLICATIONS = 8
NEGLIGIBLE_JOBS = 0.05
POINTS, MOST_POINTS = 90, 3000
COUNTS = ("jobs_interrupted", "jobs_lost", "jobs_run_twice", "calls_repeated", "rerun_delay_s", "recovery_s")


@dataclass(frozen=True, repr=False)
class Drill(Result):
    name: str
    system: str
    prediction: Prediction
    lasts_s: float
    jobs_failed: float
    """Beyond those that fail without the event. Lost jobs are among them."""
    timeline: pd.DataFrame
    """One replication, with `time_s` counted from the event."""
    after: "Drill | None" = None

    def rows(self) -> list[dict[str, Any]]:
        peaks = {
            f"{name}.{key}": value.mean
            for name, figures in self.prediction.downstreams.items()
            for key in ("peak_calls_per_s", "peak_connections")
            if (value := figures[key])
        }
        counts = {metric: self.prediction.mean(metric) for metric in COUNTS}
        return [{"drill": self.name, "jobs_failed": self.jobs_failed} | counts | peaks]

    def frame(self) -> pd.DataFrame:
        return self.timeline


@dataclass(frozen=True, repr=False)
class Drills(Result):
    base: Prediction
    each: dict[str, Drill]
    title: str
    """Which system this is, such as "Today’s 3x8"."""
    after: "Drills | None" = None
    """The same drills of the pick, or of this fleet once its settings are mended."""

    def rows(self) -> list[dict[str, Any]]:
        return [row for drill in self.each.values() for row in drill.rows()]

    def __getitem__(self, kind: str) -> Drill | str:
        """The `rollout`, `kill` or `outage`; or why this scenario has none."""
        absent = {
            "rollout": "The platform starts an invocation for each job, so there is no fleet to roll out.",
            "kill": "The platform starts an invocation for each job, so there is no instance to kill.",
            "outage": "The jobs call nothing that could have an outage.",
        }
        if kind not in absent:
            raise InputError(f"There is no drill '{kind}'. Choose from: {', '.join(absent)}.")
        return self.each.get(kind, absent[kind])


def drills(subject: Subject, outage: str = "1min", *, executor: Executor | None = None) -> Drills:
    """`outage` is how long the most critical downstream is down."""
    try:
        outage_s = read_duration(outage)
    except ValueError as error:
        raise InputError(f"outage: {error}.") from None
    subject = planned(subject, executor)
    (title, base), *later = _systems(subject, executor)
    first = _drilled(title, base, outage_s, executor)
    if not later:
        return first
    title, changed = later[0]
    assumes = changes_between(subject.scenario, changed.scenario)
    after = replace(_drilled(title, changed, outage_s, executor), assumes=assumes)
    each = {
        kind: replace(
            drill, detail=f"{drill.detail} {after.each[kind].finding}".strip(), after=after.each[kind]
        )
        for kind, drill in first.each.items()
    }
    return replace(first, detail=f"{first.detail} {after.answer}".strip(), each=each, after=after)


def _systems(subject: Plan | Prediction, executor: Executor | None) -> list[tuple[str, Prediction]]:
    """The system as it stands, and then as it is advised to be, if that differs."""
    base = prediction_of(subject)
    if isinstance(subject, Prediction):
        systems = [(fleet_words(base), base)]
        if changes := mends(base):
            mended = predict(base.scenario.set(changes), base.fleet, seed=base.seed, executor=executor)
            systems.append((f"The mended {fleet_words(mended)}", mended))
        return systems
    pick = (f"The {'planned' if subject.pick else 'closest fleet,'} {fleet_words(base)}", base)
    is_changed = changes_between(subject.scenario, base.scenario)
    if current := today(subject, executor):
        if is_changed or current.fleet != base.fleet:
            return [(f"Today’s {fleet_words(current)}", current), pick]
    elif is_changed:
        unchanged = predict(subject.scenario, base.fleet, seed=base.seed, executor=executor)
        return [(f"With today’s settings, {fleet_words(base)}", unchanged), pick]
    return [pick]


def _drilled(title: str, base: Prediction, outage_s: float, executor: Executor | None) -> Drills:
    calm = _sample(base, outage_s)

    def run(scenario: Scenario) -> Prediction:
        return predict(scenario, base.fleet, seed=base.seed, replications=REPLICATIONS, executor=executor)

    system, usual = System.of(calm), _failed(run(calm))
    at_s, each = system.peak_at(base.fleet), {}
    for kind, name, scenario, lasts_s in _events(system, base, Seconds(at_s), Seconds(outage_s)):
        found = run(scenario)
        failed = max(0.0, _failed(found) - usual, found.mean("jobs_lost") or 0.0)
        after_s = 2 * lasts_s + max(30.0, 5 * system.per_job.slot_s)
        before_s = min(at_s, after_s / 4)
        until_s = at_s + after_s
        points = min(MOST_POINTS, math.ceil(POINTS * until_s / (before_s + after_s)))
        frame = timeline(scenario, base.fleet, seed=base.seed, points=points, until_s=until_s)
        frame = frame.assign(
            time_s=frame.time_s - at_s, backlog=frame.backlog + base.scenario.work.backlog - calm.work.backlog
        )
        frame = frame[frame.time_s >= -before_s - until_s / points].reset_index(drop=True)
        each[kind] = Drill(*_words(title, name, found, failed), name, title, found, lasts_s, failed, frame)

    worst = max(each.values(), key=lambda drill: drill.jobs_failed, default=None)
    if worst is None:
        return Drills("There is nothing to drill: no instances, and no calls.", "", base, each, title)
    harms = [_harm(drill.prediction, drill.jobs_failed) + f" in {drill.name}" for drill in each.values()]
    return Drills(f"{title} {words.listed(harms)}.", "", base, each, title)


def _about(amount: float, noun: str) -> str:
    if amount < 1:
        return f"{words.one(noun)} now and then"
    return f"about {words.count(round(amount), noun)}"


def _harm(prediction: Prediction, failed: float) -> str:
    if failed < NEGLIGIBLE_JOBS:
        return "loses no job"
    if (prediction.mean("jobs_lost") or 0.0) > failed / 2:
        return f"loses {_about(failed, 'job')}"
    return f"fails {_about(failed, 'job')}"


def _failed(found: Prediction) -> float:
    return (found.mean("failed_share") or 0.0) * (found.mean("jobs") or 0.0)


def _sample(base: Prediction, outage_s: float) -> Scenario:
    scenario = base.scenario
    calm = scenario.but(
        event=(),
        goal=scenario.goal.but(survive_rollout=False, survive_instance_loss=False),
        downstream={name: each.but(outages=(), error_rate=0.0) for name, each in scenario.downstream.items()},
        job={name: job.but(always_fails=0.0) for name, job in scenario.job.items()},
    )
    system, host = System.of(calm), calm.host
    longest_s = max(outage_s, host.replace_after + host.boot, _rollout_s(calm, base))
    jobs = math.ceil((base.mean("throughput_per_s") or 0.0) * (4 * longest_s + 120))
    return shorten(calm, system.work, base.fleet.slots, system.ceilings(base.fleet), max(5000, jobs))[0]


def _rollout_s(scenario: Scenario, base: Prediction) -> float:
    lives = timetable(goals.with_rollout(scenario), base.fleet)
    return max(t for life in lives for t in (life.starts_at, life.stops_at) if t < math.inf)


def _events(
    system: System, base: Prediction, at_s: Seconds, outage_s: Seconds
) -> Iterator[tuple[str, str, Scenario, float]]:
    calm, host = system.scenario, system.scenario.host
    if not calm.runtime.pushed:
        yield "rollout", "a rollout", goals.with_rollout(calm, at_s), _rollout_s(calm, base)
        kill = Event.model_construct(kind="kill", at=at_s, down_for=host.replace_after)
        yield "kill", "a kill of one instance", calm.but(event=(kill,)), host.replace_after + host.boot
    for name in main_downstreams(calm)[:1]:
        down = calm.downstream[name].but(outages=(Outage.model_construct(at=at_s, lasts=outage_s),))
        label = f"an outage of {name} for {words.duration(outage_s)}"
        yield "outage", label, calm.but(downstream=calm.downstream | {name: down}), outage_s


def _words(title: str, name: str, prediction: Prediction, failed: float) -> tuple[str, str]:
    details = []
    if interrupted := prediction.mean("jobs_interrupted"):
        details.append(f"It interrupts {_about(interrupted, 'job')}.")
    if prediction.mean("jobs_run_twice") and (delay_s := prediction.mean("rerun_delay_s")):
        details.append(f"An interrupted job runs again after {words.duration(delay_s)}.")
    if repeated := prediction.mean("calls_repeated"):
        details.append(f"It repeats {_about(repeated, 'call')}, so calls must be safe to make twice.")
    return f"{title} {_harm(prediction, failed)} in {name}.", " ".join(details)
