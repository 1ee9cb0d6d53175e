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
    """One thing that a job does. Each step has exactly one of `cpu`, `call`, `wait`, `release` and `enqueue`."""

    cpu: Time | None = None
    """CPU time, as it would be with nothing else running."""
    wait: Time | None = None
    """Time that holds the slot and uses nothing else, such as a sleep."""
    call: str | None = None
    """The name of the downstream to call."""
    release: str | None = None
    """The name of a downstream. The job gives back the connection that it kept with `hold`."""
    enqueue: str | None = None
    """The class of the jobs to enqueue. They keep this job's tenant."""
    latency: Time | None = None
    """The time of one call, without any wait for a connection."""
    count: Amount = Field(ONCE, alias="times")
    """The number of calls to make or jobs to enqueue, or a distribution. 2.5 means two or three, equally often."""
    parallel: Annotated[Count, Field(ge=1, le=256)] = 1
    """How many of these calls run at once."""
    cost: Costs | None = None
    """What one call uses of a limit that counts a cost, such as tokens. Default: 1. Several costs can be named,
    as in `{ input = 2000, output = 500 }`."""
    reserve: Costs | None = None
    """What the limit charges when the call starts, such as an LLM's `max_tokens`. Whatever exceeds `cost` is
    refunded when the call ends."""
    hold: bool = False
    """Keep the connection until a `release` step or the end of the attempt, as an open transaction does."""
    uncertainty: Share = 0.0
    """The relative standard error of the step's mean time. `fit` sets it, and it widens prediction intervals."""
    source: Source = "stated"
    """Where the figures came from: `stated` by you, measured against the `mock`, or observed in `production`."""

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
    """A limit that the workers put on how often jobs start, retries included.

    Use it to stay under an API's rate limit.
    """

    rate: PerTime
    """How often jobs may start, as in `"10/s"`. `plan` replaces it with the value to set, unless this
    rate allows a cheaper fleet."""
    per: Annotated[Literal["instance", "fleet"], Word] | None = None
    """Whether the rate is for each `instance`, as in Celery, or for the whole `fleet`, as in BullMQ. Default: as
    in the runtime."""

    @classmethod
    def _expand(cls, value: object) -> object:
        return {"rate": value}


class JobGoal(Table):
    """A goal for one class of job, on top of the scenario's."""

    drain_within: Period | None = None
    """The deadline for finishing the backlog, and each batch, including all the jobs that they enqueue."""
    wait_p95: Duration | None = None
    """95% of jobs must start within this time of being enqueued."""
    wait_mean: Duration | None = None
    """The limit on the mean time in the queue."""
    finish_p95: Period | None = None
    """95% of jobs must end within this time of being enqueued, along with all the jobs that they enqueue."""
    max_failed: Share | None = None
    """The share of jobs that may fail or be lost. Default: 0, for the classes that state none of their own. It does
    not count jobs in `always_fails`, or jobs that use up their retries on an `error_rate`."""


class Goal(JobGoal):
    """What a fleet must achieve. A goal is met when 19 real runs in 20 would meet it."""

    window: Period | None = None
    """The goals on time in the queue, throttling, failures and busy slots must hold in the worst period of this
    length. Default: an hour."""
    each_fleet: bool = True
    """These goals must hold for the jobs of each fleet. If false, they are for all jobs together."""
    max_throttled: Share = 0.01
    """The share of calls that may be rejected."""
    max_busy: Share | None = None
    """How busy the slots may be. Default: 80% if there are arrivals or repeating batches, and the fleet's jobs
    have no goal on time."""
    max_memory: Share = 0.9
    """How much of an instance's memory its processes may fill."""
    survive_rollout: bool | None = None
    """The goal must hold through a rollout at peak load. Default: true when a host is set."""
    survive_instance_loss: bool = False
    """The goal must hold when one instance of each fleet is killed at peak load, and is replaced after
    `host.replace_after`."""


class Job(Table):
    """A class of job: one kind of job, such as `send_email`."""

    share: Number = 1.0
    """This class's share of the jobs, relative to the other classes. Use 0 if only batches or other jobs enqueue
    it."""
    steps: Annotated[tuple[Step, ...], Field(min_length=1, max_length=200)]
    """What the job does, in order."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """Higher priorities are always fetched first."""
    weight: Positive | None = None
    """Gives the class its own queue. Queues of equal priority are fetched from in proportion to their weights, as
    in Sidekiq."""
    always_fails: Share = 0.0
    """The share of jobs that fail at the end of every attempt, as with a bad payload."""
    pace: Pace | None = None
    """A pace for this class, in place of the worker's."""
    max_running: Annotated[Count, Field(ge=1)] | None = None
    """The most jobs of this class that may run at once in the whole fleet. Use it to keep slots free for other
    classes. A blocked job holds no slot."""
    goal: JobGoal | None = None
    """A goal for this class."""
    uncertainty: Share = 0.0
    """The relative standard error of `share`."""
