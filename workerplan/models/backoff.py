"""The delay before a retry, written once for real workers and the simulator (see `limiters`)."""

import math
from dataclasses import dataclass

from workerplan.scenario import Retry

FIXED, EXPONENTIAL, POLYNOMIAL = range(3)
SUBTRACTED, WHOLE_SECONDS, ADDED_SECONDS = range(3)
LONGEST_S = 400 * 86_400.0


@dataclass(slots=True)
class Backoff:
    max_retries: int
    growth: int
    base_s: float
    cap_s: float
    jitter: int
    jitter_share: float
    honours_retry_after: bool


def backoff_for(retry: Retry | None) -> Backoff:
    if retry is None:
        return Backoff(0, FIXED, 0.0, 0.0, SUBTRACTED, 0.0, False)
    growth = {"fixed": FIXED, "exponential": EXPONENTIAL, "polynomial": POLYNOMIAL}[retry.backoff]
    jitter = {"whole-seconds": WHOLE_SECONDS, "added-seconds": ADDED_SECONDS}.get(retry.jitter, SUBTRACTED)
    return Backoff(
        max_retries=retry.max_retries,
        growth=growth,
        # Celery rounds its backoff factor down to whole seconds, and to at least one.
        base_s=float(max(1, int(retry.base))) if jitter == WHOLE_SECONDS else float(retry.base),
        cap_s=LONGEST_S if retry.cap is None else float(retry.cap),
        jitter=jitter,
        jitter_share={"full": 1.0, "half": 0.5, "quarter": 0.25}.get(retry.jitter, 0.0),
        honours_retry_after=retry.honour_retry_after,
    )


def backoff_s(policy: Backoff, retry: int, chance: float, retry_after_s: float) -> float:
    """The delay before retry number `retry` (from 0), given a uniform draw and the server's request, if any."""
    delay_s = policy.base_s
    if policy.growth == EXPONENTIAL:
        delay_s *= 1 << min(retry, 50)
    elif policy.growth == POLYNOMIAL:
        delay_s += float(retry) ** 4
    delay_s = min(delay_s, policy.cap_s)
    if policy.jitter == WHOLE_SECONDS:
        delay_s = float(math.floor(chance * (math.floor(delay_s) + 1)))
    elif policy.jitter == ADDED_SECONDS:
        delay_s += math.floor(chance * 10 * (retry + 1))
    else:
        delay_s *= 1 - chance * policy.jitter_share
    return max(delay_s, retry_after_s) if policy.honours_retry_after else delay_s
