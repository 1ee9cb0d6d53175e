"""Samples each instance's CPU and memory, and judges whether the machine itself held the run back.

A full machine is not enough for that: workers that got all the cores that the scenario gives them were held
back by the scenario. The run is saturated if the machine was full and they did not, if a hypervisor took
cores that they were using, or if the mock or the enqueuer ran late.
"""

import contextlib
import os
import time
from collections import defaultdict
from statistics import fmean

import psutil

from loadgen.backends import Stage
from loadgen.instances import Instance

FULL = 0.9  # of the machine's CPU
SERVED = 0.85  # of the cores that the scenario gives the fleet
STARVED_SHARE = 0.25  # of the run
STOLEN = 0.05  # the share of the machine's time that was stolen, times how busy the workers' cores were
MOCK_LATE_S, MOCK_LATE_SHARE = 0.001, 0.05  # a mean lateness above both, the second of the mean latency
ENQUEUE_LATE_S = 0.05  # at the 95th percentile


def usable_cpus() -> list[int]:
    affinity = getattr(os, "sched_getaffinity", None)
    return sorted(affinity(0)) if affinity else list(range(os.cpu_count() or 1))


class Health:
    def __init__(self, stage: Stage, instances: list[Instance]) -> None:
        self._stage, self._instances = stage, instances
        self._cpus = usable_cpus()
        self._cores_given = min(stage.order.scenario.cores, stage.order.fleet.concurrency)
        self._cpu_s: dict[str, dict[int, float]] = defaultdict(dict)  # by process, so that none is forgotten
        self._last: tuple[float, float, dict[str, float]] | None = None
        self._watched_s = self._busy_s = self._starved_s = self._stolen_s = self._got_s = self._given_s = 0.0

    def sample(self) -> None:
        now, used_s = time.monotonic(), {}
        busy = self._per_core(psutil.cpu_percent(percpu=True)) / 100
        stolen_s = self._per_core([getattr(times, "steal", 0.0) for times in psutil.cpu_times(percpu=True)])
        for instance in self._instances:
            if instance.working or (self._last is None and instance.life.starts_at == 0):
                used_s[instance.name] = self._sample_instance(instance)
        if self._last:
            then, stolen_before_s, before = self._last
            span_s = now - then
            throughout = used_s.keys() & before.keys()
            got_s = sum(used_s[name] - before[name] for name in throughout)
            given_s = len(throughout) * self._cores_given * span_s
            self._watched_s += span_s
            self._busy_s += busy * span_s
            self._starved_s += span_s if busy >= FULL and got_s < SERVED * given_s else 0.0
            self._stolen_s += stolen_s - stolen_before_s
            self._got_s += got_s
            self._given_s += given_s
        self._last = now, stolen_s, used_s

    def _per_core(self, values: list[float]) -> float:
        """The mean over the cores that this run may use."""
        return fmean([values[cpu] for cpu in self._cpus if cpu < len(values)] or values)

    @property
    def machine_cpu(self) -> float | None:
        return round(self._busy_s / self._watched_s, 3) if self._watched_s else None

    @property
    def stolen(self) -> float:
        """The share of the machine's time in which a hypervisor ran something else."""
        return round(self._stolen_s / self._watched_s, 3) if self._watched_s else 0.0

    def complaints(self, enqueue_lateness_s: list[float]) -> list[str]:
        """The reasons to call the run saturated."""
        clock, found = self._stage.clock, []
        if self._starved_s > STARVED_SHARE * self._watched_s:
            share = self._starved_s / self._watched_s
            found.append(f"its {len(self._cpus)} cores were full for {share:.0%} of the run")
        if self.stolen * self._got_s > STOLEN * self._given_s:
            found.append(f"its host took {self.stolen:.0%} of its time, from workers that needed the CPU")
        if clock.late_s > max(MOCK_LATE_S * clock.timers, MOCK_LATE_SHARE * clock.slept_s):
            found.append(f"the mock answered {clock.late_s / clock.timers * 1000:.1f} ms late on average")
        late = sorted(enqueue_lateness_s)
        if late and (late_s := late[int(0.95 * (len(late) - 1))]) > ENQUEUE_LATE_S:
            found.append(f"one arrival in 20 was enqueued {late_s * 1000:.0f} ms late or more")
        return [f"This machine was saturated: {reason}." for reason in found]

    def _sample_instance(self, instance: Instance) -> float:
        cpu_s, rss_bytes = self._cpu_s[instance.name], 0
        for process in instance.child.family() if instance.child else []:
            with contextlib.suppress(psutil.Error), process.oneshot():
                cpu_s[process.pid] = sum(process.cpu_times()[:2])
                rss_bytes += process.memory_info().rss
        total_s = float(sum(cpu_s.values()))
        if rss_bytes:
            self._stage.ledger.write(
                "resources", self._stage.clock.epoch(), instance.name, total_s, rss_bytes
            )
        return total_s
