"""The instance sizes that one fleet may use, and the counts and concurrencies that arithmetic leaves open on each."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from workerplan.models.ceilings import Ceiling, fleet_ceilings, peak_in_flight
from workerplan.models.contention import slowdown
from workerplan.planning.search.candidates import Candidates, Setup
from workerplan.planning.search.frontier import Cost
from workerplan.planning.search.needs import AIMED_LOAD, least_share, likely_share, likely_slots
from workerplan.planning.search.pacing import PaceGroup, guarding_paces, overlap, pace_groups, paced_limits
from workerplan.scenario import Deployment, Fleet

DEFAULT_MAX_INSTANCES = 50
ROOM_FOR_INSTANCES = 3
"""Where the load plainly needs more than the default, the search goes up to this many times the estimate."""
RESOLUTION = 0.02
"""Concurrencies closer than the model's allowance on times cannot be told apart, so only some are tried."""
SLOWEST_PACE = 0.1
"""As a multiple of what the limits allow."""
FEW_SLOTS = 1000
SPARE_SLOTS = 8
"""Beyond `FEW_SLOTS`, the search stops at this many times the slots that the work probably needs."""
PAST_TODAYS = 2
"""A fleet that already runs past its runtime's usual concurrency is searched up to this many times today's."""


class SizeOption:
    """One fleet on one size."""

    def __init__(self, candidates: Candidates, name: str, size: str | None) -> None:
        self.name = name
        self.size = size
        self.targets = candidates.targets
        ones = {each: Setup(size if each == name else None, 1, 1) for each in candidates.prepared.fleets}
        self.prepared = candidates.prepared_for(ones)
        self.spec = self.prepared.fleets[name]
        ceilings = fleet_ceilings(self.prepared, Deployment(dict.fromkeys(ones, Fleet(1, 1))))
        self._of_one: dict[str, Ceiling] = {
            ceiling.kind: ceiling for ceiling in ceilings if ceiling.fleet == name
        }
        self._own_of_one = list(self._besides_slots(ceilings))
        self.has_bursts = self.prepared.has_bursts(name)
        scenario = self.prepared.scenario
        self.memory_allows = self.spec.concurrency_that_fits(scenario.goal.max_memory)
        usual = self.spec.runtime.max_concurrency
        todays = self.spec.worker.concurrency or 0
        self.searched = scenario.search.max_concurrency or (PAST_TODAYS * todays if todays > usual else usual)
        self.max_concurrency = int(
            min(self.searched, self.memory_allows, self.spec.runtime.concurrency_cap or math.inf)
        )

    def _besides_slots(self, ceilings: list[Ceiling]) -> Iterator[Ceiling]:
        """What one instance brings: its cores, its pools, and any pace of its own that the plan does not choose."""
        prepared = self.prepared
        stated_paces = {
            group.key for group in pace_groups(prepared) if not paced_limits(prepared, group.classes)
        }
        for ceiling in ceilings:
            if not ceiling.grows_with_instances:
                continue
            if ceiling.kind == "connections":
                pool = prepared.scenario.downstream[ceiling.resource].pool or 0
                yield replace(ceiling, per_s=pool, per_job=ceiling.per_job * prepared.fleet_mask(self.name))
            elif ceiling.fleet == self.name and (ceiling.kind == "cpu" or ceiling.setting in stated_paces):
                yield ceiling

    @cached_property
    def least_slots(self) -> int:
        """Rate × duration: with fewer, the goal cannot be met."""
        if "slots" not in self._of_one:
            return 1
        return max(1, math.ceil(least_share(self.prepared, self.targets, self._of_one["slots"]) - 1e-9))

    @cached_property
    def likely_slots(self) -> int:
        """The estimate from which the search starts."""
        if "slots" not in self._of_one:
            return 1
        return likely_slots(self.prepared, self.targets, self._of_one["slots"])

    @cached_property
    def least_instances(self) -> int:
        """With fewer, there are too few cores or connections, too slow a pace, or too few slots fit."""
        if not self.spec.has_instances:
            return 1
        needed = self.least_slots / max(1, self.max_concurrency)
        for ceiling in self._own_of_one:
            needed = max(needed, least_share(self.prepared, self.targets, ceiling))
        return max(self.prepared.scenario.search.min_instances, math.ceil(needed - 1e-9))

    @cached_property
    def likely_instances(self) -> int:
        """The estimate from which the search starts."""
        needed = self.likely_slots / max(1, self.max_concurrency)
        for ceiling in self._own_of_one:
            needed = max(needed, likely_share(self.prepared, self.targets, ceiling) / AIMED_LOAD)
        return max(self.least_instances, math.ceil(needed))

    @cached_property
    def max_instances(self) -> int:
        """The most that the search tries."""
        search = self.prepared.scenario.search
        wanted = search.max_instances or max(
            DEFAULT_MAX_INSTANCES, ROOM_FOR_INSTANCES * self.likely_instances
        )
        return min(wanted, self.spec.max_instances, search.max_slots)

    def cost(self, instances: int) -> Cost:
        """What this many instances cost, for sorting."""
        size = self.spec.size
        return not size.cost_per_month, round((size.cost_per_month or size.cpus) * instances, 6)

    def is_bound_by_the_search(self, instances: int, least_slots: int) -> bool:
        """Whether one instance fewer would probably do, but for a bound on concurrency that the user did not set."""
        if (
            instances <= self.prepared.scenario.search.min_instances
            or self.prepared.scenario.search.max_concurrency
        ):
            return False
        needed = math.ceil(least_slots / (instances - 1))
        others = [likely_share(self.prepared, self.targets, each) / AIMED_LOAD for each in self._own_of_one]
        allowed = min(self.memory_allows, self.spec.runtime.concurrency_cap or math.inf)
        return self.searched < needed <= allowed and max(others, default=0) <= instances - 1

    def covers(self, other: "SizeOption") -> bool:
        """Whether this size can do all that another can."""
        has_the_cores = self.spec.cores >= other.spec.cores or "cpu" not in self._of_one
        has_the_room = self.max_concurrency >= other.max_concurrency
        return has_the_cores and has_the_room and self.spec.max_instances >= other.spec.max_instances

    @cached_property
    def _most_slots(self) -> float:
        """Past the peak of a downstream that slows under load, more slots are slower."""
        prepared = self.prepared
        demand = prepared.per_job_of(self.name)
        most: float = max(FEW_SLOTS, SPARE_SLOTS * self.likely_slots)
        for name, downstream in prepared.scenario.downstream.items():
            if downstream.coherency and (call_s := demand.in_flight_s[name]):
                in_flight = peak_in_flight(downstream.contention, downstream.coherency)
                slowed_s = call_s * slowdown(in_flight, downstream.contention, downstream.coherency)
                most = min(
                    most, max(self.likely_slots, in_flight * (1 + (demand.slot_s - call_s) / slowed_s))
                )
        return most

    def concurrencies(self, instances: int) -> list[int]:
        """Those to try on this many instances, in order."""
        most = min(self.max_concurrency, self.prepared.scenario.search.max_slots // instances)
        most = min(most, math.ceil(self._most_slots / instances))
        values = []
        value = math.ceil(self.least_slots / instances)
        while value < most:
            values.append(value)
            value += max(1, int(value * RESOLUTION))
        if values or value == most:
            values.append(most)
        return values

    def paces(self, instances: int) -> list[float]:
        """The multiples of the usual pace to try, in order. Empty if the fleet has no pace that guards a limit."""
        overlaps = [overlap(self.prepared, group, instances) for group in self._guarding_paces]
        if not overlaps:
            return []
        step = 1 + RESOLUTION

        def down_from(top: float, bottom: float) -> list[float]:
            return [top / step**steps for steps in range(math.ceil(math.log(top / bottom, step)))]

        return sorted([*down_from(1.0, SLOWEST_PACE), *down_from(max(overlaps), 1.0)])

    @cached_property
    def _guarding_paces(self) -> list[PaceGroup]:
        return [group for group in guarding_paces(self.prepared) if group.fleet.name == self.name]

    @cached_property
    def guarded_downstreams(self) -> set[str]:
        """Those with a rate limit that one of the fleet's paces guards."""
        groups = self._guarding_paces
        return {each.resource for group in groups for each in paced_limits(self.prepared, group.classes)}

    def first_guess(self, times: int = 1) -> Setup:
        """The setup that arithmetic proposes, with `times` the slots as far as they fit."""
        instances = max(1, min(self.likely_instances, self.max_instances))
        most = min(self.max_concurrency, self.prepared.scenario.search.max_slots // instances)
        return Setup(
            self.size, instances, max(1, min(most, math.ceil(times * self.likely_slots / instances)))
        )


def size_options(candidates: Candidates, name: str) -> list[SizeOption]:
    """The sizes worth trying for a fleet, by price. One that a cheaper size covers is left out."""
    spec = candidates.prepared.fleets[name]
    is_stated = {"size", "cpus", "memory", "cost_per_month"} & spec.worker.model_fields_set
    if is_stated or not spec.host.sizes or not spec.has_instances:
        return [SizeOption(candidates, name, None)]
    kept: list[SizeOption] = []
    every = [SizeOption(candidates, name, size.name) for size in spec.host.sizes]
    for option in sorted(every, key=lambda option: option.cost(1)):
        if not any(cheaper.covers(option) for cheaper in kept):
            kept.append(option)
    return kept
