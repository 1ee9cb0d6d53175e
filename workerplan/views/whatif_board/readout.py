"""What the board shows for the system on screen."""

from markupsafe import Markup

from workerplan.analysis.changes import Changes, as_options, in_words
from workerplan.analysis.subject import cost_words, fleet_words
from workerplan.analysis.timelines import downstream_series, queue_series
from workerplan.prediction.predicting import timeline
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario
from workerplan.views import tables
from workerplan.views.html import NOTHING, badge, tag, verdict
from workerplan.views.sparklines import sparklines

POINTS = 96
MOST_CHANGES = 6


def verdict_panel(prediction: Prediction, changes: Changes, provisional: bool) -> Markup:
    """The fleet, its verdict, how it differs from the file, and each part of the goal."""
    title = [f"{fleet_words(prediction)}, for {cost_words(prediction)} ", verdict(prediction.meets_goal)]
    if provisional:
        title += [" ", badge("provisional", "warn")]
    return tag("p.lead", *title) + _which_system(changes) + tables.against_goal(prediction)


def _which_system(changes: Changes) -> Markup:
    if not changes:
        return tag("p.soft", "This is the system as it stands today.")
    phrases = in_words(changes)
    if len(phrases) > MOST_CHANGES:
        phrases[MOST_CHANGES:] = [f"and {len(phrases) - MOST_CHANGES} more"]
    return tag("p.assumes", f"This assumes that you change: {'; '.join(phrases)}.")


def picture(scenario: Scenario, seed: int) -> Markup:
    """The queue, and each downstream against its limit, over one simulated run."""
    frame = timeline(scenario, seed=seed, points=POINTS)
    return sparklines([*queue_series(frame), *downstream_series(scenario, frame)])


def to_copy(changes: Changes, seed: int) -> Markup:
    """The changes for the command line, and for another notebook."""
    if not changes:
        return NOTHING
    options = as_options(changes)
    if seed:
        options += f" --seed {seed}"
    return tag(
        "div",
        tag("small", "For the command line (one click selects it all)"),
        tag("pre.code.copy", options),
        tag("small", "For the first cell of any notebook"),
        tag("pre.code.copy", f"CHANGES = {changes!r}"),
    )
