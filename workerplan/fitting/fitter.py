"""The fit from end to end: the stages in their order."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from workerplan.files import PathLike
from workerplan.fitting import replay as replaying
from workerplan.fitting.calibration import wait_factors, with_waits
from workerplan.fitting.demand import Demand, find_demand
from workerplan.fitting.distributions import FittedDistribution, rounded, uncertain
from workerplan.fitting.downstreams import fit_downstreams
from workerplan.fitting.evidence import Evidence, Jobs, Workers, read_evidence, read_jobs, with_scenario_names
from workerplan.fitting.fleets import with_classes_placed, with_overheads, with_parts_placed
from workerplan.fitting.jobs import Classes, assemble
from workerplan.fitting.jobs.children import children_of_classes
from workerplan.fitting.jobs.classes import say_no_calls, steps_of_classes
from workerplan.fitting.jobs.failures import (
    Failures,
    failures_in_attempts,
    failures_in_metrics,
    with_failures,
)
from workerplan.fitting.jobs.histograms import steps_of_metrics
from workerplan.fitting.jobs.mix import Keys, fit_mix, stated_mix
from workerplan.fitting.jobs.splitting import Part
from workerplan.fitting.notes import Notes
from workerplan.fitting.parts import with_parts_joined
from workerplan.fitting.points import from_points
from workerplan.fitting.retries import with_retries
from workerplan.fitting.selection import (
    SATURATED_ERROR,
    in_tiers,
    is_timed,
    nothing_to_fit,
    refuse_parts_of_one_period,
    usable_runs,
)
from workerplan.fitting.tenants import fit_tenants
from workerplan.fitting.work import FittedWork, RecordedWork, fit_work, work_in_counters, work_in_jobs
from workerplan.models.queueing.usl import UslFit, fit_usl
from workerplan.runs import Run, load_runs
from workerplan.scenario import Scenario
from workerplan.scenario.fitted import FitRecord, Goodness, Replay
from workerplan.scenario.work import Work
from workerplan.seeds import checked_seed

Points = list[tuple[float, float]]
"""Total concurrency, and jobs per second."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """A scenario that was fitted to runs, and how far to trust it."""

    scenario: Scenario
    notes: tuple[str, ...]
    """Everything that was assumed."""
    distributions: dict[str, FittedDistribution]
    """By key, such as `job.export.steps.1.latency`."""
    usl: UslFit | None = None
    """The scalability curve, from points or from runs at three or more sizes."""
    replay: Replay = field(default_factory=lambda: Replay(verdict="unchecked"))
    """Whether the scenario reproduces the runs."""
    workers: tuple[Workers, ...] = ()
    """The fleets that the runs show, those of the most telling run first."""

    def __repr__(self) -> str:
        return f"<Fit of {', '.join(self.scenario.job)}: {len(self.notes)} notes>"

    def frame(self) -> pd.DataFrame:
        """One row per step. `samples` and `ks` are empty where the step's time was not fitted."""
        columns = [
            "job",
            "share",
            "step",
            "times",
            "mean_s",
            "p95_s",
            "family",
            "uncertainty",
            "source",
            "samples",
            "ks",
        ]
        rows = []
        for name, job in self.scenario.job.items():
            for index, step in enumerate(job.steps):
                key = next((key for key in ("cpu", "wait", "latency", "enqueue") if getattr(step, key)), None)
                if key is None:
                    continue
                row = {"job": name, "share": self.scenario.shares[name], "step": key, "times": step.times}
                row |= {"uncertainty": step.uncertainty, "source": step.source}
                if step.time:
                    row |= {"mean_s": step.time.average, "p95_s": float(step.time.quantile(0.95))}
                    row["family"] = step.time.shape()[0]
                else:
                    row |= {"step": f"enqueue {step.enqueue}", "mean_s": 0.0, "p95_s": 0.0}
                    row["family"] = step.count.shape()[0]
                if step.call:
                    row["step"] = f"call {step.call}"
                if fitted := self.distributions.get(
                    f"job.{name}.steps.{index}.{key.replace('enqueue', 'times')}"
                ):
                    row |= {"samples": fitted.samples, "ks": fitted.ks}
                rows.append(row)
        return pd.DataFrame(rows, columns=columns).astype({"samples": "Int64", "ks": float})


@dataclass(frozen=True)
class _Fitted:
    scenario: Scenario
    distributions: dict[str, FittedDistribution] = field(default_factory=dict)
    records: list[tuple[Evidence, RecordedWork]] = field(default_factory=list)
    """The runs that steps came from."""
    points: Points = field(default_factory=list)


def fit(
    scenario: Scenario,
    *runs: Run | PathLike,
    points: Mapping[float, float] | None = None,
    seed: int = 0,
    replay: bool = True,
) -> Fit:
    """The scenario with its jobs fitted to runs, or to `points`: total concurrency to jobs per second.

    Unless `replay` is false, each run is then simulated, to see whether the result reproduces it.
    """
    loaded = [run for run in runs if isinstance(run, Run)]
    loaded += load_runs(*(run for run in runs if not isinstance(run, Run)))
    notes = Notes()
    rng = np.random.default_rng(checked_seed(seed))
    pairs = list((points or {}).items())
    pairs += [
        tuple(row) for run in loaded if run.points is not None for row in run.points.dropna().to_numpy()
    ]
    usable = usable_runs(loaded, notes)
    if not usable and not pairs:
        raise nothing_to_fit(loaded)
    if not (scenario.work.backlog or scenario.work.keeps_coming):
        refuse_parts_of_one_period(usable)

    fitted = _Fitted(scenario)
    if usable:
        fitted = _from_runs(usable, scenario, rng, notes)
    usl = None
    if fitted.records and len({slots for slots, _ in pairs + fitted.points}) > 2:
        usl = fit_usl(*zip(*pairs, *fitted.points, strict=True))
    elif pairs and not fitted.records:
        slots, per_s = np.array(pairs, float).T
        usl = fit_usl(slots, per_s)
        fitted = _Fitted(from_points(fitted.scenario, slots, per_s, usl, notes))

    checked = fitted.scenario.set({})
    verdict = Replay(verdict="unchecked")
    if replay:
        verdict = replaying.replay(checked, fitted.records, seed)
    record = FitRecord(
        runs=tuple(os.path.abspath(run.path) for run in loaded if run.path),
        keys=_fitted_keys(scenario, checked),
        notes=tuple(notes),
        goodness=tuple(
            Goodness(of=key, family=each.family, samples=each.samples, ks=rounded(each.ks, 2))
            for key, each in fitted.distributions.items()
        ),
        replay=verdict,
    )
    workers = tuple(each for evidence, _ in fitted.records for each in evidence.fleets.values())
    return Fit(checked.but(fit=record), tuple(notes), fitted.distributions, usl, verdict, workers)


def _fitted_keys(stated: Scenario, fitted: Scenario) -> tuple[str, ...]:
    """Those that changed, in this fit or an earlier one, and cannot say so themselves."""

    def values(scenario: Scenario) -> dict[str, object]:
        work = scenario.work
        known: dict[str, object] = {"work.backlog": work.backlog, "work.batches": work.batches}
        known["tenants"] = scenario.tenants
        for name, each in scenario.downstream.items():
            for key in each.model_fields_set & {"reject_latency", "retry", "error_rate"}:
                known[f"downstream.{name}.{key}"] = getattr(each, key)
        for fleet in scenario.fleets.values():
            if "retry" in fleet.stated:
                known[fleet.key("retry")] = fleet.retry
        return known

    before = values(stated)
    earlier = stated.fit.keys if stated.fit else ()
    shared_retry = stated.retry_overrides is not None
    return tuple(
        key
        for key, value in sorted(values(fitted).items())
        if key in earlier or (value != before.get(key) and not (shared_retry and key.startswith("fleet.")))
    )


def _from_runs(runs: list[Run], scenario: Scenario, rng: np.random.Generator, notes: Notes) -> _Fitted:
    runs, hosts = with_scenario_names(runs, scenario, notes)
    metrics = [run for run in runs if run.counts is not None]
    recorded = [
        name
        for run in runs
        for table in (run.attempts, run.counts)
        if table is not None
        for name in table.job.unique()
    ]
    scenario = with_classes_placed(with_parts_joined(scenario, recorded), runs, recorded, notes)

    jobs = [read_jobs(run, scenario, notes) for run in runs if len(run.attempts)]
    records = [read_evidence(each, scenario, notes) for each in jobs if is_timed(each.run)]
    scenario = with_retries(scenario, records, notes)
    demands = {evidence: find_demand(evidence, scenario, rng, notes) for evidence in records}
    duration_s = scenario.work.duration
    works = {each: work_in_jobs(each, rng, duration_s) for each in jobs}
    counted = [work_in_counters(run, _root_shares(jobs, scenario), duration_s) for run in metrics]
    work = fit_work([*works.values(), *counted], scenario, notes)

    batched = {str(batch.job) for batch in work.work.batches}
    steps, failures, used = _steps(demands, metrics, scenario, batched, rng, notes)
    children = children_of_classes(jobs, scenario, notes)
    classes = assemble(scenario, _mix(work, steps, runs, jobs, scenario, notes), steps, children)
    fitted = scenario.but(
        job=classes.jobs,
        downstream=fit_downstreams(list(demands.values()), scenario, hosts, notes),
    )
    if (known := _with_known_batches(work, classes)) != scenario.work:
        fitted = fitted.but(work=known)
    if tenants := fit_tenants(jobs, scenario, notes):
        fitted = fitted.but(tenants=tenants)
    fitted = with_overheads(with_parts_placed(fitted, classes.parts), used)
    fitted = with_failures(fitted, failures, classes.parts, notes)
    fitted, distributions = _calibrated(fitted, classes, used, rng, notes)
    if duration_s is not None:  # a run is replayed for its own length, whatever the scenario asks about
        works = {each: work_in_jobs(each, rng) for each in jobs}
    return _Fitted(
        fitted,
        distributions,
        [(demand.evidence, works[demand.evidence.jobs]) for demand in used],
        _fleet_points([(evidence, works[evidence.jobs]) for evidence in records]),
    )


def _root_shares(records: list[Jobs], scenario: Scenario) -> pd.Series:
    """Counters count children too. This is the share of each class's jobs that came from outside."""
    shares = pd.Series(
        {step.enqueue: 0.0 for _, step in scenario.enqueues() if not scenario.job[str(step.enqueue)].share}
    )
    if named := [jobs.rows for jobs in records if jobs.names_parents]:
        shares = pd.concat(named).groupby("job_class").is_root.mean().combine_first(shares.astype(float))
    return shares


def _steps(
    demands: dict[Evidence, Demand],
    metrics: list[Run],
    scenario: Scenario,
    batched: set[str],
    rng: np.random.Generator,
    notes: Notes,
) -> tuple[dict[str, list[Part]], dict[str, Failures], list[Demand]]:
    """Each class's steps and failures, from the runs that tell most of it, and the runs that were used."""
    steps: dict[str, list[Part]] = {}
    failures: dict[str, Failures] = {}
    used = []
    for tier in in_tiers(list(demands)):
        new = {
            name
            for evidence in tier
            for name in evidence.attempts.job_class[evidence.attempts.whole].unique()
        }
        new -= set(steps)
        if not new:
            for evidence in tier:
                notes.say(
                    f"Steps are not taken from {evidence.run.name}: another run shows more of the real jobs."
                )
            continue
        own = [demands[evidence] for evidence in tier]
        used += own
        steps |= steps_of_classes(own, scenario, new, batched, rng, notes)
        failures |= {name: each for name, each in failures_in_attempts(tier, scenario).items() if name in new}
    if metrics and (timed := steps_of_metrics(metrics, scenario, set(steps), rng, notes)):
        say_no_calls(scenario, notes)
        steps |= timed
        failures |= {
            name: each for name, each in failures_in_metrics(metrics, scenario).items() if name in timed
        }
    return steps, failures, used


def _mix(
    work: FittedWork,
    steps: dict[str, list[Part]],
    runs: list[Run],
    jobs: list[Jobs],
    scenario: Scenario,
    notes: Notes,
) -> dict[str, Keys]:
    """A mock run only repeats the stated mix, unless it shows classes or children that were not stated."""
    is_production = any(run.info.source == "production" for run in runs)
    children = {name for each in jobs for name in each.rows.job_class[~each.rows.is_root].unique()}
    stated_children = {step.enqueue for _, step in scenario.enqueues()}
    if not is_production and set(work.roots.index) <= set(scenario.job) and children <= stated_children:
        for name in sorted(set(scenario.job) - set(steps)):
            notes.say(f"No attempt of '{name}' ran to its end, so it stays as stated.")
        return stated_mix(scenario)
    return fit_mix(work.roots, steps, scenario, is_production, notes)


def _with_known_batches(fitted: FittedWork, classes: Classes) -> Work:
    work = fitted.work
    known = tuple(batch for batch in work.batches if batch.job is None or batch.job in classes.jobs)
    if known == work.batches or not classes.jobs:
        return work
    return work.but(batches=known)


def _calibrated(
    scenario: Scenario, classes: Classes, used: list[Demand], rng: np.random.Generator, notes: Notes
) -> tuple[Scenario, dict[str, FittedDistribution]]:
    distributions = dict(classes.distributions)
    if not used:
        return scenario, distributions
    factors = wait_factors(scenario, max(used, key=lambda demand: demand.attempts.wait.sum()), rng, notes)
    for name, factor in factors.items():
        for index in range(len(scenario.job[name].steps)):
            if (key := f"job.{name}.steps.{index}.wait") in distributions:
                distributions[key] = distributions[key].times(factor)
    scenario = with_waits(scenario, factors)
    if used[0].evidence.info.saturated:
        scenario = _with_more_uncertainty(scenario)
    return scenario, distributions


def _with_more_uncertainty(scenario: Scenario) -> Scenario:
    jobs = {}
    for name, job in scenario.job.items():
        steps = list(job.steps)
        for index, step in enumerate(steps):
            if step.source != "stated" and step.time:
                steps[index] = step.but(**uncertain(math.hypot(step.uncertainty, SATURATED_ERROR)))
        jobs[name] = job.but(steps=tuple(steps))
    return scenario.but(job=jobs)


def _fleet_points(records: list[tuple[Evidence, RecordedWork]]) -> Points:
    """Slots against jobs that succeeded per second, from the runs in which slots never lacked work."""
    points = []
    for evidence, work in records:
        info = evidence.info
        attempts = evidence.attempts
        if (
            info.instances
            and info.concurrency
            and work.backlog > work.jobs.sum() / 2
            and attempts.end.max() > 0
        ):
            per_s = (~attempts.failed & ~attempts.cut).sum() / attempts.end.max() / evidence.speedup
            points.append((float(info.instances * info.concurrency), float(per_s)))
    if any(per_s for _, per_s in points):
        return points
    return []
