"""A scenario's goal as a list of targets: one limit on one metric each."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from workerplan.metrics import METRICS
from workerplan.models.job_needs import JobNeeds
from workerplan.scenario import FleetSpec, JobGoal, Scenario

DEFAULT_MAX_BUSY = 0.8
TIME_METRICS = ("drain_s", "wait_p95_s", "wait_mean_s", "finish_p95_s")
FAMILY_METRICS = ("drain_s", "finish_p95_s")
"""These include the jobs that a job enqueues."""
FAILURES = "avoidable_failed_share"


@dataclass(frozen=True)
class Target:
    """The most that a metric may be: over all jobs, for one class, or in one fleet."""

    metric: str
    limit: float
    job: str | None = None
    fleet: str | None = None
    is_default: bool = field(default=False, compare=False)
    """Whether the scenario leaves the limit unstated."""

    @property
    def key(self) -> str:
        """The scenario's key that sets the limit."""
        table = "goal" if self.job is None else f"job.{self.job}.goal"
        return f"{table}.{METRICS[self.metric].goal_key}"

    @property
    def called(self) -> str:
        """What a sentence calls its limit."""
        return "default goal" if self.is_default else "goal"

    @property
    def is_time(self) -> bool:
        """Whether it limits a wait, a drain or the time to finish."""
        return self.metric in TIME_METRICS

    @property
    def allows_no_failure(self) -> bool:
        """Whether one failed job misses it."""
        return self.metric == FAILURES and self.limit == 0


def targets(scenario: Scenario) -> list[Target]:
    """Every target, with the defaults filled in."""
    goal = scenario.goal
    listed = [*_stated(goal, None), *_default_on_failures(scenario)]
    is_default = "max_throttled" not in goal.model_fields_set
    listed.append(Target("throttled_share", goal.max_throttled, is_default=is_default))
    if goal.each_fleet and len(scenario.fleet_tables) > 1:
        listed = [each for target in listed for each in _in_each_fleet(scenario, target)]
    for name, job in scenario.job.items():
        listed += _stated(job.goal or JobGoal(), name)
    on_time = [target for target in listed if target.is_time]
    for fleet in scenario.fleets.values():
        most = goal.max_busy
        is_timed = any(set(classes_behind(scenario, target)) & set(fleet.jobs) for target in on_time)
        if most is None and scenario.work.recurs and not is_timed:
            most = DEFAULT_MAX_BUSY
        if most is not None:
            listed.append(Target("busy_share", most, fleet=fleet.name, is_default=goal.max_busy is None))
    return listed


def _default_on_failures(scenario: Scenario) -> list[Target]:
    """No job may fail, unless the scenario or the job's own class says otherwise."""
    if scenario.goal.max_failed is not None:
        return []
    unstated = [name for name, job in scenario.job.items() if (job.goal or JobGoal()).max_failed is None]
    if len(unstated) == len(scenario.job):
        return [Target(FAILURES, 0.0, is_default=True)]
    return [Target(FAILURES, 0.0, name, is_default=True) for name in unstated]


def _in_each_fleet(scenario: Scenario, target: Target) -> list[Target]:
    """A deadline, and a goal of no failures, already hold in each fleet if they hold for all."""
    if target.metric == "drain_s" or target.allows_no_failure:
        return [target]
    listed = [replace(target, fleet=name) for name in scenario.fleet_tables]
    return [each for each in listed if own_classes(scenario, each)]


def _stated(goal: JobGoal, job: str | None) -> Iterator[Target]:
    for metric in (*TIME_METRICS, FAILURES):
        limit = getattr(goal, str(METRICS[metric].goal_key))
        if limit is not None:
            yield Target(metric, float(limit), job)


def own_classes(scenario: Scenario, target: Target) -> list[str]:
    """The classes whose jobs a target counts."""
    if target.job is not None:
        return [target.job]
    if target.metric == "drain_s":
        return _in_bursts(scenario)
    table = scenario.fleet_tables.get(target.fleet or "")
    classes = list(table.jobs if table else scenario.job)
    if target.metric == "finish_p95_s":  # a child's time is part of its parent's
        batched = {batch.job for batch in scenario.work.batches}
        return [name for name in classes if scenario.job[name].share or name in batched]
    return classes


def classes_behind(scenario: Scenario, target: Target) -> list[str]:
    """The classes that bear on a target's figure: its own, and any that they enqueue and that it waits for."""
    classes = own_classes(scenario, target)
    if target.metric in FAMILY_METRICS:
        for parent in classes:
            children = [step.enqueue for step in scenario.job[parent].steps]
            classes += [child for child in dict.fromkeys(children) if child and child not in classes]
    return classes


def running_s(needs: JobNeeds, target: Target) -> float:
    """The part of a target's figure that is the jobs' own time. Only the time to finish has such a part."""
    if target.metric != "finish_p95_s":
        return 0.0
    return needs.least_finish_p95_s(own_classes(needs.scenario, target))


def _in_bursts(scenario: Scenario) -> list[str]:
    named = [batch.job for batch in scenario.work.batches]
    is_mixed = bool(scenario.work.backlog) or None in named
    return [name for name, job in scenario.job.items() if name in named or (is_mixed and job.share)]


def has_time_goal(scenario: Scenario) -> bool:
    """Whether anything limits a wait, a drain or the time to finish."""
    return any(target.is_time for target in targets(scenario))


def survives_rollout(scenario: Scenario, fleet: FleetSpec) -> bool:
    """Whether the goal must hold while this fleet is replaced."""
    if not fleet.has_instances:
        return False
    if scenario.goal.survive_rollout is not None:
        return scenario.goal.survive_rollout
    return fleet.worker.host is not None or "host" in fleet.stated
