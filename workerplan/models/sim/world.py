"""One replication: its own copy of a layout, its own random numbers, and its own draw of uncertain inputs."""

import math

import numpy as np

from workerplan.models.sim.engine import state
from workerplan.models.sim.engine.events import PADDING
from workerplan.models.sim.layout import Array, Layout
from workerplan.models.workload import even_mix

MAX_LIVE_JOBS = 16_000_000
LONGEST_MIX = 100_000


class World:
    """One replication's state: the record that the engine runs on, and the arrays that it points into."""

    def __init__(self, layout: Layout, seed: int, replication: int, log_rows: int = 0) -> None:
        self.layout = layout
        self.record = layout.world.copy()
        self.tables = {name: rows.copy() for name, rows in layout.tables.items()}
        self.limiters = [rows.copy() for rows in layout.limiters]
        self.waits = np.zeros((len(layout.scenario.job), state.WAIT_BINS), np.int64)
        self._allocate(log_rows)
        self._seed(seed, replication)
        self._vary(seed, replication)
        for name, rows in self.tables.items():
            self.record[name] = _address(rows)
        for index, rows in enumerate(self.limiters):
            self.tables["downstreams"]["limiters"][index] = _address(rows)
            self.tables["downstreams"]["outages"][index] = _address(layout.outages[index])
        _point_at_each(self.tables["kinds"]["waits"], self.waits)

    def _allocate(self, log_rows: int) -> None:
        """Reserve for the worst case. Pages that are never touched cost nothing."""
        layout, tables = self.layout, self.tables
        live = int(min(MAX_LIVE_JOBS, 10 * layout.work.jobs + 20_000))
        self._events = np.empty(
            live + 4 * (len(tables["lanes"]) + len(tables["gates"]) + len(layout.lives)), state.ENTRY
        )
        self.record["events"]["entries"] = _address(self._events)
        self._cores = np.zeros((len(layout.lives), layout.fleet.concurrency + PADDING), state.ENTRY)
        _point_at_each(tables["instances"]["cores"]["entries"], self._cores)
        if self.record["cpu_contended"][0] and not self.record["cpu_shared"][0]:
            tables["instances"]["cores"]["size"] = cores = math.ceil(layout.scenario.cores)
            self._cores["key"][:, cores:] = math.inf
        tables["jobs"] = np.empty(live, state.JOB)
        tables["attempt_log"] = np.empty(log_rows, state.ATTEMPT_ROW)
        tables["call_log"] = np.empty(log_rows, state.CALL_ROW)
        tables.update(quantiles=layout.quantiles, batches=layout.work.batches, profile=layout.work.profile)

    def _seed(self, seed: int, replication: int) -> None:
        """Arrivals have their own random numbers, so that fleets are compared on the same jobs."""
        steps, arrivals, phase, costs = np.random.SeedSequence([seed, replication]).generate_state(
            4, np.uint64
        )
        self.record["random"]["state"], self.record["cost_seed"] = steps, costs
        self.record["census"]["random"]["state"] = self.tables["queues"]["fresh"]["random"]["state"] = (
            arrivals
        )
        self.record["sweep_phase"] = int(phase) / 2**64

    def _vary(self, seed: int, replication: int) -> None:
        scenario, work = self.layout.scenario, self.layout.work
        groups = (
            [step.uncertainty for step in self.layout.steps],
            [job.uncertainty for job in scenario.job.values()],
            [downstream.error_uncertainty for downstream in scenario.downstream.values()],
            [scenario.work.arrivals.uncertainty if scenario.work.arrivals else 0.0],
        )
        factors = _factors(np.concatenate(groups), seed, replication)
        times, mix, errors, rate = np.split(factors, np.cumsum([len(group) for group in groups[:-1]]))
        self.tables["steps"]["time"]["scale"] *= times
        self.tables["downstreams"]["error_rate"] *= errors
        self.record["gaps"]["scale"] /= rate
        shares = np.array(list(scenario.shares.values())) * mix
        shares /= shares.sum()
        self.tables["shares"] = np.append(0.0, np.cumsum(shares))
        length = min(LONGEST_MIX, int(work.batches["jobs"].sum())) if len(shares) > 1 else 1
        self.tables["mix"] = even_mix(shares, max(1, length))


def _factors(errors: Array, seed: int, replication: int) -> Array:
    """Lognormal factors of mean 1. Replications come in mirrored pairs, so a few already centre on the fit."""
    if not errors.any():
        return np.ones(len(errors))
    normal = np.random.default_rng([seed, replication // 2, 1]).standard_normal(len(errors))
    return np.exp(errors * (-normal if replication % 2 else normal) - errors**2 / 2)


def _address(rows: Array) -> tuple[int, int]:
    return rows.ctypes.data, len(rows)


def _point_at_each(pointers: Array, matrix: Array) -> None:
    pointers["address"] = _address(matrix)[0] + np.arange(len(matrix)) * matrix.strides[0]
    pointers[(pointers.dtype.names or ())[1]] = matrix.shape[1]
