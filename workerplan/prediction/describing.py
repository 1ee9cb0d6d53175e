"""From judged replications to a `Prediction`."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from workerplan.models.ceilings import Ceiling
from workerplan.models.lifecycle import events_of
from workerplan.prediction.intervals import Intervals, ModelError, summarise
from workerplan.prediction.judging import model_error, most_throttled
from workerplan.prediction.misses import GoalRow, Miss
from workerplan.prediction.prediction import Figures, FleetFigures, HorizonFacts, Prediction
from workerplan.prediction.replicating import Case
from workerplan.prediction.verdict import TOO_CLOSE
from workerplan.prediction.worst import Use, uses

SATURATED = 0.9
"""A resource this full in its worst window is what holds the jobs back."""
THROTTLING = 0.005
"""A downstream that rejects this share of its calls is at its limit in bursts, however little it is used overall."""
UNBOUNDED = ("wait_mean_s", "wait_p95_s", "wait_max_s", "finish_p95_s")
Unbounded = set[str | None]
"""The classes whose queue grows for ever. None stands for all jobs together."""


def describe(cases: Mapping[str | None, Case], broken_rules: list[Miss]) -> Prediction:
    """The prediction for one deployment. `cases` has the run without a drill under None."""
    calm = cases[None]
    scenario = calm.prepared.scenario
    outcomes = calm.outcomes
    stable = calm.verdict.stable and not any(miss.cause == "unstable" for miss in broken_rules)
    unstable = [miss for miss in (*broken_rules, *calm.verdict.misses) if miss.cause in ("unstable", "stuck")]
    behind = {name for miss in unstable for name in miss.fleets} if calm.horizon.endless else set()
    unbounded: Unbounded = {job for name in behind for job in calm.prepared.fleets[name].jobs}
    if behind:
        unbounded.add(None)
    figures = _figures(calm, unbounded)
    used = uses(calm.reader, outcomes)
    rows = _worst_rows(cases, unbounded)
    misses = _distinct([*broken_rules, *(miss for case in cases.values() for miss in case.verdict.misses)])
    misses = [miss for miss in misses if not (miss.metric in UNBOUNDED and miss.job in unbounded)]
    scores = [case.verdict.score() for case in cases.values()]
    bottleneck = _bottleneck(calm, used, stable)
    error = _error(calm)
    span_s = calm.horizon.warm_up_s + float(outcomes.ended_s.mean())
    return Prediction(
        metrics=figures.metrics,
        classes=figures.classes,
        downstreams=figures.downstreams,
        scenario=scenario,
        deployment=calm.deployment,
        fleets={name: _fleet(calm, name, name in behind) for name in calm.deployment},
        tenants={name: _intervals(each, error, bool(behind)) for name, each in outcomes.tenants.items()},
        stable=stable,
        bottleneck_ceiling=bottleneck,
        uses=tuple(used),
        goals=tuple(rows),
        misses=tuple(misses),
        too_close=not broken_rules and abs(min(scores)) < TOO_CLOSE,
        horizon=HorizonFacts(
            endless=calm.horizon.endless,
            measured_s=float(outcomes.ended_s.mean()),
            warm_up_s=calm.horizon.warm_up_s,
            window_s=calm.horizon.window_s,
            longest_window_s=max((row.window[1] - row.window[0] for row in rows if row.window), default=0.0),
            skipped_share=min(1.0, float(outcomes.skipped_s.mean()) / max(span_s, 1e-9)),
        ),
        replications=len(outcomes),
        seed=calm.options.seed,
        drills={name: _figures(case, unbounded) for name, case in cases.items() if name},
    )


def _error(case: Case) -> ModelError | None:
    return model_error(case.reader, case.outcomes) if case.options.allowance else None


def _intervals(figures: dict[str, np.ndarray], error: ModelError | None, is_unbounded: bool) -> Intervals:
    """A queue that grows for ever has no wait to quote: any figure would only reflect the horizon."""
    intervals = summarise(figures, error)
    if is_unbounded:
        intervals |= {name: None for name in UNBOUNDED if name in intervals}
    return intervals


def _figures(case: Case, unbounded: Unbounded) -> Figures:
    outcomes = case.outcomes
    error = _error(case)
    return Figures(
        metrics=_intervals(outcomes.metrics, error, None in unbounded),
        classes={name: _intervals(each, error, name in unbounded) for name, each in outcomes.classes.items()},
        downstreams={name: summarise(each, None) for name, each in outcomes.downstreams.items()},
    )


def _fleet(case: Case, name: str, is_unbounded: bool) -> FleetFigures:
    outcomes = case.outcomes
    spec = case.prepared.fleets[name]
    resizes = any(event.kind in ("scale", "move") for event in events_of(case.prepared.scenario, spec))
    billed = float(case.deployment[name].instances)
    if spec.worker.autoscale or resizes:
        billed = round(float(outcomes.fleets[name]["instances_billed"].mean()), 2)
    calls = {
        downstream: summarise(by_fleet[name], None)
        for downstream, by_fleet in outcomes.calls_by_fleet.items()
    }
    return FleetFigures(
        spec=spec,
        fleet=case.deployment[name],
        instances_billed=billed,
        metrics=_intervals(outcomes.fleets[name], _error(case), is_unbounded),
        downstreams=calls,
    )


def _worst_rows(cases: Mapping[str | None, Case], unbounded: Unbounded) -> list[GoalRow]:
    """For each target, its row from the run without a drill if that misses, and else from the worst case."""
    rows = []
    for calm, *drilled in zip(*(cases[name].verdict.rows for name in sorted(cases, key=bool)), strict=True):
        worst = calm
        if calm.met:
            worst = max([calm, *drilled], key=lambda row: (not row.met, row.strain))
        if worst.job in unbounded and worst.metric in UNBOUNDED:
            worst = replace(calm, value=None, met=False, window=None, too_close=False)
        rows.append(worst)
    return rows


def _distinct(misses: list[Miss]) -> list[Miss]:
    """What is missed without a drill is not said again for each drill."""
    first: dict[object, Miss] = {}
    for miss in misses:
        if miss.metric:
            key: object = (miss.metric, miss.job, miss.fleets if miss.cause == "busy" else None)
        else:
            key = miss.cause if miss.cause in ("stuck", "slow") else miss.text
        first.setdefault(key, miss)
    return list(first.values())


def _bottleneck(case: Case, used: list[Use], stable: bool) -> Ceiling | None:
    """What holds the jobs back at the worst time. None if the fleet keeps up with nothing near full."""
    prepared = case.prepared
    outcomes = case.outcomes
    if overloaded := prepared.overloaded(case.deployment):
        return overloaded
    throttled = most_throttled(outcomes)
    if throttled and outcomes.downstreams[throttled]["throttled_share"].mean() > THROTTLING:
        limits = [use.ceiling for use in used if use.ceiling.limit and use.ceiling.resource == throttled]
        return max(limits, key=lambda ceiling: (outcomes.limit_peaks[ceiling.key] > 1).mean())
    # Slots that wait for something else look busy, so anything else that is full comes first.
    for use in sorted(used, key=lambda use: use.ceiling.kind == "slots"):
        if use.share >= SATURATED:
            return use.ceiling
    ceilings = prepared.reachable(case.deployment)
    bursts = prepared.work.bursts
    if bursts and ceilings:
        return max(ceilings, key=lambda ceiling: max(ceiling.earliest_s(burst.jobs) for burst in bursts))
    if stable or not used:
        return None
    return used[0].ceiling
