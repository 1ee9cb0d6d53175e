"""What a job does, step by step, and what is asked of the fleet that runs it."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from workerplan.scenario.distributions import Amount, Time
from workerplan.scenario.table import UNION_TAGS, Source, Table, Word, tidy_key
from workerplan.scenario.units import Count, Duration, Number, Period, PerTime, Positive, Share

MAX_CALLS = 50_000
MAX_CHILDREN = 1_000_000
ONCE = Amount.constant(1.0)
_ONE, _NAMED = UNION_TAGS
CostName = Annotated[str, Word]


def _form_of_cost(value: object) -> str:
    """A table is a set of named costs, unless it has a key of a distribution."""
    named = isinstance(value, dict) and not {tidy_key(key) for key in value} & set(Amount.known_keys())
    return _NAMED if named else _ONE


Costs = Annotated[
    Annotated[Amount, Tag(_ONE)] | Annotated[dict[CostName, Amount], Tag(_NAMED)],
    Discriminator(_form_of_cost),
]


def _by_name(costs: Amount | dict[str, Amount] | None) -> dict[str, Amount]:
    return {"cost": costs} if isinstance(costs, Amount) else costs or {}


class Step(Table):
    """One of `cpu`, `call`, `wait`, `release` and `enqueue`."""

    cpu: Time | None = None
    """Time on a core, with nothing else running."""
    wait: Time | None = None
    """Time that holds the slot and uses nothing else."""
    call: str | None = None
    """The name of the downstream to call."""
    release: str | None = None
    """The name of the downstream whose held connection to give back."""
    enqueue: str | None = None
    """The class of the jobs to enqueue. They keep this job's tenant."""
    latency: Time | None = None
    """The time of one call, without any wait for a connection."""
    count: Amount = Field(ONCE, alias="times")
    """Calls to make, or jobs to enqueue: a number or a distribution. 2.5 is two or three, equally often."""
    parallel: Annotated[Count, Field(ge=1, le=256)] = 1
    """How many of these calls run at once."""
    cost: Costs | None = None
    """What one call spends of a limit that counts cost, by default 1; or several costs by name, as in
    `{ input = 2000, output = 500 }`."""
    reserve: Costs | None = None
    """What is held in place of `cost` until the answer ends, such as `max_tokens`. The rest is then refunded."""
    hold: bool = False
    """Keep the connection until a `release` step or the end of the attempt."""
    uncertainty: Share = 0.0
    """The standard error of the step's mean time. It widens prediction intervals."""
    source: Source = "stated"
    """`stated`, measured against the `mock`, or observed in `production`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        actions = (self.cpu, self.wait, self.call, self.release, self.enqueue)
        if sum(action is not None for action in actions) != 1:
            raise ValueError("a step has exactly one of cpu, call, wait, release and enqueue")
        if self.call is not None and self.latency is None:
            raise ValueError('a call needs a latency, as in latency = { median = "120ms", p95 = "270ms" }')
        if self.call is None and (
            self.latency or self.cost or self.reserve or self.hold or self.parallel != 1
        ):
            raise ValueError("latency, parallel, cost, reserve and hold belong to a call step")
        if self.call is None and self.enqueue is None and self.times != 1:
            raise ValueError("times belongs to a call or an enqueue step")
        if self.times > (most := MAX_CALLS if self.call else MAX_CHILDREN):
            raise ValueError(f"times is past the limit of {most:,}")
        if unknown := set(self.reserves) - set(self.costs):
            raise ValueError(
                f"reserve holds '{min(unknown)}', which cost does not give. Write both the same way"
            )
        if self.hold and self.parallel > 1:
            raise ValueError("calls in parallel cannot share one held connection. Remove hold or parallel")
        return self

    @property
    def time(self) -> Time | None:
        """The time of the step, or of one of its calls."""
        return self.cpu or self.wait or self.latency

    @property
    def times(self) -> float:
        """The mean number of calls, or of jobs enqueued."""
        return self.count.average

    @property
    def costs(self) -> dict[str, Amount]:
        """What one call spends, by name. A cost with no name of its own is `cost`."""
        return _by_name(self.cost)

    @property
    def reserves(self) -> dict[str, Amount]:
        """What one call holds until it ends, by name."""
        return _by_name(self.reserve)

    def cost_of(self, meter: str) -> Amount:
        """What one call spends of the cost of this name. A call that states no cost at all spends 1 of `cost`."""
        unstated = ONCE if meter == "cost" else ONCE.times(0.0)
        return self.costs.get(meter, unstated)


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
    """The deadline for the backlog and for each batch, with all the jobs that they enqueue."""
    wait_p95: Duration | None = None
    """The wait from enqueue to first start that 95% of jobs must beat."""
    wait_mean: Duration | None = None
    """The longest mean wait."""
    finish_p95: Period | None = None
    """The time from enqueue until a job and all its descendants have ended, which 95% of jobs must beat."""
    max_failed: Share | None = None
    """Jobs that the fleet fails or loses. Default 0. Only those in `always_fails`, and those that spend every
    retry on an `error_rate`, are left out."""


class Goal(JobGoal):
    """What a fleet must achieve. It meets the goal when the high end of each interval is within it."""

    window: Period | None = None
    """Goals on waits, throttling, failures and busy slots hold in the worst stretch of this length. Default: an
    hour, or the time for 1,000 jobs if that is longer."""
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
    """Its part of all jobs, relative to the other classes' shares. 0 if only batches or other jobs enqueue it."""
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
    max_running: Annotated[Count, Field(ge=1)] | None = None
    """The most jobs of this class that run at once, over the fleet. A blocked job holds no slot."""
    goal: JobGoal | None = None
    """A goal for this class."""
    uncertainty: Share = 0.0
    """The relative standard error of `share`."""
