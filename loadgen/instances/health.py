"""Samples each instance's CPU and memory, and judges whether the machine itself held the run back.

A full machine is not enough for that: workers that got all the cores that the scenario gives them were held
back by the scenario. The run is saturated if the machine was full and they did not, if a hypervisor took
cores that they were using, or if the mock or the enqueuer ran late.
"""

import os
from statistics import fmean
from typing import NamedTuple

import psutil

from loadgen.clock import Clock
from loadgen.instances.instance import Instance
from loadgen.recorder import Recorder

FULL_SHARE = 0.9  # of the machine's CPU
SERVED_SHARE = 0.85  # of the cores that the scenario gives the fleet
STARVED_SHARE = 0.25  # of the run
STOLEN_SHARE = 0.05  # the share of the machine's time that was stolen, times how busy the workers' cores were
MOCK_LATE_S = 0.001  # on average
MOCK_LATE_SHARE = 0.05  # of the mean latency
ENQUEUE_LATE_S = 0.05  # at the 95th percentile


def usable_cpus() -> list[int]:
    """The numbers of the cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


class _Reading(NamedTuple):
    at: float
    stolen_s: float
    cpu_s: dict[Instance, float]


class Health:
    """The machine's state over a run."""

    def __init__(self, clock: Clock, recorder: Recorder, instances: list[Instance]) -> None:
        self.complaints: list[str] = []
        """After `conclude`, the reasons to call the run saturated."""
        self._clock = clock
        self._recorder = recorder
        self._instances = instances
        self._cpus = usable_cpus()
        self._last: _Reading | None = None
        self._watched_s = 0.0
        self._busy_s = 0.0
        self._starved_s = 0.0
        self._stolen_s = 0.0
        self._used_core_s = 0.0
        self._allowed_core_s = 0.0

    @property
    def machine_cpu(self) -> float | None:
        """The share of the machine's CPU that was in use."""
        if not self._watched_s:
            return None
        return round(self._busy_s / self._watched_s, 3)

    @property
    def stolen(self) -> float:
        """The share of the machine's time in which a hypervisor ran something else."""
        if not self._watched_s:
            return 0.0
        return round(self._stolen_s / self._watched_s, 3)

    def sample(self) -> None:
        """Take one reading of the machine, and of each working instance."""
        busy_share = self._mean_per_core(psutil.cpu_percent(percpu=True)) / 100
        stolen_s = [getattr(times, "steal", 0.0) for times in psutil.cpu_times(percpu=True)]
        cpu_s = {each: self._sample_instance(each) for each in self._instances if each.working}
        reading = _Reading(self._clock.now(), self._mean_per_core(stolen_s), cpu_s)
        if self._last:
            self._add_interval(self._last, reading, busy_share)
        self._last = reading

    def conclude(self, enqueue_lateness_s: list[float]) -> None:
        """Fill in `complaints`, at the end of the run."""
        clock = self._clock
        reasons = []
        if self._starved_s > STARVED_SHARE * self._watched_s:
            share = self._starved_s / self._watched_s
            reasons.append(f"its {len(self._cpus)} cores were full for {share:.0%} of the run")
        if self.stolen * self._used_core_s > STOLEN_SHARE * self._allowed_core_s:
            reasons.append(f"its host took {self.stolen:.0%} of its time, from workers that needed the CPU")
        if clock.late_s > max(MOCK_LATE_S * clock.sleeps, MOCK_LATE_SHARE * clock.slept_s):
            reasons.append(f"the mock answered {clock.late_s / clock.sleeps * 1000:.1f} ms late on average")
        lateness_s = sorted(enqueue_lateness_s or [0.0])
        p95_s = lateness_s[int(0.95 * (len(lateness_s) - 1))]
        if p95_s > ENQUEUE_LATE_S:
            reasons.append(f"one arrival in 20 was enqueued {p95_s * 1000:.0f} ms late or more")
        self.complaints = [f"This machine was saturated: {reason}." for reason in reasons]

    def _add_interval(self, before: _Reading, after: _Reading, busy_share: float) -> None:
        span_s = after.at - before.at
        throughout = before.cpu_s.keys() & after.cpu_s.keys()
        used_s = sum(after.cpu_s[instance] - before.cpu_s[instance] for instance in throughout)
        allowed_s = sum(instance.cores for instance in throughout) * span_s
        self._watched_s += span_s
        self._busy_s += busy_share * span_s
        self._stolen_s += after.stolen_s - before.stolen_s
        self._used_core_s += used_s
        self._allowed_core_s += allowed_s
        if busy_share >= FULL_SHARE and used_s < SERVED_SHARE * allowed_s:
            self._starved_s += span_s

    def _mean_per_core(self, values: list[float]) -> float:
        """The mean over the cores that this run may use."""
        return fmean([values[cpu] for cpu in self._cpus if cpu < len(values)] or values)

    def _sample_instance(self, instance: Instance) -> float:
        """Record an instance's resources, and return its CPU time so far."""
        usage = instance.usage()
        if usage.rss_bytes:
            self._recorder.resources(instance.name, usage.cpu_s, usage.rss_bytes)
        return usage.cpu_s
