"""A plan in Markdown, short enough for the description of a pull request."""

import re
from collections.abc import Iterable, Iterator

from workerplan import words
from workerplan.analysis.changes import assumption, in_words
from workerplan.analysis.gauges import gauges, other_misses, why_not
from workerplan.analysis.options import PROPOSED, Alternatives
from workerplan.analysis.review import advice, standing
from workerplan.analysis.subject import assumed_changes, fleet_words, prediction_of, size_words, today
from workerplan.analysis.sweeps import fixed_limit_words
from workerplan.analysis.whatifs import WhatIfs
from workerplan.experiments.verification import Verification
from workerplan.planning.plans import Plan
from workerplan.planning.wording import cost_words
from workerplan.prediction.prediction import Prediction
from workerplan.version import __version__
from workerplan.views import decision
from workerplan.views.settings import plan_settings
from workerplan.views.tables import read_gauge, scaler_words


class Summary(str):
    """Markdown text. A notebook shows it folded, ready to copy."""


def summary(
    plan: Plan,
    verifications: Iterable[Verification] = (),
    *,
    options: Alternatives | None = None,
    what_ifs: WhatIfs | None = None,
) -> Summary:
    """The decision, the load, today's fleet, the room for growth, and the settings to paste."""
    title, more = decision.headline(plan)
    pick = prediction_of(plan)
    facts = [*_facts(plan, list(verifications)), *_proposals(options, what_ifs)]
    sections = [
        f"### Capacity plan: {_text(plan.scenario.name)}",
        f"**{_text(title)}** {_text(more)}".strip(),
        "\n".join(f"{number}. {_text(step)}" for number, step in enumerate(decision.steps(plan), 1)),
        _text(assumption(assumed_changes(plan))),
        "\n".join(f"- **{_text(label)}:** {_text(text)}" for label, text in facts),
        "\n".join(_goal_table(pick)),
        *_findings(plan),
    ]
    for setting in plan_settings(plan):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", setting.text))])
        sections += [f"{_text(setting.where)}:", f"{fence}{setting.language}\n{setting.text}\n{fence}"]
    made_by = f"Made by workerplan {__version__}, with seed {pick.seed}."
    sections.append(f"{decision.notation(plan.scenario)} {pick.horizon.sentence} {made_by}")
    return Summary("\n\n".join(filter(None, sections)) + "\n")


def _facts(plan: Plan, verifications: list[Verification]) -> Iterator[tuple[str, str]]:
    yield "Load assumed", words.sentence(decision.load_words(plan.scenario))
    if current := today(plan):
        yield "Today", _verdict(current)
    if plan.pick and len(plan.pick.fleets) > 1:
        for name, fleet in plan.pick.fleets.items():
            safe = decision.margin(plan, name)
            size = ", ".join(filter(None, [size_words(fleet), scaler_words(fleet)]))
            yield f"Fleet {name}", f"{size}. {safe.label}: {safe.value.lower()}."
    for card in filter(None, [decision.main_risk(plan), *decision.cards(plan)]):
        yield card.label, f"{card.value.removesuffix('.')}. {card.detail}"
    if limit := fixed_limit_words(plan):
        yield "The limit to growth", limit
    yield "Evidence", f"{standing(plan, verifications).answer} {decision.provenance(plan)}"


def _findings(plan: Plan) -> Iterator[str]:
    for heading, findings in decision.finding_groups(advice(plan)).items():
        if heading:
            yield f"{heading}:"
        yield "\n".join(f"- *{each.severity}:* {_text(f'{each.text} {each.advice}')}" for each in findings)


def _proposals(options: Alternatives | None, what_ifs: WhatIfs | None) -> Iterator[tuple[str, str]]:
    for option in options.options if options else ():
        if option.role == PROPOSED:
            yield PROPOSED, _verdict(option.prediction)
    if what_ifs and what_ifs.detail:
        yield "What-ifs left out", what_ifs.detail
    for each in what_ifs.own if what_ifs else ():
        yield (
            each.name,
            f"With {words.listed(in_words(each.changes)) or 'no change'}: {_verdict(each.prediction)}",
        )


def _verdict(prediction: Prediction) -> str:
    fleet = f"{fleet_words(prediction)}, for {cost_words(prediction)},"
    if prediction.misses:
        return f"{fleet} misses the goal: {why_not(prediction)}."
    return f"{fleet} meets the goal."


def _goal_table(prediction: Prediction) -> Iterator[str]:
    yield f"| {_text(fleet_words(prediction))} | Predicted | 90% interval | Goal |"
    yield "|---|---|---|---|"
    for miss in other_misses(prediction):
        yield f"| {_text(words.capitalised(miss.text))} | | | ✕ |"
    for gauge in gauges(prediction):
        yield f"| {_text(gauge.label)} | {' | '.join(read_gauge(gauge))} |"


def _text(text: object) -> str:
    """One line in which nothing is markup, maths, a link or a mention."""
    line = re.sub(r"([\\`*_\[\]|~#$])", r"\\\1", " ".join(str(text).split()))
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")
