"""Advice is a change to the scenario that has been planned again, and confirmed, before it is given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from workerplan.errors import InputError
from workerplan.planning.search import Search
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.preparing import prepare
from workerplan.progress import announce
from workerplan.scenario import Deployment, Fleet, Scenario

Kind = Literal["settings", "pace", "priority", "cap", "own fleet", "limit", "goal", "bounds"]
WAYS_OUT: tuple[Kind, ...] = ("limit", "goal", "bounds")
"""These change the question. The others are settings that a team can change by itself."""
FAR_FEWER_SLOTS = 0.5
"""At the same cost, advice is given only if it needs no more than this share of the slots."""


class Proposal(NamedTuple):
    """A change that might help, not yet simulated."""

    kind: Kind
    text: str
    """What to do, as the start of a sentence: "raise api's limit to 290/s"."""
    changes: dict[str, Any]
    why: str = ""
    """What stands in the way today, as whole sentences."""


@dataclass(frozen=True)
class Advice:
    """A change, and the cheapest deployment that then meets the goal."""

    kind: Kind
    text: str
    why: str
    changes: dict[str, Any]
    """Everything to set, with the size, pace and scaler that the search then chose."""
    proposed: dict[str, Any]
    """The change alone."""
    prediction: Prediction
    search: Search = field(repr=False, compare=False)

    @property
    def fleet(self) -> Fleet | Deployment:
        """The deployment to run with it."""
        return self.prediction.fleet

    @property
    def cost(self) -> float:
        """The price per month, or the instance count where there is none."""
        return self.prediction.cost

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON."""
        return {
            "kind": self.kind,
            "text": self.text,
            "why": self.why,
            "changes": self.changes,
            "fleet": str(self.fleet),
            "cost": self.cost,
            "cost_per_month": self.prediction.cost_per_month,
        }


def changes_between(before: Scenario, after: Scenario) -> dict[str, Any]:
    """What was set on one scenario to make the other."""
    earlier = before.changes
    return {key: value for key, value in after.changes.items() if key not in earlier or earlier[key] != value}


def tried(
    scenario: Scenario, proposal: Proposal, options: SimulationOptions, beat: Prediction | None
) -> Advice | None:
    """The proposal as advice, if it makes the goal possible or does better than `beat`."""
    announce(f"Trying advice: {proposal.text}")
    try:
        search = Search(prepare(scenario.set(proposal.changes)), options)
        choice = search.cheapest(with_ranges=False, under=beat.cost if beat else None)
    except InputError:  # the host does not sell it, or it is past a limit
        return None
    if choice is None or (beat and not _is_better(choice.prediction, beat)):
        return None
    changes = changes_between(scenario, choice.prediction.scenario)
    return Advice(
        proposal.kind, proposal.text, proposal.why, changes, proposal.changes, choice.prediction, search
    )


def _is_better(new: Prediction, old: Prediction) -> bool:
    if (new.cost_per_month is None) != (old.cost_per_month is None):
        return False
    if new.cost == old.cost:
        return new.deployment.slots <= FAR_FEWER_SLOTS * old.deployment.slots
    return new.cost < old.cost * (1 - 0.05 * any(fleet.autoscale for fleet in old.fleets.values()))


def confirmed(
    scenario: Scenario,
    ladders: Iterable[Sequence[Proposal]],
    options: SimulationOptions,
    beat: Prediction | None,
) -> list[Advice]:
    """From each ladder of ever larger changes, the first that works. Cheapest first."""
    given: list[Advice] = []
    for ladder in ladders:
        is_known = any(
            proposal.changes.keys() == each.proposed.keys() for each in given for proposal in ladder
        )
        if not is_known and (advice := _first_that_works(scenario, ladder, options, beat)):
            given.append(advice)
    return sorted(
        given, key=lambda advice: (advice.kind in WAYS_OUT, advice.cost, advice.prediction.deployment.slots)
    )


def _first_that_works(
    scenario: Scenario, ladder: Sequence[Proposal], options: SimulationOptions, beat: Prediction | None
) -> Advice | None:
    """If neither the first nor the largest change works, those in between are not tried."""
    first = tried(scenario, ladder[0], options, beat) if ladder else None
    if first or len(ladder) < 2:
        return first
    largest = tried(scenario, ladder[-1], options, beat)
    if largest is None:
        return None
    between = (tried(scenario, proposal, options, beat) for proposal in ladder[1:-1])
    return next(filter(None, between), largest)
