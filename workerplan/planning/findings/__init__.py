"""Settings that will hurt whatever the fleet's size. Each check is a function from a `Case` to its findings."""

from workerplan.planning.findings import quota, resources, shutdown
from workerplan.planning.findings.finding import Case, Finding
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System

__all__ = ["Finding", "find"]

CHECKS = (
    shutdown.grace, shutdown.acknowledgement, shutdown.visibility,
    quota.pacing, quota.unpaced, quota.retries, quota.binding_limit, quota.bursts,
    resources.pools, resources.memory, resources.starvation,
)  # fmt: skip


def find(prediction: Prediction) -> list[Finding]:
    """The findings for a predicted fleet, worst first."""
    case = Case(System.of(prediction.scenario), prediction)
    found = [finding for check in CHECKS for finding in check(case)]
    return sorted(found, key=lambda finding: ("fault", "risk", "note").index(finding.severity))
