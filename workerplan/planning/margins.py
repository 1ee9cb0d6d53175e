"""How far an input can move before a deployment stops meeting the goal, and which limit growth breaks first."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from workerplan.errors import InputError
from workerplan.planning.bisection import RUNS_AT_AN_EDGE, places_that_hold
from workerplan.planning.needs import likely_share
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.goals import targets
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.preparing import prepare
from workerplan.scenario import Deployment, Scenario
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
    """What goes wrong just past it. None if the search ended first, so that the real edge is further out."""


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


def edge(
    vary: Callable[[float], Scenario],
    deployment: Deployment,
    options: SimulationOptions,
    furthest: float,
    guess: float | None = None,
) -> Edge:
    """Bisect the factors from 1 to `furthest`, which may be below 1, for the last at which the goal holds."""
    steps = math.ceil(abs(math.log(furthest)) / math.log(RESOLUTION))
    factors = [furthest ** (step / steps) for step in range(1, steps + 1)]
    reasons: dict[int, str] = {}

    @cache
    def evaluation(place: int) -> Evaluation:
        return Evaluation(prepare(vary(factors[place])), deployment, options)

    def fails(place: int, thorough: bool) -> bool:
        try:
            effort: Effort = "firm" if thorough else "quick"
            misses = evaluation(place).objections(effort, with_margin=False, least=RUNS_AT_AN_EDGE * thorough)
            reasons[place] = misses[0].text if misses else ""
        except InputError:
            reasons[place] = "the scenario would be past what the host or the simulator allows"
        return bool(reasons[place])

    start = round(steps * math.log(guess or furthest) / math.log(furthest)) - 1
    holding = places_that_hold(steps, start, fails, stride=3 if 0 <= start < steps - 1 else steps // 2)
    return Edge(round(factors[holding - 1], 3) if holding else 1.0, reasons.get(holding))


def latency_range(pick: Prediction, options: SimulationOptions) -> LatencyRange | None:
    """Slower calls fill the slots. Faster ones let the same slots make more calls a second."""
    scenario = pick.scenario
    if not any(scenario.calls()):
        return None

    def vary(factor: float) -> Scenario:
        return with_latency(scenario, factor)

    slots = [_likely_edge(pick, limit) for limit in next_limits(pick) if limit.resource == "slots"]
    return LatencyRange(
        faster=edge(vary, pick.deployment, options, 1 / MOST_LATENCY),
        slower=edge(vary, pick.deployment, options, MOST_LATENCY, min(slots, default=None)),
    )


def room_for_growth(pick: Prediction, options: SimulationOptions) -> Edge:
    """How many times today's load the deployment can take."""
    # A heavier load takes longer to simulate, so the search comes at a far edge from below.
    guess = min([FIRST_GROWTH, *(_likely_edge(pick, limit) for limit in next_limits(pick))])
    return edge(lambda factor: with_load(pick.scenario, factor), pick.deployment, options, MOST_GROWTH, guess)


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
        is_elastic = ceiling.fleet is not None and prepared.fleets[ceiling.fleet].worker.autoscale
        if not is_elastic and ceiling.kind != "contention":
            share = max(share, measured.get(ceiling.key, 0.0))
        if share > 0:
            limits.append(NextLimit(ceiling.key, ceiling.label, ceiling.resource, ceiling.fleet, 1 / share))
    return sorted(limits, key=lambda limit: limit.growth)
