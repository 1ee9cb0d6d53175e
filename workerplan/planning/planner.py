"""From a scenario to a plan: search, measure the margins, and try what else would help."""

import math
from concurrent.futures import Executor
from dataclasses import replace

from workerplan import progress
from workerplan.errors import InputError
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.advice import WAYS_OUT, Advisor
from workerplan.planning.findings import Finding, find, mend, merged_changes
from workerplan.planning.margins import latency_range, next_limits, room_for_growth
from workerplan.planning.plans import Plan, Task
from workerplan.planning.proposals import Situation, proposals
from workerplan.planning.search import Choice, Search
from workerplan.planning.side_effects import with_side_effects
from workerplan.prediction.budget import Budget
from workerplan.prediction.evaluation import Evaluation, options_near
from workerplan.prediction.goals import has_time_goal
from workerplan.prediction.misses import TOO_FEW
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.preparing import prepare
from workerplan.prediction.safe_max import highest_safe_max
from workerplan.scenario import Scenario

PLAN_STEPS = 400e6
"""Some 7 s on two cores. After that, the fluid model steers and optional work is left out."""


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
    advice = advisor.confirmed(proposals(Situation(search, stated.recommended, _failing(stated))))
    result = replace(stated, advice=advice)
    if advisor.ran_out:
        result = replace(result, unfinished=[*result.unfinished, "advice"])
    if not advice or advice[0].kind in WAYS_OUT:
        return result
    changed = _planned(advice[0].search, advice[0].choice)
    if stated.choice:
        return replace(result, after_changes=changed)
    changed = _with_margins(changed)
    mended = [finding for finding in stated.findings if set(finding.changes) & set(advice[0].proposed)]
    others = [each for each in changed.findings if each.key not in {old.key for old in mended}]
    return replace(result, after_changes=changed, findings=[*mended, *others])


def cheapest(scenario: Scenario, options: SimulationOptions) -> Prediction | None:
    """A cheapest deployment that meets the goal, without margins or reasons: for sweeps."""
    choice = Search(plannable(scenario), options).cheapest(with_ranges=False)
    return choice.prediction if choice else None


def plannable(scenario: Scenario) -> PreparedScenario:
    """The prepared scenario, unless a plan for it would mean nothing."""
    prepared = prepare(scenario)
    if not scenario.work.recurs and not has_time_goal(scenario):
        raise scenario.error("goal", 'a backlog needs a deadline. Set one, as in drain_within = "30min"')
    for name, job in scenario.job.items():
        if job.goal and not prepared.shares[name]:
            problem = (
                "it has a goal but no jobs. Give it a share or a batch, have a step enqueue it, or remove it"
            )
            raise scenario.error(f"job.{name}", problem)
    for name, downstream in scenario.downstream.items():
        if (downstream.limits or downstream.connections or downstream.pool) and not prepared.per_job.calls[
            name
        ]:
            raise scenario.error(
                f"downstream.{name}",
                "it has limits but no job calls it, so a plan would ignore them. Logs without calls cannot show "
                f'them: add a step such as {{ call = "{name}", latency = "100ms" }} before fitting, or remove it',
            )
    return prepared


def _planned(search: Search, choice: Choice | None) -> Plan:
    prepared = search.prepared
    closest = choice.prediction if choice else search.closest()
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
        findings=find(closest),
        next_limits=next_limits(closest),
        safe_max=safe_max,
        unfinished=unfinished,
    )


def _with_margins(result: Plan) -> Plan:
    """Also the settings to paste, and the fleet with a second instance."""
    pick = result.closest
    options = result.search.options
    try:
        progress.announce("Trying the settings to paste")
        advised = _advised(result.scenario, pick, options)
    except progress.StoppedError:
        return replace(result, unfinished=[*result.unfinished, "settings", "margins"])
    result = replace(result, advised=advised, is_mended=advised is not None or not _faults(mend(pick)))
    if result.to_paste and result.to_paste.deployment == pick.deployment and result.is_mended:
        result = replace(result, findings=with_side_effects(result.findings, pick, options, is_planned=True))
    near = replace(options, correction=options_near(pick).correction)
    result = replace(result, growth=room_for_growth(pick, near), latency_range=latency_range(pick, near))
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
    harmful = []
    for evaluation in stated.search.evaluations:
        misses = evaluation.simulated_misses
        if misses and all(miss.drill or miss.cause not in TOO_FEW for miss in misses):
            harmful.append(evaluation)
    cheapest = min(harmful, key=lambda each: each.fixed_cost, default=None)
    return cheapest.prediction("quick") if cheapest and cheapest.fixed_cost < price else stated.closest


def _advised(scenario: Scenario, pick: Prediction, options: SimulationOptions) -> Prediction | None:
    """Settings that a finding calls a fault must not be pasted, and their mends must be simulated first."""
    findings = mend(pick)
    faults = _faults(findings)
    for chosen in (findings, faults)[: 1 + (len(faults) < len(findings))]:
        if not chosen:
            continue
        try:
            evaluation = Evaluation(
                prepare(pick.scenario.set(merged_changes(chosen))), pick.deployment, options
            )
        except InputError:
            continue
        if not evaluation.objections("full", with_margin=False):
            return evaluation.so_far()
    if not faults:
        return None
    # A mend can need more of the fleet, as a longer grace does where old instances must exit first.
    try:
        mended = cheapest(scenario.set(merged_changes(faults)), options)
    except InputError:
        return None
    progress.announce("Trying the settings to paste")  # a search that was stopped gives only an estimate
    return mended
