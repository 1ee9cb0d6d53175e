"""Signs that one run in ten could miss a goal on time, although the runs so far all agree and pass."""

import math

import numpy as np

from workerplan.models.demand import overrun
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.prediction.goals import Target, classes_behind
from workerplan.prediction.intervals import ENOUGH_FOR_QUANTILES, MOST_PRECISE, may_hide_a_tail
from workerplan.prediction.risks import TOO_LIKELY, chance_of_cut_off
from workerplan.prediction.stability import SAFE_LOAD
from workerplan.prediction.worst import worst_for

OFTEN = 0.5
"""What happens in this share of runs shows in the first few."""


def may_miss_rarely(
    reader: Reader, outcomes: Outcomes, target: Target, mean: float, fleets: tuple[str, ...]
) -> bool:
    """Whether more runs are needed to rule it out. `mean` is the target's figure, and `fleets` bear on it."""
    if target.metric == "drain_s":
        return _may_end_late(reader, len(outcomes), target, spare_s=target.limit - mean)
    if target.is_time and reader.layout.is_lumpy:
        return any(_may_fill(reader, outcomes, name) for name in fleets)
    return False


def _may_end_late(reader: Reader, runs: int, target: Target, spare_s: float) -> bool:
    """One job may be long and start late, or be cut off by a deploy and stay hidden until its visibility timeout."""
    prepared = reader.layout.prepared
    classes = classes_behind(prepared.scenario, target)
    # A scaler may also stop that job and have it start again, which the spread of other runs gives no sign of.
    enough = MOST_PRECISE if prepared.scaled_fleets else ENOUGH_FOR_QUANTILES
    if runs < enough and max(map(prepared.longest_in_burst_s, classes), default=0.0) > spare_s:
        return True
    return runs < MOST_PRECISE and any(
        TOO_LIKELY < chance_of_cut_off(reader, fleet, classes) < OFTEN
        for fleet in prepared.fleets.values()
        if fleet.runtime.visibility_timeout > spare_s
    )


def chance_of_a_late_job(reader: Reader, outcomes: Outcomes, target: Target) -> float:
    """The chance that one long job ends a drain after its deadline. A few dozen runs cannot show that it is small.

    A class's jobs start evenly until its longest wait. Those still running at the deadline are their rate of starts
    times the mean time by which they outlast what is then left.
    """
    prepared = reader.layout.prepared
    expected = 0.0
    for name in classes_behind(prepared.scenario, target):
        place = prepared.work.class_names.index(name)
        jobs = max(float(burst.jobs[place]) for burst in prepared.work.bursts)
        figures = outcomes.classes[name]
        last_start_s = float(np.nan_to_num(np.minimum(figures["wait_max_s"], figures["drain_s"])).mean())
        timeout_s = prepared.fleets[prepared.fleet_names[name]].runtime.job_timeout or math.inf
        if jobs and last_start_s > 0 and target.limit - last_start_s < timeout_s:
            of_last, of_first = (
                overrun(prepared.timed_jobs[name], prepared.class_durations[place], left_s)[1]
                for left_s in (target.limit - last_start_s, target.limit)
            )
            expected += jobs / last_start_s * (of_last - of_first)
    return -math.expm1(-expected)


def _may_fill(reader: Reader, outcomes: Outcomes, fleet: str) -> bool:
    """Long jobs may fill the slots by chance. Waits give no warning of that, but busy slots do."""
    busy = worst_for(Target("busy_share", 1.0, fleet=fleet), reader, outcomes).values
    return busy.mean() < SAFE_LOAD and may_hide_a_tail(busy, 1.0, 0.0)
