"""Advice is a change to the scenario that has been planned again, and confirmed, before it is given."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from workerplan.errors import InputError
from workerplan.planning.search.cheapest import Choice, Search
from workerplan.planning.search.fleets import WORTH_SAVING
from workerplan.prediction.budget import OVERDRAFT
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.validation import prepare
from workerplan.progress import StoppedError, announce
from workerplan.scenario import Deployment, Fleet, Scenario
from workerplan.scenario.changes import changes_since

Kind = Literal["settings", "pace", "priority", "cap", "own fleet", "limit", "goal", "bounds"]
RELAXATIONS: tuple[Kind, ...] = ("limit", "goal", "bounds")
"""These change the question. The others are settings that a team can change by itself."""
A_CENT = 0.01
FAR_MORE_INSTANCES = 2
"""Deploys and chance do not double a fleet. Past this many times the estimate, a change only just works."""
MOST_ESTIMATED = 9
"""The fleets that the fluid model may plan in order to rank advice. Each can take a second."""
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
    smaller: "Callable[[Prediction], Iterable[Proposal]] | None" = None
    """Given the pick that the change allows, smaller changes that may allow it too, smallest first."""
    needs_code: bool = False
    """Whether the library has no setting for it."""
    parts: "tuple[Proposal, ...]" = ()
    """Those that it joins, if it is several changes as one."""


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
    choice: Choice
    search: Search = field(repr=False, compare=False)
    needs_code: bool = False
    parts: tuple[Proposal, ...] = field(default=(), repr=False, compare=False)
    """The changes that it joins, or itself alone."""

    @property
    def prediction(self) -> Prediction:
        """That of the deployment to run with it."""
        return self.choice.prediction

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


def _is_better(new: Prediction, old: Prediction) -> bool:
    if (new.cost_per_month is None) != (old.cost_per_month is None):
        return False
    if new.cost == old.cost:
        return new.deployment.slots <= FAR_FEWER_SLOTS * old.deployment.slots
    return new.cost < old.cost * (1 - WORTH_SAVING * any(fleet.autoscale for fleet in old.fleets.values()))


def _adds_nothing(proposal: Proposal, given: Advice) -> bool:
    """Whether it changes the same keys as advice that works, or relaxes something more besides."""
    keys, known = proposal.changes.keys(), given.proposed.keys()
    return keys >= known if proposal.kind in RELAXATIONS else keys == known


class Advisor:
    """Plans with each proposal. Once it has an answer and its budget is spent, it tries only what promises to save."""

    def __init__(self, scenario: Scenario, options: SimulationOptions, beat: Prediction | None) -> None:
        self.scenario = scenario
        self.options = options
        self.beat = beat
        self.ran_out = False
        """Whether some proposal could not be tried to the end."""
        self._least_cost = beat.cost if beat else math.inf
        self._estimates: dict[str, float] = {}
        self._in_vain: dict[str, Search] = {}

    def search_with(self, proposal: Proposal) -> Search | None:
        """The search that found no fleet with this change. None if it was not made."""
        return self._in_vain.get(repr(proposal.changes))

    def confirmed(self, ideas: Iterable[Sequence[Proposal]]) -> list[Advice]:
        """From each series of ever larger changes, the first that works. Cheapest first."""
        given: list[Advice] = []
        for series in sorted(ideas, key=self._promise):
            is_known = any(_adds_nothing(proposal, each) for each in given for proposal in series)
            if not is_known and (advice := self._first_that_works(series)):
                given.append(self._thrifty(advice, series))
        return sorted(
            given,
            key=lambda each: (
                each.kind in RELAXATIONS,
                each.needs_code,
                each.cost,
                each.prediction.deployment.slots,
            ),
        )

    @property
    def _is_out_of_time(self) -> bool:
        return self._least_cost < math.inf and self.options.budget.is_spent

    def _search(self, proposal: Proposal, options: SimulationOptions, is_the_answer: bool = False) -> Search:
        """A relaxation only has to work, so it is steered more roughly. Settings get a whole plan."""
        steering: Effort = "quick" if proposal.kind in RELAXATIONS else "firm"
        return Search(prepare(self.scenario.set(proposal.changes)), options, steering, is_the_answer)

    def _estimate(self, proposal: Proposal) -> float:
        """The cost of a plan with this change, by the fluid model. Infinite if that finds none."""
        with suppress(InputError, StoppedError):
            announce(f"Trying advice: {proposal.text}")
            search = self._search(proposal, replace(self.options, effort="model"))
            if choice := search.cheapest(with_ranges=False, under=self._most_cost(search)):
                return choice.prediction.cost
        return math.inf

    def _estimated_cost(self, proposal: Proposal) -> float:
        """The estimate by which a setting is ranked. Infinite once there have been too many."""
        key = repr(proposal.changes)
        is_affordable = (len(self._estimates) + 1) * len(self.scenario.fleets) <= MOST_ESTIMATED
        if key not in self._estimates and is_affordable:
            self._estimates[key] = self._estimate(proposal)
        return self._estimates.get(key, math.inf)

    def _promise(self, series: Sequence[Proposal]) -> tuple[bool, float]:
        """For sorting. The first setting that works may be the only one that there is time for."""
        if series[0].kind in RELAXATIONS:
            return True, 0.0
        return False, min(map(self._estimated_cost, (series[0], series[-1])))

    def _may_set_the_price(self, proposal: Proposal) -> bool:
        """Whether a setting is the first that may work, or by estimate saves enough against all that do."""
        if proposal.kind in RELAXATIONS:
            return False
        return (
            self._least_cost == math.inf
            or self._estimated_cost(proposal) < (1 - WORTH_SAVING) * self._least_cost
        )

    def _first_that_works(self, series: Sequence[Proposal]) -> Advice | None:
        """If neither the first nor the largest change works, those in between are not tried."""
        if len(series) < 2:
            return self._tried(series[0]) if series else None
        if first := self._tried(series[0]):
            return first
        if series[0].kind in RELAXATIONS:  # there may be time to confirm only one, so it must be the least
            if self._is_out_of_time:
                return None
            if self._estimate(series[-1]) < math.inf:
                return next(filter(None, map(self._tried, series[1:])), None)
            if self._least_cost < math.inf:  # while nothing else works, an estimate may not rule it out
                return None
        largest = self._tried(series[-1])
        if largest is None:
            return None
        return next(filter(None, map(self._tried, series[1:-1])), largest)

    def _thrifty(self, advice: Advice, series: Sequence[Proposal]) -> Advice:
        """A change that only just works can need far more instances than the work does, and the next size may not."""
        changes = [proposal.changes for proposal in series]
        likely = sum(setup.instances for setup in advice.search.system.first_guess().values())
        if advice.proposed not in changes[:-1] or advice.prediction.instances <= FAR_MORE_INSTANCES * likely:
            return advice
        larger = self._tried(series[changes.index(advice.proposed) + 1], is_needed=True)
        return larger if larger and larger.cost * FAR_MORE_INSTANCES < advice.cost else advice

    def _most_cost(self, search: Search) -> float | None:
        """A deployment at the pick's own cost is not looked for if it could not have far fewer slots."""
        if self.beat is None:
            return None
        least_slots = sum(min(size.least_slots for size in sizes) for sizes in search.sizes.values())
        may_match = least_slots <= FAR_FEWER_SLOTS * self.beat.deployment.slots
        return self.beat.cost if may_match else self.beat.cost - A_CENT

    def _tried(self, proposal: Proposal, is_needed: bool = False) -> Advice | None:
        """The proposal as advice, if it makes the goal possible or does better than `beat`.

        One that `is_needed` is tried however long the plan has taken.
        """
        is_the_answer = self._may_set_the_price(proposal)
        self.options.budget.overdraft = OVERDRAFT * is_the_answer
        if self._is_out_of_time and not (is_the_answer or is_needed):
            self.ran_out = True
            return None
        try:
            announce(f"Trying advice: {proposal.text}")
            search = self._search(proposal, self.options, is_the_answer)
            choice = search.cheapest(
                with_ranges=proposal.kind not in RELAXATIONS, under=self._most_cost(search)
            )
        except StoppedError:
            self.ran_out = True
            return None
        except InputError:  # the host does not sell it, or it is past a limit
            return None
        self.ran_out |= not search.is_finished
        if choice is None and proposal.kind in RELAXATIONS:
            self._in_vain[repr(proposal.changes)] = search
        if choice is None or not (search.is_finished or choice.prediction.confirmed):
            return None
        if self.beat and not _is_better(choice.prediction, self.beat):
            return None
        self._least_cost = min(self._least_cost, choice.prediction.cost)
        for smaller in proposal.smaller(choice.prediction) if proposal.smaller else ():
            if same := (other := self._search(smaller, self.options)).adopt(choice):
                proposal, search, choice = smaller, other, same
                break
        changes = changes_since(self.scenario, choice.prediction.scenario)
        return Advice(
            proposal.kind,
            proposal.text,
            proposal.why,
            changes,
            proposal.changes,
            choice,
            search,
            proposal.needs_code,
            proposal.parts or (proposal,),
        )
