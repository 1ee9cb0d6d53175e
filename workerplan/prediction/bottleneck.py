"""The bottleneck of a deployment that misses its goal: the resource that helps most when it is doubled."""

import math
from dataclasses import replace
from typing import Any

from workerplan.models.ceilings import Ceiling
from workerplan.prediction.misses import GoalRow
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Fleet, Rate, Scenario
from workerplan.scenario.changes import scaler_changes
from workerplan.scenario.deployment import MAX_SLOTS
from workerplan.scenario.rounding import round_up
from workerplan.scenario.variants import with_cpu

CANDIDATES = 4
"""The fullest resources are tried, up to this many."""
HELPS = 0.9
"""Estimates of one figure differ by about a tenth, so a smaller gain is not counted."""


def with_bottleneck(evaluator: Evaluator) -> Prediction:
    """The baseline, with its bottleneck tested. Where no resource helps, it has only a busiest one."""
    baseline = evaluator.baseline
    # Fewer jobs are lost in a crash where fewer are running, but no resource is the cause of that.
    lost = {miss.metric for miss in baseline.misses if miss.cause == "lost"}
    missed = [
        row for row in baseline.goals if row.value and not (row.met or row.too_close or row.metric in lost)
    ]
    # The arithmetic of an overload needs no test.
    if any(miss.cause == "unstable" and miss.resource for miss in baseline.misses):
        return replace(baseline, is_bottleneck_tested=True)
    if not (missed and baseline.replications):  # the fluid model alone may miss the wrong goal
        return baseline
    fullest = [use.ceiling for use in sorted(baseline.uses, key=lambda use: -use.highest)]
    candidates = {each.key: each for each in filter(None, [baseline.bottleneck_ceiling, *fullest])}
    helps_below = HELPS * _shortfall(evaluator.evaluation(baseline.scenario).prediction("firm"), missed)
    to_beat = helps_below
    tested = baseline
    for ceiling in list(candidates.values())[:CANDIDATES]:
        relaxed = _doubled(evaluator, ceiling)
        shortfall = _shortfall(relaxed, missed) if relaxed else math.inf
        if shortfall < to_beat and not _is_the_scaler_late(evaluator, ceiling, missed, helps_below):
            to_beat = HELPS * shortfall
            tested = replace(baseline, bottleneck_ceiling=ceiling, is_bottleneck_tested=True)
    return tested


def _shortfall(prediction: Prediction, missed: list[GoalRow]) -> float:
    """The figures of the missed goals, as a share of the baseline's. Failed jobs come before any gain in speed."""
    rows = {row.target: row for row in prediction.goals}
    shares = [
        (row.target.is_time, value.high / row.value.high if (value := rows[row.target].value) else math.inf)
        for row in missed
        if row.value and row.value.high
    ]
    harms = [share for is_time, share in shares if not is_time]
    return min(harms or [share for _, share in shares], default=math.inf)


def _is_the_scaler_late(
    evaluator: Evaluator, ceiling: Ceiling, missed: list[GoalRow], helps_below: float
) -> bool:
    """A scaled fleet's slots and cores are counted at its `max`. If twice that does not help, the scaler is late."""
    fleet = evaluator.baseline.fleets.get(str(ceiling.fleet))
    if not (ceiling.kind in ("slots", "cpu") and fleet and fleet.autoscale and fleet.autoscale.max):
        return False
    most = int(min(2 * fleet.autoscale.max, fleet.spec.max_instances))
    if most <= fleet.autoscale.max:
        return False
    evaluation = evaluator.changed(scaler_changes(evaluator.baseline.scenario, fleet.spec, {"max": most}))
    return evaluation is None or _shortfall(evaluation.prediction("firm"), missed) >= helps_below


def _doubled(evaluator: Evaluator, ceiling: Ceiling) -> Prediction | None:
    baseline = evaluator.baseline
    if ceiling.kind == "cpu":
        return evaluator.estimate(with_cpu(baseline.scenario, 0.5), effort="firm")
    if ceiling.kind == "slots":
        name = str(ceiling.fleet)
        instances, concurrency = baseline.deployment[name]
        if baseline.deployment.slots + ceiling.per_s > MAX_SLOTS:
            return None
        wider = baseline.deployment.but(name, Fleet(instances, 2 * concurrency))
        return evaluator.estimate(baseline.scenario, wider, "firm")
    evaluation = evaluator.changed(raised(baseline.scenario, ceiling, 2))
    return evaluation.prediction("firm") if evaluation else None


def raised(scenario: Scenario, ceiling: Ceiling, factor: float) -> dict[str, Any]:
    """The settings that give a limit, a cap, a pace or a downstream this many times its capacity."""
    key = str(ceiling.setting)
    if ceiling.kind == "cap":
        return {key: math.ceil(ceiling.per_s * factor)}
    if ceiling.kind == "pace":
        own = scenario.job[list(scenario.job)[int(ceiling.per_job.argmax())]].pace
        pace = own or scenario.fleets[str(ceiling.fleet)].worker.pace
        assert pace
        return {key: str(pace.rate.times(factor))}
    downstream = scenario.downstream[ceiling.resource]
    table = f"downstream.{ceiling.resource}"
    if ceiling.kind == "contention":
        return {
            f"{table}.contention": downstream.contention / factor,
            f"{table}.coherency": downstream.coherency / factor**2,
        }
    limit = ceiling.limit
    if limit is None and ceiling.grows_with_instances:
        return {key: math.ceil((downstream.pool or 0) * factor)}
    if limit is None:
        return {key: math.ceil(ceiling.per_s * factor) + downstream.reserved}
    if limit.rate is None:
        return {f"{key}.in_flight": math.ceil((limit.in_flight or 0) * factor)}
    changes: dict[str, Any] = {
        f"{key}.rate": str(Rate(round_up(limit.rate.count * factor, 3), limit.rate.period_s))
    }
    if limit.burst:
        changes[f"{key}.burst"] = round_up(limit.burst * factor, 3)
    return changes
