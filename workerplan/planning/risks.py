"""What could still go wrong once a plan is followed. The main risk is the one with the least room."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from workerplan import words
from workerplan.planning.findings import Finding
from workerplan.planning.margins import RESOLUTION, Edge, LatencyRange
from workerplan.planning.wording import poor_fit
from workerplan.prediction.prediction import Prediction
from workerplan.scenario.risks import RiskName

WHY_FASTER_HURTS = "A faster API lets the same slots make more calls a second, which can pass its own limit."


@dataclass(frozen=True)
class Risk:
    """One way in which a pick can come to miss its goal, or do harm."""

    key: RiskName
    room: float | None
    """The share by which the load or the latency must change first. It is 0 for a fault, and None if unmeasured."""
    text: str
    accepted: str | None = None
    """The reason that the scenario gives for living with it."""


def risks(
    pick: Prediction, left: list[Finding], growth: Edge | None, latency: LatencyRange | None
) -> list[Risk]:
    """Least room first, and then those whose room is not measured. `left` are the findings that no setting fixes."""
    reached = [risk for risk in margins(growth, latency) if risk.room is not None]
    nearest = {risk.key: risk for risk in sorted(reached, key=lambda risk: -(risk.room or 0.0))}
    found = [*nearest.values(), *_single_instances(pick)]
    if text := poor_fit(pick):
        found.insert(0, Risk("poor-fit", 0.0, text))
    of_findings = [
        Risk(each.key, 0.0 if each.severity == "fault" else None, f"{each.text} {each.advice}".strip())
        for each in left
        if each.severity != "note"
    ]
    found = [replace(risk, accepted=pick.scenario.accept.get(risk.key)) for risk in (*of_findings, *found)]
    return sorted(found, key=lambda risk: math.inf if risk.room is None else risk.room)


def margins(growth: Edge | None, latency: LatencyRange | None) -> list[Risk]:
    """One for each input that was varied. Its `room` is None if the goal held as far as it was tried."""
    edges: list[tuple[RiskName, str, Edge]] = [("growth", "the load grows", growth)] if growth else []
    if latency:
        edges += [
            ("latency", "calls slow down", latency.slower),
            ("latency", "calls speed up", latency.faster),
        ]
    return [_margin(*each) for each in edges]


def _margin(key: RiskName, change: str, edge: Edge) -> Risk:
    room = round(abs(edge.factor - 1), 3)
    if edge.beyond is None:
        return Risk(key, None, f"The goal holds if {change} by {words.room(edge.factor)}, the most tried.")
    by = (
        f"more than about {words.room(edge.factor)}"
        if room
        else f"as little as {words.percent(RESOLUTION - 1)}"
    )
    why = f" {WHY_FASTER_HURTS}" * (edge.factor < 1)
    return Risk(key, room, f"If {change} by {by}, {edge.beyond}.{why}")


def _single_instances(pick: Prediction) -> Iterator[Risk]:
    alone = [
        name
        for name, fleet in pick.fleets.items()
        if fleet.instances == 1 and fleet.spec.has_instances and not fleet.autoscale
    ]
    if alone and not pick.scenario.goal.survive_instance_loss:
        whose = f"the jobs of {words.listed(alone, 'or')} wait" if len(pick.fleets) > 1 else "all work stops"
        yield Risk("one-instance", None, f"With one instance, {whose} while it is down.")
