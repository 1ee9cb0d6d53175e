"""The fit from end to end: which runs to believe, and in what order to read them."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.fitting.arrivals import backlog_and_stream, fit_work
from workerplan.fitting.classes import fit_classes
from workerplan.fitting.cores import divide_time
from workerplan.fitting.distributions import FittedDistribution, rounded
from workerplan.fitting.downstreams import fit_downstreams, mark_timeouts
from workerplan.fitting.evidence import Evidence, Notes, label, read
from workerplan.fitting.failures import with_failures
from workerplan.fitting.overhead import add_runtime_cpu, pickup_s, slot_overhead_s
from workerplan.fitting.points import from_points
from workerplan.fitting.pools import remove_waits
from workerplan.fitting.replay import wait_factor, with_waits
from workerplan.fitting.sample import uncertain
from workerplan.models.queueing.usl import UslFit, fit_usl
from workerplan.runs import Run, load_runs
from workerplan.scenario import Scenario, Seconds
from workerplan.scenario.fitted import FitRecord, Goodness
from workerplan.seeds import checked_seed

SATURATED_ERROR = 0.15
FEW = 30


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    scenario: Scenario
    notes: tuple[str, ...]  # everything that was assumed
    distributions: dict[str, FittedDistribution]  # by key, such as "job.export.steps.1.latency"
    usl: UslFit | None = None

    def __repr__(self) -> str:
        return f"<Fit of {', '.join(self.scenario.job)}: {len(self.notes)} notes>"

    def frame(self) -> pd.DataFrame:
        """One row per step. `samples` and `ks` are empty where the step's time was not fitted."""
        rows = []
        for name, job in self.scenario.job.items():
            for index, step in enumerate(job.steps):
                if (time := step.time) is None:
                    continue
                key = "cpu" if step.cpu else "wait" if step.wait else "latency"
                fitted = self.distributions.get(f"job.{name}.steps.{index}.{key}")
                rows.append(
                    {
                        "job": name,
                        "share": self.scenario.shares[name],
                        "step": f"call {step.call}" if step.call else key,
                        "times": step.times,
                        "mean_s": time.average,
                        "p95_s": float(time.quantile(0.95)),
                        "family": time.shape()[0],
                        "uncertainty": step.uncertainty,
                        "source": step.source,
                        "samples": fitted.samples if fitted else None,
                        "ks": fitted.ks if fitted else math.nan,
                    }
                )
        return pd.DataFrame(rows).astype({"samples": "Int64"})


def fit(
    scenario: Scenario, *runs: Run | PathLike, points: Mapping[float, float] | None = None, seed: int = 0
) -> Fit:
    """The scenario with its jobs fitted to runs, or to `points`: total concurrency to jobs per second."""
    loaded = [run for run in runs if isinstance(run, Run)]
    loaded += load_runs(*(run for run in runs if not isinstance(run, Run)))
    notes, rng = Notes(), np.random.default_rng(checked_seed(seed))
    pairs = list((points or {}).items())
    pairs += [
        tuple(row) for run in loaded if run.points is not None for row in run.points.dropna().to_numpy()
    ]
    timed = [run for run in loaded if _finished(run).any()]
    if not timed and not pairs:
        raise InputError(
            f"{label(loaded[0])}: no attempt has both a start and an end, so there is nothing to fit."
            if loaded
            else "There is nothing to fit. Give a run folder, or points of concurrency against throughput."
        )
    distributions: dict[str, FittedDistribution] = {}
    if timed:
        evidence = [read(run, scenario, notes) for run in _unsaturated(timed, notes)]
        pairs += _fleet_points(evidence)
        usl = fit_usl(*zip(*pairs, strict=True)) if len({slots for slots, _ in pairs}) > 2 else None
        fitted, distributions = _from_attempts(evidence, scenario, rng, notes)
    else:
        usl = fit_usl(*zip(*pairs, strict=True))
        slots, per_s = np.array(pairs, float).T
        fitted = from_points(scenario, slots, per_s, usl, notes)

    record = FitRecord(
        runs=tuple(os.path.abspath(run.path) for run in loaded if run.path),
        notes=tuple(notes),
        goodness=tuple(
            Goodness(of=key, family=own.family, samples=own.samples, ks=rounded(own.ks, 2))
            for key, own in distributions.items()
        ),
    )
    return Fit(fitted.but(fit=record).set({}), tuple(notes), distributions, usl)


def _finished(run: Run) -> pd.Series:
    rows = run.attempts
    return (
        rows.started_at.notna() & rows.finished_at.notna() & ~rows.outcome.isin(["interrupted", "unfinished"])
    )


def _unsaturated(runs: list[Run], notes: Notes) -> list[Run]:
    clean = [run for run in runs if not run.info.saturated]
    for run in runs:
        if run.info.saturated:
            notes.say(
                f"The machine was saturated during {label(run)}, so "
                + (
                    "that run is left out."
                    if clean
                    else f"its times are too long by an unknown amount. Each gets {SATURATED_ERROR:.0%} more "
                    "uncertainty. Measure again with a smaller fleet."
                )
            )
    return clean or runs


def _fleet_points(runs: list[Evidence]) -> list[tuple[float, float]]:
    """Slots against jobs that succeeded per second, from the runs in which slots never lacked work."""
    pairs = []
    for evidence in runs:
        info, attempts = evidence.run.info, evidence.attempts
        backlog, stream = backlog_and_stream(evidence)
        if info.instances and info.concurrency and backlog > len(stream) and attempts.end.max() > 0:
            per_s = (~attempts.failed & ~attempts.cut).sum() / attempts.end.max() / evidence.speedup
            pairs.append((float(info.instances * info.concurrency), float(per_s)))
    return pairs if any(per_s for _, per_s in pairs) else []


def _from_attempts(
    runs: list[Evidence], scenario: Scenario, rng: np.random.Generator, notes: Notes
) -> tuple[Scenario, dict[str, FittedDistribution]]:
    for evidence in runs:
        remove_waits(evidence, scenario, notes)
        mark_timeouts(evidence, scenario)
    best = _most_telling(runs, notes)
    for evidence in best:
        divide_time(evidence, scenario, rng, notes)
        evidence.overhead_s = slot_overhead_s(evidence, scenario, notes)
        add_runtime_cpu(evidence, scenario, notes)
        if evidence.speedup != 1:
            notes.say(f"A run was {evidence.speedup:g} times faster than life. Its steps are scaled back.")
    classes = fit_classes(best, scenario, rng, notes)
    if best[0].run.info.latency_replayed and any(
        step.call for job in classes.jobs.values() for step in job.steps
    ):
        notes.say(
            "The mock only replayed the stated latencies, so they stay stated. Check them in production."
        )
    for name, count in pd.concat([e.attempts.kind[e.attempts.whole] for e in best]).value_counts().items():
        if count < FEW:
            notes.say(f"'{name}' is fitted from only {count} attempts, which may miss its slow cases.")

    fitted = scenario.but(
        job=classes.jobs,
        downstream=fit_downstreams(runs, scenario, notes),
        work=fit_work(runs, scenario, rng, notes),
    )
    fitted = _with_overhead(with_failures(fitted, best, classes.parts, notes), best)
    longest = max(best, key=lambda evidence: evidence.attempts.wait.sum())
    if (factor := wait_factor(fitted, longest, rng, notes)) != 1:
        fitted = with_waits(fitted, factor)
        for key, own in classes.distributions.items():
            classes.distributions[key] = own.times(factor) if key.endswith(".wait") else own
    return (_doubted(fitted) if best[0].run.info.saturated else fitted), classes.distributions


def _most_telling(runs: list[Evidence], notes: Notes) -> list[Evidence]:
    """The runs to take steps from: real latencies before replayed ones, and recorded calls before none."""

    def rank(evidence: Evidence) -> tuple[bool, ...]:
        info = evidence.run.info
        return (
            not info.latency_replayed,
            info.source == "production",
            evidence.traced,
            len(evidence.calls) > 0,
        )

    top = max(map(rank, runs))
    for evidence in runs:
        if rank(evidence) != top:
            notes.say(
                f"Steps are not taken from {label(evidence.run)}: another run shows more of the real jobs."
            )
    return [evidence for evidence in runs if rank(evidence) == top]


def _with_overhead(scenario: Scenario, runs: list[Evidence]) -> Scenario:
    known = [evidence for evidence in runs if evidence.overhead_s is not None]
    if not known:
        return scenario
    each_s = [e.overhead_s or 0.0 for e in known]
    overhead_s = round(rounded(float(np.average(each_s, weights=[len(e.attempts) for e in known])), 3), 6)
    worker = scenario.worker.but(overhead=Seconds(overhead_s), overhead_source=known[0].run.info.source)
    if seen_s := [seconds for evidence in known if (seconds := pickup_s(evidence, scenario)) > 1e-5]:
        worker = worker.but(pickup=Seconds(rounded(float(np.mean(seen_s)), 3)))
    return scenario.but(worker=worker)


def _doubted(scenario: Scenario) -> Scenario:
    jobs = {}
    for name, job in scenario.job.items():
        steps = [
            s if s.source == "stated" else s.but(**uncertain(math.hypot(s.uncertainty, SATURATED_ERROR)))
            for s in job.steps
        ]
        jobs[name] = job.but(steps=tuple(steps))
    return scenario.but(job=jobs)
