"""Running replications: to the end, on every core, and stoppable at any moment.

A replication gives one set of outcomes for each case: the scenario as it is, and then each drill. A drill branches
from the state of the run at its moment, so the time before that is simulated only once.
"""

import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from workerplan.models.native.loading import machine_code
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.engine import loop
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.models.sim.world import World
from workerplan.scenario import FleetLike, Scenario

STEPS_BETWEEN_CHECKS = 500_000
STEPS_ALLOWED = 5_000_000
STEPS_ALLOWED_PER_STEP = 100
"""A run that takes this many times the steps that its jobs explain is retrying without end."""
BYTES_READ_AT_ONCE = 8 * 2**20
MOST_TASKS = 32
REPORT_EVERY_S = 0.1
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Ending = Literal["finished", "given up", "stuck", "at a branch"]
IsHopeless = Callable[[World], bool] | None


class Order(NamedTuple):
    """Replications to make. Each depends only on the seed and its number, wherever it runs."""

    readers: Sequence[Reader]
    """One for each case of one layout."""
    seed: int
    numbers: Sequence[int]
    is_hopeless: IsHopeless = None
    """A long run is given up once this says so."""


@dataclass
class _Task:
    """What a thread and its caller tell one another."""

    cancelled: threading.Event = field(default_factory=threading.Event)
    steps: int = 0


def _run_on(world: World, task: _Task, is_hopeless: IsHopeless) -> Ending:
    run = machine_code().simulate
    record = world.record[0]
    layout = world.layout
    while True:
        before = int(record["handled"])
        status = run(world.record, STEPS_BETWEEN_CHECKS)
        task.steps += int(record["handled"]) - before
        if status == loop.FINISHED:
            return "finished"
        if status == loop.AT_BRANCH:
            return "at a branch"
        if is_hopeless and is_hopeless(world):
            return "given up"
        explained = STEPS_ALLOWED_PER_STEP * layout.most_steps_per_job * record["created"]
        is_endless = record["handled"] > STEPS_ALLOWED + layout.timer_steps + explained
        if status == loop.STUCK or is_endless or task.cancelled.is_set():
            return "stuck"


def run_to_end(world: World, task: _Task | None = None, is_hopeless: IsHopeless = None) -> Ending:
    """Run a replication without any further branch, and close its books."""
    world.record["pauses_at"] = math.inf
    ending = _run_on(world, task or _Task(), is_hopeless)
    machine_code().simulate(world.record, -1)
    return ending


def _run_cases(world: World, order: Order, task: _Task, results: np.ndarray) -> list[Ending]:
    """Fill in a row of `results` for each case. One whose moment never comes has those of the run without a drill."""
    endings: dict[int, Ending] = {}
    ending: Ending = "at a branch"
    for reader in sorted(order.readers[1:], key=lambda each: world.layout.drill_at(each.drill)):
        world.record["pauses_at"] = world.layout.drill_at(reader.drill)
        if (ending := _run_on(world, task, order.is_hopeless)) != "at a branch":
            break
        steps_before = int(world.record["handled"][0])
        with world.branched():
            world.record["drill"] = reader.drill
            if reader.horizon.endless:
                world.record[["end_s", "measured_until", "cools_at"]] = reader.horizon.end_s
            endings[reader.drill] = run_to_end(world, task, order.is_hopeless)
            world.record["handled"] -= steps_before
            results[reader.drill] = world.results
    if ending == "at a branch":
        ending = run_to_end(world, task, order.is_hopeless)
    else:
        machine_code().simulate(world.record, -1)
    for drill in range(len(order.readers)):
        if drill not in endings:
            endings[drill] = ending
            results[drill] = world.results
            world.record["handled"] = 0
    return [endings[drill] for drill in range(len(order.readers))]


def _replicate(order: Order, task: _Task | None = None) -> list[Outcomes]:
    task = task or _Task()
    world = World(order.readers[0].layout)
    size = max(1, BYTES_READ_AT_ONCE // (len(world.results) * len(order.readers)))
    read: list[Outcomes] = []
    for start in range(0, len(order.numbers), size):
        numbers = order.numbers[start : start + size]
        results = np.empty((len(order.readers), len(numbers), len(world.results)), np.uint8)
        endings = []
        for row, number in enumerate(numbers):
            if task.cancelled.is_set():
                return []
            world.reset(order.seed, number)
            endings.append(_run_cases(world, order, task, results[:, row]))
        more = [
            reader.read(world.tables_of(rows), ending != "stuck", ending == "given up")
            for reader, rows, ending in zip(order.readers, results, np.array(endings).T, strict=True)
        ]
        read = [Outcomes.joined(list(pair)) for pair in zip(read, more, strict=True)] if read else more
    return read


@cache
def _threads() -> ThreadPoolExecutor:
    """They are kept, since a new thread often begins on its parent's core, and most calls last only milliseconds."""
    return ThreadPoolExecutor(CORES, thread_name_prefix="workerplan")


if hasattr(os, "register_at_fork"):  # a child process has none of its parent's threads
    os.register_at_fork(after_in_child=_threads.cache_clear)


def _split(replications: Sequence[int], count: int) -> list[Sequence[int]]:
    size = math.ceil(len(replications) / count)
    return [replications[start : start + size] for start in range(0, len(replications), size)]


def replicate(
    orders: Sequence[Order], executor: Executor | None = None, report: Callable[[int], None] | None = None
) -> list[list[Outcomes]]:
    """The outcomes of each case of each order. `report` hears of the steps so far, and stops the work if it raises."""
    machine_code()
    tasks: list[_Task] = []
    futures: list[list[Future[list[Outcomes]]]] = [[] for _ in orders]
    try:
        for order, own in zip(orders, futures, strict=True):
            for numbers in _split(order.numbers, MOST_TASKS if executor else CORES):
                part = order._replace(numbers=numbers)
                tasks.append(_Task())
                own.append(
                    executor.submit(_replicate, part)
                    if executor
                    else _threads().submit(_replicate, part, tasks[-1])
                )
        while wait([future for own in futures for future in own], REPORT_EVERY_S).not_done:
            if report:
                report(sum(task.steps for task in tasks))
        by_order = [zip(*(future.result() for future in own), strict=True) for own in futures]
        return [[Outcomes.joined(list(parts)) for parts in cases] for cases in by_order]
    finally:
        for task in tasks:
            task.cancelled.set()
        for own in futures:
            for future in own:
                future.cancel()


def simulate(
    scenario: Scenario,
    fleet: FleetLike,
    seed: int = 0,
    replications: Sequence[int] = (0,),
    executor: Executor | None = None,
) -> Outcomes:
    """Simulate every job of a deployment."""
    reader = Reader(Layout(PreparedScenario(scenario), scenario.deployment(fleet)))
    return replicate([Order([reader], seed, replications)], executor)[0][0]
