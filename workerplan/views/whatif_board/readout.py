"""What the board shows for the system on screen."""

from markupsafe import Markup

from workerplan.analysis.subject import fleet_words
from workerplan.analysis.timelines import every_series
from workerplan.planning.wording import cost_words
from workerplan.prediction.predicting import timeline
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.replicating import STEPS
from workerplan.scenario import Scenario
from workerplan.scenario.changes import Changes, besides_sizes, in_words
from workerplan.scenario.edits import as_options
from workerplan.views import tables
from workerplan.views.html import NOTHING, tag, verdict
from workerplan.views.sparklines import sparklines

POINTS = 96
MOST_CHANGES = 6


def verdict_panel(prediction: Prediction, changes: Changes) -> Markup:
    """The fleet, its verdict, how it differs from the file, and each part of the goal."""
    title = [f"{fleet_words(prediction)}, for {cost_words(prediction)} ", verdict(prediction)]
    horizon = tag("small", " ".join(prediction.notes))
    return tag("p.lead", *title) + _which_system(changes) + tables.against_goal(prediction) + horizon


def _which_system(changes: Changes) -> Markup:
    if not changes:
        return tag("p.soft", "This is the system as it stands today.")
    phrases = in_words(besides_sizes(changes))
    if not phrases:
        return tag("p.soft", "Only the instances and the concurrency differ from the scenario.")
    if len(phrases) > MOST_CHANGES:
        phrases[MOST_CHANGES:] = [f"and {len(phrases) - MOST_CHANGES} more"]
    return tag("p.assumes", f"This assumes that you change: {'; '.join(phrases)}.")


def picture(scenario: Scenario, seed: int) -> Markup:
    """The queue, and each downstream against its limit, over one simulated run."""
    return sparklines(
        every_series(scenario, timeline(scenario, seed=seed, points=POINTS, most_steps=STEPS["firm"]))
    )


def command_options(changes: Changes, seed: int) -> str:
    """The options with which `workerplan predict` gives the board's verdict."""
    options = as_options(changes)
    if seed:
        options += f" --seed {seed}"
    return options.strip()


def to_copy(changes: Changes, seed: int) -> Markup:
    """The changes for the command line, and for another notebook."""
    if not changes:
        return NOTHING
    return tag(
        "div",
        tag("small", "For the command line (one click selects it all)"),
        tag("pre.code.copy", command_options(changes, seed)),
        tag("small", "For the first cell of any notebook"),
        tag("pre.code.copy", f"CHANGES = {changes!r}"),
    )
