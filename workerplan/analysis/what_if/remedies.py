"""Remedies for a deployment in trouble, each tried alone and ranked by what it leaves of the trouble."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

from workerplan import words
from workerplan.analysis.gauges import gauges, main_gauge, row_of, why_not
from workerplan.analysis.result import Result
from workerplan.analysis.review import fixing_changes
from workerplan.analysis.sizing.neighbours import chosen_fleet
from workerplan.analysis.subject import (
    Subject,
    assumed_changes,
    called,
    evaluator_for,
    planned,
    prediction_of,
    this,
)
from workerplan.errors import InputError
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.findings import find, merged_changes
from workerplan.planning.margins import next_limits
from workerplan.planning.plans import Plan
from workerplan.planning.search.candidates import Policy, with_policy
from workerplan.prediction.full_queue import highest_safe_max
from workerplan.prediction.goals import FAILURES
from workerplan.prediction.prediction import FleetFigures, Prediction
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Deployment, Fleet, Scenario
from workerplan.scenario.changes import Changes, changes_between, in_words, running
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS
from workerplan.scenario.variants import with_limits, with_load

STRESSES = (1.25, 1.5, 2.0, 4.0)
RAISE_BY = 1.5
CALL_RETRIES = 3
DO_NOTHING = "Do nothing"
FOLLOW_THE_PLAN = "Follow the plan"


class Remedy(NamedTuple):
    """One change to try."""

    name: str
    scenario: Scenario
    deployment: Deployment


@dataclass(frozen=True, repr=False)
class Remedies(Result):
    """Each remedy's prediction, best first."""

    is_estimate = True
    trouble: str
    """The deployment that is remedied, in words."""
    base: Prediction
    ranked: dict[str, Prediction]

    def rows(self) -> list[dict[str, Any]]:
        every = self.ranked | {DO_NOTHING: self.base}
        return [{"remedy": name} | row_of(prediction) for name, prediction in every.items()]


def remedies(subject: Subject, *, executor: Executor | None = None) -> Remedies:
    """Given a plan: for today's fleet if it misses the goal, or else for the pick once it is outgrown."""
    subject = planned(subject, executor)
    current = subject.today if isinstance(subject, Plan) else None
    assumes: Changes = {}
    if current and current.misses:
        base = current
        trouble = f"today’s {called(base)}"
    else:
        trouble, base = _outgrown(prediction_of(subject), executor)
        assumes = assumed_changes(subject)
    evaluator = evaluator_for(base, executor)
    every = list(_distinct(base, _remedies(evaluator)))
    needs_consent = {
        remedy.name for remedy in every if _limits_of(remedy.scenario) != _limits_of(base.scenario)
    }
    tried = {remedy.name: evaluator.estimate(remedy.scenario, remedy.deployment) for remedy in every}
    order = sorted(tried, key=lambda name: _rank(tried[name], base))
    # Among the cures, one that needs a provider's consent comes last.
    order.sort(
        key=lambda name: (not tried[name].meets_goal, tried[name].meets_goal and name in needs_consent)
    )
    ranked = {name: tried[name] for name in order}
    finding, detail = _words(trouble, base, ranked)
    is_incurable = not any(each.meets_goal for each in ranked.values())
    if is_incurable and base is current and isinstance(subject, Plan) and subject.pick:
        ranked = {FOLLOW_THE_PLAN: subject.pick} | ranked
        detail += " The plan does, by changing more than one thing."
    return Remedies(finding, detail, trouble, base, ranked, assumes=assumes)


def _limits_of(scenario: Scenario) -> list[object]:
    return [(each.limits, each.connections) for each in scenario.downstream.values()]


def _words(trouble: str, base: Prediction, ranked: dict[str, Prediction]) -> tuple[str, str]:
    if base.meets_goal:
        return f"No remedy is needed: {trouble} meets the goal.", ""
    detail = f"Left alone, {why_not(base)}."
    cures = [words.uncapitalised(name) for name, prediction in ranked.items() if prediction.meets_goal]
    if cures[1:]:
        detail += f" It also meets the goal if you {words.listed(cures[1:], 'or')}."
    if cures:
        return f"The best remedy for {trouble} is to {cures[0]}.", detail
    best = next(iter(ranked))
    detail += " None of these meets the goal alone."
    if _harm(ranked[best]) < _harm(base):
        return f"No one remedy rescues {trouble}. The nearest is to {words.uncapitalised(best)}.", detail
    return f"None of these remedies helps {trouble}.", detail


def _outgrown(base: Prediction, executor: Executor | None) -> tuple[str, Prediction]:
    if base.misses:
        return this(base), base
    likely = min((limit.growth for limit in next_limits(base)), default=1.0)
    evaluator = evaluator_for(base, executor)
    for factor in [each for each in STRESSES[:-1] if each >= 0.9 * likely] + [STRESSES[-1]]:
        stressed = evaluator.estimate(with_load(base.scenario, factor))
        if stressed.misses:
            break
    return f"{this(base)} at {factor:g}× the load", stressed


def _harm(prediction: Prediction) -> tuple[float, ...]:
    """Failing fast looks like draining fast, so failed jobs count before time does."""
    missed = [gauge for gauge in gauges(prediction) if not gauge.met]
    failed = sum(gauge.value.mean for gauge in missed if gauge.value and gauge.metric == FAILURES)
    excess = sum(math.log(min(max(gauge.ratio, 1.0), 1e3)) for gauge in missed)
    return (
        not prediction.meets_goal,
        round(failed, 3),
        len(prediction.misses),
        round(excess, 2),
        prediction.cost,
        main_gauge(prediction).ratio,
    )


def _rank(remedied: Prediction, base: Prediction) -> tuple[float, ...]:
    """Of two remedies that leave the same harm at the same cost, the one with fewer changes is the better."""
    *harm, nearness = _harm(remedied)
    return *harm, len(changes_between(base.scenario, remedied.scenario)), nearness


def _distinct(base: Prediction, every: Iterable[Remedy]) -> Iterator[Remedy]:
    """Those that can be simulated. Where two come to the same system, the first stands for both."""
    seen = [running(base.scenario, base.deployment)]
    for remedy in every:
        if remedy.deployment.slots > MAX_SLOTS or remedy.deployment.instances > MAX_INSTANCES:
            continue
        system = running(remedy.scenario, remedy.deployment)
        if all(changes_between(earlier, system) for earlier in seen):
            seen.append(system)
            yield remedy


def _from_findings(evaluator: Evaluator) -> Iterator[Remedy]:
    """Each finding's advice alone, then what a plan would paste, and then the advice of all the faults."""
    base = evaluator.baseline
    findings = [finding for finding in find(evaluator) if finding.is_open]
    faults = [finding for finding in findings if finding.severity == "fault"]
    present = running(base.scenario, base.deployment)
    paces = {repr(each.changes): each.advice.removesuffix(".") for each in findings if each.key == "unpaced"}
    for changes in [*(finding.changes for finding in findings), fixing_changes(base), merged_changes(faults)]:
        try:
            scenario = present.set(changes)
            deployment = scenario.deployment()
        except InputError:  # the host does not allow it
            continue
        name = f"Set {words.listed(in_words(changes_between(present, scenario)))}"
        yield Remedy(paces.get(repr(changes), name), scenario, deployment)


def _remedies(evaluator: Evaluator) -> Iterator[Remedy]:
    base = evaluator.baseline
    fleet = base.fleets[chosen_fleet(base, None)]
    whose = f" in {fleet.spec.name}" if len(base.fleets) > 1 else ""
    for name, scenario in _other_settings(base, fleet, whose):
        yield Remedy(name, scenario, base.deployment)
    yield from _other_counts(base, fleet, whose)
    for width in sorted({round(fleet.concurrency / RAISE_BY), math.ceil(fleet.concurrency * RAISE_BY)}):
        if width != fleet.concurrency:
            verb = "Raise" if width > fleet.concurrency else "Lower"
            deployment = base.deployment.but(fleet.spec.name, Fleet(fleet.instances, width))
            yield Remedy(f"{verb} concurrency to {width:,}{whose}", base.scenario, deployment)
    yield from _from_findings(evaluator)


def _other_settings(base: Prediction, fleet: FleetFigures, whose: str) -> Iterator[tuple[str, Scenario]]:
    scenario = base.scenario
    spec = fleet.spec
    blamed = [miss.resource for miss in base.misses] + [limit.resource for limit in next_limits(base)]
    limited = [name for name, each in scenario.downstream.items() if each.limits or each.connections]
    if name := next((name for name in blamed if name in limited), None):
        what = "limit" if scenario.downstream[name].limits else "connections"
        yield f"Raise {name}'s {what} by half", with_limits(scenario, RAISE_BY, name)
    if not any(each.mean("throttled_share") for each in (base, *base.drills.values())):
        return
    if changes := _honouring_retry_after(scenario):
        yield "Retry each call, honouring Retry-After", scenario.set(changes)
    if spec.retry.max_retries and not spec.retry.resume:
        resuming = {spec.key("retry.resume"): True, spec.key("retry.max_retries"): spec.retry.max_retries}
        yield f"Resume at the failed step{whose}", scenario.set(resuming)


def _honouring_retry_after(scenario: Scenario) -> Changes:
    changes: Changes = {}
    for name, downstream in scenario.downstream.items():
        retry = downstream.retry
        if downstream.limits and downstream.sends_retry_after and not (retry and retry.honour_retry_after):
            changes[f"downstream.{name}.retry.honour_retry_after"] = True
            changes[f"downstream.{name}.retry.max_retries"] = max(
                CALL_RETRIES, retry.max_retries if retry else 0
            )
    return changes


def _other_counts(base: Prediction, fleet: FleetFigures, whose: str) -> Iterator[Remedy]:
    name = fleet.spec.name
    scaler = fleet.autoscale
    if scaler is None:
        if fleet.spec.has_instances:
            deployment = base.deployment.but(name, Fleet(fleet.instances + 1, fleet.concurrency))
            yield Remedy(f"Add an instance{whose}", base.scenario, deployment)
        return
    assert scaler.max
    policies = {
        f"Raise the scaler’s max to {scaler.max + 1:,}": Policy(scaler.min, scaler.max + 1, scaler.aim),
    }
    if scaler.min < scaler.max:
        policies[f"Raise the scaler’s min to {scaler.min + 1:,}"] = Policy(
            scaler.min + 1, scaler.max, scaler.aim
        )
    safe = highest_safe_max(PreparedScenario(base.scenario), base.deployment, name)
    if safe and 0 < safe.instances < scaler.max:
        most = safe.instances
        policies[f"Lower the scaler’s max to {most:,}"] = Policy(min(scaler.min, most), most, scaler.aim)
    for text, policy in policies.items():
        start = Fleet(max(policy.min, min(fleet.instances, policy.max)), fleet.concurrency)
        yield Remedy(text + whose, with_policy(base.scenario, name, policy), base.deployment.but(name, start))
