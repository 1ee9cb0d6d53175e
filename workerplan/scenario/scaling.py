"""Parts of a scenario at another scale: on a faster clock, or for a share of the fleet."""

from typing import Any

from pydantic import BaseModel

from workerplan.scenario import Downstream, Limit, Rate, Seconds


def faster(value: Any, factor: float) -> Any:
    """A scenario, or any part of one, on a clock that runs `factor` times as fast."""
    if isinstance(value, Seconds):
        return Seconds(value / factor)
    if isinstance(value, Rate):
        return Rate(value.count, value.period_s / factor)
    if isinstance(value, tuple):
        return tuple(faster(item, factor) for item in value)
    if isinstance(value, dict):
        return {key: faster(item, factor) for key, item in value.items()}
    if isinstance(value, Limit) and value.rate and value.algorithm == "token-bucket" and not value.meters:
        value = value.but(burst=value.burst or max(1.0, value.rate.per_s))
    if isinstance(value, BaseModel):
        return value.model_copy(
            update={key: new for key, item in value if (new := faster(item, factor)) != item}
        )
    return value


def narrower(downstream: Downstream, share: float, thinner: float) -> Downstream:
    def whole(count: int | None, factor: float) -> int | None:
        return count and max(1, round(count * factor))

    return downstream.but(
        limits=tuple(
            resized(limit, share, share) if limit.rate else limit.but(in_flight=whole(limit.in_flight, share))
            for limit in downstream.limits
        ),
        connections=whole(downstream.usable_connections, share),
        reserved=0,
        pool=whole(downstream.pool, thinner),
        contention=min(10.0, downstream.contention / share),
        coherency=min(10.0, downstream.coherency / share**2),
    )


def resized(limit: Limit, speed: float, capacity: float) -> Limit:
    """A rate limit with its sustained rate and its capacity each multiplied. It still holds a whole call."""
    assert limit.rate
    if limit.algorithm == "token-bucket":
        return limit.but(rate=limit.rate.times(speed), burst=limit.burst and max(1.0, limit.burst * capacity))
    count = max(1.0, round(limit.rate.count * capacity))
    return limit.but(rate=Rate(count, count / (limit.rate.per_s * speed)))
