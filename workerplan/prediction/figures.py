"""From figures and a verdict to a `Prediction`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from workerplan.models.ceilings import Ceiling
from workerplan.models.intervals import Intervals, ModelError, summarise
from workerplan.models.lifecycle import events_of
from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.combining import PartRuns, combined
from workerplan.prediction.goals import Target, running_s
from workerplan.prediction.judging import model_error
from workerplan.prediction.misses import GoalRow, Miss, Verdict, worst_rows
from workerplan.prediction.prediction import Basis, Figures, FleetFigures, HorizonFacts, Prediction
from workerplan.prediction.replicating import Replications
from workerplan.prediction.worst_window import Use, uses
from workerplan.scenario import Deployment, FleetSpec, Scenario

SATURATED = 0.9
"""A resource this full in its worst window is what holds the jobs back."""
THROTTLING = 0.005
"""A downstream that rejects this share of its calls is at its limit in bursts, however little it is used overall."""
UNBOUNDED = ("wait_mean_s", "wait_p95_s", "wait_max_s", "finish_p95_s")


@dataclass(frozen=True)
class SystemFigures:
    """All that a prediction reports besides its verdict, from runs or from the fluid model."""

    cases: dict[str | None, Figures]
    """Under None, those without a drill."""
    fleets: dict[str, FleetFigures]
    tenants: dict[str, Intervals]
    uses: list[Use]
    horizon: HorizonFacts


def describe(
    prepared: PreparedScenario,
    deployment: Deployment,
    figures: SystemFigures,
    verdict: Verdict,
    broken_rules: list[Miss],
    basis: Basis,
    seed: int,
) -> Prediction:
    """The prediction for one deployment."""
    misses = [*broken_rules, *verdict.misses]
    unstable = [miss for miss in misses if miss.cause in ("unstable", "stuck") and miss.drill is None]
    # A queue that grows for ever has no wait to quote: any figure would only reflect the horizon.
    behind = {name for miss in unstable for name in miss.fleets if figures.horizon.endless}
    late_jobs = {job for name in behind for job in prepared.fleets[name].jobs}

    def is_unbounded(metric: str | None, job: str | None, fleets: Iterable[str]) -> bool:
        return metric in UNBOUNDED and (job in late_jobs if job else not behind.isdisjoint(fleets))

    def bounded(case: Figures) -> Figures:
        classes = {name: _without_waits(each, name in late_jobs) for name, each in case.classes.items()}
        return replace(case, metrics=_without_waits(case.metrics, bool(behind)), classes=classes)

    rows = [
        GoalRow(row.target, None, False)
        if is_unbounded(row.metric, row.job, [row.target.fleet] if row.target.fleet else prepared.fleets)
        else row
        for row in worst_rows(verdict.rows)
    ]
    too_close = bool(verdict.undecided) and all(miss in verdict.undecided for miss in misses)
    if basis != "estimate" and too_close:
        misses = verdict.undecided
    calm = bounded(figures.cases[None])
    return Prediction(
        metrics=calm.metrics,
        classes=calm.classes,
        downstreams=calm.downstreams,
        scenario=prepared.scenario,
        deployment=deployment,
        fleets={
            name: replace(
                each, spec=prepared.fleets[name], metrics=_without_waits(each.metrics, name in behind)
            )
            for name in deployment
            for each in [figures.fleets[name]]
        },
        tenants={name: _without_waits(each, bool(behind)) for name, each in figures.tenants.items()},
        stable=not unstable,
        bottleneck_ceiling=_bottleneck(prepared, deployment, figures, not unstable),
        uses=tuple(figures.uses),
        goals=tuple(rows),
        misses=tuple(
            miss for miss in _distinct(misses) if not is_unbounded(miss.metric, miss.job, miss.fleets)
        ),
        too_close=too_close,
        basis=basis,
        horizon=figures.horizon,
        replications=min(each.replications for each in figures.fleets.values()),
        seed=seed,
        drills={name: bounded(case) for name, case in figures.cases.items() if name},
    )


def _without_waits(intervals: Intervals, is_unbounded: bool) -> Intervals:
    return intervals | {name: None for name in UNBOUNDED if name in intervals and is_unbounded}


def _distinct(misses: list[Miss]) -> list[Miss]:
    """What is missed without a drill is not said again for each drill."""
    first: dict[object, Miss] = {}
    for miss in sorted(misses, key=lambda miss: miss.drill is not None):
        if miss.metric:
            key: object = (miss.metric, miss.job, miss.fleets)
        else:
            key = miss.cause if miss.cause == "stuck" else miss.text
        first.setdefault(key, miss)
    return list(first.values())


def _bottleneck(
    prepared: PreparedScenario, deployment: Deployment, figures: SystemFigures, stable: bool
) -> Ceiling | None:
    """What holds the jobs back at the worst time. None if the fleet keeps up with nothing near full."""
    if overloaded := prepared.overloaded(deployment):
        return overloaded
    calm = figures.cases[None]
    rejected = {
        name: share.mean * calls.mean
        for name, each in calm.downstreams.items()
        if (share := each["throttled_share"]) and (calls := each["calls_per_s"]) and share.mean > THROTTLING
    }
    if rejected:
        resource = max(rejected, key=rejected.__getitem__)
        limits = [use for use in figures.uses if use.ceiling.limit and use.ceiling.resource == resource]
        return max(limits, key=lambda use: use.overflows).ceiling
    # Slots that wait for something else look busy, so anything else that is full comes first.
    for use in sorted(figures.uses, key=lambda use: use.ceiling.kind == "slots"):
        if use.share >= SATURATED:
            return use.ceiling
    ceilings = prepared.reachable(deployment)
    bursts = prepared.work.bursts
    if bursts and ceilings:
        return max(ceilings, key=lambda ceiling: max(ceiling.earliest_s(burst.jobs) for burst in bursts))
    return None if stable or not figures.uses else figures.uses[0].ceiling


def simulated_figures(
    prepared: PreparedScenario, deployment: Deployment, parts: list[Replications]
) -> SystemFigures:
    """The figures of a system, from the runs of each of its parts."""

    def cases(drill: str | None) -> list[PartRuns]:
        """A part that lacks this drill is as it is without one."""
        names = [drill if drill in part.outcomes else None for part in parts]
        return [
            PartRuns(part.readers[name], part.outcomes[name]) for part, name in zip(parts, names, strict=True)
        ]

    def error(case: PartRuns, job: str | None = None, fleet: str | None = None) -> ModelError | None:
        if not parts[0].options.allowance:
            return None
        finishes = Target("finish_p95_s", 0.0, job, fleet)
        own_s = running_s(prepared, finishes) if case.reader.layout.times_finishes else 0.0
        return replace(model_error(*case), running_s=own_s)

    figures = {}
    tenants = {}
    for drill in dict.fromkeys(name for part in parts for name in part.outcomes):
        whole = combined(cases(drill))
        of_whole = error(PartRuns(parts[0].readers[None], whole))
        classes = {
            name: summarise(each, error(case, job=name))
            for case in cases(drill)
            for name, each in case.outcomes.classes.items()
        }
        figures[drill] = Figures(
            metrics=summarise(whole.metrics, of_whole),
            classes={name: classes[name] for name in prepared.scenario.job},
            downstreams={name: summarise(each, None) for name, each in whole.downstreams.items()},
        )
        if drill is None:
            tenants = {name: summarise(each, of_whole) for name, each in whole.tenants.items()}
    fleets = {
        name: FleetFigures(
            spec=prepared.fleets[name],
            fleet=deployment[name],
            instances_billed=billed(
                prepared.scenario, prepared.fleets[name], deployment, float(own["instances_billed"].mean())
            ),
            metrics=summarise(own, error(case, fleet=name)),
            downstreams={
                key: summarise(each[name], None) for key, each in case.outcomes.calls_by_fleet.items()
            },
            replications=len(case.outcomes),
        )
        for case in cases(None)
        for name, own in case.outcomes.fleets.items()
    }
    longest = max(parts, key=lambda part: part.horizon.end_s)
    horizon = HorizonFacts(
        endless=longest.horizon.endless,
        measured_s=float(np.mean(longest.outcomes[None].ended_s)),
        warm_up_s=longest.horizon.warm_up_s,
        window_s=longest.horizon.window_s,
        skipped_share=0.0,
        starts_at_s=max(part.starts_at_s for part in parts),
    )
    used = added_uses(prepared, deployment, [use for case in cases(None) for use in uses(*case)])
    return SystemFigures(figures, fleets, tenants, used, horizon)


def billed(scenario: Scenario, spec: FleetSpec, deployment: Deployment, mean: float) -> float:
    """The instances that are paid for. A fixed fleet has its own count, whatever overlaps in a deploy."""
    resizes = any(event.kind in ("scale", "move") for event in events_of(scenario, spec))
    return round(mean, 2) if spec.worker.autoscale or resizes else float(deployment[spec.name].instances)


def added_uses(prepared: PreparedScenario, deployment: Deployment, parts: list[Use]) -> list[Use]:
    """The use of each of the system's ceilings, fullest first. Where parts share one, their peaks are added."""
    listed = []
    for ceiling in prepared.ceilings(deployment):
        own = [use for use in parts if use.ceiling.key == ceiling.key]
        if own:
            share = sum(use.share * use.ceiling.per_s for use in own) / ceiling.per_s
            use = max(own, key=lambda use: use.share)
            listed.append(
                replace(use, ceiling=ceiling, share=use.share if len(own) == 1 else min(1.0, share))
            )
    return sorted(listed, key=lambda use: -use.share)
