"""How far an input can move before a deployment stops meeting the goal, and which limit growth breaks first."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from workerplan import words
from workerplan.errors import InputError
from workerplan.metrics import METRICS
from workerplan.models.bisection import Check, first_true, places_that_hold
from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.search.candidates import Policy, with_policy
from workerplan.planning.search.needs import likely_share
from workerplan.planning.search.pacing import pace_changes
from workerplan.prediction.bottleneck import with_bottleneck
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.goals import targets
from workerplan.prediction.misses import Miss
from workerplan.prediction.overlap import connections_opened
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.validation import prepare
from workerplan.prediction.variants import Evaluator
from workerplan.progress import StoppedError
from workerplan.scenario import Fleet
from workerplan.scenario.deployment import MAX_INSTANCES
from workerplan.scenario.variants import with_latency, with_load

RESOLUTION = 1.03
"""An edge is found to within this ratio."""
MOST_LATENCY = 4.0
MOST_GROWTH = 10.0
FIRST_GROWTH = 2.0
SHORT_OF_FULL = 0.9
"""A stream's edge comes before a resource is full, and a queue at the very brink is slow to simulate."""


@dataclass(frozen=True)
class Edge:
    """An estimate of how far an input can be multiplied."""

    factor: float
    """The furthest factor at which the goal was found to hold."""
    beyond: str | None
    """What goes wrong past it. None if the search ended first, so that the real edge is further out."""


@dataclass(frozen=True)
class LatencyRange:
    """The factors on every call's latency between which the deployment meets the goal."""

    faster: Edge
    slower: Edge


@dataclass(frozen=True)
class NextLimit:
    """A resource, and the multiple of today's load that would fill it at the worst time."""

    key: str
    label: str
    resource: str
    fleet: str | None
    """The fleet that it belongs to. None for what more instances cannot raise."""
    growth: float


def _edge(
    variant: Callable[[float], Evaluation],
    with_margin: bool,
    furthest: float,
    guess: float | None = None,
    fleet: str | None = None,
) -> tuple[Edge, list[Miss]]:
    """Bisect the factors from 1 to `furthest`, which may be below 1, for the last at which the goal holds.

    Runs then check that factor, wherever two can be afforded. `with_margin`, it needs the margin of a pick.
    An estimate that rejects even a factor of 1 can tell nothing, so verdicts then find the edge.
    """
    steps = math.ceil(abs(math.log(furthest)) / math.log(RESOLUTION))
    factors = [furthest ** (step / steps) for step in range(1, steps + 1)]
    evaluation = cache(variant)
    misses: dict[int, list[Miss]] = {}

    def objections(factor: float, check: Check | None) -> list[Miss]:
        """With no `check`, those of a verdict."""
        try:
            if check is None:
                return evaluation(factor).objections("full", with_margin=False, fleet=fleet)
            return evaluation(factor).objections_at_an_edge(check, with_margin, fleet)
        except InputError:
            return [Miss("host", "the scenario would be past what the host or the simulator allows")]

    def fails(place: int, check: Check | None = None) -> bool:
        misses[place] = objections(factors[place], check)
        return bool(misses[place])

    start = round(steps * math.log(guess or furthest) / math.log(furthest)) - 1
    stride = 3 if 0 <= start < steps - 1 else steps // 2
    holding = places_that_hold(steps, start, fails, stride, evaluation(1.0).options.budget.is_overdrawn)
    if not holding and objections(1.0, "few runs"):
        with suppress(StoppedError):
            holding = first_true(0, steps - 1, 0, fails, stride=3)
    factor = round(factors[holding - 1], 3) if holding else 1.0
    found = misses.get(holding, [])
    if not found:
        return Edge(factor, None), found
    beyond = _without_a_figure(found[0], evaluation(1.0))
    # The edge is where the margin of a pick ends, which comes before the goal is missed.
    is_missed = found[0].metric is None or found[0] in evaluation(factors[holding]).verdict(fleet).misses
    return Edge(factor, beyond if is_missed else f"there is a risk that {beyond}"), found


def _without_a_figure(miss: Miss, baseline: Evaluation) -> str:
    """Just past an edge, an estimated figure can be out by orders of magnitude."""
    whose = miss.job or words.listed(miss.fleets) * (len(baseline.deployment) > 1)
    return METRICS[miss.metric].missed + f" ({whose})" * bool(whose) if miss.metric else miss.text


def latency_range(evaluator: Evaluator, with_margin: bool = True) -> LatencyRange | None:
    """Slower calls fill the slots. Faster ones let the same slots make more calls a second."""
    pick = evaluator.baseline
    if not any(pick.scenario.calls()):
        return None

    def variant(factor: float) -> Evaluation:
        return evaluator.evaluation(with_latency(pick.scenario, factor))

    slots = [_likely_edge(pick, limit) for limit in next_limits(pick) if limit.resource == "slots"]
    return LatencyRange(
        faster=_edge(variant, with_margin, 1 / MOST_LATENCY)[0],
        slower=_edge(variant, with_margin, MOST_LATENCY, min(slots, default=None))[0],
    )


def room_for_growth(evaluator: Evaluator, with_margin: bool = True) -> dict[str, Edge]:
    """How many times today's load each fleet can take, where all of the load grows."""
    pick = evaluator.baseline
    limits = next_limits(pick)

    def variant(factor: float) -> Evaluation:
        return evaluator.evaluation(with_load(pick.scenario, factor))

    edges = {}
    for name in pick.fleets:
        # A heavier load takes longer to simulate, so the search comes at a far edge from below.
        guess = min(
            [FIRST_GROWTH, *(_likely_edge(pick, each) for each in limits if each.fleet in (None, name))]
        )
        edges[name], _ = _edge(
            variant, with_margin, MOST_GROWTH, guess, name if len(pick.fleets) > 1 else None
        )
    return edges


def nearest(edges: dict[str, Edge]) -> Edge | None:
    """The edge of the fleet with the least room."""
    return min(edges.values(), key=lambda edge: edge.factor, default=None)


def limit_to_growth(
    evaluator: Evaluator, room: dict[str, Edge], with_margin: bool = True
) -> NextLimit | None:
    """What stops a deployment as the load grows, if each fleet that runs out of `room` grows in proportion.

    None if nothing does within `MOST_GROWTH`.
    """
    pick = evaluator.baseline
    least = min(edge.factor for edge in room.values())

    def variant(factor: float) -> Evaluation:
        return _scaled_out(evaluator, factor, [name for name, edge in room.items() if factor > edge.factor])

    shared = [limit for limit in next_limits(pick) if limit.fleet is None and limit.growth < 2 * MOST_GROWTH]
    shared = [limit for limit in shared if limit.key not in chosen_caps(pick)]
    if not shared:
        return None
    edge, misses = _edge(variant, with_margin, MOST_GROWTH, shared[0].growth)
    if not misses:
        return None
    miss = min(misses, key=lambda each: each.resource is None)
    named = [each for each in shared if each.resource == ("host" if miss.cause == "host" else miss.resource)]
    if miss.cause == "connections":
        named = [each for each in named if each.key.endswith(".pools")]
    # A wait names no resource. It is put down to one that is then nearly full, or else to one that helps when doubled.
    named += [each for each in shared if SHORT_OF_FULL * each.growth <= RESOLUTION * edge.factor]
    if not named:
        with suppress(InputError):
            beyond = variant(RESOLUTION * edge.factor / SHORT_OF_FULL).prediction("firm")
            tested = with_bottleneck(Evaluator(beyond, evaluator.options))
            if tested.is_bottleneck_tested and tested.bottleneck_ceiling:
                named = [each for each in shared if each.key == tested.bottleneck_ceiling.key]
    return replace(named[0], growth=max(least, edge.factor)) if named else None


def chosen_caps(pick: Prediction) -> dict[str, int]:
    """The caps on a class that are not in the user's file. They grow with the fleet."""
    return {
        key: count
        for key, count in pick.changes.items()
        if key.startswith("job.") and key.endswith(".max_running") and count
    }


def _scaled_out(evaluator: Evaluator, factor: float, fleets: list[str]) -> Evaluation:
    """Scalers are held at their max, so that their lag is not taken for a limit. A max rises once it is nearly full,
    and must still be safe.
    """
    pick = evaluator.baseline
    caps = {key: math.ceil(factor * count) for key, count in chosen_caps(pick).items()}
    scenario = with_load(pick.scenario, factor).set(caps)
    deployment = pick.deployment
    for name, fleet in pick.fleets.items():
        if (scaler := fleet.autoscale) and scaler.max:
            full_at = min((each.growth for each in next_limits(pick) if each.fleet == name), default=1.0)
            more = max(1.0, factor / max(1.0, SHORT_OF_FULL * full_at))
            most = math.ceil(more * scaler.max)
            scenario = with_policy(scenario, name, Policy(most, most, scaler.aim))
            deployment = deployment.but(name, Fleet(most, fleet.concurrency))
        elif name in fleets:
            instances = math.ceil(factor * fleet.instances) if fleet.spec.has_instances else 1
            concurrency = max(1, round(factor * fleet.fleet.slots / instances))
            deployment = deployment.but(name, Fleet(instances, concurrency))
    return evaluator.evaluation(
        scenario.set(pace_changes(PreparedScenario(scenario), deployment)), deployment
    )


def _likely_edge(pick: Prediction, limit: NextLimit) -> float:
    work = pick.scenario.work
    return limit.growth if work.backlog or work.batches else max(RESOLUTION, SHORT_OF_FULL * limit.growth)


def next_limits(prediction: Prediction) -> list[NextLimit]:
    """Every resource that the jobs use, in the order in which growth would fill them."""
    prepared = prepare(prediction.scenario)
    goals = targets(prediction.scenario)
    # A fleet runs flat out through a burst, so there its use says nothing of how much room the deadline leaves.
    # A quota's does, since its period holds the whole burst.
    measured = {
        use.ceiling.key: use.share
        for use in prediction.uses
        if not prepared.work.bursts or use.ceiling.period_s > prediction.horizon.window_s
    }
    limits = []
    for ceiling in prepared.ceilings(prediction.deployment):
        share = likely_share(prepared, goals, ceiling)
        if ceiling.grows_with_instances and any(event.kind == "scale" for event in prediction.scenario.event):
            continue  # its capacity changes during the run
        fleet = _owner(prepared, ceiling)
        is_elastic = fleet is not None and prepared.fleets[fleet].worker.autoscale
        if not is_elastic and ceiling.kind != "contention":
            share = max(share, measured.get(ceiling.key, 0.0))
        if share > 0:
            limits.append(NextLimit(ceiling.key, ceiling.label, ceiling.resource, fleet, 1 / share))
    limits += list(_caps_on_instances(prepared, prediction, limits))
    return sorted(limits, key=lambda limit: limit.growth)


def _owner(prepared: PreparedScenario, ceiling: Ceiling) -> str | None:
    """The fleet whose instances raise a ceiling. Pools are put down to the one that uses them most."""
    if ceiling.fleet or not ceiling.grows_with_instances:
        return ceiling.fleet
    return max(prepared.fleets, key=lambda name: ceiling.load(prepared.work.mix * prepared.fleet_mask(name)))


def _caps_on_instances(
    prepared: PreparedScenario, prediction: Prediction, limits: list[NextLimit]
) -> Iterator[NextLimit]:
    """Instances fill a server's connections and a host's cap by being there, once a fleet needs more of them."""
    at_most = prepared.at_most(prediction.deployment)
    room = {
        name: min((limit.growth for limit in limits if limit.fleet == name), default=math.inf)
        for name in at_most
    }
    for name, downstream in prepared.scenario.downstream.items():
        opened = connections_opened(prepared, prediction.deployment, name)
        needed = sum(count / room[fleet] for fleet, count in opened.items())
        if (usable := downstream.usable_connections) and needed:
            at_rest = connections_opened(prepared, prediction.deployment, name, at_rest=True)
            now = f"{sum(opened.values()):,}" + " in a deploy" * (opened != at_rest)
            label = f"{name}'s {usable:,} connections, of which the pools now open up to {now}"
            yield NextLimit(f"{name}.pools", label, name, None, usable / needed)
    for name, fleet in prepared.fleets.items():
        if fleet.has_instances and fleet.max_instances < MAX_INSTANCES and room[name] < math.inf:
            label = f"the host's cap of {fleet.max_instances:,} instances{f' for {name}' * bool(fleet.table)}"
            growth = room[name] * fleet.max_instances / at_most[name].instances
            yield NextLimit(f"{name}.host", label, "host", None, growth)
