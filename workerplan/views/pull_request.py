"""A plan in Markdown, short enough for the description of a pull request."""

from collections.abc import Iterable, Iterator

from workerplan import words
from workerplan.analysis.board.state import WhatIfs
from workerplan.analysis.gauges import gauges, outcome
from workerplan.analysis.review import standing
from workerplan.analysis.sizing.alternatives import PROPOSED, Alternatives
from workerplan.analysis.subject import fleet_words, prediction_of
from workerplan.experiments.verification import Verification
from workerplan.planning.plans import Plan
from workerplan.planning.wording import cost_words
from workerplan.prediction.prediction import Prediction
from workerplan.scenario.changes import in_words
from workerplan.version import __version__
from workerplan.views import markdown, scenario_words, summaries
from workerplan.views.document import Details, Paragraph, Table
from workerplan.views.settings import plan_settings
from workerplan.views.tables import read_gauge


class Summary(str):
    """Markdown text. A notebook shows it folded, ready to copy."""


def summary(
    plan: Plan,
    verifications: Iterable[Verification] = (),
    *,
    options: Alternatives | None = None,
    what_ifs: WhatIfs | None = None,
) -> Summary:
    """The report's first screen, with the goals, the findings and the settings to paste folded."""
    pick = prediction_of(plan)
    goals = [[gauge.label, *read_gauge(gauge)] for gauge in gauges(pick) if plan.pick]
    made_by = f"Made by workerplan {__version__}, with seed {pick.seed}."
    blocks = [
        Paragraph(summaries.headline(plan), "lead"),
        *summaries.of_plan(plan),
        *map(Paragraph, _proposals(options, what_ifs)),
        Paragraph(scenario_words.brief(plan.scenario)),
        Paragraph(f"{standing(plan, list(verifications)).answer} {scenario_words.provenance(plan)}"),
        Details("Each goal", [Table(["At the worst time", "Predicted", "90% interval", "Goal"], goals)]),
        Details("Findings", [summaries.findings_table(plan.all_findings)]),
        Details("Settings to paste", summaries.to_paste(plan_settings(plan))),
        Paragraph(f"{scenario_words.notation(plan.scenario)} {pick.horizon.sentence} {made_by}"),
    ]
    return Summary(
        f"### Capacity plan: {markdown.escaped(plan.scenario.name)}\n\n{markdown.render(blocks)}\n"
    )


def _proposals(options: Alternatives | None, what_ifs: WhatIfs | None) -> Iterator[str]:
    for option in options.options if options else ():
        if option.role == PROPOSED:
            yield f"{PROPOSED}: {_verdict(option.prediction)}"
    if what_ifs:
        yield what_ifs.detail
    for each in what_ifs.own if what_ifs else ():
        yield f"{each.name}: With {words.listed(in_words(each.changes)) or 'no change'}: {_verdict(each.prediction)}"


def _verdict(prediction: Prediction) -> str:
    return f"{fleet_words(prediction)}, for {cost_words(prediction)}, {outcome(prediction)}."
