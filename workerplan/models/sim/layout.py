"""From a scenario and a deployment to the engine's records. Built once, and copied for each replication."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from workerplan.models.horizon import Horizon, horizon_for
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.downstream_layout import lay_out_downstreams
from workerplan.models.sim.draft import Draft
from workerplan.models.sim.engine import state
from workerplan.models.sim.fleet_layout import lay_out_fleets
from workerplan.models.sim.job_layout import lay_out_jobs
from workerplan.models.sim.records import EMPTY_FIFO, Array, Link, starts_of, table
from workerplan.models.sim.widths import check_widths
from workerplan.scenario import Deployment, Event

LEAST_GUIDE_CELLS = 256
MAX_LIVE_JOBS = 16_000_000
TALLIES = {
    "account": state.ACCOUNT_TALLY,
    "fleet": state.FLEET_TALLY,
    "call": state.CALL_TALLY,
    "pool": state.POOL_TALLY,
}


class Layout(Draft):
    """Each of the `drills` is some events, which happen in a branch of the run.

    `has_windows` keeps a histogram of waits for each bin of time, from which a verdict finds its worst window.
    """

    def __init__(
        self,
        prepared: PreparedScenario,
        deployment: Deployment,
        horizon: Horizon | None = None,
        drills: Sequence[tuple[Event, ...]] = (),
        most_live_jobs: int = MAX_LIVE_JOBS,
        has_windows: bool = True,
    ) -> None:
        super().__init__(prepared, deployment, horizon or horizon_for(prepared, deployment), drills)
        scenario = prepared.scenario
        self.most_live_jobs = most_live_jobs
        self.times_finishes = any(scenario.enqueues()) or any(
            goal and goal.finish_p95 for goal in (scenario.goal, *(job.goal for job in scenario.job.values()))
        )
        self.wait_bins = self.horizon.bins if has_windows and scenario.work.keeps_coming else 1
        lay_out_fleets(self, lay_out_jobs(self))
        lay_out_downstreams(self)
        self._lay_out_work()
        check_widths(self)
        self._lay_out_results()
        self.constants["quantiles"] = self.quantiles.values()
        self.tables["world"] = table(state.WORLD, 1, **self.world, **self._clock())

    def drill_at(self, drill: int) -> float:
        """The earliest time of a drill's events. Drills are numbered from 1."""
        return min(event.at for event in self.drills[drill - 1])

    @cached_property
    def most_steps_per_job(self) -> float:
        """The engine's steps for one attempt of the class that takes most."""
        return 4 + max(
            sum(1 + step.times for step in job.steps) for job in self.prepared.scenario.job.values()
        )

    @cached_property
    def timer_steps(self) -> float:
        """A scaler acts even while no job does."""
        horizon = self.horizon
        scalers = [
            fleet.worker.autoscale for fleet in self.prepared.fleets.values() if fleet.worker.autoscale
        ]
        span_s = horizon.warm_up_s + horizon.arrivals_until + horizon.bins * horizon.bin_s
        return sum(4 * span_s / autoscale.rule.every_s for autoscale in scalers)

    def _class_starts(self) -> Array:
        """When each class begins to arrive."""
        warm_ups_s = self.horizon.class_warm_up_s
        is_late = warm_ups_s < self.horizon.warm_up_s / 2
        return np.where(is_late, -warm_ups_s, -np.inf)

    def _lay_out_work(self) -> None:
        work = self.prepared.work
        horizon = self.horizon
        batches = work.batch_rows(-horizon.warm_up_s, horizon.arrivals_until)
        self.tables["classes"]["arrives_from"] = self._class_starts()
        self.constants |= {
            "batches": batches,
            "trace": work.trace,
            "tenant_edges": np.append(0.0, np.cumsum(self.tenant_shares)),
        }
        self.tables |= {"profile": work.profile, "class_edges": np.zeros(len(work.shares) + 1)}
        for name, edges in ("class", work.shares), ("tenant", self.tenant_shares), ("profile", work.profile):
            self.scratch[f"{name}_guide"] = np.dtype("i4"), max(LEAST_GUIDE_CELLS, 4 * len(edges))
        self.world |= {
            "period_s": work.period_s,
            "gaps": self.quantiles.draw(work.gaps),
            "first_stream_number": batches["jobs"].sum(),
            "times_backlog": not self.prepared.scenario.work.keeps_coming,
            "has_tenants": self.prepared.scenario.tenants is not None,
            "largest_tenant": self.tenant_shares.argmax(),
            "times_finishes": self.times_finishes,
        }
        jobs = work.one_off_jobs.sum() + work.rates.sum() * (horizon.warm_up_s + horizon.arrivals_until)
        largest_family = max(
            (step.count.quantile(1.0) for _, step in self.prepared.scenario.enqueues()), default=0
        )
        live = int(min(self.most_live_jobs, 10 * jobs + largest_family + 20_000))
        timers = len(self.tables["lanes"]) + len(self.tables["gates"]) + len(self.tables["instances"])
        self.scratch |= {
            "jobs": (state.JOB, live),
            "expiring": (state.JOB_ID, live),
            "events": (state.ENTRY, live + 8 * timers),
        }
        self.links.append(Link("world", ("events", "entries"), "events", 0, self.scratch["events"][1]))

    def _lay_out_results(self) -> None:
        scenario = self.prepared.scenario
        fleets = len(self.prepared.fleets)
        downstreams = len(scenario.downstream)
        self.tally_rows = {
            "account": self.accounts,
            "fleet": fleets,
            "call": (fleets + 1) * downstreams,
            "pool": downstreams,
        }
        sizes = [rows * len(TALLIES[name].names or ()) for name, rows in self.tally_rows.items()]
        self.tally_starts = dict(zip(TALLIES, starts_of(sizes).tolist(), strict=True))
        self.tally_count = sum(sizes)
        for name, rows in self.tally_rows.items():
            self.links.append(Link("world", (f"{name}_tallies",), "tallies", self.tally_starts[name], rows))
        self.measures = 1 + self.times_finishes
        cells = self.measures * state.HISTOGRAM_CELLS
        self.group_count = max(self.groups) + 1
        self.world |= {"groups": self.group_count, "wait_bins": self.wait_bins}
        self.tables |= {
            "tallies": np.zeros(self.tally_count),
            "snapshots": np.zeros((self.horizon.bins + 3) * self.tally_count),
            "accounts": table(state.ACCOUNT, self.accounts),
            "cohorts": table(state.COHORT, self.accounts * self.horizon.bins),
            "peaks": table(state.PEAKS, downstreams * self.horizon.bins),
            "histograms": np.zeros(self.accounts * cells),
            # A search keeps every layout that it has tried, and so this large table takes no memory until it is run.
            "windows": np.broadcast_to(0.0, self.group_count * self.wait_bins * cells),
        }

    def tally_index(self, kind: str, row: int, field: str) -> int:
        """Where one tally is among all of them."""
        names = TALLIES[kind].names or ()
        return self.tally_starts[kind] + row * len(names) + names.index(field)

    def _clock(self) -> dict[str, Any]:
        horizon = self.horizon
        return {
            "offset_s": -horizon.warm_up_s,
            "end_s": horizon.end_s,
            "measured_until": horizon.end_s if horizon.endless else math.inf,
            "cools_at": horizon.end_s if horizon.endless else math.inf,
            "arrivals_until": horizon.arrivals_until,
            "bins": horizon.bins,
            "bin_s": horizon.bin_s,
            "bins_per_s": 1 / horizon.bin_s,
            "pauses_at": math.inf,
            "runnable": EMPTY_FIFO,
            "fetchers": EMPTY_FIFO,
            "free_job": -1,
        }
