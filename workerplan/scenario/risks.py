"""The risks that a scenario can accept by name."""

from typing import Literal, get_args

RiskName = Literal[
    # Margins and the evidence.
    "growth", "latency", "one-instance", "poor-fit",
    # Findings.
    "grace", "sigterm", "ack", "visibility", "job-timeout", "expiry", "timeout", "pool-timeout", "retries",
    "parallel", "oversized-call", "pools", "pace", "unpaced", "memory", "cores", "starvation", "quota", "cost",
    "max-failed", "binding-limit", "bursts",
    # Findings about an autoscaler.
    "max", "prefetch", "running-jobs", "cpu-metric", "cold-start", "stranded-retries",
    "scaling-lag", "scale-in", "flapping",
]  # fmt: skip
RISKS: tuple[RiskName, ...] = get_args(RiskName)
"""Among findings of one severity, those that lose jobs come first."""
