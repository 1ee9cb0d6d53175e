"""From a scenario to a plan: search, measure the margins, and try what else would help."""

from concurrent.futures import Executor
from dataclasses import replace

from workerplan.errors import InputError
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.advice import WAYS_OUT, Advisor, changes_between
from workerplan.planning.findings import find, mend, merged_changes
from workerplan.planning.margins import latency_range, next_limits, room_for_growth
from workerplan.planning.plans import Plan
from workerplan.planning.proposals import Situation, proposals
from workerplan.planning.search import Search
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.goals import has_time_goal
from workerplan.prediction.misses import TOO_FEW
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.preparing import prepare
from workerplan.prediction.safe_max import highest_safe_max
from workerplan.scenario import Scenario


def plan(
    scenario: Scenario,
    *,
    seed: int = 0,
    replications: int | None = None,
    effort: Effort = "full",
    executor: Executor | None = None,
) -> Plan:
    """The cheapest deployment that meets the goal, and why; or why there is none, and what would help."""
    options = SimulationOptions(seed, replications, effort, executor)
    stated = _planned(Search(plannable(scenario), options))
    situation = Situation(stated.search, stated.recommended, _failing(stated))
    advisor = Advisor(scenario, options, stated.recommended)
    advice = advisor.confirmed(proposals(situation))
    result = replace(stated, advice=advice, advice_is_partial=advisor.ran_out)
    if not advice or advice[0].kind in WAYS_OUT:
        return result
    changed = _planned(advice[0].search, with_margins=stated.choice is None)
    if changed.recommended is None:
        return result
    findings = stated.findings
    if stated.choice is None:
        mended = [finding for finding in stated.findings if set(finding.changes) & set(advice[0].proposed)]
        findings = [
            *mended,
            *(each for each in changed.findings if each.key not in {old.key for old in mended}),
        ]
    changes = changes_between(scenario, changed.recommended.scenario)
    first = replace(advice[0], changes=changes, prediction=changed.recommended)
    return replace(result, advice=[first, *advice[1:]], after_changes=changed, findings=findings)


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


def _planned(search: Search, with_margins: bool = True) -> Plan:
    prepared = search.prepared
    options = search.options
    choice = search.cheapest()
    if choice is None:
        closest = search.closest()
        return Plan(prepared.scenario, None, closest, search, find(closest), next_limits=next_limits(closest))
    pick = choice.prediction
    chosen = prepare(pick.scenario)
    scaled = [name for name, fleet in prepared.fleets.items() if fleet.worker.autoscale]
    result = Plan(
        scenario=prepared.scenario,
        choice=choice,
        closest=pick,
        search=search,
        findings=find(pick),
        next_limits=next_limits(pick),
        safe_max={name: highest_safe_max(chosen, pick.deployment, name) for name in scaled},
    )
    if not with_margins:
        return result
    redundant: Prediction | None = pick
    if scaled or len(pick.fleets) > 1 or not all(fleet.has_instances for fleet in prepared.fleets.values()):
        redundant = None
    elif pick.instances == 1:
        redundant = search.redundant()
    return replace(
        result,
        redundant=redundant,
        latency_range=latency_range(pick, options),
        growth=room_for_growth(pick, options),
        advised=_advised(prepared.scenario, pick, options),
    )


def _failing(stated: Plan) -> Prediction:
    """The deployment whose misses say what might help: with a pick, the cheapest that was fast enough."""
    if stated.recommended is None:
        return stated.closest
    price = stated.fixed.cost if stated.fixed else stated.recommended.cost
    harmful = []
    for evaluation in stated.search.evaluations:
        misses = evaluation.simulated_misses
        if misses and all(miss.drill or miss.cause not in TOO_FEW for miss in misses):
            harmful.append(evaluation.so_far())
    return min(
        (each for each in harmful if each.cost < price), key=lambda each: each.cost, default=stated.closest
    )


def _advised(scenario: Scenario, pick: Prediction, options: SimulationOptions) -> Prediction | None:
    """Settings that a finding calls a fault must not be pasted, and their mends must be simulated first."""
    findings = mend(pick)
    faults = [finding for finding in findings if finding.severity == "fault"]
    for chosen in (findings, faults)[: 1 + (len(faults) < len(findings))]:
        if not chosen:
            continue
        try:
            evaluation = Evaluation(
                prepare(pick.scenario.set(merged_changes(chosen))), pick.deployment, options
            )
        except InputError:
            continue
        if not evaluation.objections(options.effort, with_margin=False):
            return evaluation.prediction(options.at_most("search"))
    if not faults:
        return None
    # A mend can need more of the fleet, as a longer grace does where old instances must exit first.
    try:
        return cheapest(scenario.set(merged_changes(faults)), options)
    except InputError:
        return None
