"""Choosing an autoscaler's `min`, `max` and target, starting from the fixed fleet that meets the goal."""

import math
from dataclasses import replace

from workerplan.planning.bisection import first_true
from workerplan.planning.candidates import Policy, Setup, deployment_of
from workerplan.planning.fleet_search import COMFORTABLE_MEMORY, FleetSearch, SafeRange
from workerplan.planning.rounding import round_down
from workerplan.prediction.goals import classes_behind
from workerplan.prediction.safe_max import highest_safe_max

SPARE_MAX = 2
"""Unless the scenario states a `max`, a scaler may go to this many times the fixed fleet, where that is safe."""
WORTH_A_LOWER_MAX = 0.05
"""Room to grow is given up only to save more than this share of the cost."""
TARGET_RATIO = 4
LONGEST_STANDING_S = 600.0
"""However late the deadline, a longer queue than this saves next to nothing more."""
CPU_TARGETS = (0.85, 0.7, 0.5, 0.3)
"""As shares of the most CPU that an instance can use with all its slots busy."""


class PolicySearch:
    """For one fleet. A lower target reacts sooner and costs more, and so does a higher `min`."""

    def __init__(self, search: FleetSearch, fixed: Setup, safe: SafeRange | None) -> None:
        self.search = search
        self.fixed = fixed
        self.safe = safe
        self.option = search.size_of(fixed)
        self.prepared = search.candidates.prepared
        autoscale = self.prepared.fleets[search.name].worker.autoscale
        assert autoscale
        self.stated = autoscale
        bounds = self.prepared.scenario.search
        self.floor = bounds.min_instances
        if autoscale.min == 0 and "min_instances" not in bounds.model_fields_set:
            self.floor = 0

    def cheapest(self) -> Setup | None:
        """The cheapest policy that meets the goal. None if no `max` is both high enough and safe."""
        for concurrency in self._concurrencies():
            most = self._max(concurrency)
            if most >= self.fixed.instances and (best := self._best_at(concurrency, most)):
                return self._steadier(best)
        return None

    def _steadier(self, best: Setup) -> Setup:
        """A low `min` can cost more than a high one, since the scaler overshoots each time that it catches up."""
        first = best.policy
        assert first
        needed = self.fixed.instances
        least = min(needed, math.floor(self._billed(best)))
        higher = self._setup(best.concurrency, first._replace(min=max(least, first.min)))
        if self._billed(higher) < self._billed(best) and self._works(higher):
            best = higher
        pinned = self._setup(best.concurrency, first._replace(min=needed, max=needed))
        if self._billed(best) > (1 + WORTH_A_LOWER_MAX) * needed and self._works(pinned):
            return pinned
        return best

    def _concurrencies(self) -> list[int]:
        """The highest first: the more that an instance can do, the fewer are needed off the peak."""
        if self.safe is None:
            return [self.fixed.concurrency]
        comfortable = self.option.spec.concurrency_that_fits(COMFORTABLE_MEMORY)
        highest = max(self.fixed.concurrency, min(self.safe.most, comfortable))
        if self.fixed.instances == 1:
            highest = self.fixed.concurrency
        return list(dict.fromkeys([highest, self.fixed.concurrency, self.safe.least]))

    def _max(self, concurrency: int) -> int:
        needed = self.fixed.instances
        wanted = SPARE_MAX * needed
        if self.stated.max and self.stated.max >= needed:
            wanted = self.stated.max
        wanted = min(wanted, self.option.max_instances)
        setup = self._setup(concurrency, Policy(min(self.floor, wanted), wanted, self.stated.aim))
        evaluation = self.search.evaluation(setup)
        deployment = deployment_of({**self.search.setups, self.search.name: setup})
        safe = highest_safe_max(evaluation.prepared, deployment, self.search.name)
        return wanted if safe is None else min(wanted, safe.instances)

    def _setup(self, concurrency: int, policy: Policy) -> Setup:
        return replace(self.fixed, instances=max(1, policy.min), concurrency=concurrency, policy=policy)

    def _billed(self, setup: Setup) -> float:
        outcomes = self.search.evaluation(setup).case().outcomes
        return float(outcomes.fleets[self.search.name]["instances_billed"].mean())

    def _saves_enough(self, dearer: Setup, cheaper: Setup) -> bool:
        whole = float(self.search.evaluation(dearer).case().outcomes.metrics["instances_billed"].mean())
        return self._billed(dearer) - self._billed(cheaper) > WORTH_A_LOWER_MAX * whole

    def _works(self, setup: Setup) -> bool:
        return not self.search.objections(setup)

    def _best_at(self, concurrency: int, most: int) -> Setup | None:
        needed = self.fixed.instances
        best = self._best_up_to(concurrency, most)
        if most > needed:
            lower = (
                self._setup(concurrency, best.policy._replace(max=needed)) if best and best.policy else None
            )
            if lower is None:
                return self._best_up_to(concurrency, needed)
            if best and self._saves_enough(best, lower) and self._works(lower):
                return lower
        return best

    def _best_up_to(self, concurrency: int, most: int) -> Setup | None:
        best = None
        best_billed = math.inf
        targets = self._targets(concurrency)
        for target in targets:

            def works(least: int, target: float = target, dearest: float = best_billed) -> bool:
                setup = self._setup(concurrency, Policy(least, most, target))
                return self._billed(setup) >= dearest or self._works(setup)

            highest = int(min(self.fixed.instances, best_billed - 1e-9))
            least = first_true(self.floor, highest, self.floor, works, max(1, self.fixed.instances // 2))
            if least > highest:
                continue
            setup = self._setup(concurrency, Policy(least, most, target))
            if self._billed(setup) < best_billed:
                best = setup
                best_billed = self._billed(setup)
            # A lower target could only cost more, unless it allows a lower `min`.
            if least == self.floor or not self._works(
                self._setup(concurrency, Policy(least - 1, most, targets[-1]))
            ):
                break
        return best

    def _targets(self, concurrency: int) -> list[float]:
        """From the laziest that could meet the goal down to the most eager."""
        spec = self.option.spec
        demand = self.prepared.per_job_of(spec.name)
        per_s = concurrency / max(demand.slot_s, 1e-9)
        if demand.cpu_s:
            per_s = min(per_s, spec.cores / demand.cpu_s)
        if self.stated.watches == "cpu":
            fullest = per_s * demand.cpu_s / spec.size.cpus
            return sorted({max(0.01, round(fullest * share, 2)) for share in CPU_TARGETS}, reverse=True)
        # A queue that stands at the target keeps each job for as long as one instance takes to run that many.
        scenario = self.prepared.scenario
        timed = [each for each in self.option.targets if each.is_time]
        limits_s = [each.limit for each in timed if set(classes_behind(scenario, each)) & set(spec.jobs)]
        target = per_s * min([*limits_s, LONGEST_STANDING_S]) / 2
        running = concurrency * self.stated.counts_running
        targets = [running + round_down(max(1.0, target / TARGET_RATIO**step), 2) for step in range(4)]
        targets += [running * share for share in CPU_TARGETS[:3] if running]
        return sorted({max(1, int(each)) for each in targets}, reverse=True)
