"""A plan as a reviewer wants it first: what to set, the main risk, the cost, the bottleneck and the margin."""

from collections import Counter
from dataclasses import dataclass

from workerplan import words
from workerplan.analysis.gauges import GOAL_WORDS
from workerplan.analysis.neighbours import largest_fleet, safe_range
from workerplan.analysis.subject import cost_words, deployment_of, final_plan, fleet_words, prediction_of
from workerplan.analysis.sweeps import WHY_FASTER_HURTS, latency_words, slot_range
from workerplan.planning import reasons
from workerplan.planning.findings import Finding
from workerplan.planning.margins import LatencyRange
from workerplan.planning.plans import Plan
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.scenario import Scenario
from workerplan.views.html import Tone

STATES: dict[str, tuple[str, Tone]] = {
    "verified": ("✓ Verified by a real run", "good"),
    "contradicted": ("✕ Contradicted by a real run", "bad"),
    "not verified": ("Not verified", "warn"),
    "no pick": ("No pick to verify", "quiet"),
}
SLOT = "A slot runs one job at a time. 2x8 means 2 instances with a concurrency of 8 each, so 16 slots."
RISK = "Main risk"
THIN_MARGIN = 0.25
"""An API's latency often drifts by this much, so a smaller margin outranks a setting that is only risky."""


@dataclass(frozen=True)
class Card:
    """One fact of the decision."""

    label: str
    value: str
    detail: str = ""


def load_words(scenario: Scenario) -> str:
    """The load that a scenario assumes."""
    work = scenario.work
    loads = []
    if work.backlog:
        loads.append(f"a backlog of {words.count(work.backlog, 'job')}")
    if (arrivals := work.arrivals) and arrivals.rate:
        stream = f"{words.rate(arrivals.rate.per_s, 'jobs')} arriving"
        if arrivals.profile:
            peak = max(arrivals.profile) * len(arrivals.profile) / sum(arrivals.profile)
            stream += f" on average ({words.rate(peak * arrivals.rate.per_s, 'jobs')} at the peak)"
        loads.append(stream)
    elif arrivals:
        loads.append("a recorded trace of arrivals")
    for batch in work.batches[:3]:
        every = f" every {words.duration(batch.every)}" if batch.every else ""
        loads.append(f"a batch of {words.count(batch.jobs, 'job')}{every}")
    if len(work.batches) > 3:
        loads.append("more batches")
    return words.listed(loads) or "no work stated"


def brief(scenario: Scenario) -> str:
    """The load, the workers and the goal, in a line."""
    fleets = scenario.fleets.values()
    runtimes = words.listed(dict.fromkeys(spec.worker.runtime for spec in fleets))
    hosts = words.listed(dict.fromkeys(spec.worker.host for spec in fleets if spec.worker.host))
    sentences = [f"{words.capitalised(load_words(scenario))}, run by {runtimes}{hosts and f' on {hosts}'}."]
    aims = [
        aim.format(words.duration(limit))
        for key, aim in GOAL_WORDS.items()
        if (limit := getattr(scenario.goal, key)) is not None
    ]
    if aims:
        sentences.append(f"The goal is {words.listed(aims)}.")
    if scenario.today:
        sentences.append(f"Today’s fleet is {str(scenario.today).replace(',', ', ')}.")
    return " ".join(sentences)


def headline(plan: Plan) -> tuple[str, str]:
    """What to do, and what else the answer has to say."""
    if plan.pick is None:
        return "No fleet can meet the goal.", ""
    what_to_set = reasons.what_to_set(plan.pick)
    if plan.choice is None:
        noun = "a setting" if len(plan.changes) == 1 else "the settings"
        return f"Change {noun}, then {what_to_set[0].lower()}{what_to_set[1:]}", ""
    return what_to_set, plan.sentences.get("cheaper", "")


def cards(plan: Plan) -> list[Card]:
    """The cost, the bottleneck and the margin; or the closest fleet and the ways out."""
    pick = prediction_of(plan)
    if plan.pick is None:
        closest = Card("The closest", fleet_words(pick), words.sentence(pick.why_not or "it has no margin"))
        ways = [
            Card("A way out", words.capitalised(way.text), f"Then {way.fleet} works." if way.fleet else "")
            for way in plan.ways_out
        ]
        return [closest, bottleneck(pick), *ways]
    return [_cost(plan), bottleneck(pick), _margin(plan)]


def _cost(plan: Plan) -> Card:
    pick = prediction_of(plan)
    sizes = dict.fromkeys(spec.size.name for spec in pick.scenario.fleets.values() if spec.has_instances)
    details = [f"Each instance: {words.listed(sizes, 'or')}."] if sizes else []
    redundant = final_plan(plan).redundant
    if redundant and redundant.cost > pick.cost:
        details.append(f"With a second instance, {fleet_words(redundant)} takes {cost_words(redundant)}.")
    return Card("Cost", cost_words(pick), " ".join(details))


def bottleneck(prediction: Prediction) -> Card:
    """What the fleet uses most fully."""
    ceilings = System.of(prediction.scenario).binding(prediction.fleet)
    own = next((c for c in ceilings if c.resource == prediction.bottleneck), None)
    if own is None:
        return Card("Bottleneck", "Nothing is saturated", "The fleet keeps up with arrivals.")
    return Card("Bottleneck", own.label, f"That allows {words.rate(own.jobs_per_s, 'jobs')}.")


def _margin(plan: Plan) -> Card:
    pick = prediction_of(plan)
    name = largest_fleet(pick)
    size = deployment_of(pick)[name]
    safe = safe_range(plan, name)
    assert safe
    detail = f"The pick has {size.slots:,}."
    if margin := final_plan(plan).latency_range:
        detail += f" It holds with calls {latency_words(margin)}."
    slots = slot_range(size.instances * safe.least, size.instances * safe.most)
    return Card("Safe range", words.capitalised(slots), detail)


def main_risk(plan: Plan) -> Card | None:
    """The largest of the risks that remain, after any harm that today's settings already do."""
    pick = plan.pick
    if pick is None:
        return None
    ranked = [
        (_rank(each), Card(RISK, each.text, each.advice)) for each in plan.findings if each.severity != "note"
    ]
    if margin := final_plan(plan).latency_range:
        ranked += _latency_risks(margin)
    for name, size in deployment_of(pick).items():
        spec = pick.scenario.fleets[name]
        if size.instances == 1 and spec.has_instances and not spec.worker.autoscale:
            whose = f"the fleet {name} stops" if spec.table else "all work stops"
            ranked.append((3, Card(RISK, f"With one instance, {whose} while it is down.")))
    ranked.append((6, Card(RISK, "The plan is only as good as its inputs.", provenance(plan))))
    return min(ranked, key=lambda pair: pair[0])[1]


def _rank(finding: Finding) -> float:
    if finding.numbers.get("jobs_interrupted", 1) < 1:
        return 5
    return 0 if finding.severity == "fault" else 2


def _latency_risks(margin: LatencyRange) -> list[tuple[float, Card]]:
    risks = []
    for edge, direction, why in ((margin.faster, "faster", WHY_FASTER_HURTS), (margin.slower, "slower", "")):
        if edge.beyond:
            room = abs(edge.factor - 1)
            when = f"more than {words.percent(room)}" if room else "any"
            card = Card(
                RISK, f"If calls get {when} {direction}, the goal is missed.", f"Then {edge.beyond}. {why}"
            )
            risks.append(((1 if room < THIN_MARGIN else 4) + room / 10, card))
    return risks


def provenance(plan: Plan) -> str:
    """How many inputs came from each source."""
    counts = Counter(each.source for each in plan.inputs)
    listed = words.listed(
        words.count(count, source) if source.endswith("default") else f"{count} {source}"
        for source, count in counts.most_common()
    )
    if counts["observed in production"]:
        return f"Inputs: {listed}."
    return f"Inputs: {listed}. None was observed in production."
