"""The one table of metrics: each one's unit, label, goal, and allowance for model error.

Predictions, real runs and views all name a metric by its key here, and look up the rest.

    >>> METRICS["wait_p95_s"].format(90.0)
    '90 s'

To add a metric, add its row here and compute it in `models.sim.reading` and `runs.metrics`.
"""

from dataclasses import dataclass
from typing import Literal

from workerplan import words

Unit = Literal["seconds", "share", "per second", "count"]
Allowance = Literal["time", "wait", "share", "attempts", "throughput", "fit", "none"]
Kind = Literal["speed", "harm", "load", "disruption", "fleet"]


@dataclass(frozen=True)
class Metric:
    """One row of the table."""

    label: str
    """For a table's row or a figure's axis."""
    unit: Unit
    kind: Kind
    """More slots improve `speed`, and can cause `harm`. The others only describe a run."""
    allowance: Allowance = "none"
    """Which allowance for model error widens its interval. `models.intervals` gives their sizes."""
    goal_key: str | None = None
    """The key of `[goal]` that limits it."""
    clause: str = ""
    """How a sentence gives its value, with {} for the value."""
    short: str = ""
    """What a narrow column calls a goal's metric."""
    missed: str = ""
    """How a sentence says that its goal is missed, without a figure."""
    noun: str = ""
    """What a rate counts."""

    def format(self, value: float, like: float = 0.0) -> str:
        """The value with its unit, as a person would say it beside the value `like`."""
        if self.unit == "seconds":
            return words.duration(value, like)
        if self.unit == "per second":
            return words.rate(value, self.noun)
        return words.percent(value) if self.unit == "share" else words.number(value)


METRICS: dict[str, Metric] = {
    "drain_s": Metric(
        "Drain time",
        "seconds",
        "speed",
        "time",
        "drain_within",
        clause="draining takes {}",
        short="drain",
        missed="the deadline is missed",
    ),
    "throughput_per_s": Metric("Throughput", "per second", "load", "throughput", noun="jobs"),
    "wait_mean_s": Metric(
        "Time in the queue, mean",
        "seconds",
        "speed",
        "wait",
        "wait_mean",
        clause="the mean time in the queue is {}",
        short="mean wait",
        missed="jobs wait too long",
    ),
    "wait_p95_s": Metric(
        "Time in the queue, p95",
        "seconds",
        "speed",
        "wait",
        "wait_p95",
        clause="the p95 time in the queue is {}",
        short="p95 wait",
        missed="jobs wait too long",
    ),
    "wait_max_s": Metric("Time in the queue, longest", "seconds", "speed", "wait"),
    "finish_p95_s": Metric(
        "Time to finish, p95",
        "seconds",
        "speed",
        "wait",
        "finish_p95",
        clause="the p95 time to finish is {}",
        short="p95 to finish",
        missed="jobs finish too late",
    ),
    "busy_share": Metric(
        "Slots busy",
        "share",
        "speed",
        "none",
        "max_busy",
        clause="slots are {} busy",
        short="slots busy",
        missed="the slots are too busy",
    ),
    "throttled_share": Metric(
        "Calls throttled",
        "share",
        "harm",
        "share",
        "max_throttled",
        clause="{} of calls are throttled",
        short="throttled",
        missed="too many calls are throttled",
    ),
    "failed_share": Metric("Jobs failed", "share", "harm", "share"),
    "avoidable_failed_share": Metric(
        "Jobs failed, avoidably",
        "share",
        "harm",
        "share",
        "max_failed",
        clause="{} of jobs fail or are lost",
        short="failed",
        missed="too many jobs fail",
    ),
    "attempts_per_job": Metric("Attempts per job", "count", "load", "attempts"),
    "slot_s_per_job": Metric("Slot time per job", "seconds", "load", "time"),
    "slot_time_share": Metric("Share of slot time", "share", "load"),
    "job_mean_s": Metric("Job time, mean", "seconds", "load", "time"),
    "job_p95_s": Metric("Job time, p95", "seconds", "load", "fit"),
    "busy_slots": Metric("Busy slots, mean", "count", "load", "fit"),
    "jobs": Metric("Jobs", "count", "load"),
    "instances_mean": Metric("Instances, mean", "count", "fleet"),
    "instances_peak": Metric("Instances, most", "count", "fleet"),
    "instances_billed": Metric("Instances paid for, mean", "count", "fleet"),
    "scalings_per_h": Metric("Reversals of scaling an hour, at the most", "count", "fleet"),
    "calls_per_s": Metric("Calls", "per second", "load", noun="calls"),
    "peak_calls_per_s": Metric("Calls at the peak", "per second", "load", noun="calls"),
    "peak_connections": Metric("Connections at the peak", "count", "load"),
    "jobs_interrupted": Metric("Jobs interrupted", "count", "disruption"),
    "jobs_lost": Metric("Jobs lost", "count", "disruption"),
    "jobs_run_twice": Metric("Jobs run twice", "count", "disruption"),
    "calls_repeated": Metric("Calls repeated", "count", "disruption"),
    "rerun_delay_s": Metric("Time until a job runs again", "seconds", "disruption", "time"),
    "recovery_s": Metric("Time to recover", "seconds", "disruption", "time"),
}

SUMMARY = (
    "drain_s",
    "throughput_per_s",
    "wait_mean_s",
    "wait_p95_s",
    "wait_max_s",
    "finish_p95_s",
    "throttled_share",
    "failed_share",
    "avoidable_failed_share",
    "attempts_per_job",
)
"""The metrics that describe a run to a reader, in the order in which to show them."""
DISRUPTION = tuple(name for name, metric in METRICS.items() if metric.kind == "disruption")
"""What a deploy or a crash did."""
