"""Seeing partway through a long run that it has already missed a goal by far, whatever comes after.

Runs with a retry storm, or with a queue that is far behind, cost the most and tell a search the least.
"""

import numpy as np

from workerplan.models.sim.engine import state
from workerplan.models.sim.reading import BIN_EDGES_S, Reader
from workerplan.models.sim.records import Array
from workerplan.models.sim.world import World
from workerplan.prediction.goals import FAILURES, Target, classes_behind, own_classes
from workerplan.prediction.worst_window import OVER_A_P95

FAR_TOO_MANY = 3
"""Times the share of jobs or calls that the goal allows. That leaves room for retries, and for a busier run."""
BAD_LUCK = 20
"""Fewer jobs or calls than this may be one stroke of bad luck."""
FAR_TOO_LATE = 1.25
"""Times a deadline, or the limit on a wait."""


class Hopeless:
    """Called with a world that is paused, it says whether that run may as well be stopped."""

    def __init__(self, reader: Reader, targets: list[Target]) -> None:
        self.reader = reader
        self.layout = reader.layout
        self.targets = targets

    def __call__(self, world: World) -> bool:
        tests = {
            "throttled_share": self._is_throttled,
            FAILURES: self._has_failed,
            "drain_s": self._is_overdue,
            "wait_p95_s": self._is_behind,
            "finish_p95_s": self._is_behind,
        }
        record = world.record[0]
        if not record["edges_passed"] or (record["reached_end"] and self.layout.horizon.endless):
            return False
        return any(tests[target.metric](world, target) for target in self.targets if target.metric in tests)

    def _jobs_by_class(self) -> Array:
        """All that the horizon holds."""
        work = self.layout.prepared.work
        return work.one_off_jobs + work.rates * self.layout.horizon.end_s

    def _is_throttled(self, world: World, target: Target) -> bool:
        """Some window has at least the share that the whole run has."""
        prepared = self.layout.prepared
        rows = range(len(prepared.fleets) * len(prepared.scenario.downstream))
        places = [self.layout.tally_index("call", row, "throttled") for row in rows]
        throttled = float((world.tables["tallies"][places] - world.tables["snapshots"][places]).sum())
        calls = self._jobs_by_class().sum() * sum(prepared.per_job.calls.values())
        return bool(throttled > BAD_LUCK + FAR_TOO_MANY * target.limit * (calls + throttled))

    def _has_failed(self, world: World, target: Target) -> bool:
        own = self.layout.prepared.mask(classes_behind(self.layout.prepared.scenario, target))
        failed = world.tables["cohorts"]["avoidable"].reshape(self.layout.accounts, -1).sum(axis=1)
        return bool(
            failed[: len(own)] @ own > BAD_LUCK + FAR_TOO_MANY * target.limit * (self._jobs_by_class() @ own)
        )

    def _is_overdue(self, world: World, target: Target) -> bool:
        own = self.layout.prepared.mask(classes_behind(self.layout.prepared.scenario, target))
        return bool(
            (world.tables["accounts"]["drain_s"][: len(own)] * own).max() > FAR_TOO_LATE * target.limit
        )

    def _is_behind(self, world: World, target: Target) -> bool:
        """Whether some window already has far more than a twentieth of its jobs far over the limit."""
        layout = self.layout
        measure = state.FINISHES if target.metric == "finish_p95_s" else state.WAITS
        classes = tuple(own_classes(layout.prepared.scenario, target))
        own = layout.prepared.mask(classes)
        histograms = world.tables["windows"].reshape(
            layout.measures, layout.group_count, layout.wait_bins, -1
        )
        first_over = int(np.searchsorted(BIN_EDGES_S, FAR_TOO_LATE * target.limit))
        over = histograms[measure, self.reader.groups_of(classes), :, first_over : state.HISTOGRAM_BINS]
        jobs = np.array([self._jobs_by_class() @ own])
        if layout.wait_bins > 1:
            jobs = layout.prepared.work.arriving(layout.horizon.edges) @ own
        windows = self.reader.time_windows
        late, expected = (
            windows.totals(np.append(0.0, np.cumsum(each))) for each in (over.sum(axis=(0, 2)), jobs)
        )
        return bool((late > BAD_LUCK + FAR_TOO_MANY * OVER_A_P95 * expected).any())
