"""Choosing an autoscaler's `min`, `max` and target, starting from the fixed fleet that meets the goal.

Policies are tried from those with most room to grow, and from the laziest target. A later one takes the place of an
earlier one only if it saves enough. What a policy costs is asked before whether it works.
"""

import math
from dataclasses import replace
from typing import Any

from workerplan.planning.bisection import first_true
from workerplan.planning.candidates import Policy, Setup, deployment_of
from workerplan.planning.ranges import COMFORTABLE_MEMORY, RangeSearch, SafeRange
from workerplan.planning.rounding import round_down
from workerplan.planning.system_search import WORTH_SAVING
from workerplan.prediction.goals import classes_behind
from workerplan.prediction.options import EFFORTS
from workerplan.prediction.safe_max import highest_safe_max

SPARE_MAX = 2
"""Unless the scenario states a `max`, a scaler may go to this many times the fixed fleet, where that is safe."""
LEAST_SAVING = 0.25
"""In instances, against the fixed fleet. One that is needed three quarters of the time may as well stay up."""
SAME_BILL = 1.01
"""Mean counts within this ratio cannot be told apart."""
TARGET_RATIO = 4
TARGET_STEPS = {"queue": 2.0, "cpu": 1.2}
"""About halfway, as a ratio, between the targets that are tried first."""
LONGEST_STANDING_S = 600.0
"""However late the deadline, a longer queue than this, or than one job's time, saves next to nothing more."""
LOWEST_CPU_TARGET = 0.01
CPU_TARGETS = (0.85, 0.7, 0.5, 0.3)
"""As shares of the most CPU that an instance can use with all its slots busy."""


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
            if best and self._billed(best) - self._least_billed(concurrency) <= 1:
                continue  # for less than one instance, no search is begun again
            for most in self._maximums(concurrency):
                best = self._cheapest_within(best, concurrency, most)
        best = best and self._lazier(best)
        return best or self._held()

    def _least_billed(self, concurrency: int) -> float:
        """No policy runs fewer instances than its mean load fills, of slots or of cores."""
        rates = self.prepared.work.rates * self.prepared.fleet_mask(self.search.name)
        slots = float(rates @ self.prepared.slot_s) / concurrency
        return max(self.floor, slots, float(rates @ self.prepared.cpu_s) / self.option.spec.cores)

    def _cheapest_within(self, best: Setup | None, concurrency: int, most: int) -> Setup | None:
        """The best policy so far, or one with this concurrency and `max` that saves enough."""
        needed = self.fixed.instances
        targets = self._targets(concurrency)
        for target in targets:
            to_beat = _to_beat(self._billed(best)) if best else min(_to_beat(needed), needed - LEAST_SAVING)
            if to_beat <= self._least_billed(concurrency):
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
            return self._billed(setups[place])

        cheapest = first_true(0, last - 1, last // 2, lambda place: billed(place + 1) > billed(place))
        dearer = first_true(
            cheapest, last, cheapest, lambda place: billed(place) > SAME_BILL * billed(cheapest)
        )
        return setups[dearer - 1 : first_true(dearer - 1, last, last, lambda place: billed(place) >= to_beat)]

    def _lazier(self, best: Setup) -> Setup:
        """Targets are far apart, so higher ones are tried in smaller steps, while they work and save enough."""
        while _policy_of(best).min < _to_beat(self._billed(best)):
            target = self._rounded(_policy_of(best).target * TARGET_STEPS[self.stated.watches])
            lazier = self._with(best, target=target)
            if self._billed(lazier) >= _to_beat(self._billed(best)) or not self._works(lazier):
                break
            best = lazier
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
            if (most == needed or _to_beat(self._billed(setup)) <= needed) and self._works(setup):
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

    def _maximums(self, concurrency: int) -> list[int]:
        """From the highest down to the fixed fleet, halving the room each time.

        More room is not always faster: a scaler overshoots, and then stops instances that have jobs.
        """
        needed = self.fixed.instances
        room = self._highest_max(concurrency) - needed
        if room < 0 or self._is_blind():
            return []
        return [needed + (room >> halvings) for halvings in range(room.bit_length() + 1)]

    def _highest_max(self, concurrency: int) -> int:
        needed = self.fixed.instances
        wanted = SPARE_MAX * needed
        if self.stated.max and self.stated.max >= needed:
            wanted = self.stated.max
        wanted = min(wanted, self.option.max_instances)
        setup = self._setup(concurrency, Policy(min(self.floor, wanted), wanted, self.stated.aim))
        evaluation = self.search.evaluation(setup)
        deployment = deployment_of({**self.search.setups, self.search.name: setup})
        safe = highest_safe_max(evaluation.prepared, deployment, self.search.name)
        self.is_held_back |= safe is not None and safe.instances < wanted
        return wanted if safe is None else min(wanted, safe.instances)

    def _setup(self, concurrency: int, policy: Policy) -> Setup:
        return replace(self.fixed, instances=max(1, policy.min), concurrency=concurrency, policy=policy)

    def _with(self, setup: Setup, **changes: Any) -> Setup:
        return self._setup(setup.concurrency, _policy_of(setup)._replace(**changes))

    def _billed(self, setup: Setup) -> float:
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
        demand = self.prepared.per_job_of(self.search.name)
        per_s = concurrency / max(demand.slot_s, 1e-9)
        return min(per_s, self.option.spec.cores / demand.cpu_s) if demand.cpu_s else per_s

    def _most_cpu(self, concurrency: int) -> float:
        """The share of its CPU that it then uses."""
        cpu_s = self.prepared.per_job_of(self.search.name).cpu_s
        return self._most_per_s(concurrency) * cpu_s / self.option.spec.size.cpus

    def _is_blind(self) -> bool:
        """Whether the scaler watches the CPU of jobs that use none."""
        return self.stated.watches == "cpu" and not self.prepared.per_job_of(self.search.name).cpu_s

    def _targets(self, concurrency: int) -> list[float]:
        """From the laziest that could meet the goal down to the most eager."""
        spec = self.option.spec
        demand = self.prepared.per_job_of(spec.name)
        per_s = self._most_per_s(concurrency)
        if self.stated.watches == "cpu":
            return sorted(
                {self._rounded(self._most_cpu(concurrency) * share) for share in CPU_TARGETS}, reverse=True
            )
        # A queue that stands at the target keeps each job for as long as one instance takes to run that many.
        scenario = self.prepared.scenario
        timed = [each for each in self.option.targets if each.is_time]
        limits_s = [each.limit for each in timed if set(classes_behind(scenario, each)) & set(spec.jobs)]
        target = per_s * min([*limits_s, max(LONGEST_STANDING_S, demand.slot_s)]) / 2
        running = concurrency * self.stated.counts_running
        targets = [running + round_down(max(1.0, target / TARGET_RATIO**step), 2) for step in range(4)]
        targets += [running * share for share in CPU_TARGETS[:3] if running]
        return sorted({self._rounded(each) for each in targets}, reverse=True)

    def _rounded(self, target: float) -> float:
        """Every scaler takes whole percentages, and whole jobs."""
        if self.stated.watches == "cpu":
            return min(1.0, max(LOWEST_CPU_TARGET, round(target, 2)))
        return max(1, int(target))
