"""From a scenario to a plan: search; and if a setting stands in the way, change it and search again."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from workerplan.planning import reasons
from workerplan.planning.findings import Finding, find
from workerplan.planning.margins import latency_range
from workerplan.planning.plans import Plan
from workerplan.planning.relax import forbidding, relaxations
from workerplan.planning.rows import Choice
from workerplan.planning.search import Search
from workerplan.prediction import goals
from workerplan.prediction.prediction import TOO_FEW, Prediction, Predictions
from workerplan.prediction.system import System
from workerplan.prediction.trial import Effort, Method, Trial
from workerplan.scenario import Scenario

PACE_HEADROOMS = (1.0, 0.9, 0.75, 0.5)


def plan(
    scenario: Scenario,
    *,
    seed: int = 0,
    replications: int | None = None,
    effort: Effort = "full",
    executor: Executor | None = None,
) -> Plan:
    """The cheapest fleet that meets the goal, and why; or why there is none."""
    method, system = Method(seed, replications, effort, executor), plannable(scenario)
    found = _plan_as_stated(system, method)
    if not forbidding(system) and (found.choice is None or found.closest.drills):
        found = _with_better_settings(found, method)
    if found.pick is None:
        search = Search(system, method)
        ways_out = relaxations(system, found.closest, method)
        answer = reasons.why_none(system, found.closest, search.sizes, ways_out)
        found = replace(found, sentences={"answer": answer}, ways_out=ways_out)
    return found


def cheapest(scenario: Scenario, method: Method) -> Prediction | None:
    """A cheapest fleet that meets the goal, without margins or reasons: for sweeps."""
    system = plannable(scenario)
    return None if forbidding(system) else Search(system, method).any_good()


def plannable(scenario: Scenario) -> System:
    system = System.of(scenario)
    if not system.sustained and not goals.has_time_goal(scenario):
        raise scenario.error("goal", 'a backlog needs a deadline. Set one, as in drain_within = "30min"')
    for name, downstream in scenario.downstream.items():
        if (downstream.limits or downstream.connections or downstream.pool) and not system.per_job.calls[
            name
        ]:
            raise scenario.error(
                f"downstream.{name}",
                "it has limits but no job calls it, so a plan would ignore them. Logs without calls cannot show "
                f'them: add a step such as {{ call = "{name}", latency = "100ms" }} before fitting, or remove it',
            )
    return system


def _search(system: System, method: Method) -> tuple[Search, Choice | None]:
    for headroom in PACE_HEADROOMS:
        search = Search(system, method, headroom)
        choice = None if forbidding(system) else search.cheapest()
        # A slower pace can only help a fleet that was fast enough.
        fast_enough = any(
            p.misses and all(m.cause not in TOO_FEW for m in p.misses) for p in search.considered.values()
        )
        if choice or not (search.sizes[0].paced and fast_enough):
            return search, choice
    return search, None


def _plan_as_stated(system: System, method: Method) -> Plan:
    search, choice = _search(system, method)
    if choice is None:
        closest = search.closest()
        return Plan(
            system.scenario, None, None, closest, {}, Predictions(search.considered.values()), find(closest)
        )
    pick = choice.prediction
    rows = next(rows for rows in search.sizes if rows.scenario.size == pick.scenario.size)
    margin = latency_range(pick.scenario, pick.fleet, method)
    sentences = {
        "answer": reasons.what_to_set(pick),
        "result": reasons.what_it_achieves(pick),
        "binds": reasons.what_binds(pick),
        "range": reasons.safe_range(choice, rows),
    } | ({"latency": reasons.latency_words(margin)} if margin else {})
    second = choice if pick.instances > 1 else search.cheapest(min_instances=2)
    if second is None and not system.scenario.runtime.pushed:
        sentences["redundant"] = "No fleet of two or more instances meets the goal."
    elif second and second is not choice:
        price = "" if pick.cost_per_month is None else f", for {reasons.cost_words(second.prediction)}"
        sentences["redundant"] = (
            f"With two or more instances, run {reasons.fleet_words(second.prediction)}{price}."
        )
    considered = Predictions(search.considered.values())
    return Plan(
        system.scenario,
        choice,
        second.prediction if second else None,
        pick,
        sentences,
        considered,
        find(pick),
        margin,
    )


def _with_better_settings(stated: Plan, method: Method) -> Plan:
    """Try the findings' advice. Keep the part of it that makes the goal possible, or the fleet cheaper."""
    scenario, price = stated.scenario, stated.recommended.cost if stated.recommended else float("inf")
    cheaper = [
        p for p in stated.considered if p.cost < price and p.misses and all(miss.drill for miss in p.misses)
    ]
    if stated.choice and not cheaper:
        return stated
    starting_point = min(cheaper, key=lambda p: p.cost, default=stated.closest)
    advice = [finding for finding in find(starting_point) if finding.changes]
    # Some advice only becomes due once other advice is taken: late acknowledgement needs a shorter timeout.
    taken = Trial(
        System.of(starting_point.scenario.set(_merged(advice))), starting_point.fleet, method.at("quick")
    ).run()
    later = [finding for finding in find(taken) if finding.changes and finding.key == "visibility"]
    advice = [finding for finding in advice if not (later and finding.key == "visibility")] + later

    def cost_with(findings: list[Finding]) -> float:
        found = cheapest(scenario.set(_merged(findings)), method.at("quick")) if findings else None
        return found.cost if found else float("inf")

    if (best := cost_with(advice)) >= price:
        return stated
    for finding in reversed(advice.copy()):
        if cost_with(fewer := [other for other in advice if other is not finding]) <= best:
            advice = fewer
    changed = _plan_as_stated(System.of(scenario.set(_merged(advice))), method)
    if changed.recommended is None or changed.recommended.cost >= price:
        return stated
    changes = _merged(advice)
    # The search settles the pace, so the advice must not name another.
    if "worker.pace.rate" in changes and (pace := changed.recommended.scenario.worker.pace):
        changes["worker.pace.rate"] = str(pace.rate)
    steps = " ".join(f"{f.text} {'Pace job starts.' if f.key == 'unpaced' else f.advice}" for f in advice)
    remedy = f"{steps} Then: {changed.sentences['answer']}"
    if stated.choice:
        sentences = stated.sentences | {"cheaper": f"A change of settings would be cheaper. {remedy}"}
        findings = stated.findings
    else:
        lead = f"No fleet meets the goal until a setting is changed. {remedy}"
        sentences = changed.sentences | {"answer": lead}
        findings = [*advice, *(f for f in changed.findings if f.key not in {a.key for a in advice})]
    return replace(stated, sentences=sentences, changes=changes, after_changes=changed, findings=findings)


def _merged(findings: list[Finding]) -> dict[str, Any]:
    return {key: value for finding in findings for key, value in finding.changes.items()}
