"""The board as a widget. A move gets a provisional answer at once, and the full one from a thread."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ipywidgets
from IPython.display import DisplayHandle, display
from markupsafe import Markup

from workerplan.analysis.changes import Changes
from workerplan.analysis.resolution import is_slow_to_simulate
from workerplan.analysis.subject import Subject, planned, prediction_of
from workerplan.analysis.systems import System
from workerplan.analysis.whatifs import BoardState, WhatIfs
from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.planning.planner import plan
from workerplan.planning.plans import Plan
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario, save
from workerplan.views import decision, tables
from workerplan.views.document import report
from workerplan.views.html import NOTHING, TEMPLATES, standalone, tag
from workerplan.views.jupyter import bundle
from workerplan.views.whatif_board import readout
from workerplan.views.whatif_board.background import Background
from workerplan.views.whatif_board.inputs import ControlRow, button, grouped, styled

NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
PATIENCE_S = 0.15
"""If a short simulation has not answered this long after a move, arithmetic answers first."""
STILL = "This is the board as it last stood. Run the notebook to move its controls."


class Board:
    """Controls for the load, each downstream and each fleet, beside the verdict for their values."""

    def __init__(self, state: BoardState) -> None:
        self.state = state
        self.background = Background(lambda stage: self._say(f"{stage}…"))
        self.rows: dict[str, ControlRow] = {}
        self._inputs = styled(ipywidgets.VBox(), "wp-controls")
        self.message = ipywidgets.HTML()
        self.lower_message = ipywidgets.HTML()
        self.readout = ipywidgets.HTML()
        self.comparison = ipywidgets.HTML()
        self.chooser = ipywidgets.Dropdown(layout={"width": "150px"}, tooltip="Put this on screen")
        self.pin_name = ipywidgets.Text(placeholder="Name it", layout={"width": "150px"})
        self.path = ipywidgets.Text("what-if.toml", layout={"width": "150px"})
        self.widget = self._lay_out()
        self._panel = NOTHING
        self._picture = NOTHING
        self._comparison = NOTHING
        self._is_slow = is_slow_to_simulate(prediction_of(state.subject))
        """Whether a short simulation is likely to take too long to wait for."""
        self._stills: list[DisplayHandle] = []
        self._follow()
        self._settle(" ".join([*state.notes, *state.left_out]))

    def _lay_out(self) -> ipywidgets.VBox:
        def action(text: str, tooltip: str, act: Callable[[], object]) -> ipywidgets.Button:
            return button(text, tooltip, lambda: self._guarded(act))

        self.chooser.observe(self._on_choice, "value")
        above = [
            self.chooser,
            action("Plan again", "Find the cheapest fleet for what is on screen", self.plan_again),
            self.pin_name,
            action("Pin", "Keep this beside the others", lambda: self.pin(self.pin_name.value)),
            action("Unpin", "Remove the pin that is on screen", lambda: self.unpin(self.chooser.value)),
        ]
        below = [
            self.path,
            action("Save as a scenario", "Write a scenario file", self._save_new),
            action("Write the report", "The report, with these what-ifs", self.report),
        ]
        answer = styled(ipywidgets.VBox([self.readout]), "wp-readout")
        parts = [
            styled(ipywidgets.HBox(above), "wp-buttons"),
            self.message,
            styled(ipywidgets.HBox([self._inputs, answer]), "wp-columns"),
            self.comparison,
            styled(ipywidgets.HBox(below), "wp-buttons"),
            self.lower_message,
        ]
        return styled(ipywidgets.VBox(parts), "wp-board")

    # What a notebook can call and read.

    @property
    def scenario(self) -> Scenario:
        """The system on screen, with its fleet as today's."""
        self.background.wait()
        return self.state.scenario

    @property
    def prediction(self) -> Prediction:
        """The full prediction for the system on screen."""
        return self.state.predict(self.scenario)

    @property
    def changes(self) -> Changes:
        """How the system on screen differs from the scenario's file."""
        self.background.wait()
        return self.state.changes

    @property
    def options(self) -> str:
        """The same changes, as `--set` options, with the seed if it is not the default."""
        return readout.command_options(self.changes, self.state.seed)

    @property
    def what_ifs(self) -> WhatIfs:
        """Today, the pick, the pins and what is on screen, for `report`."""
        self.background.wait()
        return self.state.beside_the_plan()

    def move(self, control: str, value: object) -> None:
        """Give a control a value, as in `move("api: mean latency", "700ms")`."""
        with self._changing():
            self.state.move(control, value)

    def show(self, name: str) -> None:
        """Put today's system, the pick or a pinned what-if on screen."""
        with self._changing():
            self.state.show(self.state.named(name))

    def pin(self, name: str = "") -> None:
        """Keep what is on screen beside today and the pick."""
        is_replaced = name.strip() in self.state.pinned
        with self._changing():
            self.state.pin(name)
            self.pin_name.value = ""
        if is_replaced:
            self.background.wait()
            self._say(f"This replaced the earlier “{name.strip()}”.")

    def unpin(self, name: str) -> None:
        """Remove a pinned what-if."""
        with self._changing():
            self.state.unpin(name)

    def plan_again(self) -> None:
        """Plan for the load and the downstreams on screen, without any earlier plan's advice, and show the pick."""
        self._say("Planning…")
        self._in_background(self._replan)

    def save(self, path: PathLike) -> Path:
        """Write the system on screen as a scenario file."""
        return save(self.scenario, path)

    def report(self, path: PathLike | None = None) -> None:
        """Write the plan's report, with these what-ifs in it. By default it is named after the scenario's file."""
        file = self.state.stated.file
        path = path or Path("out") / f"{file.stem if file else 'board'}-report.html"

        def write() -> None:
            subject = self.state.subject
            planned_for = subject if isinstance(subject, Plan) else subject.scenario
            written = report(planned_for, path, what_ifs=self.state.beside_the_plan(), seed=self.state.seed)
            self._settle(f"Wrote {written}.")

        self._say("Writing the report…")
        self._in_background(write)

    def _ipython_display_(self) -> None:
        """The widget, and then a still copy of its answer, which is what a saved notebook keeps."""
        display(self.widget)
        self._stills.append(display(self._still_bundle(), raw=True, display_id=True))

    # From a move to its answer.

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Around a change of the state: if it is accepted, end the work on the old one, and answer for the new."""
        due_at = time.monotonic() + PATIENCE_S
        with self.background.lock:
            before = (self.state.on_screen, self.state.controls)
            try:
                yield
            except InputError:
                self.state.on_screen, self.state.controls = before
                raise
            finally:
                self._follow()
            self.background.cancel()
        self._answer(due_at)

    def _answer(self, due_at: float) -> None:
        scenario = self.state.scenario
        self._say("")
        if known := self.state.known(scenario):
            self._publish(readout.verdict_panel(known, self.state.changes, provisional=False))
            self._in_background(self._settle)
            return
        answered = threading.Event()
        is_slow = self._is_slow
        if is_slow:
            self._publish(readout.arithmetic_panel(scenario, self.state.changes))
        self._in_background(lambda: self._simulate(scenario, answered))
        if is_slow or answered.wait(due_at - time.monotonic()):
            return
        with self.background.lock:
            if not answered.is_set():
                self._is_slow = True
                self._publish(readout.arithmetic_panel(scenario, self.state.changes))

    def _simulate(self, scenario: Scenario, answered: threading.Event) -> None:
        """Give the verdict of a short simulation, and then settle."""
        began = time.monotonic()
        first = None
        try:
            first = predict(scenario, seed=self.state.seed, effort="quick")
            panel = readout.verdict_panel(first, self.state.changes, provisional=True)
        except InputError as error:
            panel = tag("p.missed", error)
        with self.background.publishing():
            self._is_slow = time.monotonic() - began > PATIENCE_S
            self._publish(panel)
            answered.set()
        if first:
            self._settle()

    def _publish(self, panel: Markup) -> None:
        """Show a new verdict, over the last picture and table, which are greyed until they have been redrawn."""
        self._panel = panel
        self.readout.value = standalone(panel, tag("div.stale", self._picture))
        self.comparison.value = standalone(tag("div.stale", self._comparison))

    def _settle(self, message: str = "") -> None:
        """Redraw the picture, which is soon done, and then give the full verdict."""
        state = self.state
        scenario = state.scenario
        picture = readout.picture(scenario, state.seed)
        with self.background.publishing():
            self._picture = picture
            self.readout.value = standalone(self._panel, picture)
        panel = readout.verdict_panel(state.predict(scenario), state.changes, provisional=False)
        comparison = tables.what_ifs(state.side_by_side()) + readout.to_copy(state.changes, state.seed)
        with self.background.publishing():
            self._panel = panel
            self._comparison = comparison
            self.readout.value = standalone(panel, picture)
            self.comparison.value = standalone(comparison)
            self._say(message)
            for still in self._stills:
                still.update(self._still_bundle(), raw=True)

    def _replan(self) -> None:
        question = self.state.question
        new_plan = plan(question, seed=self.state.seed)
        with self.background.publishing():
            if pick := new_plan.pick:
                self.state.show(System.of(pick, question))
                self._panel = readout.verdict_panel(pick, self.state.changes, provisional=True)
                self._follow()
        title, more = decision.headline(new_plan)
        sentences = [title, *decision.steps(new_plan), more] if new_plan.pick else [more]
        self._settle(" ".join(sentences).strip())

    def _save_new(self) -> None:
        if Path(self.path.value).exists():
            raise InputError(f"{self.path.value}: already exists. Type another name.")
        self._say(f"Saved {self.save(self.path.value)}. To reopen it, name it as SCENARIO.")

    def _follow(self) -> None:
        """Make every input show the state."""
        controls = self.state.controls
        if [row.control for row in self.rows.values()] != list(controls.values()):
            self.rows = {name: ControlRow(control, self._on_move) for name, control in controls.items()}
            self._inputs.children = grouped(self.rows.values())
        for row in self.rows.values():
            row.follow(self.state.scenario)
        self._choosing = False
        self.chooser.options = list(dict.fromkeys([*self.state.systems, self.state.name_on_screen]))
        self.chooser.value = self.state.name_on_screen
        self._choosing = True

    def _on_move(self, control: str, value: str) -> None:
        self._guarded(lambda: self.move(control, value))

    def _on_choice(self, _change: object) -> None:
        if self._choosing:
            self._guarded(lambda: self.show(self.chooser.value))

    def _in_background(self, work: Callable[[], None]) -> None:
        self.background.start(lambda: self._guarded(work))

    def _guarded(self, act: Callable[[], object]) -> None:
        """A widget's callback has no cell in which to fail, so its error is shown on the board."""
        try:
            act()
        except InputError as error:
            self._say(str(error), is_error=True)

    def _say(self, text: str, is_error: bool = False) -> None:
        """Under both rows of buttons, since only one of them may be on screen."""
        line = standalone(tag("span.missed" if is_error else "span.soft", text or NO_BREAK_SPACE))
        self.message.value = line
        self.lower_message.value = line

    def _still_bundle(self) -> dict[str, str]:
        styles = tag("style", Markup((TEMPLATES / "board.css").read_text(encoding="utf-8")))
        still = bundle(
            tag("div.wp-still", tag("p.soft", STILL), self._panel, self._picture, self._comparison)
        )
        return still | {"text/html": str(styles) + still["text/html"]}


def board(subject: Subject, file: PathLike | None = None) -> Board:
    """The what-if board, starting from a plan's pick. With a `file`, its state outlives the kernel."""
    return Board(BoardState(planned(subject), file))


sliders = board
"""Its name in the first release."""
