"""What a deployment really does in the model: every job simulated, for twice the horizon, on other seeds.

It uses the engine, its windows and the moments of the drills, and nothing of how the planner decides: no fluid model,
no parts, no branches, no sequential test, no estimates of rare failures and no search. Only the rules that need no
simulation, such as memory, are shared.
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from workerplan.models.horizon import horizon_for
from workerplan.models.intervals import Z95
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader, quantile_of
from workerplan.models.sim.running import Order, replicate
from workerplan.models.workload import common_period_s
from workerplan.planning.search.pacing import pace_changes
from workerplan.prediction.drills import drills
from workerplan.prediction.goals import targets
from workerplan.prediction.judging import model_error
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.rules import broken_rules
from workerplan.prediction.worst_window import Readings, timed
from workerplan.scenario import Autoscale, Deployment, Fleet, Scenario

SEED = 20_270
STEPS = 60e6
FEWEST = 4
MOST = 400
STEPS_TO_BE_SURE = 150e6
"""Of the many fleets on a grid, some pass a few runs by luck. So one that beats the plan is run again at this cost."""
HOPELESS = 1.5
CONCURRENCY_RATIO = 1.2
DEFAULT_MOST_INSTANCES = 50
WORTH_SAVING = 0.05
MIN_SHARES = (0, 0.4, 0.7, 1)
"""Of the mean count that a policy has to beat."""
MAX_MULTIPLES = (1, 1.15, 1.4, 2)
"""Of the fixed fleet."""
QUEUE_TARGETS = (0.25, 0.75, 2, 6, 20)
"""Jobs for each slot."""
CPU_TARGETS = (0.4, 0.6, 0.75, 0.9)
"""Of the CPU that a full instance uses."""


def _ratios(reader: Reader, outcomes: Outcomes, allowance: bool) -> Iterator[float]:
    """Each goal's figure in the worst of twenty runs, over its limit. A thin window's is that of all the runs."""
    if not outcomes.finished.all() or outcomes.cut_short.mean() > 0.05:
        yield math.inf
    for target in targets(reader.layout.prepared.scenario):
        readings = Readings(target, reader, outcomes, model_error(reader, outcomes) if allowance else None)
        sample = readings.sample()
        if target.limit == 0:
            yield float(sample.missed.mean(axis=0).max()) / 0.05
            continue
        # A run's drain time is that of its slowest batch, so a stretched run counts as that many runs.
        ratios = np.quantile(
            sample.ratios, 0.95 ** (_stretch(reader) if target.metric == "drain_s" else 1), axis=0
        )
        by_chance = Z95 * sample.ratios.std(axis=0) / np.sqrt(sample.pooled) * allowance
        ratios = np.where(sample.pooled > 1, sample.ratios.mean(axis=0) + by_chance, ratios)
        if readings.is_counted.any() and not allowance:
            pooled = quantile_of(outcomes.pooled_times[target].astype(float)) / target.limit
            ratios = np.where(readings.is_counted, np.nan_to_num(pooled), ratios)
        yield float(ratios.max())


def _stretch(reader: Reader) -> float:
    prepared = reader.layout.prepared
    repeats = any(batch.every for batch in prepared.scenario.work.batches)
    return reader.horizon.end_s / horizon_for(prepared, reader.layout.deployment).end_s if repeats else 1.0


def _reader(prepared: PreparedScenario, deployment: Deployment) -> Reader:
    scenario = prepared.scenario
    periods_s = prepared.work.periods_s
    is_uneven = any(common_period_s(periods_s) % period_s for period_s in periods_s)
    cycles = 12 * max(periods_s) / horizon_for(prepared, deployment).end_s if is_uneven else 0
    horizon = horizon_for(prepared, deployment, stretch=max(2, math.ceil(cycles)))
    times = {
        each: timed(prepared, each, True)
        for each in targets(scenario)
        if each.is_time and each.metric != "drain_s"
    }
    return Reader(Layout(prepared, deployment, horizon), times)


def _runs(reader: Reader, numbers: range) -> Outcomes:
    return replicate([Order([reader], SEED, numbers)])[0][0]


def strain(
    scenario: Scenario, deployment: Deployment, allowance: bool = False, steps: float = STEPS
) -> float:
    """The largest ratio of a figure to its goal, through every drill. The goal is met up to 1."""
    prepared = PreparedScenario(scenario)
    if broken_rules(prepared, deployment, {}):
        return math.inf
    cases = []
    for events in [(), *drills(prepared, deployment).values()]:
        reader = _reader(prepared.with_settings(scenario.but(event=(*scenario.event, *events))), deployment)
        first = _runs(reader, range(2))
        # Most of the fleets that are cheaper than a pick are nowhere near, and two runs show it.
        if allowance and max(_ratios(reader, first, allowance=False)) > HOPELESS:
            return math.inf
        cases.append((reader, first))
    worst = 0.0
    for reader, first in cases:
        count = int(
            np.clip(steps / len(cases) / (first.steps[0] + 100 * reader.horizon.bins + 10_000), FEWEST, MOST)
        )
        outcomes = first
        for stop in dict.fromkeys((FEWEST, count)):
            outcomes = Outcomes.joined([outcomes, _runs(reader, range(len(outcomes), stop))])
            if allowance and max(_ratios(reader, outcomes, allowance=False)) > 1:
                return math.inf
        worst = max(worst, *_ratios(reader, outcomes, allowance))
    return worst


def _paced(scenario: Scenario, deployment: Deployment) -> Scenario:
    return scenario.set(pace_changes(PreparedScenario(scenario), deployment))


def _works(scenario: Scenario, deployment: Deployment) -> bool:
    paced = _paced(scenario, deployment)
    return all(strain(paced, deployment, True, steps) <= 1 for steps in (STEPS / 6, STEPS_TO_BE_SURE))


def _sized(scenario: Scenario, name: str) -> list[Scenario]:
    fleet = scenario.fleets[name]
    return [scenario.set({fleet.key("worker.size"): size.name}) for size in fleet.host.sizes] or [scenario]


def _concurrencies(scenario: Scenario, name: str, instances: int) -> list[int]:
    """A grid from the most that fits down to the mean load."""
    prepared = PreparedScenario(scenario)
    fleet = prepared.fleets[name]
    searched = scenario.search.max_concurrency or fleet.runtime.max_concurrency
    most = min(searched, fleet.concurrency_that_fits(scenario.goal.max_memory))
    own = prepared.slot_s * prepared.fleet_mask(name)
    load = float(prepared.work.rates @ own)
    if deadline_s := scenario.goal.drain_within:
        load = max([load, *(float(burst.jobs @ own) / deadline_s for burst in prepared.work.bursts)])
    steps = math.floor(math.log(max(most, 1) * instances / max(load, 1), CONCURRENCY_RATIO)) + 1
    return sorted({math.ceil(most / CONCURRENCY_RATIO**step) for step in range(steps)} - {0})


def much_cheaper(pick: Prediction) -> str | None:
    """A deployment that meets the goal for more than 5%, and more than one instance, less than a fixed pick."""
    for name, chosen in pick.fleets.items():
        price = chosen.spec.size.cost_per_month
        saving = max(price or 1.0, WORTH_SAVING * pick.cost)
        for sized in _sized(pick.scenario, name):
            other_price = sized.fleets[name].size.cost_per_month
            if (other_price is None) != (price is None) or (
                price is None and sized.fleets[name].size != chosen.spec.size
            ):
                continue
            most = math.ceil((chosen.instances * (price or 1.0) - saving) / (other_price or 1.0) - 1e-9) - 1
            for instances in sorted({most, most - 1, most // 2}):
                for concurrency in _concurrencies(sized, name, instances) if instances > 0 else ():
                    deployment = pick.deployment.but(name, Fleet(instances, concurrency))
                    if _works(sized, deployment):
                        return f"{deployment} {sized.changes}"
    return None


def cheaper_policy(stated: Scenario, pick: Prediction, fixed: Prediction) -> str | None:
    """A safe policy that meets the goal for more than 5%, and more than one instance, less than the pick's."""
    for name, chosen in pick.fleets.items():
        autoscale = stated.fleets[name].worker.autoscale
        if autoscale is None:
            continue
        saving = max(1.0, WORTH_SAVING * pick.cost / (chosen.spec.size.cost_per_month or 1.0))
        billed = _billed(PreparedScenario(pick.scenario), pick.deployment, name)
        to_beat = billed - saving
        for concurrency, values in _policies(pick, name, autoscale, fixed.deployment[name], to_beat):
            deployment = pick.deployment.but(name, Fleet(max(1, values["min"]), concurrency))
            scenario = _paced(pick.scenario.set({chosen.spec.key("worker.autoscale"): values}), deployment)
            prepared = PreparedScenario(scenario)
            if broken_rules(prepared, deployment, {}) or not _is_promising(
                prepared, deployment, name, to_beat
            ):
                continue
            other = _billed(prepared, deployment, name)
            if other < to_beat and _works(scenario, deployment):
                return f"{deployment} {values}, on {other:.1f} instances against {billed:.1f},"
    return None


def _billed(prepared: PreparedScenario, deployment: Deployment, name: str) -> float:
    outcomes = _runs(_reader(prepared, deployment), range(FEWEST))
    return float(outcomes.fleets[name]["instances_billed"].mean())


def _is_promising(prepared: PreparedScenario, deployment: Deployment, name: str, to_beat: float) -> bool:
    """Whether one run is both cheap enough and within the goal. Most of a grid is not."""
    reader = _reader(prepared, deployment)
    first = _runs(reader, range(1))
    is_cheaper = first.fleets[name]["instances_billed"][0] < to_beat
    return bool(is_cheaper) and max(_ratios(reader, first, allowance=False)) <= 1


def _policies(
    pick: Prediction, name: str, autoscale: Autoscale, fixed: Fleet, to_beat: float
) -> Iterator[tuple[int, dict[str, Any]]]:
    """A grid of concurrencies, each with the tables of its scaler."""
    floor = min(1, autoscale.min)
    if to_beat <= floor:
        return
    highest = max(_concurrencies(pick.scenario, name, fixed.instances), default=fixed.concurrency)
    concurrencies = {highest, fixed.concurrency, pick.deployment[name].concurrency}
    minimums = {max(floor, int(share * to_beat)) for share in MIN_SHARES}
    maximums = {math.ceil(multiple * fixed.instances) for multiple in MAX_MULTIPLES}
    if autoscale.max and autoscale.max >= fixed.instances:  # a stated max that is high enough is a budget
        maximums = {min(most, autoscale.max) for most in maximums}
    table = autoscale.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    for concurrency in sorted(concurrencies, reverse=True):
        aims = _aims(pick.scenario, name, autoscale, concurrency)
        for least, most, target in product(sorted(minimums), sorted(maximums), aims):
            if least <= most:
                yield concurrency, table | {"min": least, "max": most, "target": target}


def _aims(scenario: Scenario, name: str, autoscale: Autoscale, concurrency: int) -> list[float]:
    if autoscale.watches == "queue":
        return sorted({max(1, round(each * concurrency)) for each in QUEUE_TARGETS})
    fleet = scenario.fleets[name]
    demand = PreparedScenario(scenario).per_job_of(name)
    full = min(fleet.cores, concurrency * demand.cpu_s / demand.slot_s) / fleet.size.cpus
    return sorted({max(0.01, round(each * full, 2)) for each in CPU_TARGETS})


def any_fleet(closest: Prediction) -> str | None:
    """A deployment that meets the goal, from a grid over one fleet at a time on its largest size."""
    for name in closest.fleets:
        sized = _sized(closest.scenario, name)[-1]
        counts = {1, 2, 3, 4, 8, 16, DEFAULT_MOST_INSTANCES, closest.deployment[name].instances}
        for instances in sorted(counts):
            for concurrency in _concurrencies(sized, name, instances)[:8]:
                deployment = closest.deployment.but(name, Fleet(instances, concurrency))
                if _works(sized, deployment):
                    return f"{deployment} {sized.changes}"
    return None
