"""Any part of a scenario on a faster clock. `miniatures` scales whole scenarios."""

from typing import Any

from pydantic import BaseModel

from workerplan.scenario import Limit, Rate, Seconds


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
