"""A deployment put through a rollout, a kill and an outage, each at peak load and each on its own.

What one event does is much the same however long the work lasts, so each is simulated in a short stretch of the
peak. Background errors are left out, so that what is counted is the event's doing.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, NamedTuple

import pandas as pd

from workerplan import words
from workerplan.analysis.downstreams import main_downstreams
from workerplan.analysis.result import Result
from workerplan.analysis.review import fixing_changes
from workerplan.analysis.subject import Subject, called, evaluator_for, planned, prediction_of, this
from workerplan.analysis.what_if.peaks import Stretch, busiest_moments, stretch_at
from workerplan.errors import InputError
from workerplan.metrics import DISRUPTION
from workerplan.models.lifecycle import timetable
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.plans import Plan
from workerplan.prediction.drills import with_instance_loss, with_rollout
from workerplan.prediction.predicting import predict, timeline
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario, Seconds
from workerplan.scenario.changes import changes_between
from workerplan.scenario.downstream import Outage
from workerplan.scenario.units import read_duration
from workerplan.spelling import option

MOST_REPLICATIONS = 8
JOBS_SIMULATED = 40_000
"""Over all the replications of one event. A large system needs few, because its counts are large."""
NEGLIGIBLE_JOBS = 0.05
ESTIMATE_ERROR = 0.1
"""Failed jobs are estimated from a mean share. Within this part of the lost jobs, the two are one count."""
POINTS = 120
NOT_DRILLED = {
    "rollout": "The platform starts an invocation for each job, so there is no fleet to roll out.",
    "kill": "The platform starts an invocation for each job, so there is no instance to kill.",
    "outage": "The jobs call nothing that could have an outage.",
}


@dataclass(frozen=True, repr=False)
class Drill(Result):
    """What one event does to one system."""

    name: str
    system: str
    prediction: Prediction
    stretch: Stretch
    lasts_s: float
    jobs_failed: float
    """Beyond those that fail without the event. Lost jobs are among them."""
    harm: str
    """That count as a clause, such as "loses about 24 jobs"."""
    after: "Drill | None" = None
    """The same event at its worst, for the system as it is advised to be."""
    at_each_peak: "tuple[Drill, ...]" = ()
    """The same event and system at each moment that was tried, of which this is the worst."""

    @property
    def after_at_this_peak(self) -> "Drill | None":
        """The advised system under the same load as this one, so that the two can be drawn together."""
        if self.after is None:
            return None
        same = (each for each in self.after.at_each_peak if each.stretch.when == self.stretch.when)
        return next(same, self.after)

    @cached_property
    def timeline(self) -> pd.DataFrame:
        """One replication, with `time_s` counted from the event."""
        stretch = self.stretch
        until_s = stretch.at_s + stretch.after_s
        drilled = self.prediction
        frame = timeline(
            drilled.scenario, drilled.deployment, seed=drilled.seed, points=POINTS, until_s=until_s
        )
        frame = frame.assign(
            time_s=frame.time_s - stretch.at_s, backlog=frame.backlog + stretch.jobs_left_out
        )
        return frame[frame.time_s >= -stretch.after_s / 4].reset_index(drop=True)

    def rows(self) -> list[dict[str, Any]]:
        peaks = {
            f"{name}.{key}": value.mean
            for name, figures in self.prediction.downstreams.items()
            for key in ("peak_calls_per_s", "peak_connections")
            if (value := figures[key])
        }
        counts = {metric: self.prediction.mean(metric) for metric in DISRUPTION}
        if (counts["recovery_s"] or 0.0) > self.stretch.after_s + (counts["rerun_delay_s"] or 0.0):
            counts["recovery_s"] = None  # the stretch is too short to tell
        return [{"drill": self.name, "jobs_failed": self.jobs_failed} | counts | peaks]

    def frame(self) -> pd.DataFrame:
        return self.timeline


@dataclass(frozen=True, repr=False)
class Drills(Result):
    """What each event does to one system."""

    base: Prediction
    each: dict[str, Drill]
    title: str
    """Which system this is, such as "Today’s 3x8"."""
    after: "Drills | None" = None
    """The same drills of the pick, or of this fleet once its settings are corrected."""

    def rows(self) -> list[dict[str, Any]]:
        return [row for drill in self.each.values() for row in drill.rows()]

    def __getitem__(self, kind: str) -> Drill | str:
        """The `rollout`, `kill` or `outage`; or why this scenario has none."""
        if kind not in NOT_DRILLED:
            raise InputError(f"There is no drill '{kind}'. Choose from: {', '.join(NOT_DRILLED)}.")
        return self.each.get(kind, NOT_DRILLED[kind])


def drills(subject: Subject, outage: str = "1min", *, executor: Executor | None = None) -> Drills:
    """Drill the system as it stands, and then as advised. `outage` is how long the most critical downstream is down."""
    try:
        outage_s = read_duration(outage)
    except ValueError as error:
        raise InputError(f"{option('outage', outage)}: {error}.") from None
    subject = planned(subject, executor)
    (title, base), *later = _systems(subject, executor)
    first = _drilled(title, base, outage_s, executor)
    if not later:
        return first
    title, changed = later[0]
    assumes = changes_between(subject.scenario, changed.scenario)
    after = replace(_drilled(title, changed, outage_s, executor), assumes=assumes)
    each = dict(first.each)
    for kind in first.each.keys() & after.each.keys():
        detail = f"{each[kind].detail} {after.each[kind].finding}".strip()
        each[kind] = replace(each[kind], detail=detail, after=after.each[kind])
    return replace(first, detail=after.answer, each=each, after=after)


def _systems(subject: Plan | Prediction, executor: Executor | None) -> list[tuple[str, Prediction]]:
    """The system as it stands, and then as it is advised to be, if that differs."""
    base = prediction_of(subject)
    fleet = called(base)
    if isinstance(subject, Prediction):
        systems = [(words.capitalised(this(base)), base)]
        if changes := fixing_changes(base):
            corrected = evaluator_for(base, executor).estimate(base.scenario.set(changes))
            systems.append((f"The corrected {fleet}", corrected))
        return systems
    base = subject.to_paste or base
    pick = (f"The {'planned' if subject.pick else 'closest'} {fleet}", base)
    is_changed = changes_between(subject.scenario, base.scenario)
    if current := subject.today:
        if is_changed or current.deployment != base.deployment:
            return [(f"Today’s {called(current)}", current), pick]
        return [(f"Today’s {fleet}", base)]
    if is_changed and not any(each.autoscale for each in base.fleets.values()):
        unchanged = evaluator_for(base, executor).estimate(subject.scenario)
        return [(f"With today’s settings, {this(base)}", unchanged), pick]
    return [pick]


class _Event(NamedTuple):
    kind: str
    name: str
    lasts_s: float
    added_to: Callable[[Scenario, float], Scenario]
    """Gives a scenario with the event at a time."""
    downstream: str | None = None
    """The one that it takes down."""


def _events(base: Prediction, outage_s: float) -> Iterator[_Event]:
    hosts = [each.spec.host for each in base.fleets.values() if each.spec.has_instances]
    if hosts:
        yield _Event("rollout", "a rollout", _rollout_s(base), with_rollout)
        name = "a kill of one instance" + " in each fleet" * (len(hosts) > 1)
        yield _Event("kill", name, max(host.replace_after + host.boot for host in hosts), with_instance_loss)
    for name in main_downstreams(PreparedScenario(base.scenario))[:1]:

        def with_outage(scenario: Scenario, at_s: float, name: str = name) -> Scenario:
            outage = Outage.model_construct(at=Seconds(at_s), lasts=Seconds(outage_s))
            down = scenario.downstream[name].but(outages=(outage,))
            return scenario.but(downstream=scenario.downstream | {name: down})

        yield _Event(
            "outage", f"an outage of {name} for {words.duration(outage_s)}", outage_s, with_outage, name
        )


def _rollout_s(base: Prediction) -> float:
    rolled = with_rollout(base.scenario.but(event=()), 0.0)
    lives = [life for each in base.fleets.values() for life in timetable(rolled, each.spec, each.instances)]
    return max(at for life in lives for at in (life.starts_at, life.stops_at) if at < math.inf)


def _drilled(title: str, base: Prediction, outage_s: float, executor: Executor | None) -> Drills:
    events = list(_events(base, outage_s))
    if not events:
        return Drills("There is nothing to drill: no instances, and no calls.", "", base, {}, title)
    longest_s = max(event.lasts_s for event in events)

    @cache
    def undisturbed(moment_s: float) -> tuple[Stretch, Prediction]:
        stretch = stretch_at(base, moment_s, longest_s)
        return stretch, _run(stretch.scenario, stretch, base.seed, executor)

    each = {}
    for event in events:
        tried = []
        for stretch, calm in map(undisturbed, busiest_moments(base, event.downstream)):
            disturbed = _run(event.added_to(stretch.scenario, stretch.at_s), stretch, base.seed, executor)
            tried.append(_drill(title, event, stretch, calm, disturbed))
        each[event.kind] = _worst(tried, event)
    by_harm: dict[str, list[str]] = {}
    for drill in each.values():
        by_harm.setdefault(drill.harm, []).append(drill.name)
    harms = [f"{harm} in {words.listed(names, 'or')}" for harm, names in by_harm.items()]
    return Drills(f"{title} {'. It '.join(harms)}.", "", base, each, title)


def _run(scenario: Scenario, stretch: Stretch, seed: int, executor: Executor | None) -> Prediction:
    pairs = round(JOBS_SIMULATED / PreparedScenario(stretch.scenario).work.jobs / 2)
    replications = min(MOST_REPLICATIONS, 2 * max(1, pairs))
    return predict(scenario, stretch.deployment, seed=seed, replications=replications, executor=executor)


def _worst(tried: list[Drill], event: _Event) -> Drill:
    worst = replace(max(tried, key=lambda drill: _severity(drill, event)), at_each_peak=tuple(tried))
    if len(tried) == 1:
        return worst
    return replace(worst, detail=f"The figure shows it {worst.stretch.when}. {worst.detail}".strip())


def _severity(drill: Drill, event: _Event) -> tuple[float, float]:
    """After the jobs that fail, an outage is judged by the calls that it meets, and the rest by the jobs cut off."""
    if event.downstream is None:
        return drill.jobs_failed, drill.prediction.mean("jobs_interrupted") or 0.0
    calls = drill.prediction.downstreams[event.downstream]["peak_calls_per_s"]
    return drill.jobs_failed, calls.mean if calls else 0.0


def _drill(title: str, event: _Event, stretch: Stretch, calm: Prediction, disturbed: Prediction) -> Drill:
    lost = disturbed.mean("jobs_lost") or 0.0
    failed = lost
    failed_anyway = _failed(calm)
    estimate = _failed(disturbed) - failed_anyway
    if _fails_more(calm, disturbed) and estimate > (1 + ESTIMATE_ERROR) * lost:
        failed = estimate
    if failed >= NEGLIGIBLE_JOBS:
        harm = f"{'loses' if lost > failed / 2 else 'fails'} {_about(failed, 'job')}"
    elif any(miss.cause == "lost" for miss in disturbed.misses):
        harm = "loses a job now and then"
    elif failed_anyway >= NEGLIGIBLE_JOBS:
        harm = "fails no more jobs than usual"
    else:
        harm = "loses no job"
    finding = f"{title} {harm} in {event.name}."
    return Drill(
        finding, _effects(disturbed), event.name, title, disturbed, stretch, event.lasts_s, failed, harm
    )


def _fails_more(calm: Prediction, disturbed: Prediction) -> bool:
    """Where jobs fail anyway, a difference that chance could make is not the event's doing."""
    usual = calm.metrics["failed_share"]
    return usual is None or (disturbed.mean("failed_share") or 0.0) > usual.high


def _failed(prediction: Prediction) -> float:
    return (prediction.mean("failed_share") or 0.0) * (prediction.mean("jobs") or 0.0)


def _about(amount: float, noun: str) -> str:
    if amount < 1:
        return f"{words.one(noun)} now and then"
    return f"about {words.count(round(amount, 1), noun)}"


def _effects(prediction: Prediction) -> str:
    sentences = []
    if interrupted := prediction.mean("jobs_interrupted"):
        sentences.append(f"It interrupts {_about(interrupted, 'job')}.")
    if prediction.mean("jobs_run_twice") and (delay_s := prediction.mean("rerun_delay_s")):
        sentences.append(f"An interrupted job runs again after {words.duration(delay_s)}.")
    if repeated := prediction.mean("calls_repeated"):
        sentences.append(f"It repeats {_about(repeated, 'call')}, so calls must be safe to make twice.")
    return " ".join(sentences)
