"""A setting that will hurt, with its numbers and the value to set."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from workerplan.scenario.risks import RiskName

Severity = Literal["fault", "risk", "note"]
SEVERITIES: tuple[Severity, ...] = ("fault", "risk", "note")


@dataclass(frozen=True)
class Finding:
    """One thing that is wrong, or worth knowing, about a deployment."""

    key: RiskName
    """Its kind, such as `grace`."""
    severity: Severity
    """A `fault` does harm as things stand, a `risk` does when something slips, and a `note` explains."""
    text: str
    """What is wrong, with its numbers."""
    advice: str = ""
    """What to set."""
    changes: dict[str, Any] = field(default_factory=dict)
    """The advice as `Scenario.set` takes it."""
    numbers: dict[str, float] = field(default_factory=dict)
    """The figures that the sentences were made from."""
    fleet: str | None = None
    """The fleet that it is about. None if it is about something that all fleets share."""
    side_effect: str | None = None
    """How the deployment would miss its goal with the advice taken, where it does not miss it so today."""
    accepted: str | None = None
    """The reason that the scenario gives for living with it."""
    only_today: bool = False
    """Whether today's deployment has it, and a plan's pick has it less gravely or not at all."""

    @property
    def is_open(self) -> bool:
        """Whether it is a fault or a risk that has not been accepted."""
        return self.severity != "note" and self.accepted is None

    def is_like(self, other: "Finding") -> bool:
        """Whether two findings are about the same settings of the same fleet, whatever values they advise."""
        return (self.key, self.fleet, set(self.changes)) == (other.key, other.fleet, set(other.changes))


def fault_if(does_harm: bool, otherwise: Severity = "risk") -> Severity:
    """The severity of something that may or may not do harm as things stand."""
    if does_harm:
        return "fault"
    return otherwise


def merged_changes(findings: Iterable[Finding]) -> dict[str, Any]:
    """The changes of several findings as one. Where two set a key, the later one wins."""
    return {key: value for finding in findings for key, value in finding.changes.items()}
