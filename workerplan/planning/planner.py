"""From a scenario to a plan: search, measure the margins, and try what else would help."""

import math
from concurrent.futures import Executor
from dataclasses import replace

from workerplan import progress
from workerplan.errors import InputError
from workerplan.planning.advice.advisor import RELAXATIONS, Advisor
from workerplan.planning.advice.proposals import advice_for
from workerplan.planning.advice.situation import Situation
from workerplan.planning.findings import Finding, find, fixes, merged_changes, with_side_effects
from workerplan.planning.margins import latency_range, limit_to_growth, next_limits, room_for_growth
from workerplan.planning.plans import Plan
from workerplan.planning.result import Task
from workerplan.planning.search.cheapest import Choice, Search
from workerplan.prediction.bottleneck import with_bottleneck
from workerplan.prediction.budget import Budget
from workerplan.prediction.full_queue import highest_safe_max
from workerplan.prediction.misses import TOO_FEW
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.validation import plannable, prepare
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Scenario

PLAN_STEPS = 400e6
"""Some 7 s on two cores. After that, the fluid model steers and optional work is left out."""
MARGIN_STEPS = 150e6
"""What the margins may spend past that. Later ones get only a few runs."""


def plan(
    scenario: Scenario,
    *,
    seed: int = 0,
    replications: int | None = None,
    effort: Effort = "full",
    executor: Executor | None = None,
    exhaustive: bool = False,
    time_limit: float | None = None,
) -> Plan:
    """The cheapest deployment that meets the goal, and why; or why there is none, and what would help.

    A plan that would take long leaves some work undone, and says so. With `exhaustive`, it takes as long as it needs.
    If `time_limit` seconds pass first, it gives the best so far, which may not be `confirmed`.
    """
    budget = Budget(math.inf if exhaustive or replications else PLAN_STEPS)
    options = SimulationOptions(
        seed, replications, effort, executor, gives_up=True, exhaustive=exhaustive, budget=budget
    )
    with progress.time_limit(time_limit):
        return _plan(scenario, options)


def _plan(scenario: Scenario, options: SimulationOptions) -> Plan:
    search = Search(plannable(scenario), options, is_the_answer=True)
    stated = _planned(search, search.cheapest(aloud=True))
    if stated.choice:
        stated = _with_margins(stated)
    advisor = Advisor(scenario, options, stated.recommended)
    advice = advice_for(Situation(search, stated.recommended, _failing(stated)), advisor)
    result = replace(stated, advice=advice)
    if advisor.ran_out:
        result = replace(result, unfinished=[*result.unfinished, "advice"])
    if not advice or advice[0].kind in RELAXATIONS:
        return result
    # A search that was stopped has not shown that the change is needed.
    if (
        not (stated.choice or search.is_finished)
        and advice[0].kind == "settings"
        and (same := search.adopt(advice[0].choice))
    ):
        cheaper = [
            each for each in advice if each.kind not in RELAXATIONS and each.cost < same.prediction.cost
        ]
        adopted = replace(_planned(search, same), advice=cheaper, unfinished=result.unfinished)
        return _with_margins(adopted)
    changed = _planned(advice[0].search, advice[0].choice)
    if stated.choice:
        return replace(result, after_changes=changed)
    changed = _with_margins(changed)
    corrected = [finding for finding in stated.findings if set(finding.changes) & set(advice[0].proposed)]
    others = [each for each in changed.findings if each.key not in {old.key for old in corrected}]
    return replace(result, after_changes=changed, findings=[*corrected, *others])


def cheapest(scenario: Scenario, options: SimulationOptions) -> Prediction | None:
    """A cheapest deployment that meets the goal, without margins or reasons: for sweeps."""
    choice = Search(plannable(scenario), options).cheapest(with_ranges=False)
    return choice.prediction if choice else None


def _planned(search: Search, choice: Choice | None) -> Plan:
    prepared = search.prepared
    closest = choice.prediction if choice else search.closest()
    if not (choice or search.outlasted or search.forbidding):
        closest = with_bottleneck(Evaluator(closest, search.options))
    safe_max = {}
    if choice:
        chosen = prepare(closest.scenario)
        safe_max = {
            name: highest_safe_max(chosen, closest.deployment, name) for name in prepared.scaled_fleets
        }
    unfinished: list[Task] = [] if search.is_finished else ["search"]
    if choice and search.options.effort == "full" and not closest.confirmed:
        unfinished = ["confirmation"]
    return Plan(
        scenario=prepared.scenario,
        choice=choice,
        closest=closest,
        search=search,
        findings=find(Evaluator(closest, search.options)),
        next_limits=next_limits(closest),
        safe_max=safe_max,
        unfinished=unfinished,
    )


def _with_margins(result: Plan) -> Plan:
    """Also the settings to paste, and the fleet with a second instance."""
    pick = result.closest
    options = result.search.options
    evaluator = Evaluator(pick, options)
    try:
        progress.announce("Trying the settings to paste")
        advised = _advised(result.scenario, evaluator)
    except progress.StoppedError:
        findings = with_side_effects(result.findings, evaluator)
        return replace(result, findings=findings, unfinished=[*result.unfinished, "settings", "margins"])
    result = replace(result, advised=advised, is_fixed=advised is not None or not _faults(fixes(pick)))
    if result.to_paste and result.to_paste.deployment == pick.deployment and result.is_fixed:
        result = replace(result, findings=with_side_effects(result.findings, evaluator, is_planned=True))
    assert result.choice
    with_margin = not result.choice.narrow_goals  # no variant has a margin that the pick itself lacks
    options.budget.renew(MARGIN_STEPS)
    room = room_for_growth(evaluator, with_margin)
    result = replace(
        result,
        latency_range=latency_range(evaluator, with_margin),
        choice=result.search.with_checked_ranges(result.choice),
        growth_by_fleet=room,
        limit_to_growth=limit_to_growth(evaluator, room, with_margin),
    )
    (fleet, *others) = result.search.prepared.fleets.values()
    if others or fleet.worker.autoscale or not fleet.has_instances:
        return result
    if pick.instances > 1:
        return replace(result, redundant=pick)
    redundant = None if options.budget.is_spent else result.search.redundant()
    if not result.search.is_finished or (redundant is None and options.budget.is_spent):
        return replace(result, unfinished=[*result.unfinished, "redundant"])
    return replace(result, redundant=redundant, needs_one_instance=redundant is None)


def _faults(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "fault"]


def _failing(stated: Plan) -> Prediction:
    """The deployment whose misses say what might help: with a pick, the cheapest that was fast enough."""
    if stated.recommended is None:
        return stated.closest
    price = stated.fixed.cost if stated.fixed else stated.recommended.cost
    for evaluation in sorted(stated.search.evaluations, key=lambda each: each.fixed_cost):
        misses = evaluation.simulated_misses if evaluation.fixed_cost < price else []
        if misses and all(miss.drill or miss.cause not in TOO_FEW for miss in misses):
            return evaluation.prediction("quick")
    return stated.closest


def _advised(scenario: Scenario, evaluator: Evaluator) -> Prediction | None:
    """Settings that a finding calls a fault must not be pasted, and their fixes must be simulated first."""
    findings = fixes(evaluator.baseline)
    faults = _faults(findings)
    for chosen in filter(None, (findings, faults)):
        evaluation = evaluator.changed(merged_changes(chosen))
        if evaluation and not evaluation.objections("full", with_margin=False):
            return evaluation.so_far()
    if not faults:
        return None
    # A fix can need more of the fleet, as a longer grace does where old instances must exit first.
    try:
        corrected = cheapest(scenario.set(merged_changes(faults)), evaluator.options)
    except InputError:
        return None
    progress.announce("Trying the settings to paste")  # a search that was stopped gives only an estimate
    return corrected
