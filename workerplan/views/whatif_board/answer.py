"""The answer for the system on screen. A move gets a provisional one at once, and the full one from a thread."""

import threading
import time
from collections.abc import Callable

import ipywidgets
from IPython.display import DisplayHandle, display
from markupsafe import Markup

from workerplan.analysis.resolution import is_slow_to_simulate
from workerplan.analysis.subject import prediction_of
from workerplan.analysis.whatifs import BoardState, WhatIfs
from workerplan.errors import InputError
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario
from workerplan.views import tables
from workerplan.views.html import NOTHING, TEMPLATES, paragraph, standalone, tag
from workerplan.views.jupyter import bundle
from workerplan.views.whatif_board import readout
from workerplan.views.whatif_board.background import Background
from workerplan.views.whatif_board.messages import Messages

TIMEOUT_S = 0.15
"""If a short simulation has not answered this long after a move, arithmetic answers first."""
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
        self._is_slow = is_slow_to_simulate(prediction_of(state.subject))
        """Whether a short simulation is likely to take too long to wait for."""
        self._stills: list[DisplayHandle] = []
        self._draw_in_full(state.predict(state.scenario), state.side_by_side())

    def display_still(self) -> None:
        """Show a copy without widgets, which is what a saved notebook keeps. It follows each full answer."""
        self._stills.append(display(self._still_bundle(), raw=True, display_id=True))

    def update(self, changed_at: float) -> None:
        """Answer for the state as it is now. This returns once there is a first answer."""
        scenario = self.state.scenario
        if known := self.state.known(scenario):
            self.start_from(known, provisional=False)
            return
        answered = threading.Event()
        is_slow = self._is_slow
        if is_slow:
            self._publish(readout.arithmetic_panel(scenario, self.state.assumed))
        self._start(lambda: self._simulate(scenario, answered))
        if is_slow or answered.wait(changed_at + TIMEOUT_S - time.monotonic()):
            return
        with self.background.lock:
            if not answered.is_set():
                self._is_slow = True
                self._publish(readout.arithmetic_panel(scenario, self.state.assumed))

    def start_from(self, prediction: Prediction, provisional: bool) -> None:
        """Show a prediction that is at hand for the state as it is now, and then settle."""
        self._publish(readout.verdict_panel(prediction, self.state.assumed, provisional))
        self._start(self._settle)

    def _start(self, work: Callable[[], None]) -> None:
        self.messages.say("answer", "")
        self.background.start(self.messages.showing_errors("action")(work))

    def _simulate(self, scenario: Scenario, answered: threading.Event) -> None:
        """Give the verdict of a short simulation, and then settle."""
        began = time.monotonic()
        first = None
        try:
            first = predict(scenario, seed=self.state.seed, effort="quick")
            panel = readout.verdict_panel(first, self.state.assumed, provisional=True)
        except InputError as error:
            panel = tag("p.missed", error)
        with self.background.publishing():
            self._is_slow = time.monotonic() - began > TIMEOUT_S
            self._publish(panel)
            answered.set()
        if first:
            self._settle()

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
        self._panel = readout.verdict_panel(prediction, self.state.assumed, provisional=False)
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
