"""The board as a widget: its buttons and inputs, and what each of them does."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import ipywidgets
from IPython.display import display

from workerplan import words
from workerplan.analysis.board.state import BoardState, WhatIfs
from workerplan.analysis.board.systems import System
from workerplan.analysis.subject import Subject, planned
from workerplan.errors import InputError
from workerplan.files import PathLike, relative_path
from workerplan.planning.planner import plan
from workerplan.planning.plans import Plan
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario, save
from workerplan.scenario.changes import Changes
from workerplan.views import summaries
from workerplan.views.design_review import report
from workerplan.views.html import file_link, is_in_project
from workerplan.views.whatif_board import readout
from workerplan.views.whatif_board.answer import LiveAnswer
from workerplan.views.whatif_board.background import Background
from workerplan.views.whatif_board.inputs import ControlRow, button, grouped, styled
from workerplan.views.whatif_board.messages import Messages

FILE_CHANGED = "The scenario’s file has changed since this board was made. Run the notebook again to use it."


class Board:
    """Controls for the load, each downstream and each fleet, beside the verdict for their values."""

    def __init__(self, state: BoardState) -> None:
        self.state = state
        self._lock = threading.RLock()
        self._messages = Messages()
        self._answer = LiveAnswer(state, self._messages, self._lock)
        self._planning = Background(self._lock, lambda stage: self._say("plan", f"Planning. {stage}…"))
        self._writing = Background(
            self._lock, lambda stage: self._say("report", f"Writing the report. {stage}…")
        )
        self._say = self._messages.say
        self._new_plan: Plan | None = None
        """What Plan again found, until the screen changes."""
        self._refusal: InputError | None = None
        """Why the last value that was typed was not taken, until the next action."""
        self.message = self._messages.text
        self.readout = self._answer.readout
        self.comparison = self._answer.comparison
        self.rows: dict[str, ControlRow] = {}
        self._inputs = styled(ipywidgets.VBox(), "wp-controls")
        self.chooser = ipywidgets.Dropdown(layout={"width": "150px"}, tooltip="Put this on screen")
        self.pin_name = ipywidgets.Text(placeholder="Name it", layout={"width": "150px"})
        self.path = ipywidgets.Text("what-if.toml", layout={"width": "150px"})
        self._undo_button = self._button("Undo", "", self.undo)
        self.widget = self._lay_out()
        self._follow()
        self._say_what_was_restored()

    def _say_what_was_restored(self) -> None:
        state = self.state
        sentences = [] if state.on_screen is state.start else ["The board is as you left it."]
        if unused := state.unused_changes:
            sentences.append(
                f"So it does not use this notebook’s value of {words.listed(unused)}. "
                f"To use that, choose “{state.name_of_start}” from the list."
            )
        self._say("action", " ".join(sentences + state.left_out), is_error=bool(unused))

    def _button(self, text: str, tooltip: str, act: Callable[[], object]) -> ipywidgets.Button:
        """Leaving a box sends its value. If that is refused, the click that left it must not act on the old one."""

        def press() -> None:
            refusal, self._refusal = self._refusal, None
            if refusal:
                raise InputError(f"{refusal} So “{text}” did nothing. Press it again to keep the old value.")
            act()

        return button(text, tooltip, self._messages.showing_errors("action")(press))

    def _lay_out(self) -> ipywidgets.VBox:
        self.chooser.observe(self._on_choice, "value")
        above = [
            self.chooser,
            self._button("Plan again", "Find the cheapest fleet for what is on screen", self.plan_again),
            self.pin_name,
            self._button("Pin", "Keep this beside the others", lambda: self.pin(self.pin_name.value)),
            self._button("Unpin", "Remove the pin that is on screen", lambda: self.unpin(self.chooser.value)),
            self._undo_button,
        ]
        below = [
            self.path,
            self._button("Save as a scenario", "Write a scenario file", self._save_new),
            self._button("Write the report", "The report, with these what-ifs", self.report),
        ]
        answer = styled(ipywidgets.VBox([self.readout]), "wp-readout")
        # The messages are under both rows of buttons, since only one of them may be in view.
        messages = styled(ipywidgets.VBox([self.message, self._messages.files]), "wp-messages")
        parts = [
            styled(ipywidgets.HBox(above), "wp-buttons"),
            messages,
            styled(ipywidgets.HBox([self._inputs, answer]), "wp-columns"),
            self.comparison,
            styled(ipywidgets.HBox(below), "wp-buttons"),
            messages,
        ]
        return styled(ipywidgets.VBox(parts), "wp-board")

    def _ipython_display_(self) -> None:
        display(self.widget)
        self._answer.display_still()

    # What a notebook can call and read.

    def wait(self) -> None:
        """Return once the board has finished all that it was asked to do."""
        for background in (self._planning, self._answer.background, self._writing):
            background.wait()

    @property
    def scenario(self) -> Scenario:
        """The system on screen, with its fleet as today's."""
        self.wait()
        return self.state.scenario

    @property
    def prediction(self) -> Prediction:
        """The full prediction for the system on screen."""
        return self.state.predict(self.scenario)

    @property
    def changes(self) -> Changes:
        """The `CHANGES` that give the system on screen."""
        self.wait()
        return self.state.changes

    @property
    def options(self) -> str:
        """The same changes, as `--set` options, with the seed if it is not the default."""
        return readout.command_options(self.changes, self.state.seed)

    @property
    def what_ifs(self) -> WhatIfs:
        """Today, the pick, the pins and what is on screen, for `report`."""
        self.wait()
        return self._snapshot().beside_the_plan()

    def move(self, control: str, value: object) -> None:
        """Give a control a value, as in `move("api: mean latency", "700ms")`."""
        with self._changing():
            self.state.move(control, value)
            self._stop_planning(f"you moved “{control}”")

    def show(self, name: str) -> None:
        """Put today's system, the pick or a pinned what-if on screen."""
        known = set(self.state.systems)
        try:
            with self._changing():
                self.state.choose(name)
                self._stop_planning(f"you chose “{name}”")
        except InputError:
            if known != set(self.state.systems):  # another notebook removed the pin
                self._answer.update()
            raise

    def pin(self, name: str = "") -> None:
        """Keep what is on screen beside today and the pick. During Plan again, that is the fleet that it finds."""
        self._wait_for_the_plan("nothing was pinned")
        with self._changing():
            if self.state.pin(name):
                self._say("action", f"This replaced the earlier “{name.strip()}”. Undo brings it back.")
            self.pin_name.value = ""
            if path := self.state.store.path:
                self._messages.wrote("pins", "The pins are saved in ", file_link(path), ".")

    def unpin(self, name: str) -> None:
        """Remove a pinned what-if."""
        with self._changing():
            self.state.unpin(name)
            self._say("action", f"“{name}” is no longer pinned. Undo brings it back.")

    def undo(self) -> None:
        """Bring back the latest pin that was unpinned or replaced."""
        with self._changing():
            self._say("action", f"“{self.state.undo()}” is back as it was pinned.")

    def plan_again(self) -> None:
        """Plan for the load and the downstreams on screen, without any earlier plan's advice, and show the pick."""
        with self._lock:
            self._new_plan = None
            self._say("action", "")
            self._say("plan", "Planning…")
            self._planning.start(self._replan)

    def save(self, path: PathLike) -> Path:
        """Write the system on screen as a new scenario file."""
        self._wait_for_the_plan("nothing was saved")
        if Path(path).exists():
            raise InputError(f"{path}: already exists. Type another name.")
        scenario = self.state.scenario
        if scenario.fit:
            scenario = scenario.but(fit=scenario.fit.but(what_if=True))
        written = save(scenario, path)
        self._say("action", "")
        self._messages.wrote("scenario", "Wrote ", file_link(written), ". To reopen it, name it as SCENARIO.")
        return written

    def report(self, path: PathLike | None = None) -> None:
        """Write the plan's report, with the what-ifs as they are now. By default it is named after the scenario."""
        path = path or _report_path(self.state.stated.file)
        self._planning.wait()
        state = self._snapshot()

        def write() -> None:
            with self._messages.showing_errors("report", "The report was not written: "):
                subject = state.subject if isinstance(state.subject, Plan) else state.stated
                written = report(subject, path, what_ifs=state.beside_the_plan(), seed=state.seed)
                self._messages.wrote("report", "Wrote ", file_link(written), ".")
                self._say("report", "")

        self._writing.wait()
        self._say("report", "Writing the report…")
        self._writing.start(write, daemon=False)

    # Changing the state.

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Around a change of the state: if it is accepted, end the work on the old one, and answer for the new."""
        with self._lock:
            self._refusal = None
            self._say("action", "")
            self._say("file", FILE_CHANGED * self.state.file_has_changed, is_error=True)
            try:
                yield
            finally:
                self._follow()
            self._answer.background.cancel()
        self._answer.update()

    def _snapshot(self) -> BoardState:
        """The state with every notebook's pins, which later actions do not change."""
        with self._lock:
            state = copy.copy(self.state)
        state.refresh()
        return state

    def _replan(self) -> None:
        with self._messages.showing_errors("plan", "Plan again was stopped: "):
            question = self.state.question
            new_plan = plan(question, seed=self.state.seed)
            sentences = [summaries.headline(new_plan), *summaries.steps(new_plan)]
            with self._planning.publishing():
                self._new_plan = new_plan
                if pick := new_plan.pick:
                    self.state.show(System.of(pick, question))
                    self._follow()
                    self._answer.start_from(pick)
                self._say("plan", " ".join(sentences).strip())
                self._planning.cancel()

    def _stop_planning(self, cause: str) -> None:
        """The screen has changed, so a plan for the old one no longer answers for it."""
        if self._planning.is_running:
            self._planning.cancel()
            self._say("plan", f"Plan again was stopped, because {cause}.", is_error=True)
        elif self._new_plan:
            self._say("plan", "")
        self._new_plan = None

    def _wait_for_the_plan(self, otherwise: str) -> None:
        """What is kept during Plan again is meant to be its pick, and never the fleet that was there before."""
        if not self._planning.is_running:
            return
        self._say("action", "This will be done when Plan again has finished.")
        self._planning.wait()
        if not (self._new_plan and self._new_plan.pick):
            raise InputError(f"Plan again gave no new fleet, so {otherwise}.")

    def _save_new(self) -> None:
        if not self.path.value.strip():
            raise InputError("Type a name for the scenario’s file.")
        self.save(self.path.value)

    def _follow(self) -> None:
        """Make every input show the state."""
        state = self.state
        if [row.control for row in self.rows.values()] != list(state.controls.values()):
            self.rows = {name: ControlRow(control, self._on_move) for name, control in state.controls.items()}
            self._inputs.children = grouped(self.rows.values())
        for row in self.rows.values():
            row.follow(state.scenario)
        self._undo_button.disabled = state.restorable is None
        self._undo_button.tooltip = f"Bring back “{state.restorable}”" if state.restorable else ""
        self._choosing = False
        self.chooser.options = list(dict.fromkeys([*state.systems, state.name_on_screen]))
        self.chooser.value = state.name_on_screen
        self._choosing = True

    def _on_move(self, control: str, value: str) -> None:
        with self._messages.showing_errors("action"):
            try:
                self.move(control, value)
            except InputError as refusal:
                self._refusal = refusal
                raise

    def _on_choice(self, _change: object) -> None:
        if self._choosing:
            with self._messages.showing_errors("action"):
                self.show(self.chooser.value)


def _report_path(file: Path | None) -> Path:
    """It holds the folders of the scenario's file within the project, since two such files can have one name."""
    if file is None:
        return Path("out/board-report.html")
    folders = []
    if is_in_project(file):
        folders = [part for part in Path(relative_path(file.parent, Path.cwd())).parts if part != ".."]
    return Path("out") / f"{'-'.join([*folders, file.stem])}-report.html"


def board(subject: Subject, file: PathLike | None = None) -> Board:
    """The what-if board, starting from a plan's pick. With a `file`, its state outlives the kernel."""
    return Board(BoardState(planned(subject), file))
