"""Every check, and which of its advice a plan takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from workerplan import words
from workerplan.errors import InputError
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.findings import (
    autoscaling,
    calls,
    load,
    mistakes,
    pacing,
    resources,
    retries,
    shutdown,
    starvation,
    timeouts,
    visibility,
)
from workerplan.planning.findings.context import FleetContext, SystemContext
from workerplan.planning.findings.finding import SEVERITIES, Finding, Severity, merged_changes
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.variants import Evaluator

FAULTS: tuple[Severity, ...] = ("fault",)
FAULTS_AND_RISKS: tuple[Severity, ...] = ("fault", "risk")


@dataclass(frozen=True)
class Check:
    """A way to find things."""

    run: Callable[[SystemContext], Iterator[Finding]]
    fixes: tuple[Severity, ...] = ()
    """The severities at which `fixes` takes its advice. None, where a plan's search chooses the value."""


def each_fleet(
    check: Callable[[FleetContext], Iterator[Finding]],
) -> Callable[[SystemContext], Iterator[Finding]]:
    """A check of every fleet in turn. Each finding carries its fleet, and names it if there are several."""

    def run(system: SystemContext) -> Iterator[Finding]:
        for fleet in system.fleets:
            opening = f"Fleet {fleet.spec.name}: " if fleet.spec.table else ""
            for finding in check(fleet):
                yield replace(finding, text=opening + finding.text, fleet=fleet.spec.name)

    return run


# A check comes after those whose advice it depends on: the visibility timeout must fit nearly all the rest.
CHECKS = (
    Check(each_fleet(calls.oversized_calls)),
    Check(each_fleet(calls.parallel_calls), FAULTS),
    Check(each_fleet(timeouts.call_timeouts), FAULTS),
    Check(each_fleet(timeouts.pool_timeouts)),
    Check(each_fleet(timeouts.job_timeout), FAULTS_AND_RISKS),
    Check(each_fleet(timeouts.expiry), FAULTS_AND_RISKS),
    Check(each_fleet(shutdown.sigterm), FAULTS),
    Check(each_fleet(shutdown.grace), FAULTS_AND_RISKS),
    Check(each_fleet(shutdown.acknowledgement), FAULTS_AND_RISKS),
    Check(each_fleet(autoscaling.cpu_metric), FAULTS),
    Check(each_fleet(autoscaling.prefetch), FAULTS_AND_RISKS),
    Check(each_fleet(autoscaling.running_jobs)),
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
    Check(each_fleet(resources.cores)),
    Check(each_fleet(starvation.starvation)),
    Check(mistakes.quota_as_bucket),
    Check(mistakes.uncounted_costs),
    Check(mistakes.every_job_may_fail),
    Check(load.lowest_limit),
    Check(load.bursts),
)


def find(evaluator: Evaluator) -> list[Finding]:
    """The findings for a baseline, worst first. Their values allow for the advice that a plan takes."""
    system = SystemContext(PreparedScenario(evaluator.baseline.scenario), evaluator)
    taken = _fixes(system)
    found = [
        _as_taken(replace(finding, accepted=system.scenario.accept.get(finding.key)), check, taken)
        for check in CHECKS
        for finding in check.run(system)
    ]
    return sorted(found, key=lambda finding: SEVERITIES.index(finding.severity))


def with_side_effects(
    findings: list[Finding], evaluator: Evaluator, is_planned: bool = False
) -> list[Finding]:
    """Each finding, with the miss that its advice would bring about, if there is one.

    The fixes depend on one another, so they are tried together. Any other advice is tried on top of them.
    Where the baseline `is_planned`, the plan has already found a deployment that takes its fixes.
    """
    system = SystemContext(PreparedScenario(evaluator.baseline.scenario), evaluator)
    together = fixes(evaluator.baseline)
    of_fixes = [] if is_planned else evaluator.new_misses(merged_changes(together))
    checked = []
    for finding in findings:
        misses = []
        if any(map(finding.is_like, together)):
            misses = of_fixes
        elif finding.changes and finding.is_open and not of_fixes:
            finding = _with_what_it_needs(finding, together, system)
            misses = evaluator.new_misses(merged_changes([*together, finding]))
        if misses:
            warning = f"With that, this fleet probably misses the goal: {misses[0].text}. Plan again with the change."
            finding = replace(finding, advice=f"{finding.advice} {warning}", side_effect=misses[0].text)
        checked.append(finding)
    return checked


def _with_what_it_needs(finding: Finding, taken: list[Finding], system: SystemContext) -> Finding:
    """Longer retries, for one, make a fault of a visibility timeout that fits the `taken` advice alone."""
    system = system.after(merged_changes(taken))
    try:
        before, after = _fixes(system), _fixes(system.after(finding.changes))
    except InputError:
        return finding
    needed = [each for each in after if each.severity == "fault" and not any(map(each.is_like, before))]
    steps = [f"If you do, {words.uncapitalised(each.advice)}" for each in needed]
    return replace(
        finding, advice=" ".join([finding.advice, *steps]), changes=merged_changes([finding, *needed])
    )


def _as_taken(finding: Finding, check: Check, taken: list[Finding]) -> Finding:
    """Late acknowledgement, for one, calls for a longer visibility timeout than today's settings do.

    A risk that the earlier fixes remove is only a note.
    """
    if later := next(filter(finding.is_like, taken), None):
        if later.changes != finding.changes:
            return replace(finding, advice=later.advice, changes=later.changes)
    elif finding.is_open and finding.changes and finding.severity == "risk" and "risk" in check.fixes:
        return replace(finding, severity="note", advice="The other changes remove the cause.", changes={})
    return finding


def fixes(prediction: Prediction) -> list[Finding]:
    """The findings whose advice belongs in the settings to paste. It simulates nothing.

    Each check sees the changes of those before it, so their changes can be made together.
    """
    return _fixes(SystemContext(PreparedScenario(prediction.scenario), Evaluator(prediction)))


def _fixes(system: SystemContext) -> list[Finding]:
    taken = []
    for check in CHECKS:
        if not check.fixes:
            continue
        found = [
            finding
            for finding in check.run(system)
            if finding.changes
            and finding.severity in check.fixes
            and finding.key not in system.scenario.accept
        ]
        if found:
            taken += found
            system = system.after(merged_changes(found))
    return taken
