"""A finding's advice mends one thing, and may break another. So it is simulated, and says so if it does."""

from dataclasses import replace

from workerplan.errors import InputError
from workerplan.planning.findings import Finding, mend, merged_changes
from workerplan.prediction.evaluation import Evaluation, options_near
from workerplan.prediction.misses import Miss
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.preparing import prepare
from workerplan.scenario import Deployment, Fleet


def with_side_effects(
    findings: list[Finding], prediction: Prediction, options: SimulationOptions, is_planned: bool = False
) -> list[Finding]:
    """The findings of a prediction, each with the miss that its advice would bring about, if there is one.

    The mends depend on one another, so they are tried together. Any other advice is tried on top of them.
    Where the prediction `is_planned`, the plan has already found a deployment that takes its mends.
    """
    mends = mend(prediction)
    miss_of_mends = None if is_planned else _new_miss(prediction, mends, options)
    checked = []
    for finding in findings:
        miss = None
        if any(finding.is_like(each) for each in mends):
            miss = miss_of_mends
        elif finding.changes and finding.severity != "note" and miss_of_mends is None:
            miss = _new_miss(prediction, [*mends, finding], options)
        checked.append(_warning_of(miss, finding) if miss else finding)
    return checked


def _new_miss(before: Prediction, findings: list[Finding], options: SimulationOptions) -> Miss | None:
    """A way in which the goal is missed once this advice is taken, and was not before."""
    changes = merged_changes(findings)
    if not changes:
        return None
    deployment = Deployment(
        {
            name: Fleet(
                changes.get(fleet.spec.key("worker.instances"), fleet.instances),
                changes.get(fleet.spec.key("worker.concurrency"), fleet.concurrency),
            )
            for name, fleet in before.fleets.items()
        }
    )
    near = replace(options, correction=options_near(before).correction)
    try:
        evaluation = Evaluation(prepare(before.scenario.set(changes)), deployment, near)
    except InputError:  # the host does not allow it
        return None
    known = {(miss.cause, miss.metric, miss.job) for miss in before.misses}
    misses = evaluation.prediction("firm").misses
    return next((miss for miss in misses if (miss.cause, miss.metric, miss.job) not in known), None)


def _warning_of(miss: Miss, finding: Finding) -> Finding:
    warning = f"With that, this fleet probably misses the goal: {miss.text}. Plan again with the change."
    return replace(finding, advice=f"{finding.advice} {warning}", side_effect=miss.text)
