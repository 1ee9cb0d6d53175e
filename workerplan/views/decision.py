"""A plan as a reviewer wants it first: what to set, the cost, what binds, the margin, and the main risk."""

from collections import Counter
from dataclasses import dataclass

from workerplan import words
from workerplan.analysis.base import focus, settled
from workerplan.planning import reasons
from workerplan.planning.plans import Plan
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System

STATES = {
    "verified": ("✓ Verified by a real run", "good"),
    "contradicted": ("✕ Contradicted by a real run", "bad"),
    "not verified": ("Not verified", "warn"),
    "no pick": ("No pick to verify", "quiet"),
}


@dataclass(frozen=True)
class Card:
    label: str
    value: str
    detail: str = ""


def headline(plan: Plan) -> tuple[str, str]:
    """What to do, and what else the answer has to say."""
    answer = plan.sentences["answer"]
    if plan.pick is None:
        why = answer.partition(" To make it possible")[0].removeprefix("No fleet can meet the goal: ")
        return "No fleet can meet the goal.", why
    if plan.choice is None:
        advice = answer.removeprefix("No fleet meets the goal until a setting is changed. ")
        then = reasons.what_to_set(plan.pick)
        noun = "a setting" if len(plan.changes) == 1 else "the settings"
        return f"Change {noun}, then {then[0].lower()}{then[1:]}", advice.rpartition(" Then: ")[0]
    return answer, plan.sentences.get("cheaper", "")


def cards(plan: Plan) -> list[Card]:
    found, chosen = focus(plan), settled(plan)
    binds = Card(
        "What binds",
        _binding(found),
        _after_first(reasons.what_binds(found)),
    )
    if chosen.choice is None:
        ways = [
            Card(
                "A way out",
                way.text[0].upper() + way.text[1:],
                f"Then {way.fleet} works."
                if way.fleet
                else "Arithmetic asks for at least this; no fleet was found that then works.",
            )
            for way in plan.ways_out
        ]
        return [
            Card("The closest", str(found.fleet), f"{found.why_not[:1].upper()}{found.why_not[1:]}."),
            *ways,
        ]
    least, most = chosen.choice.safe_slots
    safe = f"Exactly {least:,} slots" if least == most else f"{least:,} to {most:,} slots"
    latency = chosen.sentences.get("latency", "").partition(" Any faster")[0]
    each = "" if found.scenario.runtime.pushed else f"Each instance: {found.scenario.size.name}. "
    return [
        Card("Cost", reasons.cost_words(found), each + chosen.sentences.get("redundant", "")),
        binds,
        Card("Margin", safe, f"The pick has {found.fleet.slots:,}. {latency}"),
    ]


def _after_first(binds: str) -> str:
    """The card's title already says what binds."""
    _, told, rest = binds.partition("Next is ")
    return told + rest if told else binds.replace("What binds is ", "It is ", 1)


def _binding(found: Prediction) -> str:
    ceilings = System.of(found.scenario).binding(found.fleet)
    label = next((c.label for c in ceilings if c.resource == found.bottleneck), None)
    if ceilings and ceilings[0].kind == "pace":
        label = ceilings[0].label
    return "Nothing is saturated" if label is None else label.replace("the fleet", "The fleet", 1)


def main_risk(plan: Plan) -> Card | None:
    """A setting at fault; or else a thin margin on latency, a risky setting, or a single instance."""
    if plan.pick is None:
        return None
    chosen = settled(plan)
    risks = [Card("Main risk", f.text, f.advice) for f in chosen.findings if f.severity != "note"]
    faults = sum(f.severity == "fault" for f in chosen.findings)
    if margin := chosen.latency_range:
        sides = ((margin.faster, "faster"), (margin.slower, "slower"))
        nearest = min(((abs(e.factor - 1), e.beyond, word) for e, word in sides if e.beyond), default=None)
        if nearest:
            room, beyond, word = nearest
            when = f"more than {words.percent(room)} {word}" if room else f"any {word}"
            thin = Card("Main risk", f"If calls get {when}, the plan no longer holds.", f"Then {beyond}.")
            risks.insert(faults if room < 0.1 else len(risks), thin)
    if plan.pick.instances == 1 and not plan.pick.scenario.runtime.pushed:
        risks.append(Card("Main risk", "With one instance, all work stops while it is down."))
    return (
        risks[0] if risks else Card("Main risk", "The plan is only as good as its inputs.", provenance(plan))
    )


def provenance(plan: Plan) -> str:
    counts = Counter(each.source for each in settled(plan).inputs)
    listed = words.listed(
        f"{count} {source}{'s' * (count > 1 and source.endswith('default'))}"
        for source, count in counts.most_common()
    )
    return (
        f"Inputs: {listed}.{'' if counts['observed in production'] else ' None was observed in production.'}"
    )
