"""What ran the attempts: the run's own fleets, as stated or as far as the attempts show them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workerplan.fitting.intervals import apart, open_at
from workerplan.runs import Run
from workerplan.scenario import Fleet, FleetSpec
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS

OVERLAP_S = 0.02  # a slot's last end may be stamped this long after its next start
USUAL = 0.995  # the few starts that seem to find more attempts running than the rest are lines that lagged


@dataclass(frozen=True)
class Workers:
    """One fleet of a run. A *lane* is an instance, or all those that the record cannot tell apart."""

    spec: FleetSpec
    """The scenario's fleet for its commonest class."""
    classes: tuple[str, ...]
    size: Fleet
    size_is_stated: bool
    """If not, the concurrency is the most that was seen at once, and the truth may be more."""
    instances_per_lane: int
    busiest_lane: int
    """The most attempts that were seen at once in one lane."""
    instances_varied: bool
    cores: float
    """What one instance had in this run, which need not be what the scenario gives it."""
    cores_are_known: bool

    @property
    def slots_per_lane(self) -> int:
        """The attempts that one lane can run at once."""
        return self.size.concurrency * self.instances_per_lane

    @property
    def lanes(self) -> int:
        """The lanes that worked at one time."""
        return self.size.instances // self.instances_per_lane


def fleet_names(attempts: pd.DataFrame) -> dict[str, str]:
    """The run's fleet for each of its classes. Fleets that share a class are one, under the busiest one's name."""
    pairs = attempts[["fleet", "job"]].value_counts()
    merged_into = {fleet: fleet for fleet, _ in pairs.index}
    fleet_of: dict[str, str] = {}
    for fleet, job_class in pairs.index:
        kept = merged_into[fleet_of.setdefault(job_class, fleet)]
        dropped = merged_into[fleet]
        merged_into |= {name: kept for name, into in merged_into.items() if into == dropped}
    busiest = next(iter(merged_into.values()), "")
    return {name: merged_into.get(fleet_of.get(name, ""), busiest) for name in attempts.job.unique()}


def workers_of(run: Run, name: str, attempts: pd.DataFrame, spec: FleetSpec, clock_s: float) -> Workers:
    """The fleet that ran these attempts."""
    stated = run.info.fleet(name)
    starts, ends = apart(attempts.lane, attempts.start, attempts.end)
    overlap_s = np.maximum(np.minimum(OVERLAP_S, (ends - starts) / 2), clock_s)
    running = open_at(starts, np.maximum(ends - overlap_s, starts), starts)
    busiest = max(int(np.quantile(running, USUAL, method="higher")), 1)
    lives = attempts.groupby("lane").agg(start=("start", "min"), end=("end", "max"))
    alive = open_at(lives.start.to_numpy(), lives.end.to_numpy() + 1e-6, attempts.start.to_numpy())
    fewest, usual, most = np.quantile(alive, [0.1, 0.5, 0.9], method="higher")

    instances = stated.instances or int(usual)
    per_lane = 1
    if len(lives) == 1 and (run.attempts.instance.isna().all() or busiest > (stated.concurrency or busiest)):
        per_lane = instances
    concurrency = stated.concurrency or -(-busiest // per_lane)
    counted_slots = run.info.imported and run.attempts.fleet.nunique() < 2 and run.info.imported.slots
    if counted_slots and not stated.concurrency:
        concurrency = -(-counted_slots // instances)
    cores = spec.cores
    if run.info.source == "mock":
        cores = max(cores, 1.0)
    instances = min(instances, MAX_INSTANCES)
    return Workers(
        spec=spec,
        classes=tuple(attempts.job_class.unique()),
        size=Fleet(instances, min(concurrency, MAX_SLOTS // instances)),
        size_is_stated=stated.concurrency is not None,
        instances_per_lane=min(per_lane, instances),
        busiest_lane=busiest,
        instances_varied=bool(most > 1.25 * fewest and most - fewest > 1),
        cores=stated.cores or cores,
        cores_are_known=bool(
            stated.cores or spec.runtime.one_core or spec.stated & {"worker.cpus", "worker.size"}
        ),
    )
