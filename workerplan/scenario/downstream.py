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
    """The sustained rate. With a window algorithm, its period is the window: `"100/10s"` is 100 in 10 s."""
    algorithm: Algorithm = "token-bucket"
    """A `token-bucket` refills steadily, up to `burst`. A `fixed-window` resets every period, counted from the
    start of the run. An `anchored-window` opens with the first call after the last window closed. A
    `sliding-window` counts the current window plus the overlapping part of the one before. A `rolling-window`
    counts exactly the calls of the last period."""
    burst: Positive | None = None
    """How much a token bucket allows at once. Default: one second's worth, and at least one call. For nginx, use
    its `burst` + 1."""
    in_flight: Connections | None = None
    """The most calls that may be in progress at once. Further calls are rejected."""
    counts: Annotated[
        tuple[Annotated[str, Word], ...],
        Field(min_length=1),
        BeforeValidator(_as_list),
        PlainSerializer(_as_written),
    ] = ("calls",)
    """What the limit counts: `calls`, or each call's `cost`, such as LLM tokens. If calls have named costs, give
    one name, or a list of names to add up."""
    per: Annotated[Literal["all", "tenant"], Word] = "all"
    """`all` if all calls share the limit, or `tenant` if each tenant has its own."""
    excess: Annotated[Literal["reject", "hold"], Word] = "reject"
    """What happens to a call over the rate: `reject` answers 429, and `hold` delays the call until there is room."""
    max_hold: Duration | None = None
    """With `excess = "hold"`, a call that would be delayed for longer than this is rejected."""
    used_by_others: Share = 0.0
    """The share of the limit that other clients use, such as your web app with the same API key."""
    counts_rejected: bool = False
    """Whether rejected calls count against the limit too."""
    spent: Share = 0.0
    """The share of the bucket, or of the first window, that is already used at the start. Set it for a daily
    quota that is partly gone."""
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
    """The host name, or the `db.system`, that identifies this service in imported traces."""
    limits: Annotated[tuple[Limit, ...], Field(max_length=16)] = ()
    """Its rate limits and caps. A call must pass all of them."""
    reject_latency: Duration = Seconds(0.1)
    """How long a rejected call (a 429) takes. The shorter it is, the faster retries pile up."""
    sends_retry_after: bool = True
    """Whether a 429 says, in whole seconds, when there will be room."""
    retry: Retry | None = None
    """How the API client retries a failed call. Default: it does not."""
    connections: Connections | None = None
    """The connections that all instances share, as behind PgBouncer. Callers wait for a free one. If `pool` is
    set too, this is the server's cap, and further connections are refused."""
    reserved: Count = 0
    """How many of `connections` are kept for other clients, such as your web servers."""
    pool: Connections | None = None
    """The size of each instance's own connection pool. Connections are opened as needed, and kept until the
    instance exits. Callers wait for a free one."""
    pool_timeout: Period | None = None
    """A call fails if it waits longer than this for a connection."""
    contention: Annotated[Number, Field(le=10)] = 0.0
    """Set this if the service slows down under load. With n calls in flight, latency is multiplied by 1 +
    contention × (n−1) + coherency × n × (n−1)."""
    coherency: Annotated[Number, Field(le=10)] = 0.0
    """See `contention`. If it is above zero, throughput peaks and then falls as more calls are in flight."""
    error_rate: Share = 0.0
    """The share of calls that fail at random, whatever the load."""
    error_uncertainty: Share = 0.0
    """The relative standard error of `error_rate`."""
    timeout: Period | None = None
    """The client gives up on a call that takes longer. The server still does the work."""
    timeout_includes_queue: bool = True
    """Whether waiting for one of the server's `connections` counts toward `timeout`. Waiting for the client's own
    `pool` never does."""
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
    def keeps_abandoned_calls(self) -> bool:
        """Whether callers queue at the server itself, so that a call that has timed out keeps its connection."""
        return bool(self.connections and not self.pool and self.timeout_includes_queue and self.timeout)

    @property
    def usable_connections(self) -> int | None:
        """The connections left for these workers, or None if there is no cap."""
        return None if self.connections is None else self.connections - self.reserved
