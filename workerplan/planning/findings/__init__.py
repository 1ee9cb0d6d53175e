"""Settings that will hurt whatever the fleet's size, each with its numbers and the value to set.

    for finding in find(Evaluator(prediction)):
        print(finding.severity, finding.text, finding.advice)
    corrected = prediction.scenario.set(merged_changes(fixes(prediction)))

A check is a function that yields findings. Most look at one `FleetContext`, and the others at the `SystemContext`.
"""

from workerplan.planning.findings.checks import find, fixes, with_side_effects
from workerplan.planning.findings.finding import Finding, merged_changes

__all__ = ["Finding", "find", "fixes", "merged_changes", "with_side_effects"]
