"""How a downstream slows as more calls are in flight: the Universal Scalability Law."""

from typing import TypeVar

from workerplan.scenario.distributions import Floats

Count = TypeVar("Count", float, Floats)


def slowdown(in_flight: Count, contention: float, coherency: float) -> Count:
    """The factor on a call's latency when `in_flight` calls are being served, itself included."""
    return 1 + (in_flight - 1) * (contention + coherency * in_flight)
