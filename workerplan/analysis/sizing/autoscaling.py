"""Fixed or autoscaled: how each follows the load, what each costs, and what a higher maximum does."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from workerplan import words
from workerplan.analysis.gauges import Gauge, main_gauge, row_of
from workerplan.analysis.result import Result
from workerplan.analysis.sizing.neighbours import Neighbours, chosen_fleet, spread
from workerplan.analysis.subject import Subject, assumed_changes, planned, prediction_of, size_words
from workerplan.analysis.what_if.sweeps import Sweep
from workerplan.errors import InputError
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.plans import Plan
from workerplan.planning.search.candidates import Policy, with_policy
from workerplan.prediction.full_queue import highest_safe_max, throttled_when_full
from workerplan.prediction.predicting import timeline
from workerplan.prediction.prediction import FleetFigures, Prediction
from workerplan.prediction.safe_max import SafeMax
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Fleet, Scenario
from workerplan.scenario.deployment import MAX_INSTANCES
from workerplan.scenario.hosts import SCALERS_ON

TIMELINE_POINTS = 288
OTHER_TARGETS = (0.25, 4.0)
"""As multiples of the chosen target on the queue."""
NO_SCALER = "No fleet has an autoscaler. Add one with wp.autoscaled(scenario), or under [worker.autoscale]."


def autoscaled(scenario: Scenario, scaler: str | None = None) -> Scenario:
    """The scenario with an autoscaler on every fleet: `scaler`, or the host's own. `plan` chooses its values.

    A scenario that already has one is returned as it is, unless `scaler` names another.
    """
    fleets = scenario.fleets.values()
    stated = {spec.worker.autoscale.scaler for spec in fleets if spec.worker.autoscale}
    if stated and scaler in (None, *stated):
        return scenario
    changes: dict[str, Any] = {"worker.autoscale": None}
    for spec in fleets:
        offered = SCALERS_ON[spec.worker.host] if spec.worker.host else ()
        usual = "keda" if "keda" in offered or not offered else offered[0]
        changes[spec.key("worker.autoscale")] = {"scaler": scaler or usual}
    return scenario.set(changes)


def scaled_fleets(plan: Plan) -> list[str]:
    """The fleets to which the scenario gives an autoscaler."""
    return [name for name, spec in plan.scenario.fleets.items() if spec.worker.autoscale]


def _scaled_fleet(subject: Plan | Prediction, fleet: str | None) -> str:
    """The fleet that was named, or else the scaled one whose count varies most."""
    base = prediction_of(subject)
    stated = [name for name, spec in subject.scenario.fleets.items() if spec.worker.autoscale]
    if not stated:
        raise InputError(NO_SCALER)
    if fleet is None:
        return max(stated, key=lambda name: _swing(base.fleets[name]))
    if chosen_fleet(base, fleet) not in stated:
        raise InputError(f"The fleet '{fleet}' has no autoscaler. Choose from: {', '.join(stated)}.")
    return fleet


def _swing(fleet: FleetFigures) -> tuple[bool, float]:
    peak = fleet.metrics["instances_peak"]
    return fleet.autoscale is not None, peak.mean - fleet.instances_billed if peak else 0.0


@dataclass(frozen=True, repr=False)
class OverTime(Result):
    """One simulated run of each of several deployments, under the same load."""

    fleet: str
    runs: dict[str, tuple[Prediction, pd.DataFrame]]
    """By what each is called. The pick comes first."""

    def frame(self) -> pd.DataFrame:
        return pd.concat({name: frame for name, (_, frame) in self.runs.items()}, names=["system", None])


def over_time(subject: Subject, fleet: str | None = None) -> OverTime:
    """The load, the instances, the oldest job and the calls over time: autoscaled, and on the best fixed fleet."""
    subject = planned(subject)
    name = _scaled_fleet(subject, fleet)
    base = prediction_of(subject)
    shown = [base]
    if isinstance(subject, Plan) and (fixed := subject.final.fixed) and base.fleets[name].autoscale:
        shown.append(fixed)
    runs = {}
    for each in shown:
        kind = "Autoscaled" if each.fleets[name].autoscale else "Fixed"
        frame = timeline(each.scenario, each.deployment, seed=each.seed, points=TIMELINE_POINTS)
        runs[f"{kind}, {size_words(each.fleets[name])}"] = (each, frame)

    figures = base.fleets[name]
    whose = f"The {name} fleet" if len(base.fleets) > 1 else "The fleet"
    finding = f"{whose} stays at {words.count(figures.instances, 'instance')}."
    if figures.autoscale and (peak := figures.metrics["instances_peak"]):
        billed = words.count(round(figures.instances_billed, 1), "instance")
        finding = f"{whose} pays for {billed} on average, and reaches {round(peak.mean):,}."
    detail = "Each line is one simulated run. A rate is the mean since the point before, so a short burst looks lower."
    return OverTime(finding, detail, name, runs, assumes=assumed_changes(subject))


@dataclass(frozen=True, repr=False)
class FixedOrScaled(Result):
    """One fleet at several fixed counts, and under several settings of its scaler."""

    is_estimate = True
    fleet: str
    gauge: Gauge
    pick: Prediction
    fixed: list[Prediction]
    scaled: list[Prediction]

    def rows(self) -> list[dict[str, Any]]:
        rows = []
        for each in (*self.fixed, *self.scaled):
            figures = each.fleets[self.fleet]
            scaler = figures.autoscale
            about = {"size": size_words(figures), "target": scaler and scaler.aim, "cost": each.cost}
            rows.append(about | row_of(each))
        return rows


def fixed_or_scaled(
    subject: Plan | Scenario, fleet: str | None = None, *, executor: Executor | None = None
) -> FixedOrScaled:
    """What each costs, against the goal on time: fixed counts around the best one, and other settings of the scaler."""
    plan = planned(subject, executor)
    assert isinstance(plan, Plan)
    name = _scaled_fleet(plan, fleet)
    neighbours = Neighbours(plan, name, executor)
    final = plan.final
    pick = neighbours.base
    best_fixed = neighbours.setup_of((final.fixed or pick).fleets[name])
    count = best_fixed.instances
    counts = sorted({max(1, count - 1), count, min(MAX_INSTANCES, math.ceil(1.3 * count))})
    fixed = [neighbours.with_setup(replace(best_fixed, instances=each, policy=None)) for each in counts]
    scaled = []
    if policy := neighbours.setup.policy:
        on_queue = neighbours.spec.worker.autoscale and neighbours.spec.worker.autoscale.watches == "queue"
        for other in _other_policies(policy, count, bool(on_queue)):
            start = max(1, other.min) if other != policy else neighbours.setup.instances
            scaled.append(neighbours.with_setup(replace(neighbours.setup, instances=start, policy=other)))

    finding = final.sentences.get("fixed", "No fleet meets the goal, fixed or autoscaled.")
    details = [final.sentences.get("safe_max", "")]
    detail = " ".join(details).strip()
    gauge = main_gauge(pick, name)
    return FixedOrScaled(finding, detail, name, gauge, pick, fixed, scaled, assumes=assumed_changes(plan))


def _other_policies(policy: Policy, fixed_count: int, on_queue: bool) -> list[Policy]:
    """The policy itself, then a lower and a higher `min`, and a more eager and a lazier target."""
    higher = min(policy.max, max(policy.min + 1, (policy.min + fixed_count) // 2))
    policies = [policy, policy._replace(min=higher)]
    if policy.min > 1:
        policies.append(policy._replace(min=policy.min // 2))
    if on_queue:
        policies += [policy._replace(target=max(1, round(policy.target * each))) for each in OTHER_TARGETS]
    return list(dict.fromkeys(policies))


def max_sweep(
    subject: Subject, fleet: str | None = None, *, points: int = 8, executor: Executor | None = None
) -> Sweep:
    """The same scaler with ever higher maximums. Nothing else is changed, so a pace per instance multiplies."""
    subject = planned(subject, executor)
    name = _scaled_fleet(subject, fleet)
    base = prediction_of(subject)
    figures = base.fleets[name]
    scaler = figures.autoscale
    whose = f" of {name}" if len(base.fleets) > 1 else ""
    if scaler is None or scaler.max is None:
        return Sweep(
            f"The plan keeps the count{whose} fixed, so it has no maximum.", "", "max", base, 1, {}, None
        )
    prepared = PreparedScenario(base.scenario)
    safe = highest_safe_max(prepared, base.deployment, name)
    landmarks = {scaler.max}
    if safe:
        landmarks |= {max(1, safe.instances), safe.instances + 1}
    if (stated := subject.scenario.fleets[name].worker.autoscale) and stated.max:
        landmarks.add(stated.max)
    top = min(MAX_INSTANCES, max(*landmarks, 2 * scaler.max, 4))
    maximums = spread(max(scaler.min, scaler.max / 2), top, points, {min(top, each) for each in landmarks})
    evaluator = Evaluator(base, executor=executor)
    swept: dict[float, Prediction] = {most: _with_max(evaluator, name, most) for most in maximums}
    when_full: dict[float, float] = {
        most: throttled_when_full(prepared, base.deployment, name, most) for most in maximums
    }

    working = [most for most, prediction in swept.items() if prediction.meets_goal]
    finding, detail = _max_words(swept, when_full, safe, whose)
    return Sweep(
        finding,
        detail,
        "max",
        base,
        scaler.max,
        swept,
        holds=(min(working), max(working)) if working else None,
        fleet=name,
        throttled_when_full=when_full,
        assumes=assumed_changes(subject),
    )


def _with_max(evaluator: Evaluator, name: str, most: int) -> Prediction:
    base = evaluator.baseline
    figures = base.fleets[name]
    scaler = figures.autoscale
    assert scaler and scaler.max
    if most == scaler.max:
        return base
    scenario = with_policy(base.scenario, name, Policy(min(scaler.min, most), most, scaler.aim))
    deployment = base.deployment.but(name, Fleet(min(figures.instances, most), figures.concurrency))
    peak = figures.metrics["instances_peak"]
    if base.meets_goal and peak and peak.high + 1 < min(most, scaler.max):
        # The scaler comes near neither maximum, so the runs would be the same. Only a rule can be broken.
        misses = evaluator.evaluation(scenario, deployment).broken_rules
        return replace(base, scenario=scenario, deployment=deployment, misses=tuple(misses))
    return evaluator.estimate(scenario, deployment, "quick")


def _max_words(
    swept: dict[float, Prediction], when_full: dict[float, float], safe: SafeMax | None, whose: str
) -> tuple[str, str]:
    if safe is None:
        return f"No maximum{whose} would break a limit or a pool.", "A higher one only allows a higher bill."
    finding = (
        f"The highest safe maximum{whose} is {safe.instances:,}. Past it, a full queue breaks {safe.label}."
    )
    if safe.instances == 0:
        finding = f"No maximum{whose} is safe: with a full queue, even one instance could break {safe.label}."
    highest = max(swept)
    harms = [miss.text for miss in swept[highest].misses if miss.cause in ("throttled", "failed", "lost")]
    if harms:
        return finding, f"With a maximum of {highest:,.0f}, {words.listed(harms)}."
    detail = "This load does not take the scaler that far, but a backlog after an outage would."
    if when_full[highest]:
        share = words.percent(when_full[highest])
        detail += f" With {highest:,.0f} instances, {share} of calls would then be throttled."
    return finding, detail
