"""When a failed thing is tried again: a job by its queue, or a call by its client."""

from typing import Annotated, Literal

from pydantic import Field

from workerplan.scenario.table import Table, Word
from workerplan.scenario.units import Count, Duration, Seconds

Backoff = Annotated[Literal["fixed", "exponential", "polynomial"], Word]
Jitter = Annotated[
    Literal["none", "full", "half", "quarter", "whole-seconds", "added-seconds", "added-full"], Word
]


class Retry(Table):
    """A client's retries repeat the one call and hold the slot. If they run out, the attempt fails."""

    max_retries: Annotated[Count, Field(le=60_000)] = 2
    """Tries after the first."""
    backoff: Backoff = "exponential"
    """The delay before retry k, from 0: `fixed` is base, `exponential` base × 2^k, `polynomial` base + k⁴ s."""
    base: Duration = Seconds(0.5)
    """The first delay."""
    cap: Duration | None = None
    """The longest delay, before jitter."""
    jitter: Jitter = "none"
    """`full`, `half` and `quarter` take up to that much off the delay. `whole-seconds` draws a whole number
    from 0 to the delay (Celery). `added-seconds` adds up to 10(k+1) s (Sidekiq). `added-full` adds up to the
    delay again, and replaces a result past `cap` by half to all of `cap` (Dramatiq)."""
    honour_retry_after: bool = False
    """Wait at least as long as a 429's `Retry-After` asks."""


class QueueRetry(Retry):
    """The queue's retries free the slot and run the job again. Keys left out take the runtime's values."""

    resume: bool = False
    """Go on from the call that failed instead of from the first step."""
    give_up_after: Duration | None = None
    """A job this old is not retried."""
