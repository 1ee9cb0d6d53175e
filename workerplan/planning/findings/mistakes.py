"""Findings about scenarios that are valid, and probably not what was meant."""

from collections.abc import Iterator

from workerplan import words
from workerplan.models.workload import HOUR_S
from workerplan.planning.findings.context import SystemContext
from workerplan.planning.findings.finding import Finding


def quota_as_bucket(system: SystemContext) -> Iterator[Finding]:
    """A plain rate is a bucket that holds one second's worth, even where it is written per day."""
    for name, downstream in system.scenario.downstream.items():
        for index, limit in enumerate(downstream.limits):
            is_plain = not limit.model_fields_set & {"algorithm", "burst"}
            if limit.rate and limit.rate.period_s >= HOUR_S and is_plain:
                yield Finding(
                    "quota",
                    "risk",
                    f"{name}'s limit of {limit} is planned as an even {words.rate(limit.per_s, limit.unit)}, since it "
                    "states no algorithm or burst.",
                    'If it is a quota that can be spent at any speed, set its algorithm to "fixed-window".',
                    {f"downstream.{name}.limits.{index}.algorithm": "fixed-window"},
                )


def uncounted_costs(system: SystemContext) -> Iterator[Finding]:
    """A limit on tokens needs both a `cost` on the call and `counts` on the limit."""
    for name, downstream in system.scenario.downstream.items():
        has_costs = any(step.costs for _, step in system.scenario.calls(name))
        if has_costs and downstream.limits and not downstream.meters:
            text = f"Calls to {name} have a cost, and none of its limits counts it."
            yield Finding("cost", "risk", text, 'If a limit is in tokens, give it counts = "cost".')
        elif downstream.meters and not has_costs:
            text = f"A limit of {name} counts cost, and no call states one, so each call counts as 1."
            yield Finding("cost", "risk", text, "Give each call's cost.")


def every_job_may_fail(system: SystemContext) -> Iterator[Finding]:
    """A share of 1 is all the jobs."""
    if system.scenario.goal.max_failed == 1:
        text = "goal.max_failed is 100%, so a fleet that fails every job meets it."
        yield Finding("max-failed", "risk", text, 'For one job in a hundred, write "1%".')
