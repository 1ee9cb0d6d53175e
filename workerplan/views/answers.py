"""A notebook's closing words, computed from its results so that they stay true for any scenario."""

from dataclasses import dataclass
from pathlib import Path

from workerplan import words
from workerplan.analysis.evidence.distributions import shapes
from workerplan.analysis.evidence.study import Study
from workerplan.analysis.gauges import main_gauge, through
from workerplan.analysis.result import Result
from workerplan.analysis.subject import this
from workerplan.files import relative_path
from workerplan.fitting import Fit
from workerplan.planning.plans import Plan
from workerplan.prediction.prediction import Prediction
from workerplan.scenario.changes import in_words
from workerplan.views.html import is_in_project
from workerplan.views.tables import read_gauge


@dataclass(frozen=True, repr=False)
class Answer:
    """A paragraph for each result."""

    paragraphs: list[str]

    def __repr__(self) -> str:
        return "\n\n".join(self.paragraphs)


def answer(*results: object) -> Answer:
    """A paragraph for each result. None is skipped, and a `Study` gives the name of the scenario."""
    return Answer([_in_words(result) for result in results if result is not None])


def _achieved(prediction: Prediction) -> str:
    gauge = main_gauge(prediction)
    mean, spread, _ = read_gauge(gauge)
    goal = gauge.format(gauge.limit)
    return f"{gauge.label}{through(prediction)}: {mean}{spread and f' ({spread})'}, against a goal of {goal}."


def _which_scenario(study: Study) -> str:
    text = f"This is for “{study.stated.name}”"
    if file := study.stated.file:
        text += f" in {relative_path(file, Path.cwd()) if is_in_project(file) else file.name}"
    if study.own_runs:
        text += f", fitted to {words.count(len(study.own_runs), 'run')}"
    if study.changes:
        text += f", with {'; '.join(in_words(study.changes))}"
    return f"{text}."


def _by(prediction: Prediction) -> str:
    return "In simulation" if prediction.confirmed else "By estimate"


def _in_words(result: object) -> str:
    match result:
        case Study():
            return _which_scenario(result)
        case Plan() if result.pick:
            return f"{result.sentences['answer']} {_achieved(result.pick)}"
        case Prediction() if result.misses:
            return f"{_by(result)}, {this(result)} misses the goal: {result.why_not}."
        case Prediction():
            return f"{_by(result)}, {this(result)} meets the goal. {_achieved(result)}"
        case Fit():
            return shapes(result).finding
        case Result():
            return result.answer
    return str(result)
