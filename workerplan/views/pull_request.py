"""A plan in Markdown, short enough for the description of a pull request."""

import re
from collections.abc import Iterable

from workerplan.analysis.base import focus, gauges
from workerplan.analysis.review import standing
from workerplan.experiments.verifying import Verification
from workerplan.planning.plans import Plan
from workerplan.version import __version__
from workerplan.views import decision
from workerplan.views.parts import read_gauge
from workerplan.views.settings import plan_settings


def _text(text: object) -> str:
    """One line in which nothing is markup, maths, a link or a mention."""
    line = re.sub(r"([\\`*_\[\]|~#$])", r"\\\1", " ".join(str(text).split()))
    return line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@", "@&#8203;")


def summary(plan: Plan, verifications: Iterable[Verification] = ()) -> str:
    found, (title, more) = focus(plan), decision.headline(plan)
    checked = standing(plan, list(verifications))
    lines = [
        f"### Capacity plan: {_text(plan.scenario.name)}",
        "",
        f"**{_text(title)}** {_text(more)}".strip(),
        "",
    ]
    for card in filter(None, [*decision.cards(plan), decision.main_risk(plan)]):
        lines.append(
            f"- **{card.label}:** {_text(card.value.removesuffix('.'))}. {_text(card.detail)}".strip()
        )
    lines.append(f"- **Evidence:** {_text(checked.answer)} {decision.provenance(plan)}")
    lines += ["", f"| {found.fleet} | Predicted | 90% interval | Goal |", "|---|---|---|---|"]
    for gauge in gauges(found):
        mean, spread, goal = read_gauge(gauge)
        lines.append(f"| {_text(gauge.label)} | {mean} | {spread} | {goal} |")
    if plan.findings:
        lines += ["", *(f"- *{f.severity}:* {_text(f'{f.text} {f.advice}')}" for f in plan.findings)]
    for setting in plan_settings(plan):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", setting.text))])
        lines += ["", f"{_text(setting.where)}:", "", fence + setting.language, setting.text, fence]
    return "\n".join([*lines, "", f"workerplan {__version__}, seed {found.seed}.", ""])
