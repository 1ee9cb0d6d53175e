"""The answer for the system on screen. A move gets an estimate at once, and the verdict from a thread."""

import threading

import ipywidgets
from IPython.display import DisplayHandle, display
from markupsafe import Markup

from workerplan.analysis.board.state import BoardState, WhatIfs
from workerplan.analysis.subject import prediction_of
from workerplan.errors import InputError
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.variants import Evaluator
from workerplan.views import tables
from workerplan.views.html import NOTHING, TEMPLATES, paragraph, standalone, tag
from workerplan.views.jupyter import bundle
from workerplan.views.whatif_board import readout
from workerplan.views.whatif_board.background import Background
from workerplan.views.whatif_board.messages import Messages

STILL = "This is the board as it last stood. Run the notebook to move its controls."


class LiveAnswer:
    """The verdict and the picture of what is on screen, and the table that compares it with the pins."""

    def __init__(self, state: BoardState, messages: Messages, lock: threading.RLock) -> None:
        self.state = state
        self.messages = messages
        self.background = Background(lock, lambda stage: messages.say("answer", f"{stage}…"))
        self.readout = ipywidgets.HTML()
        self.comparison = ipywidgets.HTML()
        self._panel = NOTHING
        self._picture = readout.picture(state.scenario, state.seed)
        self._comparison = NOTHING
        self._stills: list[DisplayHandle] = []
        self._draw_in_full(state.predict(state.scenario), state.side_by_side())

    def display_still(self) -> None:
        """Show a copy without widgets, which is what a saved notebook keeps. It follows each full answer."""
        self._stills.append(display(self._still_bundle(), raw=True, display_id=True))

    def update(self) -> None:
        """Answer for the state as it is now. This returns once there is a first answer."""
        scenario = self.state.scenario
        base = prediction_of(self.state.subject)
        try:
            self.start_from(
                self.state.known(scenario)
                or Evaluator(base).estimate(scenario, scenario.deployment(), "quick")
            )
        except InputError as error:
            self._publish(tag("p.missed", error))

    def start_from(self, prediction: Prediction) -> None:
        """Show a prediction that is at hand for the state as it is now, and then settle."""
        self._publish(readout.verdict_panel(prediction, self.state.assumed))
        self.messages.say("answer", "")
        self.background.start(self.messages.showing_errors("action")(self._settle))

    def _publish(self, panel: Markup) -> None:
        """Show a new verdict, over the last picture and table, which are greyed until they have been redrawn."""
        self._panel = panel
        self.readout.value = standalone(panel, tag("div.stale", self._picture))
        self.comparison.value = standalone(tag("div.stale", self._comparison))

    def _settle(self) -> None:
        """Redraw the picture, which is soon done, and then give the full verdict."""
        state = self.state
        scenario = state.scenario
        picture = readout.picture(scenario, state.seed)
        with self.background.publishing():
            self._picture = picture
            self.readout.value = standalone(self._panel, picture)
        prediction = state.predict(scenario)
        compared = state.side_by_side()
        with self.background.publishing():
            self._draw_in_full(prediction, compared)

    def _draw_in_full(self, prediction: Prediction, compared: WhatIfs) -> None:
        changes = self.state.changes
        self._panel = readout.verdict_panel(prediction, self.state.assumed)
        left_out = paragraph(compared.detail, soft=True)
        self._comparison = tables.what_ifs(compared) + left_out + readout.to_copy(changes, self.state.seed)
        self.readout.value = standalone(self._panel, self._picture)
        self.comparison.value = standalone(self._comparison)
        self.messages.say("answer", "")
        for still in self._stills:
            still.update(self._still_bundle(), raw=True)

    def _still_bundle(self) -> dict[str, str]:
        styles = tag("style", Markup((TEMPLATES / "board.css").read_text(encoding="utf-8")))
        still = bundle(
            tag("div.wp-still", tag("p.soft", STILL), self._panel, self._picture, self._comparison)
        )
        return still | {"text/html": str(styles) + still["text/html"]}
