"""Running replications: to the end, on every core, and stoppable at any moment."""

import logging
import math
import os
import threading
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from numba.core import event

from workerplan.models.sim.engine import loop, state
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.outcome import Outcome, read_outcome
from workerplan.models.sim.world import World
from workerplan.models.workload import Workload, workload
from workerplan.scenario import Fleet, Scenario

STEPS_BETWEEN_CHECKS = 500_000
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

log = logging.getLogger("workerplan")


class _SayCompiling(event.Listener):
    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"] is loop.run:
            log.warning("Compiling the simulator. This happens once, and takes about 15 seconds.")

    def on_end(self, ended: Any) -> None:
        pass


@cache
def engine() -> Any:
    """The compiled loop, from the cache if it is there."""
    with event.install_listener("numba:compile", _SayCompiling()):
        loop.run(np.zeros(1, state.WORLD), 0.0, 0)
    return loop.run


def advance(world: World, until: float = math.inf, cancelled: threading.Event | None = None) -> int:
    """Run to `until`, or to the end. A run is stuck once it takes far more steps than its jobs can explain."""
    run, w = engine(), world.record[0]
    while True:
        before = int(w["handled"])
        status = run(world.record, float(until), STEPS_BETWEEN_CHECKS)
        if status != loop.PAUSED or w["handled"] - before < STEPS_BETWEEN_CHECKS:
            return status
        allowed = 5_000_000 + 100 * world.layout.steps_per_job * (w["settled"] + w["live"])
        if w["handled"] > allowed or (cancelled and cancelled.is_set()):
            return int(loop.STUCK)


def _replicate(
    layout: Layout, seed: int, replications: Sequence[int], cancelled: threading.Event | None = None
) -> list[Outcome]:
    outcomes = []
    for replication in replications:
        if cancelled and cancelled.is_set():
            break
        world = World(layout, seed, replication)
        outcomes.append(read_outcome(world, advance(world, cancelled=cancelled) == loop.FINISHED))
    return outcomes


def simulate(
    scenario: Scenario,
    fleet: Fleet,
    seed: int = 0,
    replications: Sequence[int] = (0,),
    executor: Executor | None = None,
    work: Workload | None = None,
) -> list[Outcome]:
    """One outcome per replication number. Each depends only on the seed and its number, wherever it runs."""
    layout = Layout(scenario, fleet, work or workload(scenario))
    engine()
    if executor is not None:
        size = math.ceil(len(replications) / 32)
        parts = [replications[start : start + size] for start in range(0, len(replications), size)]
        futures = [executor.submit(_replicate, layout, seed, part) for part in parts]
        return [outcome for future in futures for outcome in future.result()]
    # Setting up a replication holds the GIL, so threads only pay once the engine has enough to do.
    threads = min(CORES, len(replications)) if layout.work.jobs * layout.steps_per_job > 10_000 else 1
    if threads <= 1:
        return _replicate(layout, seed, replications)
    cancelled = threading.Event()
    with ThreadPoolExecutor(threads) as pool:
        try:
            done = list(pool.map(lambda number: _replicate(layout, seed, [number], cancelled), replications))
        finally:
            cancelled.set()
    return [outcome for part in done for outcome in part]
