"""The cheapest fixed counts for all of a system's fleets: each fleet in turn, until they agree."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import permutations, product

from workerplan.planning.search.candidates import Candidates, Setup, Setups, deployment_of
from workerplan.planning.search.frontier import Cost, Frontier, most_cheaper_than
from workerplan.planning.search.pacing import AS_STATED, USUAL
from workerplan.planning.search.ranges import RangeSearch
from workerplan.planning.search.sizes import RESOLUTION, SizeOption
from workerplan.prediction.goals import classes_behind
from workerplan.prediction.misses import Miss
from workerplan.prediction.overlap import connections_opened
from workerplan.prediction.parts import independent_fleets
from workerplan.prediction.rules import is_shared_pool

MOST_SWEEPS = 3
OVERSIZE = 4
"""With this many times its likely slots, a fleet is rarely in another's way for lack of them."""
WORTH_SAVING = 0.05
"""A smaller share of a fleet's cost is not worth another search, or less room to grow."""

Objections = Callable[[Setups, str | None], list[Miss]]
"""Why some setups will not do, as far as that bears on one fleet or on any."""


class SystemSearch:
    """It finds setups that pass by estimate. `search.Search` confirms them."""

    def __init__(self, candidates: Candidates, sizes: dict[str, list[SizeOption]]) -> None:
        self.candidates = candidates
        self.prepared = candidates.prepared
        self.sizes = sizes
        self.near: Setups | None = None
        """The last setups that were found. Later searches start from them."""
        self.objections: Objections = candidates.objections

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

    def size_of(self, name: str, setup: Setup) -> SizeOption:
        """The option that a fleet's setup uses."""
        return next(option for option in self.sizes[name] if option.size == setup.size)

    def cost_of(self, setups: Setups) -> Cost:
        """What some setups cost at their fixed counts."""
        costs = [self.size_of(name, setup).cost(setup.instances) for name, setup in setups.items()]
        return any(is_unpriced for is_unpriced, _ in costs), sum(cost for _, cost in costs)

    def frontier(self, name: str, setups: Setups, alone: bool = False) -> Frontier:
        """A search of one fleet, while the others keep these setups. With `alone`, only its own misses count."""
        others = dict(setups)
        return Frontier(
            lambda setup: self.objections(others | {name: setup}, name if alone else None),
            self.sizes[name],
            self.near[name] if self.near else None,
            is_costly=self.objections != self.candidates.objections,
        )

    def ranges(self, name: str, setups: Setups, alone: bool = False) -> RangeSearch:
        """A search of one fleet's concurrency."""
        return RangeSearch(self.candidates, self.size_of(name, setups[name]), dict(setups), alone)

    def passes(self, setups: Setups) -> bool:
        """Whether the whole system probably meets the goal."""
        return not self.objections(setups, None)

    def cheapest(self, min_instances: int, under: float | None) -> dict[str, Setup] | None:
        """A setup for each fleet. Where there is only one, it costs at most `under`."""
        if len(self.sizes) > 1:
            found = self._several(min_instances)
        else:
            ((name, sizes),) = self.sizes.items()
            is_priced = bool(sizes[0].spec.size.cost_per_month)
            per_unit = 1.0 if is_priced else sizes[0].spec.size.cpus
            bound = None if under is None else (not is_priced, under * per_unit + 1e-3)
            setup = self.frontier(name, {}).cheapest(min_instances, bound)
            found = {name: setup} if setup else None
        today = self._today()
        if today and under is None and min_instances == 1:
            is_cheaper = found is None or self.cost_of(today) < self.cost_of(found)
            found = today if is_cheaper and self.passes(today) else found
        self.near = dict(found) if found else self.near
        return found

    def shrunk(self, setups: Setups, min_instances: int, by_much: bool = False) -> dict[str, Setup]:
        """Each fleet in turn takes less, for as long as the whole system meets the goal.

        With `by_much`, it has to save more than one instance of the cheapest size, and a share that is worth saving.
        """
        found = dict(setups)
        self.near = setups
        for name, setup in setups.items():
            size = self.size_of(name, setup)
            is_unpriced, cost = size.cost(setup.instances)
            if by_much:
                one = min(each.cost(1) for each in self.sizes[name] if each.cost(1)[0] == is_unpriced)[1]
                cost = min(cost * (1 - WORTH_SAVING), cost - one)
            for alone in (True, False):  # its own goals need fewer runs to judge, and usually decide
                frontier = self.frontier(name, found, alone)
                cheaper = frontier.cheapest(self._fewest(name, min_instances), (is_unpriced, cost))
                if cheaper is None or self.passes(found | {name: cheaper}):
                    found[name] = cheaper or setup
                    break
        self.near = dict(found)
        return found

    def with_stated_paces(self, setups: Setups) -> dict[str, Setup]:
        """A stated pace that leaves more of a limit free is kept, if the goal is met with it."""
        kept = dict(setups)
        for name, setup in setups.items():
            if setup.pacing == AS_STATED or not self.size_of(name, setup).paces(setup.instances):
                continue
            slower = kept | {name: replace(setup, pacing=setup.pacing._replace(keeps_slower=True))}
            before, after = (self.candidates.evaluation(each).prepared.pacers for each in (kept, slower))
            if before != after and self.passes(slower):
                kept = slower
        return kept

    def _today(self) -> dict[str, Setup] | None:
        """Today's deployment, if it is within the search's bounds."""
        today = {}
        for name, spec in self.prepared.fleets.items():
            option = next((each for each in self.sizes[name] if each.size in (None, spec.size.name)), None)
            if not (option and spec.today) or spec.worker.autoscale:
                return None
            instances, concurrency = spec.today
            if not option.least_instances <= instances <= option.max_instances:
                return None
            if concurrency > max(option.concurrencies(instances), default=0):
                return None
            pacing = AS_STATED if option.paces(instances) else USUAL
            today[name] = Setup(option.size, instances, concurrency, pacing=pacing)
        return today

    def _several(self, min_instances: int) -> dict[str, Setup] | None:
        setups = dict(self.near or self.first_guess())
        for sweep in range(MOST_SWEEPS):
            before = dict(setups)
            is_hopeless = False
            # A fleet that is far behind makes every run slow, so those at fault are sized first.
            for name in sorted(setups, key=lambda name: not self.objections(before, name)):
                frontier = self.frontier(name, setups, alone=True)
                setup = frontier.cheapest(self._fewest(name, min_instances))
                # A fleet that finds nothing takes what it needs, and those that affect it try to make room.
                setups[name] = setup or frontier.leanest_fast_enough() or setups[name]
                if (name,) in independent_fleets(self.prepared, deployment_of(setups)):
                    is_hopeless |= setup is None
                elif setup and sweep:  # each then takes as little as it can of what they share
                    setups[name] = self.ranges(name, setups, alone=True).least_concurrency(setup)
            if is_hopeless:
                return None
            setups = self._within_pools(setups, min_instances)
            if self.passes(setups) or (sweep and setups == before):
                break
        enough = setups if self.passes(setups) else self._oversized(min_instances)
        # Each fleet was sized beside what the others had then, which may have asked more of it.
        return self._traded(self.shrunk(enough, min_instances), min_instances) if enough else None

    def _within_pools(self, setups: dict[str, Setup], min_instances: int) -> dict[str, Setup]:
        """Where the fleets' pools open too many connections, the cheapest way to divide the server's among them."""
        for miss in filter(is_shared_pool, self.candidates.evaluation(setups).broken_rules):
            cheapest: dict[int, dict[str, Setup]] = {0: setups}
            for name in miss.fleets:
                options = list(self._with_fewer_connections(name, setups, miss, min_instances))
                totals = [
                    (total + count, earlier | {name: setup})
                    for (total, earlier), (setup, count) in product(cheapest.items(), options)
                    if total + count <= (miss.limit or 0)
                ]
                cheapest = dict(sorted(totals, key=lambda pair: self.cost_of(pair[1]), reverse=True))
            setups = min(cheapest.values(), key=self.cost_of, default=setups)
        return setups

    def _with_fewer_connections(
        self, name: str, setups: dict[str, Setup], miss: Miss, min_instances: int
    ) -> Iterator[tuple[Setup, int]]:
        """A fleet's cheapest setup and its connections, and then each time the cheapest that opens fewer."""

        def opened(setup: Setup) -> int:
            trial = setups | {name: setup}
            prepared = self.candidates.prepared_for(trial)
            return connections_opened(prepared, deployment_of(trial), str(miss.resource))[name]

        def objections(most: float, setup: Setup) -> list[Miss]:
            return [miss] if opened(setup) > most else self.objections(setups | {name: setup}, name)

        most, near = miss.limit or 0, setups[name]
        room_left = opened(near) - ((miss.value or math.inf) - most)
        while found := Frontier(partial(objections, most), self.sizes[name], near).cheapest(
            self._fewest(name, min_instances)
        ):
            near = self.ranges(name, setups | {name: found}, alone=True).least_concurrency(found)
            connections = opened(near)
            yield near, connections
            if connections <= room_left:
                return  # this fleet alone has made enough room
            most = connections / (1 + RESOLUTION)

    def _oversized(self, min_instances: int) -> dict[str, Setup] | None:
        """A fleet that only just meets its own goals can hold up another, as under a cap that they share."""
        setups = self.first_guess(OVERSIZE)
        for name in setups:
            if self.objections(setups, name):
                setup = self.frontier(name, setups, alone=True).cheapest(self._fewest(name, min_instances))
                if setup is None:
                    return None
                setups[name] = setup
        return setups if self.passes(setups) else None

    def _fewest(self, name: str, min_instances: int) -> int:
        return min_instances if self.prepared.fleets[name].has_instances else 1

    def _coupled(self) -> list[tuple[str, str]]:
        """The pairs of fleets whose jobs count toward one goal on time, so that one can make up for the other."""
        pairs: dict[tuple[str, str], None] = {}
        for target in self.candidates.targets:
            # Each fleet has its own batches' deadline to itself, unless it waits for another's jobs.
            if target.is_time and (target.metric != "drain_s" or any(self.prepared.scenario.enqueues())):
                classes = classes_behind(self.prepared.scenario, target)
                fleets = dict.fromkeys(self.prepared.fleet_names[job] for job in classes)
                pairs |= dict.fromkeys(permutations(fleets, 2))
        return list(pairs)

    def _traded(self, setups: dict[str, Setup], min_instances: int) -> dict[str, Setup]:
        """Try each fleet on less while another does all that it can, for free or on one cheaper instance more."""
        for _ in range(MOST_SWEEPS):
            before = dict(setups)
            for (giver, taker), extra in product(self._coupled(), (0, 1)):
                setups = self._trade(setups, giver, taker, extra, min_instances) or setups
            if setups == before:
                break
        return setups

    def _trade(
        self, setups: dict[str, Setup], giver: str, taker: str, extra: int, min_instances: int
    ) -> dict[str, Setup] | None:
        giving = self.size_of(giver, setups[giver])
        taking = self.size_of(taker, setups[taker])
        is_unpriced, cost = giving.cost(setups[giver].instances)
        under = (is_unpriced, cost - taking.cost(extra)[1])
        if all(
            max(min_instances, each.least_instances) > most_cheaper_than(each, under)
            for each in self.sizes[giver]
        ):
            return None
        larger = replace(setups[taker], instances=setups[taker].instances + extra)
        if larger.instances > taking.max_instances or not self.passes({**setups, taker: larger}):
            return None
        search = self.ranges(taker, setups)
        trial = {**setups, taker: replace(larger, concurrency=search.safe_range(larger).most)}
        cheaper = self.frontier(giver, trial).cheapest(min_instances, under)
        return {**trial, giver: cheaper} if cheaper else None
