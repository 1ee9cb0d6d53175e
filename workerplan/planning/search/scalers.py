"""Choosing an autoscaler's `min`, `max` and target, starting from the fixed fleet that meets the goal.

Policies are tried from those with most room to grow, and from the laziest target. A later one takes the place of an
earlier one only if it saves enough. What a policy costs is asked before whether it works.
"""

import math
from typing import Any

from workerplan.models.bisection import first_true
from workerplan.planning.search.candidates import Policy, Setup, Setups
from workerplan.planning.search.fleets import WORTH_SAVING, SystemSearch
from workerplan.planning.search.frontier import Frontier
from workerplan.planning.search.pacing import Pacing
from workerplan.planning.search.ranges import COMFORTABLE_MEMORY, RangeSearch, SafeRange
from workerplan.prediction.goals import classes_behind
from workerplan.prediction.misses import Miss
from workerplan.prediction.options import EFFORTS
from workerplan.prediction.safe_max import calculated_bounds
from workerplan.scenario.rounding import round_down

SPARE_MAX = 2
"""Unless the scenario states a `max`, a scaler may go to this many times the fixed fleet, where that is safe."""
LEAST_SAVING = 0.25
"""In instances, against the fixed fleet. One that is needed three quarters of the time may as well stay up."""
SAME_BILL = 1.01
"""Mean counts within this ratio cannot be told apart."""
FEWER_INSTANCES = 2 / 3
"""Another size is tried only if it needs no more than this share of the instances."""
TARGET_RATIO = 4
TARGET_STEPS = {"queue": 2.0, "cpu": 1.2}
"""About halfway, as a ratio, between the targets that are tried first."""
LONGEST_STANDING_S = 600.0
"""However late the deadline, a longer queue than this, or than one job's time, saves next to nothing more."""
SLOWER_PACES = (1.0, 0.9, 0.7, 0.5, 0.35)
"""As multiples of the usual pace. Each costs runs with a full queue, so they are far apart."""
LOWEST_CPU_TARGET = 0.01
CPU_TARGETS = (0.85, 0.7, 0.5, 0.3)
"""As shares of the most CPU that an instance can use with all its slots busy."""


def with_policies(
    system: SystemSearch, fixed: Setups, ranges: dict[str, SafeRange], confirmed: Setups
) -> Setups:
    """The first scaler to be planned takes the room under what they share, so the other order may cost less.

    A policy that is already `confirmed` is kept, unless its `min` costs as much as the fixed count.
    """
    kept = {
        name: setup
        for name, setup in confirmed.items()
        if setup.policy and system.cost_of({name: setup}) < system.cost_of({name: fixed[name]})
    }
    names = [name for name in system.prepared.scaled_fleets if name not in kept]
    tried: list[Setups] = []
    for order in (names, names[::-1]):
        setups = {**fixed, **kept}
        is_contested = False
        for name in order:
            search = PolicySearch(system.ranges(name, setups), setups[name], ranges.get(name))
            best = _on_the_best_size(system, search) if search.has_a_safe_max else _narrower(system, search)
            setups[name] = best or setups[name]
            is_contested |= search.is_held_back and name != order[0]
        tried.append(setups)
        if not is_contested:
            break
    if len(tried) == 1:
        return tried[0]
    return min(tried, key=lambda each: system.candidates.evaluation(each).mean_cost)


def _narrower(system: SystemSearch, search: "PolicySearch") -> Setup | None:
    """A policy around the fewest instances that both meet the goal and are a safe `max`, if it saves enough."""
    name, setups = search.search.name, dict(search.search.setups)

    def objections(setup: Setup) -> list[Miss]:
        return search.unsafe_as_max(setup) or system.objections(setups | {name: setup}, name)

    peak = Frontier(objections, [search.option], search.fixed).cheapest(search.fixed.instances)
    if peak is None:
        return None
    found = PolicySearch(system.ranges(name, setups | {name: peak}), peak, None).cheapest()
    return found if found and search.billed(found) < _to_beat(search.fixed.instances) else None


def _on_the_best_size(system: SystemSearch, search: "PolicySearch") -> Setup | None:
    """A scaler reaches its peak in fewer steps with larger instances, so those are tried while they save enough."""
    best = search.cheapest()
    name, setups = search.search.name, dict(search.search.setups)
    for option in system.sizes[name]:
        if best is None or option.likely_instances > FEWER_INSTANCES * search.option.likely_instances:
            continue
        to_beat = min(_to_beat(search.billed(best)), search.billed(best) - 1) * search.option.cost(1)[1]
        is_comparable = option.cost(1)[0] == search.option.cost(1)[0]
        if not is_comparable or to_beat <= option.cost(max(1, search.floor))[1]:
            break
        frontier = Frontier(lambda setup: system.objections(setups | {name: setup}, name), [option])
        if (fixed := frontier.cheapest()) is None:
            break
        ranges = system.ranges(name, setups | {name: fixed})
        larger = PolicySearch(ranges, fixed, search.safe and ranges.safe_range(fixed))
        if larger.least_billed(option.max_concurrency) * option.cost(1)[1] >= to_beat:
            break
        found = larger.cheapest()
        if found is None or larger.billed(found) * option.cost(1)[1] >= to_beat:
            break
        best, search = found, larger
    return best


def _to_beat(billed: float) -> float:
    """The mean count below which another policy saves enough."""
    return (1 - WORTH_SAVING) * billed


def _policy_of(setup: Setup) -> Policy:
    assert setup.policy
    return setup.policy


class PolicySearch:
    """For one fleet. A lower target reacts sooner and costs more, and so does a higher `min`."""

    def __init__(self, search: RangeSearch, fixed: Setup, safe: SafeRange | None) -> None:
        self.search = search
        self.fixed = fixed
        self.safe = safe
        self.option = search.option
        self.prepared = search.candidates.prepared
        autoscale = self.prepared.fleets[search.name].worker.autoscale
        assert autoscale
        self.stated = autoscale
        self._highest: dict[int, int] = {}
        self._pacings: dict[tuple[int, int], Pacing] = {}
        self.is_held_back = False
        """Whether a limit or a cap on connections has lowered the `max`."""
        bounds = self.prepared.scenario.search
        self.floor = bounds.min_instances
        if autoscale.min == 0 and "min_instances" not in bounds.model_fields_set:
            self.floor = 0

    def cheapest(self) -> Setup | None:
        """The cheapest policy that meets the goal. None if no `max` is both high enough and safe."""
        best = None
        for concurrency in self._concurrencies():
            if best and self.billed(best) - self.least_billed(concurrency) <= 1:
                continue  # for less than one instance, no search is begun again
            maximums = self._maximums(concurrency)
            if best:  # other values of `max` have already lost
                maximums = [most for most in maximums if most in (maximums[0], _policy_of(best).max)]
            for most in maximums:
                best = self._cheapest_within(best, concurrency, most)
        best = self._lazier(best) if best else self._held()
        return best and self._for_the_tightest_goal(best)

    @property
    def _stops_at_the_end(self) -> bool:
        """Whether the work ends and the fleet may then scale to zero. That saves more than the horizon shows."""
        return self.floor == 0 and not self.prepared.work.endless

    def least_billed(self, concurrency: int) -> float:
        """No policy runs fewer instances than its mean load fills, of slots or of cores."""
        rates = self.prepared.work.rates * self.prepared.fleet_mask(self.search.name)
        slots = float(rates @ self.prepared.slot_s) / concurrency
        return max(self.floor, slots, float(rates @ self.prepared.cpu_s) / self.option.spec.cores)

    def _cheapest_within(self, best: Setup | None, concurrency: int, most: int) -> Setup | None:
        """The best policy so far, or one with this concurrency and `max` that saves enough."""
        needed = self.fixed.instances
        targets = self._targets(concurrency)
        worth_scaling = min(_to_beat(needed), needed - LEAST_SAVING * (not self._stops_at_the_end))
        for target in targets:
            to_beat = _to_beat(self.billed(best)) if best else worth_scaling
            if to_beat <= self.least_billed(concurrency):
                break
            highest = self._setup(concurrency, Policy(math.ceil(to_beat) - 1, most, target))
            cheap = self._cheap_enough(highest, to_beat)
            if not cheap:
                break  # a lower target could only cost more
            if found := self._first_that_works(cheap):
                best = found
            elif not self._works(self._with(cheap[-1], target=targets[-1])):
                break
        return best

    def _first_that_works(self, setups: list[Setup]) -> Setup | None:
        last = len(setups) - 1
        place = first_true(0, last, last, lambda place: self._works(setups[place]))
        return setups[place] if place <= last else None

    def _cheap_enough(self, highest: Setup, to_beat: float) -> list[Setup]:
        """This policy with each `min` from the cheapest to the last that saves enough.

        The cheapest is often above the floor, since a scaler overshoots each time that it catches up.
        """
        setups = [self._with(highest, min=least) for least in range(self.floor, _policy_of(highest).min + 1)]
        last = len(setups) - 1
        if last < 0 or self.search.evaluation(setups[0]).broken_rules:
            return []

        def billed(place: int) -> float:
            return self.billed(setups[place])

        cheapest = first_true(0, last - 1, last // 2, lambda place: billed(place + 1) > billed(place))
        dearer = first_true(
            cheapest, last, cheapest, lambda place: billed(place) > SAME_BILL * billed(cheapest)
        )
        too_dear = first_true(dearer - 1, last, last, lambda place: billed(place) >= to_beat)
        first = 0 if self._stops_at_the_end and billed(0) <= SAME_BILL * billed(cheapest) else dearer - 1
        return setups[first:too_dear] if too_dear >= dearer else []

    def _lazier(self, best: Setup) -> Setup:
        """Targets are far apart, so higher ones are tried in smaller steps, while they work and save enough.

        Each is also tried with each lower `max`, since two savings that are each too small may be enough together.
        A lazier scaler overshoots less, so the lowest `min` is tried again too.
        """
        step = TARGET_STEPS[self.stated.watches]
        while self.least_billed(best.concurrency) < (to_beat := _to_beat(self.billed(best))):
            policy = _policy_of(best)
            lazier = (
                self._with(best, target=self._rounded(policy.target * ratio), max=most, min=least)
                for most in self._maximums(best.concurrency)
                for ratio in (step, math.sqrt(step), 1)
                for least in (policy.min, self.floor)
                if most <= policy.max and least < to_beat and (ratio > 1 or least < policy.min)
            )
            found = next((each for each in lazier if self.billed(each) < to_beat and self._works(each)), None)
            if found is None:
                break
            best = found
        return best

    def _held(self) -> Setup | None:
        """Where scaling in saves too little, the fixed fleet is the `min`, with what room to grow costs little."""
        needed = self.fixed.instances
        with_room = [
            (each, most) for each in self._concurrencies() for most in self._maximums(each) if most > needed
        ]
        # With no room to move, a higher concurrency saves nothing, and the fixed fleet's has the most margin.
        concurrencies = dict.fromkeys([self.fixed.concurrency, *self._concurrencies()])
        for concurrency, most in [*with_room, *((each, needed) for each in concurrencies)]:
            setup = self._setup(concurrency, Policy(needed, most, self._targets(concurrency)[0]))
            if (most == needed or _to_beat(self.billed(setup)) <= needed) and self._works(setup):
                return setup
        return None

    def _concurrencies(self) -> list[int]:
        """The more that an instance can do, the fewer are needed off the peak. One that fills memory comes last."""
        if self.safe is None:
            return [self.fixed.concurrency]
        comfortable = self.option.spec.concurrency_that_fits(COMFORTABLE_MEMORY)
        highest = max(self.fixed.concurrency, min(self.safe.most, comfortable))
        if self.fixed.instances == 1:
            return list(dict.fromkeys([self.fixed.concurrency, self.safe.least]))
        return list(dict.fromkeys([highest, self.fixed.concurrency, self.safe.least, self.safe.most]))

    @property
    def has_a_safe_max(self) -> bool:
        """Whether the fixed count is a safe `max` at any concurrency that works."""
        return self._is_blind() or any(map(self._maximums, self._concurrencies()))

    def unsafe_as_max(self, fixed: Setup) -> list[Miss]:
        """What a full queue would break, if a scaler could go to this count."""
        setup = self._setup(fixed.concurrency, Policy(fixed.instances, fixed.instances, self.stated.aim))
        return [miss for miss in self.search.evaluation(setup).broken_rules if miss.cause == "max"]

    def _maximums(self, concurrency: int) -> list[int]:
        """From the highest down to the fixed fleet, halving the room each time while it matters.

        More room is not always faster: a scaler overshoots, and then stops instances that have jobs.
        """
        needed = self.fixed.instances
        if concurrency not in self._highest:
            self._highest[concurrency] = self._highest_max(concurrency)
        room = self._highest[concurrency] - needed
        if room < 0 or self._is_blind():
            return []
        rooms = [room >> halvings for halvings in range(room.bit_length())]
        return [needed + each for each in rooms if each == room or each > WORTH_SAVING * needed] + [needed]

    def _highest_max(self, concurrency: int) -> int:
        needed = self.fixed.instances
        wanted = SPARE_MAX * needed
        if self.stated.max and self.stated.max >= needed:
            wanted = self.stated.max
        wanted = min(wanted, self.option.max_instances)
        setup = self._setup(concurrency, Policy(min(self.floor, wanted), wanted, self.stated.aim))
        evaluation = self.search.evaluation(setup)
        own = [miss for miss in evaluation.broken_rules if self.search.name in miss.fleets]
        safe = [int(miss.limit or 0) for miss in own if miss.cause == "max"]
        if any(miss.cause == "connections" for miss in own):
            bounds = calculated_bounds(evaluation.prepared, evaluation.deployment, self.search.name)
            safe += [bound.instances for bound in bounds]
        self.is_held_back |= min(safe, default=wanted) < wanted
        return min([wanted, *safe])

    def _setup(self, concurrency: int, policy: Policy) -> Setup:
        if (key := (concurrency, policy.max)) not in self._pacings:
            self._pacings[key] = self._safe_pacing(*key)
        return Setup(self.fixed.size, max(1, policy.min), concurrency, policy, self._pacings[key])

    def _safe_pacing(self, concurrency: int, most: int) -> Pacing:
        """The fastest at which a full queue stays within the limits that the paces guard, or else the usual."""
        usual = min(1.0, self.fixed.pacing.multiple)  # with a faster one, no maximum is safe
        guarded = self.option.guarded_downstreams
        for slower in SLOWER_PACES if guarded else ():
            pacing = Pacing(usual * slower)
            setup = Setup(self.fixed.size, most, concurrency, Policy(most, most, self.stated.aim), pacing)
            broken = self.search.evaluation(setup).broken_rules
            if any(miss.cause == "unstable" and miss.resource == "pace" for miss in broken):
                break
            if not any(miss.cause == "max" and miss.resource in guarded for miss in broken):
                return pacing
        return Pacing(usual)

    def _with(self, setup: Setup, **changes: Any) -> Setup:
        return self._setup(setup.concurrency, _policy_of(setup)._replace(**changes))

    def billed(self, setup: Setup) -> float:
        """The mean count of instances that are paid for."""
        evaluation = self.search.evaluation(setup)
        if not evaluation.options.budget.is_spent:
            effort = min(self.search.candidates.effort, "quick", key=EFFORTS.index)
            evaluation.simulate(effort, fleet=self.search.name)
        return evaluation.mean_instances(self.search.name)

    def _works(self, setup: Setup) -> bool:
        if not self.search.objections(setup):
            return True
        if self.search.evaluation(setup).broken_rules:
            return False
        setups = {**self.search.setups, self.search.name: setup}
        return not self.search.candidates.second_opinion(setups, self.search.name, "thorough")

    def _most_per_s(self, concurrency: int) -> float:
        """The jobs that one instance runs with every slot busy."""
        return self.prepared.one_instance_per_s(self.search.name, concurrency, self.option.spec.cores)

    def _most_cpu(self, concurrency: int) -> float:
        """The share of its CPU that it then uses."""
        cpu_s = self.prepared.per_job_of(self.search.name).cpu_s
        return self._most_per_s(concurrency) * cpu_s / self.option.spec.size.cpus

    def _is_blind(self) -> bool:
        """Whether the scaler watches the CPU of jobs that use none."""
        return self.stated.watches == "cpu" and not self.prepared.per_job_of(self.search.name).cpu_s

    def _targets(self, concurrency: int) -> list[float]:
        """From the laziest that could meet the goal down to the most eager."""
        if self.stated.watches == "cpu":
            return sorted(
                {self._rounded(self._most_cpu(concurrency) * share) for share in CPU_TARGETS}, reverse=True
            )
        # The class with the tightest goal may have priority over the queue.
        shortest, longest = self._queue_lengths(concurrency)
        steps = 4 + round(math.log(longest / shortest, TARGET_RATIO))
        running = concurrency * self.stated.counts_running
        targets = [running + round_down(max(1.0, longest / TARGET_RATIO**step), 2) for step in range(steps)]
        targets += [running * share for share in CPU_TARGETS[:3] if running]
        return sorted({self._rounded(each) for each in targets}, reverse=True)

    def _queue_lengths(self, concurrency: int) -> tuple[float, float]:
        """The jobs that one instance runs in half of the tightest goal on time, and of the loosest."""
        spec = self.option.spec
        scenario = self.prepared.scenario
        longest_s = max(LONGEST_STANDING_S, self.prepared.per_job_of(spec.name).slot_s)
        limits_s = [
            min(longest_s, each.limit)
            for each in self.option.targets
            if each.is_time and set(classes_behind(scenario, each)) & set(spec.jobs)
        ] or [longest_s]
        per_s = self._most_per_s(concurrency)
        return per_s * min(limits_s) / 2, per_s * max(limits_s) / 2

    def _for_the_tightest_goal(self, best: Setup) -> Setup:
        """A target that suits the tightest goal also protects it as the load grows, so a higher one must save."""
        shortest, longest = self._queue_lengths(best.concurrency)
        if self.stated.watches == "cpu" or shortest == longest:
            return best
        running = best.concurrency * self.stated.counts_running
        target = min(_policy_of(best).target, self._rounded(running + round_down(max(1.0, shortest), 2)))
        eager = self._with(best, target=target)
        return eager if _to_beat(self.billed(eager)) <= self.billed(best) and self._works(eager) else best

    def _rounded(self, target: float) -> float:
        """Every scaler takes whole percentages, and whole jobs."""
        if self.stated.watches == "cpu":
            return min(1.0, max(LOWEST_CPU_TARGET, round(target, 2)))
        return max(1, int(target))
