"""Every check, and which of its advice a plan takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from workerplan.models.prepared import PreparedScenario
from workerplan.planning.findings import (
    autoscaling,
    calls,
    load,
    pacing,
    resources,
    retries,
    shutdown,
    slips,
    starvation,
    timeouts,
    visibility,
)
from workerplan.planning.findings.case import Case, FleetCase
from workerplan.planning.findings.finding import SEVERITIES, Finding, Severity, merged_changes
from workerplan.prediction.prediction import Prediction

FAULTS: tuple[Severity, ...] = ("fault",)
FAULTS_AND_RISKS: tuple[Severity, ...] = ("fault", "risk")


@dataclass(frozen=True)
class Check:
    """A way to find things."""

    run: Callable[[Case], Iterator[Finding]]
    mends: tuple[Severity, ...] = ()
    """The severities at which `mend` takes its advice. None, where a plan's search chooses the value."""


def each_fleet(check: Callable[[FleetCase], Iterator[Finding]]) -> Callable[[Case], Iterator[Finding]]:
    """A check of every fleet in turn. Each finding carries its fleet, and names it if there are several."""

    def run(case: Case) -> Iterator[Finding]:
        for fleet in case.fleets:
            opening = f"Fleet {fleet.spec.name}: " if fleet.spec.table else ""
            for finding in check(fleet):
                yield replace(finding, text=opening + finding.text, fleet=fleet.spec.name)

    return run


# A check comes after those whose advice it depends on: the visibility timeout must fit nearly all the rest.
CHECKS = (
    Check(each_fleet(calls.oversized_calls)),
    Check(each_fleet(calls.parallel_calls), FAULTS),
    Check(each_fleet(timeouts.call_timeouts), FAULTS),
    Check(each_fleet(timeouts.job_timeout), FAULTS_AND_RISKS),
    Check(each_fleet(timeouts.expiry), FAULTS_AND_RISKS),
    Check(each_fleet(shutdown.sigterm), FAULTS),
    Check(each_fleet(shutdown.grace), FAULTS_AND_RISKS),
    Check(each_fleet(shutdown.acknowledgement), FAULTS_AND_RISKS),
    Check(each_fleet(autoscaling.cpu_metric), FAULTS),
    Check(each_fleet(autoscaling.prefetch), FAULTS_AND_RISKS),
    Check(each_fleet(autoscaling.unsafe_max)),
    Check(each_fleet(autoscaling.cold_start)),
    Check(each_fleet(autoscaling.stranded_retries)),
    Check(each_fleet(autoscaling.scaling_lag)),
    Check(each_fleet(autoscaling.flapping)),
    Check(each_fleet(pacing.too_fast)),
    Check(each_fleet(pacing.unpaced)),
    Check(each_fleet(retries.retries), FAULTS),
    Check(resources.pools, FAULTS),
    Check(each_fleet(visibility.visibility), FAULTS_AND_RISKS),
    Check(each_fleet(resources.memory)),
    Check(each_fleet(starvation.starvation)),
    Check(slips.quota_as_bucket),
    Check(slips.uncounted_costs),
    Check(slips.every_job_may_fail),
    Check(load.lowest_limit),
    Check(load.bursts),
)


def find(prediction: Prediction) -> list[Finding]:
    """The findings for a predicted deployment, worst first. Their values allow for the advice that a plan takes."""
    case = Case(PreparedScenario(prediction.scenario), prediction)
    taken = _mend(case)
    found = [_as_taken(finding, taken) for check in CHECKS for finding in check.run(case)]
    return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))


def _as_taken(finding: Finding, taken: list[Finding]) -> Finding:
    """Late acknowledgement, for one, calls for a longer visibility timeout than today's settings do."""
    for later in taken:
        if later.is_like(finding) and later.changes != finding.changes:
            return replace(finding, advice=later.advice, changes=later.changes)
    return finding


def mend(prediction: Prediction) -> list[Finding]:
    """The findings whose advice belongs in the settings to paste. It simulates nothing.

    Each check sees the changes of those before it, so their changes can be made together.
    """
    return _mend(Case(PreparedScenario(prediction.scenario), prediction))


def _mend(case: Case) -> list[Finding]:
    taken = []
    for check in CHECKS:
        if not check.mends:
            continue
        found = [
            finding for finding in check.run(case) if finding.changes and finding.severity in check.mends
        ]
        if found:
            taken += found
            case = case.after(merged_changes(found))
    return taken
