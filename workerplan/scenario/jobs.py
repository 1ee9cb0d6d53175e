"""What a job does, step by step, and what is asked of the fleet that runs it."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from workerplan.scenario.distributions import Amount, Time
from workerplan.scenario.table import Source, Table, Word
from workerplan.scenario.units import Count, Duration, Number, Period, PerTime, Positive, Share


class Step(Table):
    """One of `cpu`, `call`, `wait` and `release`."""

    cpu: Time | None = None
    """Time on a core, with nothing else running."""
    wait: Time | None = None
    """Time that holds the slot and uses nothing else."""
    call: str | None = None
    """The name of the downstream to call."""
    release: str | None = None
    """The name of the downstream whose held connection to give back."""
    latency: Time | None = None
    """The time of one call, without any wait for a connection."""
    times: Annotated[Number, Field(le=50_000)] = 1.0
    """Calls to make. 2.5 is two or three, equally often."""
    parallel: Annotated[Count, Field(ge=1, le=256)] = 1
    """How many of these calls run at once."""
    cost: Amount | None = None
    """What one call spends of a limit that counts cost. Default 1."""
    hold: bool = False
    """Keep the connection until a `release` step or the end of the attempt."""
    uncertainty: Share = 0.0
    """The standard error of the step's mean time. It widens prediction intervals."""
    source: Source = "stated"
    """`stated`, measured against the `mock`, or observed in `production`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(value is not None for value in (self.cpu, self.wait, self.call, self.release)) != 1:
            raise ValueError("a step has exactly one of cpu, call, wait and release")
        if self.call is not None and self.latency is None:
            raise ValueError('a call needs a latency, as in latency = { median = "120ms", p95 = "270ms" }')
        if self.call is None and (self.latency or self.cost or self.hold or self.times * self.parallel != 1):
            raise ValueError("latency, times, parallel, cost and hold belong to a call step")
        if self.hold and self.parallel > 1:
            raise ValueError("calls in parallel cannot share one held connection. Remove hold or parallel")
        return self

    @property
    def time(self) -> Time | None:
        return self.cpu or self.wait or self.latency

    @property
    def mean_cost(self) -> float:
        return self.cost.average if self.cost else 1.0


class Pace(Table):
    """A limit that the workers put on their own job starts, retries included."""

    rate: PerTime
    """Job starts. `plan` works out the value to set."""
    per: Annotated[Literal["instance", "fleet"], Word] | None = None
    """Default: the runtime's own, `instance` for Celery's `rate_limit` and `fleet` for BullMQ's limiter."""

    @classmethod
    def _expand(cls, value: object) -> object:
        return {"rate": value}


class JobGoal(Table):
    """A goal for one class of job, on top of the scenario's."""

    drain_within: Period | None = None
    """The deadline for the backlog."""
    wait_p95: Duration | None = None
    """The wait from enqueue to first start that 95% of jobs must beat."""
    wait_mean: Duration | None = None
    """The longest mean wait."""
    max_failed: Share | None = None
    """Jobs that the fleet fails or loses. Default 0. Background errors and doomed jobs do not count."""


class Goal(JobGoal):
    """What a fleet must achieve. It meets the goal when the high end of each interval is within it."""

    max_throttled: Share = 0.01
    """Rejected calls, of all calls."""
    max_busy: Share | None = None
    """How busy the slots may be. Default: 80% for arrivals with no goal on waits or draining."""
    max_memory: Share = 0.9
    """How much of an instance's memory its processes may fill."""
    survive_rollout: bool | None = None
    """The goal must hold through a rollout at peak load. Default: true when a host is set."""
    survive_instance_loss: bool = False
    """The goal must hold when one instance is killed at peak load, and is away for the host's `replace_after`."""


class Job(Table):
    """A class of job."""

    share: Number = 1.0
    """Its part of all jobs, relative to the other classes' shares."""
    steps: Annotated[tuple[Step, ...], Field(min_length=1, max_length=200)]
    """What it does, in order."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """Higher priorities are always fetched first."""
    weight: Positive | None = None
    """Gives the class its own queue, fetched in proportion to weight among queues of its priority."""
    always_fails: Share = 0.0
    """Jobs that fail at the end of every attempt."""
    pace: Pace | None = None
    """Pacing for this class, in place of the worker's."""
    goal: JobGoal | None = None
    """A goal for this class."""
    uncertainty: Share = 0.0
    """The relative standard error of `share`."""
