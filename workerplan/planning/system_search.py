"""The cheapest fixed counts for all of a system's fleets: each fleet in turn, until they agree."""

from itertools import permutations, product

from workerplan.planning.candidates import Candidates, Setup, Setups
from workerplan.planning.fleet_search import FleetSearch
from workerplan.planning.ranges import RangeSearch
from workerplan.planning.sizes import SizeOption
from workerplan.prediction.goals import classes_behind

MOST_SWEEPS = 3
PLENTY = 4
"""With this many times its likely slots, a fleet is rarely in another's way for lack of them."""


class SystemSearch:
    """It finds setups that pass a search's runs. `search.Search` confirms them."""

    def __init__(self, candidates: Candidates, sizes: dict[str, list[SizeOption]]) -> None:
        self.candidates = candidates
        self.prepared = candidates.prepared
        self.sizes = sizes
        self.chosen: Setups | None = None
        """A confirmed pick. Later searches start from its slots."""

    def first_guess(self, times: int = 1) -> dict[str, Setup]:
        """What arithmetic proposes for each fleet, on its cheapest size that is allowed enough instances.

        It is given `times` the slots that it probably needs, as far as they fit.
        """
        guesses = {}
        for name, sizes in self.sizes.items():
            fitting = [
                each for each in sizes if each.max_concurrency and each.likely_instances <= each.max_instances
            ]
            option = min(fitting or sizes[-1:], key=lambda each: each.cost(each.likely_instances))
            guesses[name] = option.first_guess(times)
        return guesses

    def of_fleet(self, name: str, setups: Setups, alone: bool = False) -> FleetSearch:
        """A search of one fleet, while the others keep these setups."""
        search = FleetSearch(self.candidates, name, self.sizes[name], setups, alone)
        if self.chosen:
            search.rows.slots_guess = self.chosen[name].slots
        return search

    def passes(self, setups: Setups) -> bool:
        """Whether the whole system meets the goal, as far as a search simulates it."""
        return not self.candidates.objections(setups)

    def cheapest(self, min_instances: int, under: float | None) -> dict[str, Setup] | None:
        """A setup for each fleet. Where there is only one, it costs at most `under`."""
        setups = self.first_guess()
        if len(setups) == 1:
            (name,) = setups
            is_priced = bool(self.sizes[name][0].spec.size.cost_per_month)
            per_unit = 1.0 if is_priced else self.sizes[name][0].spec.size.cpus
            bound = None if under is None else (not is_priced, under * per_unit + 1e-3)
            setup = self.of_fleet(name, setups).cheapest(min_instances, bound)
            return {name: setup} if setup else None
        for sweep in range(MOST_SWEEPS):
            before = dict(setups)
            # A fleet that is far behind makes every run slow, so those at fault are sized first.
            at_fault = {name for miss in self.candidates.objections(setups, "quick") for name in miss.fleets}
            for name in sorted(setups, key=lambda name: name not in at_fault):
                search = self.of_fleet(name, dict(setups), alone=True)
                setup = search.cheapest(self._fewest(name, min_instances))
                # If a first sweep did not settle it, each fleet takes as little as it can of what they share.
                if setup:
                    setups[name] = RangeSearch(search).least_concurrency(setup) if sweep else setup
                else:  # it takes what it needs, and the others try to make room
                    setups[name] = search.leanest_fast_enough() or setups[name]
            if self.passes(setups):
                return self._traded(setups, min_instances)
            if sweep and setups == before:
                break
        shrunk = self._shrunk_from_plenty(min_instances)
        return self._traded(shrunk, min_instances) if shrunk else None

    def _shrunk_from_plenty(self, min_instances: int) -> dict[str, Setup] | None:
        """A fleet that only just meets its own goals can hold up another, as under a cap that they share.

        So each is given plenty, and then takes less for as long as the whole system meets the goal.
        """
        setups = self.first_guess(PLENTY)
        for name in setups:
            if self.candidates.objections(setups, "firm", fleet=name):
                setup = self.of_fleet(name, dict(setups), alone=True).cheapest(
                    self._fewest(name, min_instances)
                )
                if setup is None:
                    return None
                setups[name] = setup
        if not self.passes(setups):
            return None
        for name in setups:
            search = self.of_fleet(name, dict(setups))
            cost = search.cost_of(setups[name])
            setups[name] = search.cheapest(self._fewest(name, min_instances), cost) or setups[name]
        return setups

    def _fewest(self, name: str, min_instances: int) -> int:
        return min_instances if self.prepared.fleets[name].has_instances else 1

    def _coupled(self) -> list[tuple[str, str]]:
        """The pairs of fleets whose jobs count toward one goal on time, so that one can make up for the other."""
        pairs: dict[tuple[str, str], None] = {}
        for target in self.candidates.targets:
            if target.is_time:
                classes = classes_behind(self.prepared.scenario, target)
                fleets = dict.fromkeys(self.prepared.fleet_names[job] for job in classes)
                pairs |= dict.fromkeys(permutations(fleets, 2))
        return list(pairs)

    def _traded(self, setups: dict[str, Setup], min_instances: int) -> dict[str, Setup]:
        """Try each fleet on less while another does all that it can, for free or on one cheaper instance more."""
        for _ in range(MOST_SWEEPS):
            before = dict(setups)
            with self.candidates.options.budget.limited():
                for (giver, taker), extra in product(self._coupled(), (0, 1)):
                    setups = self._trade(setups, giver, taker, extra, min_instances) or setups
            if setups == before:
                break
        return setups

    def _trade(
        self, setups: dict[str, Setup], giver: str, taker: str, extra: int, min_instances: int
    ) -> dict[str, Setup] | None:
        giving = self.of_fleet(giver, setups).size_of(setups[giver])
        taking = self.of_fleet(taker, setups).size_of(setups[taker])
        is_unpriced, cost = giving.cost(setups[giver].instances)
        under = (is_unpriced, cost - taking.cost(extra)[1])
        if all(
            max(min_instances, each.least_instances) > each.most_cheaper_than(under)
            for each in self.sizes[giver]
        ):
            return None
        larger = Setup(taking.size, setups[taker].instances + extra, setups[taker].concurrency)
        if larger.instances > taking.max_instances or not self.passes({**setups, taker: larger}):
            return None
        search = RangeSearch(self.of_fleet(taker, setups))
        trial = {**setups, taker: Setup(larger.size, larger.instances, search.safe_range(larger).most)}
        cheaper = self.of_fleet(giver, trial).cheapest(min_instances, under)
        return {**trial, giver: cheaper} if cheaper else None
