"""What replications came to. Every array has a row for each replication, and a figure with no value is NaN."""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from workerplan.models.sim.records import Array

Figures = dict[str, Array]


@dataclass(frozen=True)
class Outcomes:
    """Figures are named as in `workerplan.metrics`."""

    metrics: Figures
    classes: dict[str, Figures]
    fleets: dict[str, Figures]
    tenants: dict[str, Figures]
    """Of the `largest` and the `rest`, if there are tenants."""
    downstreams: dict[str, Figures]
    calls_by_fleet: dict[str, dict[str, Figures]]
    """By downstream and fleet: `calls_per_s` and `throttled_share`."""
    times: dict[Hashable, Figures]
    """For each time that the `Reader` was asked for, by window (columns): its `value`, the `jobs` and those `over`."""
    pooled_times: dict[Hashable, Array]
    """The histograms behind `times`, added up over all replications. It has a row for each window."""
    histograms: Array
    """Of waits, and then of times to finish: for all jobs, the largest tenant's and the other tenants'."""
    cohorts: Figures
    """For each of the layout's groups and each bin: the `jobs` that began, and their `avoidable` failures."""
    running_totals: dict[tuple[str, str | None], Array]
    """By name and fleet or ceiling: a total from time zero up to each edge of the horizon, then to the run's end."""
    faults: Figures
    """Totals of tries that failed, and of retries, from which the chance of a rare failure is worked out."""
    limit_peaks: Figures
    """By ceiling: the most that a call asked of a limit, as a share of its capacity."""
    finished: Array
    """False if the run could not end: a deadlock, endless retries, or an overload past the simulator's limit."""
    given_up: Array
    """True if the run was stopped because it was hopeless. It counts as finished, and its figures are those so far."""
    cut_short: Array
    """True if, under endless load, measured jobs were still waiting long after the horizon."""
    ended_s: Array
    steps: Array
    """The engine's steps: what the replication cost, or for a drill, what its branch did."""

    def __len__(self) -> int:
        return len(self.finished)

    @classmethod
    def joined(cls, parts: list["Outcomes"]) -> "Outcomes":
        """Several sets of replications of one layout, end to end."""
        if len(parts) == 1:
            return parts[0]
        values = {field.name: [getattr(part, field.name) for part in parts] for field in fields(cls)}
        pooled = values.pop("pooled_times")
        return cls(
            pooled_times={key: np.sum([each[key] for each in pooled], axis=0) for key in pooled[0]},
            **{name: _joined(each) for name, each in values.items()},
        )


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: _joined([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts)
