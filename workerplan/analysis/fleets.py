"""The fleets around a pick: the whole map of them, and the few that a review will ask about."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np

from workerplan.analysis.base import Neighbours, Result, Subject, headline, row_of, sentence, through
from workerplan.planning import reasons
from workerplan.planning.plans import Plan
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Fleet, FleetLike
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS

ROWS, COLUMNS = 4, 11
CAUSES = {
    "memory": "out of memory",
    "host": "over the host's cap",
    "connections": "too many connections",
    "stuck": "never ends",
    "lost": "loses jobs",
    "failed": "fails jobs",
    "throttled": "throttled",
    "unstable": "falls behind",
    "slow": "too slow",
    "busy": "too busy",
}


def main_cause(found: Prediction) -> str | None:
    """The gravest way in which a fleet misses the goal, as a key of `CAUSES`."""
    return next((cause for cause in CAUSES if any(miss.cause == cause for miss in found.misses)), None)


def spread(low: float, high: float, count: int, including: set[int]) -> list[int]:
    """Up to `count` whole numbers from `low` to `high`, evenly spaced in ratio around `including`."""
    chosen = set(including)
    options = {round(value) for value in np.geomspace(max(1, low), max(1, low, high), 60)}
    while len(chosen) < count and options - chosen:
        chosen.add(max(sorted(options - chosen), key=lambda n: min(abs(math.log(n / c)) for c in chosen)))
    return sorted(chosen)


def safe_edges(around: Neighbours) -> set[int]:
    """The pick's concurrency, and the two ends of its safe range."""
    choice = around.plan.choice if around.plan else None
    return {around.base.concurrency, *((choice.least, choice.most) if choice else ())}


@dataclass(frozen=True, repr=False)
class Grid(Result):
    base: Prediction
    instances: list[int]
    concurrencies: list[int]
    cells: dict[Fleet, Prediction]

    def rows(self) -> list[dict[str, Any]]:
        return [fleet._asdict() | row_of(found) for fleet, found in self.cells.items()]


def grid(subject: Subject, *, executor: Executor | None = None) -> Grid:
    """Instances against concurrency, with the reason that each fleet misses the goal."""
    around = Neighbours(subject, executor)
    base = around.base
    most = min(MAX_INSTANCES, max(ROWS, 2 * base.instances))
    instances = (
        [1]
        if base.scenario.runtime.pushed
        else spread(base.instances / 3, most, ROWS, {base.instances, max(1, base.instances - 1)})
    )
    widths = spread(
        base.fleet.slots / most / 1.3, max(COLUMNS, 2.5 * base.concurrency), COLUMNS, safe_edges(around)
    )
    fleets = [Fleet(n, width) for n in instances for width in widths if n * width <= MAX_SLOTS]
    cells = {fleet: around.at(fleet) for fleet in fleets}
    good = [fleet.slots for fleet, found in cells.items() if found.meets_goal]
    finding = f"None of these {len(cells)} fleets meets the goal."
    if good:
        span = f"{min(good):,}" if min(good) == max(good) else f"{min(good):,} to {max(good):,}"
        verb = "meets the goal, with" if len(good) == 1 else "meet the goal, with"
        finding = f"{len(good)} of these {len(cells)} fleets {verb} {span} slots in all."
    shown = f"{headline(base).label.lower().replace('wait, p95', 'p95 wait')}{through(base)}"
    detail = f"Cells show the {shown}; or, where that is the fault, the share of jobs or calls that fail."
    return Grid(finding, detail, base, instances, widths, cells)


@dataclass(frozen=True)
class Option:
    role: str
    prediction: Prediction
    verdict: str


@dataclass(frozen=True, repr=False)
class Alternatives(Result):
    options: list[Option]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"option": o.role, "cost": o.prediction.cost, "verdict": o.verdict} | row_of(o.prediction)
            for o in self.options
        ]


def alternatives(plan: Plan, *fleets: FleetLike, executor: Executor | None = None) -> Alternatives:
    """The pick beside today's fleet, the fleets named, and those that a reader would think of next."""
    around = Neighbours(plan, executor)
    base, stated, chosen = around.base, plan.scenario, around.plan or plan
    found = [("The pick" if plan.pick else "The closest", base)]
    if stated.today:
        found.append(("Today", predict(stated, seed=base.seed, executor=executor)))
    found += [
        ("Proposed", predict(base.scenario, fleet, seed=base.seed, executor=executor)) for fleet in fleets
    ]
    if plan.choice and plan.after_changes and plan.after_changes.pick:
        found.append(("With changed settings", plan.after_changes.pick))
    if chosen.redundant:
        found.append(("Two or more instances", chosen.redundant))
    if cheaper := [p for p in chosen.considered if p.cost < base.cost and p.misses]:
        found.append(("Cheaper", min(cheaper, key=lambda p: (-p.cost, p.strain))))
    elif base.instances > 1:
        fewer = base.instances - 1
        found.append(("Cheaper", around.at(Fleet(fewer, math.ceil(base.fleet.slots / fewer)))))
    if chosen.choice:
        edges = (("Fewer slots", chosen.choice.below), ("More slots", chosen.choice.above))
        found += [(role, edge) for role, edge in edges if edge]
    if 2 * base.fleet.slots <= MAX_SLOTS and 2 * base.instances <= MAX_INSTANCES:
        pushed = stated.runtime.pushed
        double = Fleet(1, 2 * base.concurrency) if pushed else Fleet(2 * base.instances, base.concurrency)
        found.append(("Twice the fleet", around.at(double)))

    options: list[Option] = []
    for role, each in found:
        seen = any(
            o.prediction.fleet == each.fleet and o.prediction.scenario == each.scenario for o in options
        )
        if not seen or role in ("Today", "Proposed"):
            options.append(Option(role, each, _verdict(each, base)))
    good = sum(option.prediction.meets_goal for option in options)
    finding = f"{good or 'None'} of these {len(options)} options {'meet' if good > 1 else 'meets'} the goal."
    asked = [
        f"{'Today’s' if o.role == 'Today' else 'The proposed'} {o.prediction.fleet} "
        + (f"misses it: {o.prediction.why_not}." if o.prediction.misses else "meets it.")
        for o in options
        if o.role in ("Today", "Proposed")
    ]
    return Alternatives(finding, " ".join(asked), options)


def _verdict(found: Prediction, pick: Prediction) -> str:
    if found.misses:
        return sentence(found.why_not)
    if found is pick:
        return "The cheapest that meets the goal, with the most margin."
    if found.cost != pick.cost:
        return f"Meets the goal, for {reasons.cost_words(found)} against {reasons.cost_words(pick)}."
    return "The same fleet as the pick." if found.fleet == pick.fleet else "Meets the goal at the same cost."
