"""One replication: its own copy of a layout, its own random numbers, and its own draw of uncertain inputs."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from workerplan.models.sim.engine import state
from workerplan.models.sim.engine.events import PADDING
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.records import Array, Link, Tables

ALIGNMENT = 64
GOLDEN_RATIO = (1 + 5**0.5) / 2
RESULTS = (
    "world",
    "snapshots",
    "accounts",
    "cohorts",
    "histograms",
    "windows",
    "limit_peaks",
    "peaks",
    "changes",
    "fleets",
)
"""The tables that are kept of each replication. They come first in a world's memory."""


class World:
    """The memory that the engine runs on. It is used for one replication after another."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._places: dict[str, slice] = {}
        size = 0
        for name in dict.fromkeys([*RESULTS, *layout.tables]):
            self._places[name] = slice(size, size + layout.tables[name].nbytes)
            size += -(-layout.tables[name].nbytes // ALIGNMENT) * ALIGNMENT
        self._memory = np.zeros(size, np.uint8)
        self.tables = dict(layout.constants)
        for name, rows in layout.tables.items():
            if rows.dtype.names or rows.any():
                self._memory[self._places[name]] = rows.view(np.uint8)
            self.tables[name] = self._memory[self._places[name]].view(rows.dtype)
        self.tables |= {name: np.empty(length, dtype) for name, (dtype, length) in layout.scratch.items()}
        self.record = self.tables["world"]
        self._link()
        self._initial = self._memory.copy()
        self.results = self._memory[: self._places[RESULTS[-1]].stop]
        scenario = layout.prepared.scenario
        self._uncertainties = (
            [step.uncertainty for job in scenario.job.values() for step in job.steps],
            [job.uncertainty for job in scenario.job.values()],
            [downstream.error_uncertainty for downstream in scenario.downstream.values()],
            [scenario.work.arrivals.uncertainty if scenario.work.arrivals else 0.0],
        )

    def _link(self) -> None:
        """Point each table's field at its rows. A field of the world points at the table of the same name."""
        names = set(state.WORLD.names or ()) & set(self.tables) - {"events"}
        whole = [Link("world", (name,), name, 0, len(self.tables[name])) for name in names]
        for link in [*whole, *self.layout.links]:
            pointers = self.tables[link.table]
            for field in link.path:
                pointers = pointers[field]
            target = self.tables[link.target]
            pointers["address"] = target.ctypes.data + np.asarray(link.starts) * target.itemsize
            pointers[(pointers.dtype.names or ())[1]] = link.lengths

    def reset(self, seed: int, replication: int) -> None:
        """Make ready for a replication. Arrivals and steps have their own streams, so all fleets meet the same work."""
        self._memory[:] = self._initial
        sequence = np.random.SeedSequence([seed, replication])
        shared, arrivals, others, *steps = sequence.generate_state(3 + len(self.tables["steps"]), np.uint64)
        self.record["rng"]["state"] = shared
        self.tables["steps"]["rng"]["state"] = steps
        self._place_drill(seed, replication)
        self.record["arrival_seed"] = arrivals
        self.record["seed"] = others
        shares = self.layout.prepared.work.shares
        if any(map(any, self._uncertainties)):
            factors = _factors(np.concatenate(self._uncertainties), seed, replication)
            ends = np.cumsum([len(group) for group in self._uncertainties])
            times, mix, errors, rate = np.split(factors, ends[:-1])
            self.tables["steps"]["time"]["scale"] *= times
            self.tables["downstreams"]["error_rate"] *= errors
            self.tables["profile"] *= rate
            shares = shares * mix / (shares @ mix)
        self.tables["class_edges"][1:] = np.cumsum(shares)
        queues = self.tables["queues"]
        queues["share"] = np.bincount(self.tables["classes"]["queue"], shares, len(queues))

    @contextmanager
    def branched(self) -> Iterator[None]:
        """After the block, the world is as it was before. Tables hold addresses, so it is restored in place."""
        record = self.record[0]
        in_use = {"jobs": record["jobs_used"], "expiring": record["expiring_count"]}
        in_use["events"] = record["events"]["size"] + 2 * PADDING
        parts = [self.tables[name][: in_use.get(name)].view(np.uint8) for name in self.layout.scratch]
        saved = [(part, part.copy()) for part in (self._memory, *parts)]
        yield
        for part, copy in saved:
            part[:] = copy

    def _place_drill(self, seed: int, replication: int) -> None:
        """The golden ratio spreads any number of replications evenly over the time in which a drill may come."""
        changes = self.tables["changes"]
        if changes["within_s"].any():
            first = np.random.default_rng(seed).random()
            changes["at"] += changes["within_s"] * ((first + replication * GOLDEN_RATIO) % 1)
            changes[:] = changes[np.argsort(changes["at"], kind="stable")]

    def tables_of(self, results: Array) -> Tables:
        """The tables in copies of `results`, with a row for each replication."""
        return {
            name: np.ascontiguousarray(results[:, self._places[name]]).view(self.tables[name].dtype)
            if len(self.tables[name])
            else np.zeros((len(results), 0), self.tables[name].dtype)
            for name in RESULTS
        }


def _factors(errors: Array, seed: int, replication: int) -> Array:
    """Lognormal factors of mean 1. Replications come in mirrored pairs, so a few already centre on the fit."""
    normal = np.random.default_rng([seed, replication // 2, 1]).standard_normal(len(errors))
    return np.exp(errors * normal * (-1) ** (replication % 2) - errors**2 / 2)
