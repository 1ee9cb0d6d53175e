"""One replication: its own copy of a layout, its own random numbers, and its own draw of uncertain inputs."""

import numpy as np

from workerplan.models.sim.engine import state
from workerplan.models.sim.layout import Layout
from workerplan.models.sim.records import Array, Link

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

    def reset(self, seed: int, replication: int, part: int | None = None) -> None:
        """Make ready for a replication of one of the layout's parts, or of the whole.

        Arrivals have their own random numbers, so every part and every deployment meets the same jobs.
        """
        self._memory[:] = self._initial
        seeds = np.random.SeedSequence([seed, replication]).generate_state(3 + (part or 0), np.uint64)
        steps, arrivals, others, *later_steps = seeds
        self.record["rng"]["state"] = later_steps[-1] if later_steps else steps
        if part is not None:
            self._keep_only(part)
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

    def _keep_only(self, part: int) -> None:
        layout = self.layout
        kept = {fleet.name for fleet in layout.parts[part].fleets}
        self.tables["fleets"]["is_left_out"] = [name not in kept for name in layout.prepared.fleets]
        for field, value in layout.part_sampling[part].items():
            self.record[field] = value

    def _place_drill(self, seed: int, replication: int) -> None:
        """The golden ratio spreads any number of replications evenly over the time in which a drill may come."""
        changes = self.tables["changes"]
        if changes["within_s"].any():
            first = np.random.default_rng(seed).random()
            changes["at"] += changes["within_s"] * ((first + replication * GOLDEN_RATIO) % 1)
            changes[:] = changes[np.argsort(changes["at"], kind="stable")]

    def tables_of(self, results: Array) -> dict[str, Array]:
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
