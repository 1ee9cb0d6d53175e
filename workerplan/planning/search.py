"""The search for the cheapest fleet that meets the goal: sizes and instance counts, in order of cost."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from workerplan.planning.pacing import pace_changes
from workerplan.planning.rows import Choice, Rows, tightest
from workerplan.prediction.prediction import TOO_FEW, Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import Effort, Method, Trial
from workerplan.scenario import Fleet, Scenario
from workerplan.scenario.deployment import MAX_SLOTS


def sized(scenario: Scenario) -> list[Scenario]:
    """The scenario at each instance size that the plan may choose."""
    stated = {"size", "cpus", "memory", "cost_per_month"} & scenario.worker.model_fields_set
    if stated or not scenario.host.sizes or scenario.runtime.pushed:
        return [scenario]
    return [scenario.but(worker=scenario.worker.but(size=size.name)) for size in scenario.host.sizes]


class Search:
    def __init__(self, system: System, method: Method, headroom: float = 1.0) -> None:
        self.method, self.headroom = method, headroom
        self.trials: dict[tuple[str, Fleet], Trial] = {}
        self.considered: dict[tuple[str, Fleet], Prediction] = {}
        self._efforts: dict[tuple[str, Fleet], set[str]] = {}
        self.sizes: list[Rows] = []
        every = [Rows(replace(system, scenario=scenario), self.judge) for scenario in sized(system.scenario)]
        for rows in sorted(every, key=lambda rows: rows.cost(1)):
            if not any(cheaper.covers(rows) for cheaper in self.sizes):
                self.sizes.append(rows)

    def judge(self, system: System, fleet: Fleet, effort: Effort | None = None) -> Prediction:
        """A fleet's prediction, at the pace that suits it. Replications are kept, and added to on need."""
        effort = effort or ("quick" if self.method.effort == "quick" else "search")
        key = (system.scenario.size.name, fleet)
        if key not in self.trials:
            if changes := pace_changes(system, fleet, self.headroom):
                system = replace(system, scenario=system.scenario.set(changes))
            self.trials[key] = Trial(system, fleet, self.method)
        if effort not in self._efforts.setdefault(key, set()):
            self._efforts[key].add(effort)
            self.considered[key] = self.trials[key].run(effort)
        return self.considered[key]

    def _by_cost(self, min_instances: int) -> Iterator[list[tuple[Rows, int]]]:
        options = [(rows, count) for rows in self.sizes for count in rows.instance_counts(min_instances)]
        options.sort(key=lambda option: option[0].cost(option[1]))
        for _, equals in groupby(options, key=lambda option: option[0].cost(option[1])):
            yield [(rows, instances) for rows, instances in equals if not self._ruled_out(rows)]

    def _ruled_out(self, rows: Rows) -> bool:
        """Once one size has proved hopeless, the largest is tried next, and answers for those in between."""
        largest = self.sizes[-1]
        return any(size.hopeless for size in self.sizes) and largest.covers(rows) and largest.has_nothing

    def any_good(self) -> Prediction | None:
        """A cheapest fleet that meets the goal, without its margins."""
        for equals in self._by_cost(1):
            for rows, instances in equals:
                if least := rows.first_good(instances):
                    return rows.at(instances, least)
        return None

    def cheapest(self, min_instances: int = 1) -> Choice | None:
        for equals in self._by_cost(min_instances):
            choices = [choice for rows, count in equals if (choice := rows.choose(count, self.method.effort))]
            if choices:
                return max(
                    choices, key=lambda choice: (choice.most / choice.least, -tightest(choice.prediction))
                )
        return None

    def closest(self) -> Prediction:
        """The fleet that came nearest to the goal. Losing jobs counts as furthest."""
        if not self.considered:
            rows = self.sizes[-1]
            fastest = min([rows.jobs_per_s, *(0.9 * c.jobs_per_s for c in rows.system.binding())])
            slots = max(1, math.floor(fastest * rows.system.per_job.slot_s))
            cores = math.ceil(fastest * rows.system.per_job.cpu_s / rows.scenario.cores)
            instances = max(
                1, min(rows.max_instances, max(cores, math.ceil(slots / max(1, rows.max_concurrency))))
            )
            rows.at(instances, max(1, min(rows.max_concurrency, slots // instances, MAX_SLOTS // instances)))

        def distance(found: Prediction) -> tuple[float, ...]:
            causes = [miss.cause for miss in found.misses if miss.drill is None]
            harms = any(cause not in TOO_FEW for cause in causes)
            return (
                bool(causes),
                harms,
                not found.stable,
                round(min(found.strain, 1e3), 2) if causes else 0,
                found.cost,
            )

        return min(self.considered.values(), key=distance)
