"""A plan or a check on one screen: the decision, a row for each fleet, and at most three things to know."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from workerplan import words
from workerplan.analysis.gauges import CAUSES, gauges, main_gauge, outcome, through
from workerplan.analysis.subject import called, size_words, target_words, this
from workerplan.metrics import METRICS
from workerplan.models.sequential import ALLOWED
from workerplan.planning import reasons, wording
from workerplan.planning.checking import Check
from workerplan.planning.findings import Finding, merged_changes
from workerplan.planning.margins import Edge
from workerplan.planning.plans import Plan
from workerplan.prediction.figures import SATURATED
from workerplan.prediction.goals import classes_behind
from workerplan.prediction.prediction import FleetFigures, Prediction
from workerplan.scenario.changes import in_words
from workerplan.views.document import Block, Code, Details, Paragraph, Steps, Table
from workerplan.views.settings import Setting, changes_from_today

MOST_WARNINGS = 3
MOST_JOBS = 4


def headline(plan: Plan) -> str:
    """What to do, or why nothing will."""
    pick = plan.pick
    if pick is None:
        return plan.sentences["answer"]
    action = wording.what_to_set(pick)
    if len(pick.fleets) > 1:
        action = f"Run these {len(pick.fleets)} fleets, for {wording.cost_words(pick)}."
    return action if plan.choice else f"Change the settings, then {words.uncapitalised(action)}"


def of_plan(plan: Plan) -> list[Block]:
    """All of the first screen but its headline."""
    said = plan.sentences
    pick = plan.pick
    if pick is None:
        advice = map(Paragraph, reasons.options("To make it possible", plan.advice))
        return [*advice, Paragraph(today_words(plan.today)), Paragraph(said.get("unfinished", ""), "soft")]
    holds = f"Every goal {'holds' if pick.confirmed else 'probably holds'}{through(pick)}."
    if not plan.choice:
        none = "No fleet" if plan.search.is_finished else "No fleet that was tried"
        holds = f"{none} meets the goal as things stand. With the changes, {words.uncapitalised(holds)}"
    caveats = [
        wording.excused_failures(pick),
        *(said.get(topic) for topic in ("caveat", "advised", "narrow", "bound")),
    ]
    open_risks = [risk for risk in plan.risks if risk.accepted is None]
    warnings = [risk.text for _, (risk, *_) in groupby(open_risks, lambda risk: risk.key)]
    if warnings:
        warnings[0] = f"Main risk: {words.uncapitalised(warnings[0])}"
    others = plan.advice[:1] if plan.choice else []
    return [
        Paragraph(" ".join(filter(None, [holds, *caveats]))),
        *map(Paragraph, reasons.options("To need less", others)),
        Paragraph(f"{today_words(plan.today)} {_until_then(plan)}".strip()),
        fleet_table(pick, plan),
        Steps("Change these settings:", steps(plan)),
        *(Paragraph(text, "warning") for text in warnings[:MOST_WARNINGS]),
        Paragraph(said.get("limit", "")),
        Paragraph(said.get("fixed", "") * (len(pick.fleets) == 1)),
        *(
            Paragraph(f"Accepted risk: {risk.text} The reason given: {risk.accepted}", "soft")
            for risk in plan.risks
            if risk.accepted
        ),
        Paragraph(said.get("unfinished", ""), "soft"),
    ]


def of_check(check: Check) -> list[Block]:
    """The verdict with its gravest miss, the fleets, and the gravest findings."""
    prediction = check.prediction
    lead = f"{words.capitalised(this(prediction))} {outcome(prediction)}."
    about = [
        prediction.caveat * (not prediction.too_close),
        wording.excused_failures(prediction),
        wording.poor_fit(prediction),
        wording.bottleneck(prediction) * bool(prediction.misses),
    ]
    if len(prediction.misses) > 1:
        about.insert(0, f"It misses in {words.count(len(prediction.misses) - 1, 'other way')} too.")
    findings = finding_words([finding for finding in check.findings if finding.is_open])
    more = len(findings) - MOST_WARNINGS
    return [
        Paragraph(lead, "lead"),
        Paragraph(" ".join(filter(None, about))),
        fleet_table(prediction),
        *(Paragraph(text, "warning") for text in findings[:MOST_WARNINGS]),
        Paragraph(f"The details have {words.count(more, 'more finding')}." * (more > 0), "soft"),
    ]


def today_words(current: Prediction | None) -> str:
    """Today's cost and verdict. Empty if the scenario does not say what runs today."""
    if current is None:
        return ""
    about = "about " * (not current.replications and any(each.autoscale for each in current.fleets.values()))
    has_a_cost = any(each.spec.has_instances for each in current.fleets.values())
    subject = f"Today’s {called(current)}" + f", for {about}{wording.cost_words(current)}," * has_a_cost
    said = f"{subject} {outcome(current)}."
    return (
        said
        if current.is_certain
        else f"{said} That is an estimate, and the check command gives the verdict."
    )


def _until_then(plan: Plan) -> str:
    if plan.stopgap is None:
        return ""
    return f"One change would probably do until you move to the pick. {_advice([plan.stopgap], plan.today)}"


def steps(plan: Plan) -> list[str]:
    """The changes that go with the pick, other than those in the table. Fleets that need the same one share a step."""
    pasted = plan.to_paste or plan.pick
    if pasted is None:
        return []
    fixed = [finding for finding in plan.findings if plan.fixes(finding)]
    needed = () if plan.choice else plan.advice[0].parts
    listed = [
        words.sentence(each.text) for each in needed if each.changes.keys() - merged_changes(fixed).keys()
    ]
    for key in dict.fromkeys(finding.key for finding in fixed):
        alike = [finding for finding in fixed if finding.key == key]
        if len({finding.advice for finding in alike}) == 1:
            listed.append(_advice(alike, plan.pick))
        else:
            listed.append(f"Set {words.listed(in_words(merged_changes(alike)))}.")
    stated = plan.scenario.fleets
    if unscaled := [
        name
        for name, each in pasted.fleets.items()
        if name in stated and stated[name].worker.autoscale and not each.autoscale
    ]:
        listed.append(f"Remove the autoscaler{f' of {words.listed(unscaled)}' * (len(stated) > 1)}.")
    known = wording.paces(plan.scenario)
    if len(pasted.fleets) > 1 and (
        paces := [each for each in wording.paces(pasted.scenario) if each not in known]
    ):
        listed.append(f"Pace {words.listed(paces)}.")
    return listed


def _advice(findings: list[Finding], prediction: Prediction | None) -> str:
    """That of findings which advise the same, with their fleets unless those are all."""
    fleets = list(dict.fromkeys(finding.fleet for finding in findings if finding.fleet))
    advice = findings[0].advice
    if prediction is None or len(fleets) in (0, len(prediction.fleets)):
        return advice
    return f"In the {words.listed(fleets)} fleet{'s' * (len(fleets) > 1)}, {words.uncapitalised(advice)}"


def finding_words(findings: list[Finding]) -> list[str]:
    """A paragraph for each kind of finding. The other fleets that have the same kind are only named."""
    listed = []
    for key in dict.fromkeys(finding.key for finding in findings):
        first, *others = (finding for finding in findings if finding.key == key)
        text = f"{words.capitalised(first.severity)}: {first.text} {first.advice}".strip()
        if fleets := list(
            dict.fromkeys(each.fleet for each in others if each.fleet and each.fleet != first.fleet)
        ):
            text += f" The same kind of {first.severity} is in {words.listed(fleets)}."
        listed.append(text)
    return listed


def findings_table(findings: list[Finding]) -> Table:
    """Every finding, with what to set."""
    rows = []
    for each in findings:
        where = " (today only)" * each.only_today
        advice = f"Accepted: {each.accepted}" if each.accepted else each.advice
        rows.append([f"{each.severity}{where}", each.text, advice])
    return Table(["Severity", "Finding", "What to set"], rows)


def reasons_of(plan: Plan) -> Details:
    """All that a plan says in words."""
    said = (text for topic, text in plan.sentences.items() if topic != "answer" or plan.pick)
    return Details("The reasons in full", [Paragraph(line) for text in said for line in text.splitlines()])


def fleet_table(prediction: Prediction, plan: Plan | None = None) -> Table:
    """A row for each fleet. With a plan, it also has today's fleet and the margins."""
    rows = [dict(_cells(prediction, name, plan)) for name in prediction.fleets]
    header = list(dict.fromkeys(column for row in rows for column in row))
    optional = ["Jobs", "Safe range"] if len(rows) > 1 else []
    return Table(header, [[row.get(column, "") for column in header] for row in rows], optional)


def _cells(prediction: Prediction, name: str, plan: Plan | None) -> Iterator[tuple[str, str]]:
    fleet = prediction.fleets[name]
    if len(prediction.fleets) > 1:
        jobs = fleet.spec.jobs
        yield "Fleet", name
        yield (
            "Jobs",
            ", ".join(jobs[:MOST_JOBS]) + f" and {len(jobs) - MOST_JOBS} more" * (len(jobs) > MOST_JOBS),
        )
    if plan and plan.today:
        yield "Today", _size(plan.today.fleets[name]) if name in plan.today.fleets else "none"
    yield "Run" if plan else "Size", _size(fleet, in_full=True)
    if use := wording.busiest(prediction, name):
        own = {"slots": "slots", "cpu": "CPU", "pace": "the pace"}.get(use.ceiling.kind, use.ceiling.label)
        in_bursts = " and overrun in bursts" * (use.overflows > ALLOWED and use.highest < SATURATED)
        yield "Busiest resource", f"{own}, {words.percent(use.highest)}{in_bursts}"
    yield "Tightest goal", _tightest_goal(prediction, name)
    if plan and (edge := plan.final.growth_by_fleet.get(name)):
        yield "Room to grow", _room(edge)
    if plan and (safe := _safe_range(plan.final, name)):
        yield "Safe range", safe


def _size(fleet: FleetFigures, in_full: bool = False) -> str:
    parts = [size_words(fleet)]
    if in_full and fleet.spec.worker.size:
        parts[0] += f" on {fleet.spec.size.name}"
    if in_full and (scaler := fleet.autoscale):
        parts.append(f"{scaler.rule.label.removeprefix('the ')} target {target_words(scaler)}")
    if fleet.cost_per_month is not None:
        parts.append(words.money(fleet.cost_per_month))
    return ", ".join(parts)


def _tightest_goal(prediction: Prediction, name: str) -> str:
    """One that the fleet misses, or else its goal on speed that has the least room."""
    own = set(prediction.fleets[name].spec.jobs)
    misses = [miss for miss in prediction.misses if name in miss.fleets]
    missed = [
        gauge
        for gauge in gauges(prediction)
        if any((miss.metric, miss.job) == (gauge.metric, gauge.target.job) for miss in misses)
        if gauge.target.fleet in (None, name) and own & set(classes_behind(prediction.scenario, gauge.target))
        if gauge.value and not gauge.met
    ]
    if not missed and misses:
        return f"✕ {CAUSES[misses[0].cause]}"
    gauge = max(missed, key=lambda each: each.ratio) if missed else main_gauge(prediction, name)
    whose = f"{gauge.target.job} " if gauge.target.job else ""
    text = f"{whose}{METRICS[gauge.metric].short} {gauge.beside_goal()}"
    return f"✕ {text}{', too close' * (gauge.ratio <= 1)}" if missed else text


def _room(edge: Edge) -> str:
    if edge.factor == 1:
        return "none"
    return f"{'about' if edge.beyond else 'over'} {words.room(edge.factor)}"


def _safe_range(plan: Plan, name: str) -> str:
    if plan.choice and (safe := plan.choice.ranges.get(name)):
        least, most = safe.slots
        span = words.count(least, "slot") if least == most else f"{least:,} to {most:,} slots"
        return f"about {span}{', the most tried' * (safe.top in ('wasted', 'open'))}"
    if name not in plan.safe_max:
        return ""
    most_instances = plan.safe_max[name]
    return f"a max of up to {most_instances.instances:,}" if most_instances else "any max"


def to_paste(settings: Sequence[Setting]) -> list[Block]:
    """Each text to paste, under where it goes, and then what differs from today."""
    texts = [Code(each.where, each.text, each.language) for each in settings]
    return [*texts, Code("Changes from today", changes_from_today(settings))]
