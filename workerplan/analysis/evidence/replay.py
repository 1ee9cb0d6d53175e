"""Recorded runs beside what the scenario's jobs would do in the very same conditions.

This shows whether the model describes the runs. Where the jobs were fitted to these same runs, it is no
test of a plan: that is what `verify` is for.
"""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workerplan import words
from workerplan.analysis.result import Result
from workerplan.errors import InputError
from workerplan.experiments.comparing import Comparison, compare_run, deployment_of, without_goals
from workerplan.files import PathLike
from workerplan.prediction.prediction import Prediction
from workerplan.runs import Run, load_runs
from workerplan.scenario import Fleet, FleetSpec, Rate, Scenario, Seconds, fitted, load
from workerplan.scenario.miniatures import with_fleets
from workerplan.scenario.scaling import faster
from workerplan.scenario.work import Arrivals, Work

GOOD_FIT = 0.8
"""Nine measurements in ten should be inside. A dozen of them can show eight by chance."""


def as_list(given: Iterable[Run | PathLike] | Run | PathLike | None) -> list[Any]:
    """Runs or paths as a list, however many a notebook's parameter gives."""
    if isinstance(given, str | os.PathLike | Run):
        return [given]
    if not isinstance(given, Iterable | None):
        raise InputError(
            f'{given!r} is not a path. Give one in quotes, or a list of them, as in ["out/runs"].'
        )
    return list(given or ())


def as_runs(given: Iterable[Run | PathLike]) -> list[Run]:
    """Runs, with those in any folders that are named."""
    return [run for each in given for run in ([each] if isinstance(each, Run) else load_runs(each))]


def fitted_runs(scenario: Scenario) -> list[Run]:
    """The runs that the scenario was fitted to, as far as they still exist."""
    folders = scenario.fit.runs if scenario.fit else ()
    return as_runs(folder for folder in folders if (Path(folder) / "run.toml").is_file())


def fleet_of(run: Run) -> Fleet | None:
    """The one fleet that made a run, if the run says."""
    if not run.info.concurrency:
        return None
    return Fleet(run.info.instances or 1, run.info.concurrency)


def name_of(run: Run) -> str:
    """Its folder's name, with the fleet where that does not say it."""
    name = run.path.name if run.path else run.info.origin or "run"
    fleet = fleet_of(run)
    if fleet is None or str(fleet) in name:
        return name
    return f"{name} ({fleet})"


def conditions(scenario: Scenario, run: Run) -> Scenario | None:
    """The scenario's jobs, with no goal, and the run's own work, limits and clock. None if those are not known."""
    if not scenario.job or run.info.pieces > 1 or not run.attempts.finished_at.notna().any():
        return None
    like = scenario.but(event=())
    if run.scenario_path:
        like = _with_jobs_of(scenario, load(run.scenario_path), run.info.speedup)
        like = like.but(work=_as_arrived(like.work, run))
    if deployment_of(like, run) is None:
        return None
    if not run.scenario_path or (like.work.arrivals and like.work.arrivals.trace):
        if (work := _work(run)) is None:
            return None
        like = like.but(work=work)
    return without_goals(like)


def _with_jobs_of(scenario: Scenario, ran: Scenario, speedup: float) -> Scenario:
    """The sample that ran, with the scenario's own jobs and overhead on that sample's clock."""

    def with_overhead(fleet: FleetSpec) -> FleetSpec:
        overhead_s = scenario.fleets.get(fleet.name, fleet).worker.overhead
        return replace(fleet, worker=fleet.worker.but(overhead=Seconds(overhead_s / speedup)))

    downstreams = faster(scenario.downstream, speedup) | ran.downstream
    return with_fleets(ran, with_overhead).but(job=faster(scenario.job, speedup), downstream=downstreams)


def _as_arrived(work: Work, run: Run) -> Work:
    """By chance, a short stream brings more or fewer jobs than its rate says."""
    arrivals = work.arrivals
    arrived = (run.info.jobs or 0) - work.backlog
    if (
        arrivals
        and arrivals.rate
        and work.duration
        and arrived > 0
        and not (arrivals.profile or work.batches)
    ):
        return work.but(arrivals=arrivals.but(rate=Rate(arrived, work.duration)))
    return work


def _work(run: Run) -> Work | None:
    rows = run.attempts.sort_values("started_at")
    enqueued = rows[rows.job_id.isna() | ~rows.job_id.duplicated()].enqueued_at
    if enqueued.isna().any():
        return None
    later = np.sort(enqueued[enqueued > rows.started_at.min()].to_numpy())
    if len(later) < 10 or later[-1] - later[0] < 1:
        return Work(backlog=len(enqueued))
    gaps = np.diff(later)
    span_s = float(later[-1] - later[0])
    burstiness = min(2500.0, float(gaps.var() / gaps.mean() ** 2))
    arrivals = Arrivals.model_construct(rate=Rate(len(later) / span_s, 1.0), burstiness=burstiness)
    waiting = len(enqueued) - len(later)
    return Work.model_construct(backlog=waiting * (waiting > 1), arrivals=arrivals, duration=Seconds(span_s))


@dataclass(frozen=True)
class Replayed:
    """One run, and each of its measurements beside the model's interval."""

    run: Run
    prediction: Prediction | None
    comparisons: list[Comparison]


@dataclass(frozen=True, repr=False)
class Replay(Result):
    """Each run beside the model."""

    each: list[Replayed]
    when_fitted: fitted.Replay | None = None
    """What `fit` found of the runs that were not simulated again."""

    @property
    def fits_well(self) -> bool | None:
        """Whether about as many measurements agree with the model as should. None if that cannot be told."""
        verdicts = []
        if inside := [comparison.inside for one in self.each for comparison in one.comparisons]:
            verdicts.append(sum(inside) >= GOOD_FIT * len(inside))
        if self.when_fitted and self.when_fitted.verdict != "unchecked":
            verdicts.append(self.when_fitted.verdict == "reproduces")
        return all(verdicts) if verdicts else None

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"run": name_of(one.run), "metric": c.metric, "measured": c.measured, "inside": c.inside}
            | asdict(c.predicted)
            for one in self.each
            for c in one.comparisons
        ]


def replay(scenario: Scenario, runs: Iterable[Run], *, afresh: bool = True, seed: int = 0) -> Replay:
    """Simulate each run, and hold the measurement against the prediction.

    `fit` replays an imported run under its very arrivals, so its verdict on one stands. Without `afresh`, so does
    its verdict on a run against the mock.
    """
    record = scenario.fit.replay if scenario.fit else None
    folders = {Path(folder).resolve() for folder in scenario.fit.runs} if scenario.fit and record else set()
    each = []
    when_fitted = None
    for run in runs:
        if run.path and run.path.resolve() in folders and not (afresh and run.scenario_path):
            when_fitted = record
            each.append(Replayed(run, None, []))
        else:
            each.append(_replayed(scenario, run, seed))
    comparisons = [c for one in each for c in one.comparisons]
    if when_fitted and not comparisons:
        return Replay(when_fitted.sentence, " ".join(when_fitted.advice), each, when_fitted)
    if not comparisons:
        why = "No run gives its fleet and when its jobs were enqueued" if each else "No run is recorded"
        return Replay(f"{why}, so the model has not been held against one.", "", each)
    inside = sum(c.inside for c in comparisons)
    errors = [abs(c.error) for c in comparisons if c.metric == "throughput_per_s"]
    finding = f"{inside} of {len(comparisons)} measurements fall inside the model’s 90% intervals."
    detail = (
        f"Jobs succeeding per second are within {words.percent(max(errors))} in every run." if errors else ""
    )
    if unclean := [name_of(one.run) for one in each if one.run.info.saturated or not one.run.info.complete]:
        detail += f" Incomplete, or on a saturated machine: {words.listed(unclean)}."
    if when_fitted:
        detail += f" Of the imported runs: {words.uncapitalised(when_fitted.sentence)}"
    return Replay(finding, detail, each, when_fitted)


def _replayed(scenario: Scenario, run: Run, seed: int) -> Replayed:
    if (like := conditions(scenario, run)) is None:
        return Replayed(run, None, [])
    prediction, comparisons = compare_run(like, run, seed)
    return Replayed(run, prediction, [each for each in comparisons if each.job is None])
