"""The goal as a list of targets, and the rules that a fleet can break without being simulated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from workerplan import words
from workerplan.models.lifecycle import most_alive, timetable
from workerplan.prediction.intervals import Interval
from workerplan.prediction.prediction import Cause, Miss
from workerplan.scenario import Event, Fleet, JobGoal, Scenario

DEFAULT_MAX_BUSY = 0.8
_METRIC_OF = {"drain_within": "drain_s", "wait_p95": "wait_p95_s", "wait_mean": "wait_mean_s"}
_CLAUSES = {
    "drain_s": "draining takes {}",
    "wait_p95_s": "the p95 wait is {}",
    "wait_mean_s": "the mean wait is {}",
    "throttled_share": "{} of calls are throttled",
    "avoidable_failed_share": "{} of jobs fail or are lost",
}


@dataclass(frozen=True)
class Target:
    metric: str
    limit: float
    cause: Cause
    job: str | None = None

    @property
    def key(self) -> str:
        """Its key in a goal table, for a target on time."""
        return next(key for key, metric in _METRIC_OF.items() if metric == self.metric)

    def describe(self, value: Interval) -> str:
        typical, high = words.metric(self.metric, value.mean), words.metric(self.metric, value.high)
        goal = words.metric(self.metric, self.limit)
        shown = typical if value.mean > self.limit else high
        shown = f"just over {shown}" if shown == goal else shown
        clause = _CLAUSES[self.metric].format(shown if value.mean > self.limit else f"up to {shown}")
        whose = "" if self.job is None else f"for {self.job}, "
        return f"{whose}{clause} (goal: {goal})"


def targets(scenario: Scenario) -> list[Target]:
    goal = scenario.goal
    found = [*_own_targets(goal.but(max_failed=goal.max_failed or 0.0), None)]
    found.append(Target("throttled_share", goal.max_throttled, "throttled"))
    for name, job in scenario.job.items():
        found += _own_targets(job.goal or JobGoal(), name)
    return found


def _own_targets(goal: JobGoal, job: str | None) -> Iterator[Target]:
    for key, metric in _METRIC_OF.items():
        if (limit := getattr(goal, key)) is not None:
            yield Target(metric, limit, "slow", job)
    if goal.max_failed is not None:
        yield Target("avoidable_failed_share", goal.max_failed, "failed", job)


def has_time_goal(scenario: Scenario) -> bool:
    return any(target.cause == "slow" for target in targets(scenario))


def max_busy(scenario: Scenario) -> float | None:
    if scenario.goal.max_busy is None and scenario.work.keeps_coming and not has_time_goal(scenario):
        return DEFAULT_MAX_BUSY
    return scenario.goal.max_busy


def survives_rollout(scenario: Scenario) -> bool:
    stated = scenario.goal.survive_rollout
    has_host = scenario.worker.host is not None or scenario.host_overrides is not None
    return not scenario.runtime.pushed and (has_host if stated is None else stated)


def with_rollout(scenario: Scenario, at: float = 0.0) -> Scenario:
    return scenario.but(event=(*scenario.event, Event.model_construct(kind="rollout", at=at)))


def lifecycles(scenario: Scenario) -> list[Scenario]:
    """The scenario with its own events, and with just a rollout if it must survive one."""
    rollout = [with_rollout(scenario.but(event=()), 1.0)] if survives_rollout(scenario) else []
    return [scenario, *rollout]


def memory_used(scenario: Scenario, concurrency: int) -> float:
    """The share of an instance's memory that its processes fill."""
    runtime = scenario.runtime
    used = runtime.memory_per_instance + runtime.memory_per_slot * concurrency
    return 0.0 if runtime.pushed else used / max(scenario.size.memory, 1.0)


def peak_instances(scenario: Scenario, fleet: Fleet, job_s: float) -> int:
    """The most instances alive at once, through the scenario's events and any rollout that it must survive."""
    drain_s = 0.0 if scenario.runtime.on_stop == "exit" else job_s
    return max(most_alive(timetable(case, fleet), drain_s) for case in lifecycles(scenario))


def max_instances(scenario: Scenario) -> float:
    """The host's cap on instances of the scenario's size."""
    host, size = scenario.host, scenario.size
    caps = (host.max_instances or math.inf, (host.max_cpus or math.inf) / size.cpus)
    return min(*caps, (host.max_memory or math.inf) / max(size.memory, 1.0))


def broken_rules(scenario: Scenario, fleet: Fleet, job_s: float) -> list[Miss]:
    misses = []
    if (used := memory_used(scenario, fleet.concurrency)) > scenario.goal.max_memory:
        text = f"{fleet.concurrency} slots fill {words.percent(used)} of an instance's memory"
        misses.append(Miss("memory", f"{text} (goal: {words.percent(scenario.goal.max_memory)})"))
    if fleet.instances > (cap := max_instances(scenario)):
        misses.append(Miss("host", f"the host allows {words.count(int(cap), 'instance')} of this size"))
    for name, downstream in scenario.downstream.items():
        if downstream.pool and (usable := downstream.usable_connections) and any(scenario.calls(name)):
            each = min(downstream.pool, fleet.concurrency * max(s.parallel for _, s in scenario.calls(name)))
            peak = each * peak_instances(scenario, fleet, job_s)
            if peak > usable:
                when = "" if each * fleet.instances > usable else " during a deploy"
                misses.append(
                    Miss(
                        "connections",
                        f"pools open {peak:,} connections to {name}{when} (allowed: {usable:,})",
                    )
                )
    return misses
