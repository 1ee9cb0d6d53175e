"""Running replications: to the end, on every core, and stoppable at any moment."""

import logging
import math
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache
from typing import Any, Literal

import numpy as np
from numba.core import event

from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.engine import loop, state
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.parts import Tables, add_part
from workerplan.models.sim.reading import Reader
from workerplan.models.sim.world import World
from workerplan.scenario import FleetLike, Scenario

STEPS_BETWEEN_CHECKS = 500_000
STEPS_ALLOWED = 5_000_000
STEPS_ALLOWED_PER_STEP = 100
"""A run that takes this many times the steps that its jobs explain is retrying without end."""
WORTH_GIVING_UP = 2_000_000
"""Steps. A shorter run takes under a tenth of a second, and is always finished."""
BYTES_READ_AT_ONCE = 16 * 2**20
WORTH_A_THREAD = 20_000
"""Steps. Setting up a world holds the GIL, so threads only pay once the engine has this much to do."""
MOST_TASKS = 32
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Ending = Literal["finished", "given up", "stuck"]
IsHopeless = Callable[[World], bool] | None

log = logging.getLogger("workerplan")


class _SayCompiling(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is loop.run:
            log.warning("Compiling the simulator. This happens once, and takes about a minute.")

    def on_end(self, ended: Any) -> None:
        pass


@cache
def engine() -> Any:
    """The compiled loop, from the cache if it is there."""
    with event.install_listener("numba:compile", _SayCompiling()):
        loop.run(np.zeros(1, state.WORLD), 0)
    return loop.run


def _steps_per_job(layout: Layout) -> float:
    jobs = layout.prepared.scenario.job.values()
    return 4 + max(sum(1 + step.times for step in job.steps) for job in jobs)


def _timer_steps(layout: Layout) -> float:
    """A scaler acts even while no job does."""
    horizon = layout.horizon
    scalers = [fleet.worker.autoscale for fleet in layout.prepared.fleets.values() if fleet.worker.autoscale]
    span_s = horizon.warm_up_s + horizon.arrivals_until + horizon.bins * horizon.bin_s
    return sum(4 * span_s / autoscale.rule.every_s for autoscale in scalers)


def run_to_end(
    world: World, cancelled: threading.Event | None = None, is_hopeless: IsHopeless = None
) -> Ending:
    """Run a replication, and close its books."""
    run = engine()
    record = world.record[0]
    while (status := run(world.record, STEPS_BETWEEN_CHECKS)) == loop.PAUSED:
        explained = _steps_per_job(world.layout) * record["created"]
        allowed = STEPS_ALLOWED + _timer_steps(world.layout) + STEPS_ALLOWED_PER_STEP * explained
        if record["handled"] > allowed or (cancelled and cancelled.is_set()):
            break
        if is_hopeless and record["handled"] >= WORTH_GIVING_UP and is_hopeless(world):
            break
    ending: Ending = "finished"
    if status != loop.FINISHED:
        ending = "given up" if is_hopeless and is_hopeless(world) else "stuck"
    run(world.record, -1)
    return ending


def _replicate(
    reader: Reader,
    seed: int,
    replications: Sequence[int],
    is_hopeless: IsHopeless,
    cancelled: threading.Event | None = None,
) -> list[Outcomes]:
    world = World(reader.layout)

    def run_part(part: int, numbers: Sequence[int]) -> tuple[Tables, list[Ending]]:
        results = np.empty((len(numbers), len(world.results)), np.uint8)
        endings = []
        for row, number in enumerate(numbers):
            if not (cancelled and cancelled.is_set()):
                world.reset(seed, number, part)
                endings.append(run_to_end(world, cancelled, is_hopeless))
                results[row] = world.results
        return world.tables_of(results), endings

    size = max(1, BYTES_READ_AT_ONCE // len(world.results))
    outcomes = []
    for start in range(0, len(replications), size):
        numbers = replications[start : start + size]
        tables, first_endings = run_part(0, numbers)
        by_part = [first_endings]
        for part in range(1, len(reader.layout.parts)):
            more_tables, more_endings = run_part(part, numbers)
            add_part(tables, more_tables)
            by_part.append(more_endings)
        if cancelled and cancelled.is_set():
            return []
        endings = np.array(by_part)
        outcomes.append(
            reader.read(tables, (endings != "stuck").all(axis=0), (endings == "given up").any(axis=0))
        )
    return outcomes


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
    reader: Reader,
    seed: int,
    replications: Sequence[int],
    executor: Executor | None = None,
    is_hopeless: IsHopeless = None,
) -> Outcomes:
    """Run the replications of these numbers. Each depends only on the seed and its number, wherever it runs.

    A long run is given up once `is_hopeless` says so.
    """
    layout = reader.layout
    if executor is not None:
        futures = [
            executor.submit(_replicate, reader, seed, part, is_hopeless)
            for part in _split(replications, MOST_TASKS)
        ]
        return Outcomes.joined([part for future in futures for part in future.result()])
    engine()
    steps = layout.scratch["jobs"][1] / 10 * _steps_per_job(layout) * len(replications)
    if min(CORES, len(replications)) == 1 or steps < 4 * WORTH_A_THREAD:
        return Outcomes.joined(_replicate(reader, seed, replications, is_hopeless))
    cancelled = threading.Event()
    own, *others = _split(replications, CORES)
    shared_out = [
        _threads().submit(_replicate, reader, seed, part, is_hopeless, cancelled) for part in others
    ]
    try:
        done = _replicate(reader, seed, own, is_hopeless)
        return Outcomes.joined(done + [part for future in shared_out for part in future.result()])
    finally:
        cancelled.set()


def simulate(
    scenario: Scenario,
    fleet: FleetLike,
    seed: int = 0,
    replications: Sequence[int] = (0,),
    executor: Executor | None = None,
    sample_jobs: float | None = None,
) -> Outcomes:
    """Simulate a deployment. Without `sample_jobs`, every job is simulated and nothing is skipped."""
    layout = Layout(PreparedScenario(scenario), scenario.deployment(fleet), sample_jobs)
    return replicate(Reader(layout), seed, replications, executor)
