"""The fleets of one instance size, a row for each instance count.

Arithmetic rules out most of a row. Of the rest, fleets that are merely too small form one stretch, which is
bisected. Past it feasibility is not monotone (too many slots are throttled), so the row is walked until it is
plainly too large.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from workerplan.models.demand import demand
from workerplan.planning.pacing import pace_changes
from workerplan.prediction import goals
from workerplan.prediction.prediction import TOO_FEW, Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import Effort
from workerplan.scenario import Fleet
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS

DEFAULT_MAX_INSTANCES = 50
OPEN_RANGE_HEADROOM = 1.5
PATIENCE = 4

Judge = Callable[[System, Fleet, Effort | None], Prediction]


@dataclass(frozen=True)
class Choice:
    """A fleet, and the range of concurrency around it that also meets the goal."""

    prediction: Prediction
    least: int
    most: int
    top: Literal["fails", "wasted", "open"]
    """What happens past `most`: the goal is missed, extra slots only wait, or nothing that the search saw."""
    below: Prediction | None
    above: Prediction | None

    @property
    def safe_slots(self) -> tuple[int, int]:
        return self.least * self.prediction.instances, self.most * self.prediction.instances


def first_true(low: int, high: int, test: Callable[[int], bool]) -> int:
    """The first number from `low` that passes a monotone test, or `high` + 1. Looks near `low` first."""
    failed, step = low - 1, 1
    while failed < high and not test(probe := min(high, failed + step)):
        failed, step = probe, step * 2
    if failed >= high:
        return high + 1
    while probe - failed > 1:
        middle = (failed + probe) // 2
        failed, probe = (failed, middle) if test(middle) else (middle, probe)
    return probe


def _last_before(low: int, high: int, test: Callable[[int], bool]) -> int:
    """The number before the first that passes a monotone test, or `high`. Looks at `high` first."""
    return first_true(low, high, test) - 1 if low <= high and test(high) else high


class Rows:
    """The fleets of one instance size."""

    def __init__(self, system: System, judge: Judge) -> None:
        self.system, self.scenario, self._judge = system, system.scenario, judge
        scenario, runtime = self.scenario, self.scenario.runtime
        self.jobs_per_s, self.min_slots, self.min_cores = _floors(system)
        widest = scenario.search.max_concurrency or runtime.max_concurrency
        self.max_concurrency = (
            first_true(1, widest, lambda c: goals.memory_used(scenario, c) > scenario.goal.max_memory) - 1
        )
        needed = max(self.min_slots / max(1, self.max_concurrency), self.min_cores / scenario.cores)
        wanted = scenario.search.max_instances or max(
            DEFAULT_MAX_INSTANCES, 3 * needed, scenario.search.min_instances
        )
        self.max_instances = (
            1 if runtime.pushed else int(min(wanted, goals.max_instances(scenario), MAX_INSTANCES))
        )
        self.paced = bool(pace_changes(system, Fleet(1, 1)))
        self._throttled: list[Fleet] = []
        self._loses_jobs = False
        self._rows_failed = 0
        self.hopeless: bool | None = None

    def instance_counts(self, least: int = 1) -> range:
        return range(max(least, self.scenario.search.min_instances), self.max_instances + 1)

    def cost(self, instances: int) -> tuple[bool, float]:
        """For sorting. A size with no price comes after every one that has, and goes by its cores."""
        size = self.scenario.size
        return not size.cost_per_month, round((size.cost_per_month or size.cpus) * instances, 6)

    def covers(self, other: "Rows") -> bool:
        """Whether this size can do all that another can."""
        enough_cores = self.scenario.cores >= other.scenario.cores or not self.system.per_job.cpu_s
        return (
            enough_cores
            and self.max_concurrency >= other.max_concurrency
            and self.max_instances >= other.max_instances
        )

    def at(self, instances: int, concurrency: int, effort: Effort | None = None) -> Prediction:
        return self._judge(self.system, Fleet(instances, concurrency), effort)

    def span(self, instances: int) -> tuple[int, int]:
        """The concurrencies that arithmetic does not rule out."""
        if not self.scenario.runtime.pushed and instances * self.scenario.cores < self.min_cores:
            return 1, 0

        def breaks_rule(concurrency: int) -> bool:
            return bool(
                goals.broken_rules(self.scenario, Fleet(instances, concurrency), self.system.per_job.slot_s)
            )

        least = max(1, math.ceil(self.min_slots / instances - 1e-9))
        most = min(self.max_concurrency, self.scenario.search.max_slots // instances)
        return least, _last_before(least, most, breaks_rule)

    def _only_too_few(self, instances: int, concurrency: int) -> bool:
        """Too slow, with no sign that more slots would be what slows it."""
        found = self.at(instances, concurrency)
        retrograde = any(d.coherency for d in self.scenario.downstream.values()) and concurrency > 1
        if (
            not found.misses
            or found.mean("throttled_share")
            or any(m.cause not in TOO_FEW for m in found.misses)
        ):
            return False
        return not retrograde or _pace_of(found) >= _pace_of(self.at(instances, concurrency - 1))

    def first_good(self, instances: int) -> int | None:
        """The lowest concurrency that meets the goal with this many instances."""
        if self._rows_failed >= PATIENCE and self.hopeless is None:
            self.hopeless = self._nothing_from(instances)
        return None if self.hopeless else self._walk(instances)

    @cached_property
    def has_nothing(self) -> bool:
        """Whether no fleet of this size meets the goal at any instance count."""
        return not any(map(self.first_good, self.instance_counts()))

    def _walk(self, instances: int, start: int = 1) -> int | None:
        least, most = self.span(instances)
        least = max(least, start)
        most = int(min(most, (self._too_many_slots(instances) - 1) / instances))
        most = min(most, max(least, math.ceil(self.system.work.jobs / instances)))
        if least > most:
            return None
        if self._rows_failed and not self._throttled and self._only_too_few(instances, most):
            least = most
        concurrency = first_true(least, most, lambda c: not self._only_too_few(instances, c))
        too_many: list[Prediction] = []
        walked = 0
        while concurrency <= most and len(too_many) < 2:
            found = self.at(instances, concurrency)
            if found.meets_goal:
                return concurrency
            too_many = [*too_many, found] if any(m.cause not in TOO_FEW for m in found.misses) else []
            walked += 1
            concurrency += 1 if walked < 4 else math.ceil(concurrency * walked / 40)
        self._rows_failed += 1
        for found in too_many:
            throttled = found.metrics["throttled_share"]
            at_rest = {miss.cause for miss in found.misses if miss.drill is None}
            if throttled and throttled.low > 0 and at_rest & {"throttled", "failed"} and not self.paced:
                self._throttled.append(found.fleet)
            self._loses_jobs |= any(miss.cause == "lost" for miss in found.misses)
        return None

    def _too_many_slots(self, instances: int) -> float:
        """Slots that were throttled on fewer instances will be on these too."""
        return min((f.slots + 1 for f in self._throttled if f.instances <= instances), default=math.inf)

    def _nothing_from(self, instances: int) -> bool:
        """After several failed rows, look at ever wider ones before walking all that remain."""
        narrow = self._too_many_slots(instances) < 1.5 * self.min_slots + 3
        if narrow and not self._loses_jobs:
            return False  # only a few totals can work, so few rows have anything to try
        last = int(min(self.max_instances, self._too_many_slots(instances) - 1))
        thinnest = max(1, min(last, math.ceil(self.min_slots * 1.05)))
        probes = {min(last, math.ceil(instances * 1.5**power)) for power in range(24)} | {thinnest}
        return not any(self._walk(probe) for probe in sorted(probes) if probe >= instances)

    def _useful(self, instances: int, least: int) -> float:
        """The concurrency past which slots can only wait for something else, if there is one."""
        shared = next((c for c in self.system.binding(Fleet(instances, least)) if c.kind != "slots"), None)
        if shared is None or (shared.limit and shared.limit.excess == "reject" and not self.paced):
            return math.inf
        filling = shared.jobs_per_s * self.system.per_job.slot_s / instances + 1e-9
        # Bursts and pacing have a use for slots beyond those that fill the ceiling on average.
        if least > filling or self.system.sustained or self.paced:
            return max(filling, math.ceil(least * OPEN_RANGE_HEADROOM))
        return filling

    def choose(self, instances: int, effort: Effort) -> Choice | None:
        """The row's best fleet. One on the very edge may fail at full effort, and the walk then goes on."""
        least = self.first_good(instances)
        while least and not (choice := self._around(instances, least, effort)):
            least = self._walk(instances, least + 1)
        return choice if least else None

    def _around(self, instances: int, least: int, effort: Effort) -> Choice | None:
        """The fleet with most margin on both sides, given the row's lowest good concurrency."""
        limit, useful = self.span(instances)[1], self._useful(instances, least)
        end = int(min(limit, useful))
        # Fleets near the lower edge are close calls, and slow to judge. A good one at the far end spares them.
        most = _last_before(least + 1, end, lambda c: not self.at(instances, c).meets_goal)
        top: Literal["fails", "wasted", "open"] = (
            "fails" if most < end else "wasted" if end < limit else "open"
        )
        above = (
            self.at(instances, most + 1, "quick" if most == end else None)
            if most < MAX_SLOTS // instances
            else None
        )
        if above and most == end and above.misses:
            top = "fails"
        middle = math.sqrt(least * most)
        if most == limit:
            middle = min(middle, least * OPEN_RANGE_HEADROOM)
        nearest = sorted(
            {math.floor(middle), math.ceil(middle)}, key=lambda c: tightest(self.at(instances, c))
        )
        for concurrency in dict.fromkeys([*nearest, least]):
            found = self.at(instances, concurrency, effort)
            if found.meets_goal:
                below = self.at(instances, least - 1) if least > 1 else None
                return Choice(found, least, most, top, below, above)
        return None


def tightest(found: Prediction) -> float:
    """How near the fleet is to its nearer edge: a goal on one side, a downstream's limit on the other."""
    return max([found.strain, *(used for name, used in found.utilisation.items() if ".limits." in name)])


def _pace_of(found: Prediction) -> float:
    return found.fleet.slots / (found.mean("slot_s_per_job") or math.inf)


def _floors(system: System) -> tuple[float, float, float]:
    """The jobs per second that the goal needs, and the slots and cores below which no fleet can give them."""
    scenario, work, per_job = system.scenario, system.work, system.per_job
    steady = work.arriving_per_s if system.sustained else 0.0
    needs = [(steady / (goals.max_busy(scenario) or 1.0), steady, per_job)]
    for target in goals.targets(scenario):
        if target.metric == "drain_s":
            share = 1.0 if target.job is None else scenario.shares[target.job]
            own = per_job if target.job is None else demand(scenario, shares={target.job: 1.0})
            needs.append((work.backlog * share / target.limit, work.backlog * share / target.limit, own))
    # Faults end attempts early, and a small backlog may be lucky.
    faulty = any(d.error_rate or d.timeout or d.outages for d in scenario.downstream.values())
    slack = 0.5 if faulty else 1.0 if work.jobs > 1000 else 0.9
    # A fleet below the arriving load is called unstable whatever the luck, so that floor has no slack.
    return (
        max(for_slots for for_slots, _, _ in needs),
        max(steady * per_job.slot_s, *(slack * for_slots * each.slot_s for for_slots, _, each in needs)),
        max(steady * per_job.cpu_s, *(slack * for_cpu * each.cpu_s for _, for_cpu, each in needs)),
    )
