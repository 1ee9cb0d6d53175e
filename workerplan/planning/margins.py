"""How far an input can move before a fleet stops meeting the goal."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import Method, Trial
from workerplan.scenario import Fleet, Scenario

LADDER = (1.01, 1.02, 1.03, 1.05, 1.07, 1.1, 1.15, 1.2, 1.3, 1.4, 1.5, 1.75, 2.0, 3.0, 4.0)


@dataclass(frozen=True)
class Edge:
    factor: float
    """The furthest factor tried at which the goal still holds."""
    beyond: str | None
    """What goes wrong at the next one. None if the goal held at every factor tried."""


@dataclass(frozen=True)
class LatencyRange:
    """The factors on every call's latency between which the fleet meets the goal."""

    faster: Edge
    slower: Edge


def with_latency(scenario: Scenario, factor: float, downstream: str | None = None) -> Scenario:
    """The scenario with the latency of calls, to one downstream or to all, multiplied."""
    jobs = {
        name: job.but(
            steps=tuple(
                step.but(latency=step.latency.times(factor))
                if step.latency and downstream in (None, step.call)
                else step
                for step in job.steps
            )
        )
        for name, job in scenario.job.items()
    }
    return scenario.but(job=jobs)


def edge(vary: Callable[[float], Scenario], fleet: Fleet, factors: Sequence[float], method: Method) -> Edge:
    """Bisect `factors`, which lead away from 1, for the last at which the fleet meets the goal."""
    tried: dict[float, Prediction] = {}

    def fails(factor: float) -> bool:
        tried[factor] = Trial(
            System.of(vary(factor)), fleet, method.at("quick" if method.effort == "quick" else "firm")
        ).run()
        return not tried[factor].meets_goal

    first = bisect_left(factors, True, key=fails)
    return Edge(
        factors[first - 1] if first else 1.0, tried[factors[first]].why_not if first < len(factors) else None
    )


def latency_range(scenario: Scenario, fleet: Fleet, method: Method) -> LatencyRange | None:
    if not any(scenario.calls()):
        return None
    faster, slower = ([1 / factor for factor in LADDER], LADDER)
    return LatencyRange(
        *(edge(lambda f: with_latency(scenario, f), fleet, side, method) for side in (faster, slower))
    )
