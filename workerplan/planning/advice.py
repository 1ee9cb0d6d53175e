"""Advice is a change to the scenario that has been planned again, and confirmed, before it is given."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from workerplan.errors import InputError
from workerplan.planning.candidates import OutOfStepsError
from workerplan.planning.search import Choice, Search
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.preparing import prepare
from workerplan.progress import announce
from workerplan.scenario import Deployment, Fleet, Scenario

Kind = Literal["settings", "pace", "priority", "cap", "own fleet", "limit", "goal", "bounds"]
WAYS_OUT: tuple[Kind, ...] = ("limit", "goal", "bounds")
"""These change the question. The others are settings that a team can change by itself."""
OPTIONAL_STEPS = 250e6
"""About ten seconds of CPU."""
FIRST_ADVICE_STEPS = 1500e6
"""About a minute of CPU, for finding any answer where no fleet meets the goal."""
FAR_MORE_INSTANCES = 2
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
    smaller: "Callable[[Prediction], Proposal | None] | None" = None
    """Given the pick that the change allows, a smaller change that should allow it too."""
    needs_code: bool = False
    """Whether the library has no setting for it."""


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
    needs_code: bool = False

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


def _is_better(new: Prediction, old: Prediction) -> bool:
    if (new.cost_per_month is None) != (old.cost_per_month is None):
        return False
    if new.cost == old.cost:
        return new.deployment.slots <= FAR_FEWER_SLOTS * old.deployment.slots
    return new.cost < old.cost * (1 - 0.05 * any(fleet.autoscale for fleet in old.fleets.values()))


class Advisor:
    """Simulates proposals. Once there is an answer to give, it spends only so much more on other ones."""

    def __init__(self, scenario: Scenario, options: SimulationOptions, beat: Prediction | None) -> None:
        self.scenario = scenario
        self.options = options
        self.beat = beat
        self.has_answer = beat is not None
        self.steps_left = OPTIONAL_STEPS
        self.first_steps_left = FIRST_ADVICE_STEPS
        self.ran_out = False

    def confirmed(self, ladders: Iterable[Sequence[Proposal]]) -> list[Advice]:
        """From each ladder of ever larger changes, the first that works. Cheapest first."""
        given: list[Advice] = []
        for ladder in ladders:
            is_known = any(
                proposal.changes.keys() == each.proposed.keys() for each in given for proposal in ladder
            )
            if not is_known and (advice := self._first_that_works(ladder)):
                self.has_answer = True
                given.append(self._thrifty(advice, ladder))
        return sorted(
            given,
            key=lambda each: (
                each.kind in WAYS_OUT,
                each.needs_code,
                each.cost,
                each.prediction.deployment.slots,
            ),
        )

    def _first_that_works(self, ladder: Sequence[Proposal]) -> Advice | None:
        """If neither the first nor the largest change works, those in between are not tried."""
        first = self._tried(ladder[0]) if ladder else None
        if first or len(ladder) < 2:
            return first
        largest = self._tried(ladder[-1])
        if largest is None:
            return None
        self.has_answer = True
        return next(filter(None, map(self._tried, ladder[1:-1])), largest)

    def _thrifty(self, advice: Advice, ladder: Sequence[Proposal]) -> Advice:
        """A change that only just works can need far more instances than the work does, and the next size may not."""
        changes = [proposal.changes for proposal in ladder]
        likely = sum(setup.instances for setup in advice.search.first_guess().values())
        if advice.proposed not in changes[:-1] or advice.prediction.instances <= FAR_MORE_INSTANCES * likely:
            return advice
        larger = self._tried(ladder[changes.index(advice.proposed) + 1])
        return larger if larger and larger.cost * FAR_MORE_INSTANCES < advice.cost else advice

    def _tried(self, proposal: Proposal) -> Advice | None:
        """The proposal as advice, if it makes the goal possible or does better than `beat`."""
        announce(f"Trying advice: {proposal.text}")
        try:
            search = Search(prepare(self.scenario.set(proposal.changes)), self.options)
            choice = self._searched(search)
        except InputError:  # the host does not sell it, or it is past a limit
            return None
        if choice is None or (self.beat and not _is_better(choice.prediction, self.beat)):
            return None
        pick = choice.prediction
        smaller = proposal.smaller and proposal.smaller(pick)
        if smaller and (advice := self._tried(smaller)):
            return advice
        changes = changes_between(self.scenario, pick.scenario)
        return Advice(
            proposal.kind,
            proposal.text,
            proposal.why,
            changes,
            proposal.changes,
            pick,
            search,
            proposal.needs_code,
        )

    def _searched(self, search: Search) -> Choice | None:
        under = self.beat.cost if self.beat else None
        if self.options.replications:
            return search.cheapest(with_ranges=False, under=under)
        try:
            with search.within(self.steps_left if self.has_answer else self.first_steps_left):
                return search.cheapest(with_ranges=False, under=under)
        except OutOfStepsError:
            self.ran_out = True
            return None
        finally:
            self.steps_left -= search.steps * self.has_answer
            self.first_steps_left -= search.steps
