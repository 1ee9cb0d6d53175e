"""The work to be done: a backlog, a stream of arrivals, and batches on a schedule."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from workerplan.scenario.table import Source, Table, Word
from workerplan.scenario.units import Count, Duration, Number, Period, PerTime, Seconds, Share

MAX_JOBS = 1_000_000_000
MAX_BATCHES = 1_000_000


class Arrivals(Table):
    """Jobs that keep arriving. A plain rate, as in `arrivals = "20/s"`, means random (Poisson) arrivals."""

    rate: PerTime | None = None
    """The mean rate."""
    burstiness: Annotated[Number, Field(le=2500)] = 1.0
    """How clumped the arrivals are: 0 is evenly spaced, 1 is random, and more is bursty. It is the variance of
    the gaps between jobs, divided by the square of the mean gap."""
    profile: Annotated[tuple[Number, ...], Field(max_length=20_000)] = ()
    """How the rate varies over `period`, as relative values for equal parts of it, such as 24 hourly values. They
    are scaled so that their mean is `rate`."""
    period: Period = Seconds(86_400)
    """The time after which the profile repeats."""
    trace: str | None = None
    """A file of arrival times to replay in place of `rate`. The path is relative to the scenario file."""
    column: str | None = None
    """The trace's time column, if its name is not recognised."""
    unit: Annotated[Literal["s", "ms", "us", "ns", "min", "h"], Word] | None = None
    """The unit of a trace's times, where they are bare numbers."""
    cost_columns: tuple[str, ...] = ()
    """Columns of the trace, such as token counts, whose sum multiplies the cost of that job's calls."""
    speed: Annotated[Number, Field(ge=1e-3, le=1e6)] = 1.0
    """How many times faster than recorded the trace is replayed."""
    uncertainty: Share = 0.0
    """The relative standard error of `rate`. `fit` sets it."""
    source: Source = "stated"
    """Where the figures came from."""

    @classmethod
    def _expand(cls, value: object) -> object:
        return {"rate": value}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.rate is None) == (self.trace is None):
            raise ValueError("give either rate or trace")
        if self.trace is not None and (self.profile or self.burstiness != 1):
            raise ValueError("a trace has its own shape. Remove profile and burstiness")
        if self.trace is None and (self.column or self.unit or self.cost_columns or self.speed != 1):
            raise ValueError("column, unit, cost_columns and speed belong to a trace")
        if self.profile and not any(self.profile):
            raise ValueError("profile needs a value above zero")
        return self


class Batch(Table):
    """Jobs enqueued together, as by cron."""

    jobs: Annotated[Count, Field(ge=1, le=MAX_JOBS)]
    """Jobs in one batch."""
    at: Duration = Seconds(0)
    """When the first batch is due."""
    every: Period | None = None
    """The time between batches. Default: there is only one."""
    missed: Annotated[Count, Field(le=100_000)] = 0
    """Earlier batches that were missed, as when cron was down. They arrive together with the first."""
    job: str | None = None
    """The class of these jobs. Default: the scenario's mix."""
    tenant: Annotated[Count, Field(ge=1)] | None = None
    """The tenant that they all belong to, numbered from 1. Default: the scenario's mix."""


class Work(Table):
    """The load: a backlog, a stream of arrivals, batches, or any mix of them."""

    backlog: Annotated[Count, Field(le=MAX_JOBS)] = 0
    """Jobs that are already waiting at the start."""
    arrivals: Arrivals | None = None
    """Jobs that keep coming."""
    batches: Annotated[tuple[Batch, ...], Field(max_length=100)] = ()
    """Jobs that come on a schedule."""
    duration: Period | None = None
    """How long arrivals and batches go on, starting from an empty system. Default: they never stop, a trace
    repeats, and the system is measured after a warm-up."""

    @property
    def keeps_coming(self) -> bool:
        """Whether any job comes after time zero."""
        return bool(self.arrivals or self.batches)

    @property
    def sources(self) -> list[str | None]:
        """Each class that has a batch of its own, and None for jobs in the scenario's mix."""
        mixed = [None] * bool(self.arrivals or self.backlog)
        return list(dict.fromkeys([*mixed, *(batch.job for batch in self.batches)]))

    @property
    def recurs(self) -> bool:
        """Whether jobs come again and again, so that a fleet can fall behind for good."""
        return self.arrivals is not None or any(batch.every for batch in self.batches)

    @property
    def endless(self) -> bool:
        """Whether the load goes on for ever."""
        return self.recurs and self.duration is None
