"""From the engine's tables to `Outcomes`, for many replications at once."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from workerplan.models.horizon import Horizon
from workerplan.models.limiters import limiter_order
from workerplan.models.sim.engine import state
from workerplan.models.sim.layout import TALLIES, Layout
from workerplan.models.sim.outcomes import Figures, Outcomes
from workerplan.models.sim.records import Array, Tables
from workerplan.models.sim.usage import usage_weights
from workerplan.models.workload import HOUR_S

FLAPPING_STRETCH_S = 2 * HOUR_S
_PLACES = np.arange(state.HISTOGRAM_BINS)
_DOUBLINGS, _PARTS = np.divmod(_PLACES, state.BINS_PER_DOUBLING)
BIN_EDGES_S = np.append(0.0, state.SHORTEST_S * 2.0**_DOUBLINGS * (1 + _PARTS / state.BINS_PER_DOUBLING))


def ratio(part: Array, whole: Array, otherwise: float = np.nan) -> Array:
    """One over the other, or `otherwise` where there is no whole."""
    part, whole = np.broadcast_arrays(part, whole)
    return np.divide(part, whole, out=np.full(part.shape, otherwise), where=whole > 1e-9)


def quantile_of(histograms: Array, level: float = 0.95) -> Array:
    """A quantile of each histogram along the last axis."""
    counts = histograms[..., : state.HISTOGRAM_BINS]
    below = np.cumsum(counts, axis=-1)
    wanted = level * below[..., -1:]
    place = np.minimum((below < wanted).sum(axis=-1, keepdims=True), state.HISTOGRAM_BINS - 1)
    within = 1 - ratio(np.take_along_axis(below, place, -1) - wanted, np.take_along_axis(counts, place, -1))
    seconds = BIN_EDGES_S[place] + (BIN_EDGES_S[place + 1] - BIN_EDGES_S[place]) * within * (place > 0)
    return seconds[..., 0]


def mean_of(histograms: Array) -> Array:
    """The mean of each histogram along the last axis."""
    return ratio(histograms[..., state.SUM_CELL], histograms[..., state.COUNT_CELL])


def count_over(histograms: Array, seconds: float) -> Array:
    """The jobs above a time in each histogram, where those of one bin are spread evenly over it."""
    widths = np.diff(BIN_EDGES_S)
    parts = np.clip((BIN_EDGES_S[1:] - seconds) / widths, 0.0, 1.0)
    return histograms[..., 1 : state.HISTOGRAM_BINS] @ parts[1:]


class Timed(NamedTuple):
    """A time to read in each window."""

    metric: str
    classes: tuple[str, ...]
    over_s: float
    """The jobs that take longer than this are counted."""


class Reader:
    """Knows which accounts make up each figure of one layout. A drill has a reader of its own, and its own horizon."""

    def __init__(
        self,
        layout: Layout,
        timed: Mapping[Any, Timed] | None = None,
        drill: int = 0,
        horizon: Horizon | None = None,
    ) -> None:
        prepared = layout.prepared
        scenario = prepared.scenario
        self.layout = layout
        self.timed = timed or {}
        self.drill = drill
        self.horizon = horizon or layout.horizon
        self.ceilings = prepared.ceilings(layout.deployment)
        self._total_names, self._weights = usage_weights(layout, self.ceilings)
        classes = len(scenario.job)
        # Figures are for the whole, then for each fleet, and then for each account.
        self._sums = np.zeros((1 + len(prepared.fleets), layout.accounts))
        self._sums[0, :classes] = 1
        self._sums[1:, :classes] = [prepared.fleet_mask(name) for name in prepared.fleets]
        self._outside = np.append(layout.is_external, np.ones(layout.accounts - classes))
        arriving = np.ones(1)
        if layout.wait_bins > 1:
            arriving = prepared.work.arriving(self.horizon.edges).sum(axis=1)
        self.time_windows = self.horizon.windows(arriving)

    def groups_of(self, classes: tuple[str, ...]) -> list[int]:
        """The layout's groups that hold these classes."""
        names = self.layout.prepared.scenario.job
        return sorted(
            {group for group, name in zip(self.layout.groups, names, strict=True) if name in classes}
        )

    def read(self, tables: Tables, finished: Array, given_up: Array) -> Outcomes:
        """The outcomes of the replications whose tables these are."""
        layout = self.layout
        horizon = self.horizon
        scenario = layout.prepared.scenario
        world = tables["world"][:, 0]
        snapshots = tables["snapshots"].reshape(len(world), horizon.bins + 3, -1)
        last = horizon.bins + 1 + (state.AT_END if horizon.endless else state.AT_FINISH)
        reached = np.where(world["reached_end"], last, horizon.bins + 1 + state.AT_FINISH)
        at_end = snapshots[np.arange(len(world)), reached]
        ended_s = np.maximum(world["ended_at"], horizon.end_s)
        ended_s = np.where(finished, ended_s, world["now"] + world["offset_s"])
        if horizon.endless:
            ended_s = np.minimum(ended_s, horizon.end_s)
        totals = self._split(at_end - snapshots[:, 0] * horizon.endless)
        cohorts = tables["cohorts"].reshape(len(world), layout.accounts, horizon.bins)
        by_row = self._job_figures(tables, totals["account"], cohorts, ended_s, finished)
        rows = [
            {name: values[:, row] for name, values in by_row.items()}
            for row in range(by_row["jobs"].shape[1])
        ]
        fleet_count = len(layout.prepared.fleets)
        calls = totals["call"].reshape(len(world), fleet_count + 1, -1)[:, :fleet_count]
        arriving = self._split(snapshots[:, horizon.bins + 1 + state.AT_END] - snapshots[:, 0])["fleet"]
        of_fleets = self._fleet_figures(totals["fleet"], arriving, tables["fleets"]["peak_replicas"], ended_s)
        if horizon.lasting_s and not self.drill:
            of_fleets["instances_billed"] = self._billed_in_a_month(
                of_fleets["instances_billed"], snapshots, at_end, world["reached_end"]
            )
        of_fleets["scalings_per_h"] = self._scalings_per_h(snapshots, ended_s)
        accounts = rows[1 + fleet_count :]
        peaks = tables["peaks"].reshape(len(world), len(scenario.downstream), horizon.bins)
        times, pooled_times = self._times(tables["windows"], finished)
        in_groups = 1.0 * (np.arange(layout.group_count)[:, None] == layout.groups)
        return Outcomes(
            metrics=rows[0]
            | {name: values.sum(axis=1) for name, values in of_fleets.items()}
            | self._disruption(tables),
            classes=dict(zip(scenario.job, accounts, strict=False)),
            fleets={
                name: rows[1 + index] | {key: values[:, index] for key, values in of_fleets.items()}
                for index, name in enumerate(layout.prepared.fleets)
            },
            tenants=dict(zip(("largest", "rest"), accounts[len(scenario.job) :], strict=False)),
            downstreams={
                name: _call_figures(calls[:, :, index], ended_s) | _peaks(peaks[:, index])
                for index, name in enumerate(scenario.downstream)
            },
            calls_by_fleet={
                name: {
                    fleet: _call_figures(calls[:, place : place + 1, index], ended_s)
                    for place, fleet in enumerate(layout.prepared.fleets)
                }
                for index, name in enumerate(scenario.downstream)
            },
            times=times,
            pooled_times=pooled_times,
            histograms=self._histograms(tables),
            cohorts={
                field: in_groups @ cohorts[field][:, : len(scenario.job)] for field in ("jobs", "avoidable")
            },
            running_totals=self._running_totals(snapshots, at_end),
            faults={
                "first_faults": totals["account"]["first_faults"][:, : len(scenario.job)],
                "retries": totals["account"]["retries"][:, : len(scenario.job)],
                "retry_faults": totals["account"]["retry_faults"][:, : len(scenario.job)],
                "call_first_faults": calls["first_faults"],
                "call_retries": calls["retries"],
                "call_retry_faults": calls["retry_faults"],
            },
            limit_peaks={
                key: tables["limit_peaks"][:, place]
                for place, key in enumerate(
                    f"{name}.limits.{index}"
                    for name in scenario.downstream
                    for index in limiter_order(scenario, name)
                )
            },
            finished=finished,
            given_up=given_up,
            cut_short=world["cut_short"].copy(),
            ended_s=ended_s,
            steps=world["handled"].copy(),
        )

    def _split(self, tallies: Array) -> Tables:
        tables = {}
        for kind, dtype in TALLIES.items():
            start = self.layout.tally_starts[kind]
            rows = self.layout.tally_rows[kind]
            part = np.ascontiguousarray(tallies[:, start : start + rows * len(dtype.names or ())])
            tables[kind] = part.view(dtype) if rows else np.zeros((len(tallies), 0), dtype)
        return tables

    def _summed(self, by_account: Array, weights: Array | float = 1.0) -> Array:
        """Put the whole and each fleet before the accounts, along the second axis."""
        sums = self._sums * weights
        if by_account.ndim == 2:
            return np.concatenate([by_account @ sums.T, by_account], axis=1)
        return np.concatenate([sums @ by_account, by_account], axis=1)

    def _largest(self, by_account: Array) -> Array:
        return np.concatenate([(by_account[:, None, :] * self._sums).max(axis=2), by_account], axis=1)

    def _job_figures(
        self, tables: Tables, tally: Array, cohorts: Array, ended_s: Array, finished: Array
    ) -> Figures:
        layout = self.layout
        accounts = tables["accounts"]
        histograms = tables["histograms"].reshape(len(ended_s), layout.measures, layout.accounts, -1)
        waits = self._summed(histograms[:, state.WAITS])
        jobs = self._summed(cohorts["jobs"].sum(axis=2))
        failed = self._summed(cohorts["failed"].sum(axis=2))
        busy_s = self._summed(tally["busy_s"])
        # Under endless load, the attempts that end in the horizon are not those of the jobs that start in it.
        first_attempts = (
            self._summed(tally["attempts"] - tally["retries"]) if layout.horizon.endless else jobs
        )
        drain_s = self._largest(accounts["drain_s"])
        longest_wait_s = self._largest(accounts["longest_wait_s"])
        times = {
            "drain_s": np.where(drain_s > 0, drain_s, np.nan),
            "wait_mean_s": mean_of(waits),
            "wait_p95_s": np.minimum(quantile_of(waits), longest_wait_s),
            "wait_max_s": np.where(waits[..., state.COUNT_CELL] > 0, longest_wait_s, np.nan),
        }
        if layout.times_finishes:
            whole_only = np.ones_like(self._sums)
            whole_only[0] = self._outside
            finishes = self._summed(histograms[:, state.FINISHES], whole_only)
            times["finish_p95_s"] = np.minimum(
                quantile_of(finishes), self._largest(accounts["longest_finish_s"])
            )
        return {name: np.where(finished[:, None], values, np.nan) for name, values in times.items()} | {
            "throughput_per_s": ratio(jobs - failed, ended_s[:, None]),
            "throttled_share": ratio(self._summed(tally["throttled"]), self._summed(tally["calls"]), 0.0),
            "failed_share": ratio(failed, jobs),
            "avoidable_failed_share": ratio(self._summed(cohorts["avoidable"].sum(axis=2)), jobs),
            "attempts_per_job": ratio(self._summed(tally["attempts"]), first_attempts),
            "slot_s_per_job": ratio(busy_s, first_attempts),
            "slot_time_share": ratio(busy_s, busy_s[:, :1]),
            "jobs": jobs,
        }

    def _fleet_figures(self, whole: Array, arriving: Array, peaks: Array, ended_s: Array) -> Figures:
        """The mean count is taken while work arrives. For a backlog alone, that is until it is done."""
        end_s = self.horizon.end_s
        run_s = np.maximum(ended_s, 1e-8)[:, None]
        has_arrivals = self.layout.prepared.scenario.work.recurs
        return {
            "instances_mean": arriving["replica_s"] / end_s if has_arrivals else whole["replica_s"] / run_s,
            "instances_peak": peaks.astype(float),
            "instances_billed": whole["paid_s"] / run_s,
        }

    def _billed_in_a_month(self, mean: Array, snapshots: Array, at_end: Array, reached_end: Array) -> Array:
        """A backlog is paid for once, and the load that stays is paid for all month."""
        horizon = self.horizon
        first = int(np.abs(horizon.edges[:-1] - (horizon.end_s - horizon.lasting_s)).argmin())
        paid_s = self._split(at_end - snapshots[:, first])["fleet"]["paid_s"]
        in_a_month = horizon.over_a_month(mean, paid_s / (horizon.end_s - horizon.edges[first]))
        return np.where(reached_end[:, None], in_a_month, mean)

    def _scalings_per_h(self, snapshots: Array, ended_s: Array) -> Array:
        """Each fleet's reversals in the stretch that has most, since a scaler may flap at one level of load alone."""
        horizon = self.layout.horizon
        places = [
            self.layout.tally_index("fleet", row, "reversals")
            for row in range(len(self.layout.prepared.fleets))
        ]
        running = snapshots[:, : horizon.bins + 1, places]
        bins = min(horizon.bins, math.ceil(FLAPPING_STRETCH_S / horizon.bin_s))
        stretch_s = np.clip(ended_s, 1e-8, bins * horizon.bin_s)[:, None]
        return (running[:, bins:] - running[:, :-bins]).max(axis=1) / stretch_s * HOUR_S

    def _disruption(self, tables: Tables) -> Figures:
        scenario = self.layout.prepared.scenario
        world = tables["world"][:, 0]
        changes = tables["changes"]
        own = np.where(np.isin(changes["drill"], (0, self.drill)), changes["at"], np.nan)
        first_event_s = np.fmin.reduce(own, axis=1, initial=np.nan)
        return {
            "jobs_interrupted": world["interrupted"].astype(float),
            "jobs_lost": tables["accounts"]["lost"][:, : len(scenario.job)].sum(axis=1),
            "jobs_run_twice": world["run_again"].astype(float),
            "calls_repeated": world["calls_repeated"].astype(float),
            "rerun_delay_s": ratio(world["rerun_delay_s"], world["reruns"]),
            "recovery_s": np.maximum(0.0, world["recovered_at"] - first_event_s),
        }

    def _histograms(self, tables: Tables) -> Array:
        layout = self.layout
        classes = len(layout.prepared.scenario.job)
        by_account = tables["histograms"].reshape(len(tables["world"]), layout.measures, layout.accounts, -1)
        counted = np.array([np.ones(classes), layout.is_external])[: layout.measures, None]
        whole = counted @ by_account[:, :, :classes]
        return np.concatenate([whole, by_account[:, :, classes:]], axis=2).astype(np.float32)

    def _times(
        self, windows: Array, finished: Array
    ) -> tuple[dict[Hashable, Figures], dict[Hashable, Array]]:
        layout = self.layout
        histograms = windows.reshape(len(finished), layout.measures, layout.group_count, layout.wait_bins, -1)
        times = {}
        pooled = {}
        for key, (metric, classes, over_s) in self.timed.items():
            measure = state.FINISHES if metric == "finish_p95_s" else state.WAITS
            running = np.zeros((len(finished), layout.wait_bins + 1, state.HISTOGRAM_CELLS), np.float64)
            for group in self.groups_of(classes):
                running[:, 1:] += histograms[:, measure, group]
            running[~finished] = 0
            np.cumsum(running, axis=1, out=running)
            in_windows = self.time_windows.totals(running, axis=1)
            times[key] = {
                "value": mean_of(in_windows) if metric == "wait_mean_s" else quantile_of(in_windows),
                "jobs": in_windows[..., state.COUNT_CELL].copy(),
                "over": count_over(in_windows, over_s),
            }
            pooled[key] = in_windows.sum(axis=0).astype(np.float32)
        return times, pooled

    def _running_totals(self, snapshots: Array, at_end: Array) -> dict[tuple[str, str | None], Array]:
        edges = snapshots[:, : self.horizon.bins + 1].copy()
        is_past_the_end = self.horizon.edges >= self.horizon.edges[-1]
        edges[:, is_past_the_end] = at_end[:, None]
        weighted = edges @ self._weights
        return {name: weighted[:, :, column] for column, name in enumerate(self._total_names)}


def _call_figures(calls: Array, ended_s: Array) -> Figures:
    sent = calls["calls"].sum(axis=1)
    return {
        "calls_per_s": ratio(sent, ended_s),
        "throttled_share": ratio(calls["throttled"].sum(axis=1), sent, 0.0),
    }


def _peaks(by_bin: Array) -> Figures:
    return {
        "peak_calls_per_s": by_bin["window_calls"].max(axis=1) / state.PEAK_WINDOW_S,
        "peak_connections": by_bin["connections"].max(axis=1),
    }
