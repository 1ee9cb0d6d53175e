"""Remedies for a fleet in trouble, each tried alone and ranked by what it leaves of the trouble."""

import math
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.gauges import gauges, main_gauge, row_of
from workerplan.analysis.result import Result
from workerplan.analysis.subject import Subject, planned, prediction_of, simulate, vary
from workerplan.analysis.variants import with_limits, with_load
from workerplan.planning.findings import find
from workerplan.planning.pacing import peak_fetching, safe_pace
from workerplan.planning.plans import Plan
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.scenario import Fleet, Scenario
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS

STRESSES = (1.25, 1.5, 2.0, 4.0)
RAISE_BY = 1.5
DO_NOTHING = "Do nothing"
Attempt = tuple[str, Scenario, Fleet]


@dataclass(frozen=True, repr=False)
class Remedies(Result):
    trouble: str
    """The fleet that is remedied, in words."""
    base: Prediction
    ranked: dict[str, Prediction]

    def rows(self) -> list[dict[str, Any]]:
        return [{"remedy": name} | row_of(p) for name, p in {**self.ranked, DO_NOTHING: self.base}.items()]


def remedies(subject: Subject, *, executor: Executor | None = None) -> Remedies:
    """Given a plan: for today's fleet if it misses the goal, or else for the pick once it is outgrown."""
    trouble, base = _in_trouble(planned(subject, executor), executor)
    tried = {
        name: simulate(scenario, scenario.deployment(fleet), base.seed, executor)
        for name, scenario, fleet in _attempts(base)
        if fleet.slots <= MAX_SLOTS and fleet.instances <= MAX_INSTANCES
    }
    ranked = dict(sorted(tried.items(), key=lambda pair: _harm(pair[1])))
    cures = [_lower(name) for name, found in ranked.items() if found.meets_goal]
    best = next(iter(ranked))
    if base.meets_goal:
        finding = f"No remedy is needed: {trouble} meets the goal."
    elif cures:
        finding = f"The best remedy for {trouble} is to {cures[0]}."
    elif _harm(ranked[best]) < _harm(base):
        finding = f"No one remedy rescues {trouble}. The nearest is to {_lower(best)}."
    else:
        finding = f"None of these remedies helps {trouble}."
    detail = f"Left alone, {base.why_not}." if base.misses else ""
    if base.misses and cures[1:]:
        detail += f" It also meets the goal if you {words.listed(cures[1:], 'or')}."
    return Remedies(finding, detail, trouble, base, ranked)


def _lower(name: str) -> str:
    return name[0].lower() + name[1:]


def _in_trouble(subject: Plan | Prediction, executor: Executor | None) -> tuple[str, Prediction]:
    base = prediction_of(subject)
    if isinstance(subject, Plan) and subject.scenario.today:
        today = predict(subject.scenario, seed=base.seed, executor=executor)
        if today.misses:
            return f"today’s {today.fleet}", today
    if base.misses:
        return str(base.fleet), base
    for factor in STRESSES:
        if (stressed := vary(base, with_load(base.scenario, factor), executor)).misses:
            break
    return f"{base.fleet} at {factor:g}× the load", stressed


def _harm(found: Prediction) -> tuple[float, ...]:
    """Failing fast looks like draining fast, so failed jobs count before time does."""
    over = [gauge for gauge in gauges(found) if gauge.ratio > 1]
    failed = sum(g.value.mean for g in over if g.value and g.metric == "avoidable_failed_share")
    excess = sum(math.log(min(gauge.ratio, 1e3)) for gauge in over)
    return (
        not found.meets_goal,
        round(failed, 3),
        len(found.misses),
        round(excess, 2),
        main_gauge(found).ratio,
    )


def _attempts(base: Prediction) -> Iterator[Attempt]:
    scenario, fleet = base.scenario, base.fleet
    system, per = System.of(scenario), scenario.runtime.pace_per
    if rate := safe_pace(system, list(scenario.job), per, peak_fetching(scenario, fleet), 0.95):
        paced = scenario.set({"worker.pace": {"rate": str(rate), "per": per}})
        yield f"Pace job starts at {rate} per {per}", paced, fleet
    if limited := {name: d for name, d in scenario.downstream.items() if d.limits and d.sends_retry_after}:
        changes: dict[str, Any] = {}
        for name, downstream in limited.items():
            if not (downstream.retry and downstream.retry.honour_retry_after):
                changes[f"downstream.{name}.retry.honour_retry_after"] = True
                changes[f"downstream.{name}.retry.max_retries"] = max(
                    3, downstream.retry.max_retries if downstream.retry else 0
                )
        if changes:
            yield "Retry each call, honouring Retry-After", scenario.set(changes), fleet
    if scenario.retry.max_retries and not scenario.retry.resume and any(scenario.calls()):
        resuming = {"retry.resume": True, "retry.max_retries": scenario.retry.max_retries}
        yield "Resume at the failed step", scenario.set(resuming), fleet
    if lowest := next(iter(system.binding()), None):
        what = f"{lowest.resource}'s {'limit' if lowest.limit else 'connections'}"
        yield f"Raise {what} by half", with_limits(scenario, RAISE_BY, lowest.resource), fleet
    if not scenario.runtime.pushed:
        yield "Add an instance", scenario, Fleet(fleet.instances + 1, fleet.concurrency)
    for width in sorted({round(fleet.concurrency / RAISE_BY), math.ceil(fleet.concurrency * RAISE_BY)}):
        if width != fleet.concurrency:
            verb = "Raise" if width > fleet.concurrency else "Lower"
            yield f"{verb} concurrency to {width:,}", scenario, Fleet(fleet.instances, width)
    in_deploys = any(miss.drill or miss.cause == "lost" for miss in base.misses)
    if mends := {
        k: v
        for f in (find(base) if in_deploys else ())
        if f.key in ("sigterm", "grace", "ack", "visibility")
        for k, v in f.changes.items()
    }:
        yield "Mend the shutdown settings", scenario.set(mends), fleet
