"""Where no deployment works: what a limit, the goal or the search's bounds would have to be."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from workerplan import words
from workerplan.metrics import METRICS
from workerplan.models.ceilings import Ceiling
from workerplan.models.intervals import Interval
from workerplan.models.limiters import largest_cost
from workerplan.planning.advice.advisor import Proposal
from workerplan.planning.advice.situation import Series, Situation
from workerplan.planning.search.needs import least_share, likely_share
from workerplan.prediction.bottleneck import raised
from workerplan.prediction.goals import Target
from workerplan.prediction.misses import Miss
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Rate
from workerplan.scenario.rounding import round_duration, round_up
from workerplan.scenario.units import read_rate

MARGINS = (1.1, 1.3, 2.0, 4.0, 10.0)


def oversized_calls(situation: Situation) -> Iterator[Series]:
    """A call that costs more than a limit can ever hold is rejected for good."""
    scenario = situation.scenario
    changes: dict[str, Any] = {}
    texts = []
    reasons = []
    for ceiling in situation.prepared.shared_ceilings:
        limit = ceiling.limit
        if ceiling.kind != "limit" or not (limit and limit.rate and limit.meters):
            continue
        cost = largest_cost(scenario, ceiling.resource, limit) * situation.prepared.work.most_job_cost
        if cost <= limit.capacity(cost) or not situation.seen("failed", "throttled", "stuck"):
            continue
        needed = round_up(1.1 * cost / (1 - limit.used_by_others))
        if limit.burst:
            changes[f"{ceiling.setting}.burst"] = needed
        else:
            changes[f"{ceiling.setting}.rate"] = str(Rate(needed, limit.rate.period_s))
        texts.append(f"raise {ceiling.resource}'s limit until it holds {needed:,.0f} {limit.unit}")
        reasons.append(
            f"One call can cost {words.number(cost)} {limit.unit}, and {ceiling.label} never admits more than "
            f"{words.number(limit.capacity(cost))}. Smaller calls would do as well as a higher limit."
        )
    if changes:
        yield [Proposal("limit", words.listed(texts), changes, " ".join(reasons))]


def higher_limits(situation: Situation) -> Iterator[Series]:
    """Raise what forbids the goal, or else what the closest deployment ran into and what a larger one would."""
    if any(oversized_calls(situation)) and not situation.forbidding:
        return
    pools = _too_many_connections(situation)
    at_fault = [ceiling for ceiling in situation.forbidding if ceiling.setting]
    if not situation.forbidding:
        at_fault = _ceilings_in_the_way(situation, needs_one=not pools)
    series = []
    for margin in MARGINS if at_fault or pools else ():
        steps = [_raised(situation, ceiling, margin) for ceiling in at_fault]
        steps += [_more_connections(situation, miss, margin) for miss in pools]
        changes = {key: value for _, each in steps for key, value in each.items()}
        series.append(Proposal("limit", words.listed(dict.fromkeys(text for text, _ in steps)), changes))
    yield series


def _ceilings_in_the_way(situation: Situation, needs_one: bool) -> list[Ceiling]:
    """Those that the goal probably fills. If there is none and it `needs_one`, the fullest of those that are blamed."""
    prepared, failing = situation.prepared, situation.failing
    blamed = {failing.bottleneck, *(miss.resource for miss in failing.misses)}
    overflowing = {
        use.ceiling.key for use in failing.uses if use.overflows and use.ceiling.resource in blamed
    }
    shares = {
        each: likely_share(prepared, situation.targets, each) for each in prepared.reachable() if each.setting
    }
    full = [each for each, share in shares.items() if each.key in overflowing or share >= 1]
    if full or not needs_one:
        return full
    return sorted((each for each in shares if each.resource in blamed), key=shares.__getitem__)[-1:]


def _too_many_connections(situation: Situation) -> list[Miss]:
    """The servers whose cap is passed by the pools of the fewest instances that can probably do the work."""
    search = situation.search
    fewest = {
        name: min(sizes, key=lambda size: size.likely_instances).first_guess()
        for name, sizes in search.sizes.items()
    }
    broken = search.candidates.evaluation(fewest).broken_rules
    return [miss for miss in broken if miss.cause == "connections"]


def _more_connections(situation: Situation, miss: Miss, margin: float) -> tuple[str, dict[str, Any]]:
    name = str(miss.resource)
    count = math.ceil(margin * (miss.value or 0)) + situation.scenario.downstream[name].reserved
    return f"raise {name}'s connections to {count:,}", {f"downstream.{name}.connections": count}


def _raised(situation: Situation, ceiling: Ceiling, margin: float) -> tuple[str, dict[str, Any]]:
    prepared = situation.prepared
    factor = margin * max(1.0, least_share(prepared, situation.targets, ceiling))
    if ceiling.period_s > situation.failing.horizon.window_s:
        factor = max(factor, margin * likely_share(prepared, situation.targets, ceiling))
    changes = raised(situation.scenario, ceiling, factor)
    value, *burst = changes.values()
    name = ceiling.resource
    limit = ceiling.limit
    if limit is None:
        what = ceiling.label if ceiling.kind == "cap" else f"{name}'s connections"
        return f"raise {what} to {value:,}", changes
    if limit.rate is None:
        return f"raise {name}'s limit to {value:,} in flight", changes
    text = f"raise {name}'s limit to {limit.but(rate=read_rate(value))}"
    if burst and not situation.forbidding:
        return f"{text} with a burst of {burst[0]:,.0f}", changes
    return text, {f"{ceiling.setting}.rate": value}


def later_goals(situation: Situation) -> Iterator[Series]:
    """Allow more time for what the closest deployment could not do in time. No time is enough for an overload."""
    prepared = situation.prepared
    if prepared.overloaded():
        return
    reached_s = {}
    for row in situation.failing.goals:
        floors = [c.earliest_s(burst.jobs) for c in situation.forbidding for burst in prepared.work.bursts]
        if row.metric == "drain_s" and row.job is None and floors:
            reached_s[row.target] = max(row.limit, *floors)
        elif row.target.is_time and not row.met:
            goal = replace(row.target, fleet=None)  # one key sets it for every fleet
            reached_s[goal] = max(reached_s.get(goal, row.limit), _clear_of(row.value) if row.value else 0.0)
    for target, longest_s in situation.search.outlasted.items():
        is_drain = target.metric == "drain_s"
        reached_s[replace(target, fleet=None)] = (
            max(reached_s.get(target, 0.0), 2 * longest_s) if is_drain else longest_s
        )
    if not reached_s and situation.seen("slow") and situation.seen("throttled", "failed"):
        reached_s = {replace(each, fleet=None): each.limit for each in situation.targets if each.is_time}
    yield [
        _later_goal({target: seconds * margin for target, seconds in reached_s.items()})
        for margin in (MARGINS if reached_s else ())
    ]


def _clear_of(value: Interval) -> float:
    """A limit at the end of the interval would be a close call, and the wider the interval, the less sure its end."""
    return value.high + (value.high - value.mean) / 2


def _later_goal(limits_s: dict[Target, float]) -> Proposal:
    limits = {target: round_duration(seconds) for target, seconds in limits_s.items()}
    parts = [
        f"{'the deadline' if target.metric == 'drain_s' else METRICS[target.metric].goal_key}"
        f"{f' of {target.job}' if target.job else ''} to {limit}"
        for target, limit in limits.items()
    ]

    def smaller(pick: Prediction) -> Iterator[Proposal]:
        achieved = {
            row.target.key: _clear_of(row.value)
            for row in sorted(pick.goals, key=lambda row: row.strain)
            if row.value
        }
        for margin in MARGINS:
            needed = {
                each: min(limit_s, max(each.limit, margin * achieved.get(each.key, limit_s)))
                for each, limit_s in limits_s.items()
            }
            if any(needed[target] * MARGINS[1] < limits_s[target] for target in needed):
                yield _later_goal(needed)

    changes = {target.key: limit for target, limit in limits.items()}
    return Proposal("goal", f"relax {words.listed(parts)}", changes, smaller=smaller)


def wider_bounds(situation: Situation) -> Iterator[Series]:
    """The search's own bounds, where the scenario states them, may be all that is in the way."""
    search = situation.scenario.search
    stated = sorted(search.model_fields_set - {"min_instances"})
    if (
        stated
        and not situation.forbidding
        and not any(miss.cause == "lost" for miss in situation.failing.misses)
    ):
        keys = [f"search.{key}" for key in stated]
        yield [Proposal("bounds", f"remove {words.listed(keys)}", dict.fromkeys(keys))]
    caps = {
        fleet.key(f"host.{key}"): getattr(fleet.host, key) * 10
        for fleet in situation.prepared.fleets.values()
        for key in ("max_instances", "max_cpus", "max_memory")
        if getattr(fleet.host, key)
        and all(
            size.likely_instances >= size.spec.max_instances for size in situation.search.sizes[fleet.name]
        )
    }
    if caps and not situation.forbidding:
        yield [Proposal("bounds", "have the host raise its cap on instances", caps)]
