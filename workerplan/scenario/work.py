"""The work to be done: a backlog, a stream of arrivals, and batches on a schedule."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from workerplan.scenario.table import Source, Table, Word
from workerplan.scenario.units import Count, Duration, Number, Period, PerTime, Seconds, Share

MAX_JOBS = 1_000_000_000
MAX_BATCHES = 1_000_000


class Arrivals(Table):
    """Jobs that arrive while the fleet works. A plain rate is a Poisson stream."""

    rate: PerTime | None = None
    """The mean rate."""
    burstiness: Annotated[Number, Field(le=2500)] = 1.0
    """The variance of the gaps over their squared mean: 0 is evenly spaced, 1 is Poisson, more is bursty."""
    profile: Annotated[tuple[Number, ...], Field(max_length=20_000)] = ()
    """Relative rates in equal parts of `period`, such as 24 hourly values. Their mean is `rate`."""
    period: Period = Seconds(86_400)
    """The time after which the profile repeats."""
    trace: str | None = None
    """A table of arrival times to replay in place of `rate`, relative to the scenario file."""
    column: str | None = None
    """The trace's time column, if it is not found by its name."""
    unit: Annotated[Literal["s", "ms", "us", "ns", "min", "h"], Word] | None = None
    """The unit of a trace's times, where they are bare numbers."""
    cost_columns: tuple[str, ...] = ()
    """Columns of the trace, such as token counts, whose sum multiplies the cost of that job's calls."""
    speed: Annotated[Number, Field(ge=1e-3, le=1e6)] = 1.0
    """How many times faster than recorded the trace is replayed."""
    uncertainty: Share = 0.0
    """The standard error of `rate`."""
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
    """Batches missed earlier, which arrive together with the first."""
    job: str | None = None
    """The class of these jobs. Default: the scenario's mix."""
    tenant: Annotated[Count, Field(ge=1)] | None = None
    """The tenant that they all belong to, numbered from 1. Default: the scenario's mix."""


class Work(Table):
    """The load."""

    backlog: Annotated[Count, Field(le=MAX_JOBS)] = 0
    """Jobs waiting at time zero."""
    arrivals: Arrivals | None = None
    """Jobs that keep coming."""
    batches: Annotated[tuple[Batch, ...], Field(max_length=100)] = ()
    """Jobs that come on a schedule."""
    duration: Period | None = None
    """How long arrivals and batches last; the run then starts empty. Default: they never stop, a trace repeats,
    and the run starts warm."""

    @property
    def keeps_coming(self) -> bool:
        """Whether any job comes after time zero."""
        return bool(self.arrivals or self.batches)

    @property
    def recurs(self) -> bool:
        """Whether jobs come again and again, so that a fleet can fall behind for good."""
        return self.arrivals is not None or any(batch.every for batch in self.batches)

    @property
    def endless(self) -> bool:
        """Whether the load goes on for ever."""
        return self.recurs and self.duration is None
