"""A plan in plain words."""

import math

from workerplan import words
from workerplan.planning.margins import LatencyRange
from workerplan.planning.relax import Relaxation, forbidding
from workerplan.planning.rows import Choice, Rows
from workerplan.prediction import goals
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System


def fleet_words(found: Prediction) -> str:
    scenario, fleet = found.scenario, found.fleet
    if scenario.runtime.pushed:
        return f"a cap of {fleet.slots:,} on total concurrency"
    size = f" ({scenario.size.name})" if scenario.worker.size else ""
    return f"{words.count(fleet.instances, 'instance')}{size} × concurrency {fleet.concurrency:,}"


def cost_words(found: Prediction) -> str:
    price = found.cost_per_month
    return words.count(found.instances, "instance") if price is None else f"${words.number(price)} a month"


def what_to_set(found: Prediction) -> str:
    scenario = found.scenario
    paces = {
        f"{'job starts' if not job.pace else name} at {pace.rate} per {pace.per}"
        for name, job in scenario.job.items()
        if (pace := scenario.pace_of(name))
    }
    text = f"{'Set' if scenario.runtime.pushed else 'Run'} {fleet_words(found)}"
    text += f", and pace {words.listed(sorted(paces))}" if paces else ""
    return f"{text}{'' if found.cost_per_month is None else f', for {cost_words(found)}'}."


def what_it_achieves(found: Prediction) -> str:
    clauses = []
    for target in goals.targets(found.scenario):
        value = (found.metrics if target.job is None else found.classes[target.job])[target.metric]
        if target.cause == "slow" and value:
            whose = "" if target.job is None else f" for {target.job}"
            clauses.append(
                f"{words.METRIC_LABELS[target.metric]}{whose}: {words.duration(value.mean)} "
                f"({words.duration(value.low)} to {words.duration(value.high)}), against a goal of "
                f"{words.duration(target.limit)}."
            )
    clauses = clauses or [
        f"The queue is stable, with slots {words.percent(found.utilisation['slots'])} busy."
    ]
    if found.drills:
        clauses.append(
            f"It holds through {words.listed(words.one(name) for name in found.drills)} at peak load."
        )
    return " ".join(clauses)


def what_binds(found: Prediction) -> str:
    system = System.of(found.scenario)
    ceilings = [c for c in system.binding(found.fleet) if c.kind != "slots"]
    own = next((c for c in ceilings if c.resource == found.bottleneck), None)
    doing = found.mean("throughput_per_s") or 0.0

    def use(jobs_per_s: float) -> str:
        return f"allows {words.rate(jobs_per_s, 'jobs')}, and the fleet does {words.rate(doing, like=jobs_per_s)}"

    if own:
        return f"What binds is {own.label}: it {use(own.jobs_per_s)}."
    first = {"arrivals": "Nothing is saturated: the fleet keeps up with arrivals."}.get(
        found.bottleneck, "What binds is the slots themselves."
    )
    if ceilings and ceilings[0].kind == "pace" and doing > 0.9 * ceilings[0].jobs_per_s:
        return f"What binds is {ceilings[0].label}: it {use(ceilings[0].jobs_per_s)}."
    return first + (f" Next is {ceilings[0].label}: it {use(ceilings[0].jobs_per_s)}." if ceilings else "")


def safe_range(choice: Choice, rows: Rows) -> str:
    (least, most), instances = choice.safe_slots, choice.prediction.instances
    span = f"{least:,}" if least == most else f"{least:,} to {most:,}"
    text = f"The safe range is {span} slots in all" + (
        f" on {instances:,} instances." if instances > 1 else "."
    )
    floor = math.ceil(rows.jobs_per_s * rows.system.per_job.slot_s - 1e-9)
    if floor > 1:
        text += f" Rate × duration asks for at least {floor:,}."
    if choice.below and choice.below.misses:
        text += f" With {choice.below.fleet.slots:,}, {choice.below.why_not}."
    if choice.top == "fails" and choice.above:
        return f"{text} With {choice.above.fleet.slots:,}, {choice.above.why_not}."
    if choice.top == "wasted":
        shared = next(
            c
            for c in System.of(choice.prediction.scenario).binding(choice.prediction.fleet)
            if c.kind != "slots"
        )
        return f"{text} More would do no better: they would only wait for {shared.label}."
    return f"{text} The search went no higher, and found no ceiling."


def latency_words(margin: LatencyRange) -> str:
    faster, slower = margin.faster, margin.slower
    low = f"{words.percent(1 - faster.factor)} faster" if faster.factor < 1 else "their present speed"
    high = f"{words.percent(slower.factor - 1)} slower" if slower.factor > 1 else "no slower than now"
    text = (
        f"It holds with calls from {low}{'' if faster.beyond else ' (the most tried)'} to "
        f"{high}{'' if slower.beyond else ' (the most tried)'}."
    )
    return text + (f" Any faster, and {faster.beyond}." if faster.beyond else "")


def why_none(system: System, closest: Prediction, rows: list[Rows], ways_out: list[Relaxation]) -> str:
    text = "No fleet can meet the goal"
    if over := forbidding(system):
        ceiling, work = over[0], system.work
        text += (
            f": {ceiling.label} {'forbids' if ceiling.limit else 'forbid'} it. That allows "
            f"{words.rate(ceiling.jobs_per_s, 'jobs')}, "
        )
        if system.sustained and work.arriving_per_s > ceiling.jobs_per_s:
            text += f"and they arrive at {words.rate(work.arriving_per_s)}, so the queue is unstable."
        else:
            text += (
                f"so {work.backlog:,} jobs take at least {words.duration(ceiling.earliest_s(work.backlog))}."
            )
    else:
        most, widest = max(r.max_instances for r in rows), max(r.max_concurrency for r in rows)
        slots = system.scenario.search.max_slots
        grid = f"{words.count(most, 'instance')} of concurrency {widest:,}"
        text += f" within {words.count(slots, 'slot') if slots < most * widest else grid}. "
        text += (
            f"The closest is {closest.fleet}, where {closest.why_not or 'the goal is not met reliably'}. "
            f"{what_binds(closest)}"
        )
    options = [
        f"{way.text}{f' (then {way.fleet} works)' if way.fleet else ' at the least'}" for way in ways_out
    ]
    return text + (f" To make it possible, {', or '.join(options)}." if options else "")
