"""A plan as a reviewer wants it first: what to set, the main risk, the cost, the bottleneck and the margin."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from workerplan import words
from workerplan.analysis import review
from workerplan.analysis.changes import changes_between, in_words
from workerplan.analysis.gauges import GOAL_WORDS, why_not
from workerplan.analysis.neighbours import safe_range
from workerplan.analysis.subject import called, final_plan, fleet_words, prediction_of, today
from workerplan.analysis.sweeps import WHY_FASTER_HURTS, growth_words, latency_words, slot_range
from workerplan.metrics import METRICS
from workerplan.planning import wording
from workerplan.planning.advice import Advice
from workerplan.planning.findings import Finding, merged_changes
from workerplan.planning.margins import LatencyRange
from workerplan.planning.plans import Plan
from workerplan.prediction.goals import targets
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import FleetSpec, Scenario
from workerplan.views.html import Tone

STATES: dict[str, tuple[str, Tone]] = {
    "verified": ("✓ Verified by a real run", "good"),
    "contradicted": ("✕ Contradicted by a real run", "bad"),
    "not verified": ("Not verified", "warn"),
    "no pick": ("No pick to verify", "quiet"),
}
SLOT = "A slot runs one job at a time. 2x8 means 2 instances with a concurrency of 8 each, so 16 slots."
SCALED_SLOT = "(1 to 6)x8 is autoscaled from 1 to 6 instances."
NO_FLEET = "No fleet can meet the goal."
NONE_FOUND = "No fleet was found that meets the goal."
RISK = "Main risk"
RISK_UNTIL_MENDED = "Main risk, until you change the settings"
RISK_UNTIL_MOVED = "Main risk in today’s deployment, until you move to the pick"
THIN_MARGIN = 0.25
"""Latency and load often drift by this much, so a smaller margin outranks a setting that is only risky."""
MOST_LISTED = 3


@dataclass(frozen=True)
class Card:
    """One fact of the decision."""

    label: str
    value: str
    detail: str = ""


def finding_groups(advice: review.Advice) -> dict[str, list[Finding]]:
    """The findings under their headings. They need none unless today's deployment has some of its own."""
    groups = {"": advice.findings}
    if advice.only_today:
        groups = {"In today’s deployment": advice.only_today, "Found while planning": advice.findings}
    return {heading: findings for heading, findings in groups.items() if findings}


def notation(scenario: Scenario) -> str:
    """What a slot is, and how this scenario's fleets are written."""
    if any(spec.worker.autoscale for spec in scenario.fleets.values()):
        return f"{SLOT} {SCALED_SLOT}"
    return SLOT


def _some(phrases: list[str]) -> list[str]:
    if len(phrases) > MOST_LISTED + 1:
        return [*phrases[:MOST_LISTED], f"{len(phrases) - MOST_LISTED} more"]
    return phrases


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
    batches = []
    for batch in work.batches:
        every = f" every {words.duration(batch.every)}" if batch.every else ""
        batches.append(f"a batch of {words.count(batch.jobs, 'job')}{every}")
    text = words.listed(loads + _some(batches)) or "no work stated"
    return text + ", with the jobs that those enqueue" * any(scenario.enqueues())


def _goal_words(scenario: Scenario) -> str:
    aims: dict[str, list[str]] = {}
    for target in targets(scenario):
        if target.metric in GOAL_WORDS:
            aim = GOAL_WORDS[target.metric].format(METRICS[target.metric].format(target.limit))
            if target.allows_no_failure:
                aim = "no job failed"
            aims.setdefault(aim, []).extend(filter(None, [target.job]))
    phrases = [f"{aim} ({', '.join(_some(jobs))})" if jobs else aim for aim, jobs in aims.items()]
    return words.listed(_some(phrases))


def _stated_size(spec: FleetSpec) -> str:
    assert spec.today
    size = str(spec.today)
    if scaler := spec.worker.autoscale:
        size = f"({scaler.min} to {scaler.max or 'any'})x{spec.today.concurrency}"
    return f"{spec.name} {size}" if spec.table else size


def stated_sizes(scenario: Scenario) -> str:
    """What a scenario says that each fleet runs today."""
    return words.listed(map(_stated_size, scenario.fleets.values()))


def brief(scenario: Scenario) -> str:
    """The load, the workers and the goal, in a line."""
    fleets = scenario.fleets.values()
    runtimes = words.listed(dict.fromkeys(spec.worker.runtime for spec in fleets))
    hosts = words.listed(dict.fromkeys(spec.worker.host for spec in fleets if spec.worker.host))
    sentences = [f"{words.capitalised(load_words(scenario))}, run by {runtimes}{hosts and f' on {hosts}'}."]
    if goal := _goal_words(scenario):
        sentences.append(f"The goal is {goal}.")
    if scenario.today:
        sentences.append(f"Today it runs {stated_sizes(scenario)}.")
    return " ".join(sentences)


def headline(plan: Plan) -> tuple[str, str]:
    """What to do, and what else the answer has to say."""
    pick = plan.pick
    if pick is None:
        return NO_FLEET if plan.search.is_finished else NONE_FOUND, plan.sentences["answer"]
    action = words.uncapitalised(wording.what_to_set(pick))
    if len(pick.fleets) > 1:
        action = f"run these {len(pick.fleets)} fleets, for {wording.cost_words(pick)}."
    more = [
        wording.excused_failures(pick),
        *(plan.sentences.get(topic, "") for topic in ("narrow", "cheaper")),
    ]
    if plan.choice is None:
        action = (
            f"change {'a setting' if len(plan.advice[0].proposed) == 1 else 'the settings'}, then {action}"
        )
    return words.capitalised(action), " ".join(filter(None, more))


def steps(plan: Plan) -> list[str]:
    """The changes of settings that the pick needs, one to an item."""
    if plan.choice or plan.pick is None:
        return []
    advice = plan.advice[0]
    mended = [
        each for each in plan.findings if each.changes and each.changes.items() <= advice.proposed.items()
    ]
    if not mended:
        return [words.sentence(advice.text)]
    listed = [review.advice_words(finding, plan) for finding in mended]
    explained = merged_changes(mended)
    if others := {key: value for key, value in advice.proposed.items() if key not in explained}:
        listed.append(f"Set {words.listed(in_words(others))}.")
    return listed


def today_words(current: Prediction | None) -> str:
    """Today's cost and verdict. Empty if the scenario does not say what runs today."""
    if current is None:
        return ""
    subject = f"Today’s {called(current)}, for {wording.cost_words(current)},"
    verdict = f"misses the goal: {why_not(current)}" if current.misses else "meets the goal"
    if current.basis == "estimate":
        return f"{subject} probably {verdict}. That is an estimate, and `workerplan check` gives the verdict."
    return f"{subject} {verdict}."


def cards(plan: Plan) -> list[Card]:
    """The cost, the bottleneck and the margins; or the closest fleet and the ways out."""
    pick = prediction_of(plan)
    if plan.pick is None:
        closest = Card("The closest", fleet_words(pick), words.sentence(why_not(pick) or "it has no margin"))
        return [closest, bottleneck(pick), *map(_way_out, plan.advice)]
    shown = [_cost(plan), bottleneck(pick)]
    if len(pick.fleets) == 1:
        shown.append(margin(plan, *pick.fleets))
    return [*shown, *_room(final_plan(plan))]


def _way_out(advice: Advice) -> Card:
    return Card(
        "A way out", words.capitalised(advice.text), f"Then run {wording.with_cost(advice.prediction)}."
    )


def _cost(plan: Plan) -> Card:
    pick = prediction_of(plan)
    final = final_plan(plan)
    sizes = dict.fromkeys(fleet.spec.size.name for fleet in pick.fleets.values() if fleet.spec.has_instances)
    details = [f"Each instance: {words.listed(sizes, 'or')}."] if sizes else []
    if final.fixed and final.fixed.cost != pick.cost:
        details.append(f"The best fixed fleet takes {wording.cost_words(final.fixed)}.")
    if final.redundant and final.redundant.cost > pick.cost:
        second = final.redundant
        details.append(f"With a second instance, {fleet_words(second)} takes {wording.cost_words(second)}.")
    return Card("Cost", wording.cost_words(pick), " ".join(details))


def bottleneck(prediction: Prediction) -> Card:
    """What holds the jobs back at the worst time."""
    ceiling = prediction.bottleneck_ceiling
    if ceiling is None:
        fullest = (
            f"The fullest is {use.ceiling.label}, at {words.percent(use.share)}." for use in prediction.uses
        )
        return Card("Bottleneck", "None at this load", next(fullest, ""))
    per_s = ceiling.jobs_per_s * float(ceiling.mix @ (ceiling.per_job > 0))
    return Card("Bottleneck", ceiling.label, f"That allows {words.rate(per_s, 'jobs')}.")


def margin(plan: Plan, fleet: str) -> Card:
    """One fleet's safe range or, under an autoscaler, its highest safe maximum."""
    size = prediction_of(plan).deployment[fleet]
    if safe := safe_range(plan, fleet):
        ends = {
            "fails": "break the goal",
            "wasted": f"would only wait for {safe.waits_for}",
            "memory": "would not fit in memory",
            "open": "were not tried",
        }
        beyond = f"More than {safe.slots[1]:,} {ends[safe.top]}."
        value = words.capitalised(slot_range(*safe.slots))
        return Card("Estimated safe range", value, f"The pick has {size.slots:,}. {beyond}")
    most = final_plan(plan).safe_max.get(fleet)
    if most is None:
        return Card("Highest safe maximum", "Any", "No count would break a limit or a pool.")
    detail = f"With more, a full queue would break {most.label}."
    return Card("Highest safe maximum", words.count(most.instances, "instance"), detail)


def _room(plan: Plan) -> Iterator[Card]:
    if plan.growth:
        calls = f"It holds with calls {latency_words(plan.latency_range)}." if plan.latency_range else ""
        yield Card("Estimated room to grow", words.capitalised(growth_words(plan.growth)), calls)


class Gravity(IntEnum):
    """The kinds of risk, largest first."""

    HARM = auto()
    POOR_FIT = auto()
    THIN_MARGIN = auto()
    RISKY_SETTING = auto()
    ONE_INSTANCE = auto()
    WIDE_MARGIN = auto()
    LESS_THAN_A_JOB = auto()
    INPUTS = auto()


def main_risk(plan: Plan) -> Card | None:
    """The largest risk: harm that a setting does, then a thin margin, and so on down `Gravity`."""
    pick = plan.pick
    if pick is None:
        return None
    final = final_plan(plan)
    ranked = [_finding_risk(plan, finding) for finding in plan.findings if finding.severity != "note"]
    ranked += map(_risk_today, review.findings_only_today(plan, today(plan)))
    replay = plan.scenario.fit.replay if plan.scenario.fit else None
    if replay and replay.verdict == "differs":
        ranked.append((Gravity.POOR_FIT, Card(RISK, replay.sentence, " ".join(replay.advice))))
    if final.latency_range:
        ranked += _latency_risks(final.latency_range)
    if final.growth and final.growth.beyond:
        room = final.growth.factor - 1
        text = f"If the load grows {_by(room)}, the goal is missed."
        ranked.append((_margin_gravity(room), Card(RISK, text, f"Then {final.growth.beyond}.")))
    for name, fleet in pick.fleets.items():
        if fleet.instances == 1 and fleet.spec.has_instances and not fleet.autoscale:
            whose = f"the {name} fleet stops" if fleet.spec.table else "all work stops"
            ranked.append((Gravity.ONE_INSTANCE, Card(RISK, f"With one instance, {whose} while it is down.")))
    ranked.append((Gravity.INPUTS, Card(RISK, "The plan is only as good as its inputs.", provenance(plan))))
    return min(ranked, key=lambda pair: pair[0])[1]


def _finding_risk(plan: Plan, finding: Finding) -> tuple[float, Card]:
    assert plan.to_paste
    is_mended = finding.changes.keys() & changes_between(plan.scenario, plan.to_paste.scenario).keys()
    card = Card(RISK_UNTIL_MENDED if is_mended else RISK, finding.text, finding.advice)
    return _finding_gravity(finding), card


def _risk_today(finding: Finding) -> tuple[float, Card]:
    detail = f"Until then: {words.uncapitalised(finding.advice)}" if finding.advice else ""
    return _finding_gravity(finding), Card(RISK_UNTIL_MOVED, finding.text, detail)


def _finding_gravity(finding: Finding) -> Gravity:
    if finding.numbers.get("jobs_interrupted", 1) < 1:
        return Gravity.LESS_THAN_A_JOB
    if finding.severity == "fault":
        return Gravity.HARM
    return Gravity.RISKY_SETTING


def _by(room: float) -> str:
    return f"by more than {words.percent(room)}" if room else "at all"


def _margin_gravity(room: float) -> float:
    """Among margins of one kind, the thinner comes first."""
    kind = Gravity.THIN_MARGIN if room < THIN_MARGIN else Gravity.WIDE_MARGIN
    return kind + room / (1 + room)


def _latency_risks(margin: LatencyRange) -> Iterator[tuple[float, Card]]:
    for edge, change, why in (
        (margin.faster, "speed up", WHY_FASTER_HURTS),
        (margin.slower, "slow down", ""),
    ):
        if edge.beyond:
            room = abs(edge.factor - 1)
            text = f"If calls {change} {_by(room)}, the goal is missed."
            yield _margin_gravity(room), Card(RISK, text, f"Then {edge.beyond}. {why}".strip())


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
