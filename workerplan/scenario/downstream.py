"""What the jobs call: an API or a database, with its limits, connections and faults."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from workerplan.scenario.retries import Retry
from workerplan.scenario.table import Source, Table, Word
from workerplan.scenario.units import Count, Duration, Number, Period, PerTime, Positive, Seconds, Share

Algorithm = Annotated[
    Literal["token-bucket", "fixed-window", "sliding-window", "anchored-window", "rolling-window"], Word
]
Connections = Annotated[Count, Field(ge=1, le=10_000_000)]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _as_written(names: tuple[str, ...]) -> str | list[str]:
    return names[0] if len(names) == 1 else list(names)


class Limit(Table):
    """One limit of a downstream: a `rate`, or a cap on calls `in_flight`. A plain rate is a token bucket."""

    rate: PerTime | None = None
    """The sustained rate. For a window, its period is the window."""
    algorithm: Algorithm = "token-bucket"
    """A `fixed-window` opens at time zero, an `anchored-window` at the first call after the last one closed.
    A `sliding-window` adds the overlapping part of the window before. A `rolling-window` counts exactly the
    calls of the last period."""
    burst: Positive | None = None
    """A bucket's capacity. Default: one second's worth, and at least one call. For nginx, its `burst` + 1."""
    in_flight: Connections | None = None
    """Calls at once; more are rejected."""
    counts: Annotated[
        tuple[Annotated[str, Word], ...],
        Field(min_length=1),
        BeforeValidator(_as_list),
        PlainSerializer(_as_written),
    ] = ("calls",)
    """`calls`; `cost`, for a step's cost such as LLM tokens; or the name of one of several costs, or a list of
    names to add up."""
    per: Annotated[Literal["all", "tenant"], Word] = "all"
    """Whether all calls share the limit, or each tenant has its own."""
    excess: Annotated[Literal["reject", "hold"], Word] = "reject"
    """Whether a call over the rate gets a 429, or is held until there is room."""
    max_hold: Duration | None = None
    """A call that would be held longer is rejected."""
    used_by_others: Share = 0.0
    """The part of the limit that other clients take."""
    counts_rejected: bool = False
    """Rejected calls spend quota too."""
    spent: Share = 0.0
    """The part of the bucket or first window that is already gone at time zero."""
    source: Source = "stated"
    """Where the figures came from."""

    @classmethod
    def _expand(cls, value: object) -> object:
        return {"rate": value}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.rate is None) == (self.in_flight is None):
            raise ValueError("give either rate or in_flight. For both, list two limits")
        if self.burst is not None and (self.rate is None or self.algorithm != "token-bucket"):
            raise ValueError("only a token bucket has a burst. Remove it")
        if self.in_flight and (self.excess == "hold" or self.meters):
            raise ValueError("in_flight counts calls and rejects. For callers that wait, set connections")
        if "calls" in self.counts and len(self.counts) > 1:
            raise ValueError("a limit counts calls or costs, not both. List two limits")
        if self.used_by_others == 1:
            raise ValueError("used_by_others leaves nothing for these workers. Keep it below 100%")
        if not self.meters and self.rate and (self.burst or 1) < 1:
            raise ValueError("a burst below 1 admits no call")
        if not self.meters and self.rate and self.algorithm != "token-bucket" and self.rate.count < 1:
            raise ValueError(
                "a window of less than one call admits none. Write the rate over a longer period"
            )
        return self

    def __str__(self) -> str:
        whose = " per tenant" if self.per == "tenant" else ""
        if self.rate is None:
            return f"{self.in_flight} in flight{whose}"
        period = str(self.rate).partition("/")[2]
        unit = f" {self.unit}" if self.meters else ""
        return f"{self.rate.count:,.12g}{unit}/{period}{whose}"

    @property
    def meters(self) -> tuple[str, ...]:
        """The names of the costs that it counts. Empty if it counts calls."""
        return tuple(name for name in self.counts if name != "calls")

    @property
    def unit(self) -> str:
        """What it counts, as a plural noun: `calls`, `tokens`, `output tokens` or `points`."""
        names = " and ".join(self.counts).replace("-", " ")
        if names == "cost":
            return "tokens"
        return names if names.endswith("s") else f"{names} tokens"

    @property
    def is_window(self) -> bool:
        """Whether it counts over a window of time, and is not a bucket or a cap on calls in flight."""
        return self.rate is not None and self.algorithm != "token-bucket"

    @property
    def per_s(self) -> float:
        """The sustained rate left to this fleet."""
        return self.rate.per_s * (1 - self.used_by_others) if self.rate else float("inf")

    def capacity(self, call_cost: float = 1.0) -> float:
        """The most that this fleet can spend at once.

        A default bucket holds one call of `call_cost`, unless that is more than the stated period allows, and
        more than a minute does.
        """
        one_call = call_cost if self.meters else 1.0
        if self.rate is None:
            whole = float(self.in_flight or 0)
        elif self.algorithm == "token-bucket":
            allowance = max(self.rate.count, 60 * self.rate.per_s) if self.meters else 1.0
            whole = self.burst or max(self.rate.per_s, min(one_call, allowance))
        else:
            whole = self.rate.count
        return max(whole * (1 - self.used_by_others), min(whole, one_call))


class Outage(Table):
    """A period in which every call fails, after `reject_latency`."""

    at: Duration
    """When it starts."""
    lasts: Period
    """How long it lasts."""


class Downstream(Table):
    """A service that jobs call. With no keys it is unlimited."""

    match: str | None = None
    """The host, or the `db.system`, that names it in traces."""
    limits: Annotated[tuple[Limit, ...], Field(max_length=16)] = ()
    """All apply at once."""
    reject_latency: Duration = Seconds(0.1)
    """The round trip of a 429. It sets the speed of a retry storm."""
    sends_retry_after: bool = True
    """Whether a 429 says, in whole seconds, when there will be room."""
    retry: Retry | None = None
    """The client's own retries. Default: none."""
    connections: Connections | None = None
    """Shared by the fleet; callers wait their turn. With `pool`, it is the server's cap and refuses more."""
    reserved: Count = 0
    """Connections kept for other clients."""
    pool: Connections | None = None
    """Connections per instance, opened on need and kept until the instance exits. Callers wait their turn."""
    pool_timeout: Period | None = None
    """The call fails if no connection comes in this time."""
    contention: Annotated[Number, Field(le=10)] = 0.0
    """With n calls in flight, latency is multiplied by 1 + contention (n−1) + coherency n (n−1)."""
    coherency: Annotated[Number, Field(le=10)] = 0.0
    """See `contention`. Above zero, throughput falls past a peak."""
    error_rate: Share = 0.0
    """Calls that fail whatever the load."""
    error_uncertainty: Share = 0.0
    """The relative standard error of `error_rate`."""
    timeout: Period | None = None
    """The client gives up on a call that takes longer. The server still does the work."""
    timeout_includes_queue: bool = True
    """The wait for one of `connections` is the server's queue, and counts toward `timeout`. The wait for a
    client's own `pool` never does."""
    outages: Annotated[tuple[Outage, ...], Field(max_length=100)] = ()
    """Periods when it is down."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.reserved and self.reserved >= (self.connections or 0):
            raise ValueError("reserved must be less than connections")
        return self

    @property
    def meters(self) -> list[str]:
        """The names of the costs that its limits count."""
        return list(dict.fromkeys(meter for limit in self.limits for meter in limit.meters))

    @property
    def usable_connections(self) -> int | None:
        """The connections left for these workers, or None if there is no cap."""
        return None if self.connections is None else self.connections - self.reserved
