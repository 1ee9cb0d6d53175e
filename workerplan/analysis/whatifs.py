"""The what-if board without its widgets: a scenario on screen, the ones pinned beside it, and their verdicts.

Every what-if is a whole scenario, with its fleet written in as today's. Its verdict is therefore that of
`workerplan predict FILE --set ...`, with the changes that the board offers to copy.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from workerplan import words
from workerplan.analysis.changes import Changes, as_written, changes_between
from workerplan.analysis.controls import controls
from workerplan.analysis.gauges import row_of
from workerplan.analysis.pins import Pin, Pins, holds_only_others, load_pins, save_pins
from workerplan.analysis.result import Result
from workerplan.analysis.subject import Subject, is_of, planned, prediction_of, states_today, today
from workerplan.analysis.systems import System
from workerplan.analysis.typed import blaming
from workerplan.errors import InputError, suggest
from workerplan.files import PathLike
from workerplan.planning.plans import Plan
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario

TODAY = "Today"
ON_SCREEN = "On screen"


@dataclass(frozen=True)
class WhatIf:
    """A named system and its verdict."""

    name: str
    changes: Changes
    """How it differs from the scenario as stated."""
    prediction: Prediction


@dataclass(frozen=True, repr=False)
class WhatIfs(Result):
    """Today, the pick, and what was pinned or left on the board."""

    each: list[WhatIf]
    own: list[WhatIf]
    """Those of them that the user made."""

    def rows(self) -> list[dict[str, Any]]:
        return [{"name": w.name, "cost": w.prediction.cost} | row_of(w.prediction) for w in self.each]


class BoardState:
    """What is on screen and what is pinned. With a `file`, every change is saved there, and read back next time."""

    def __init__(self, subject: Plan | Prediction, file: PathLike | None = None) -> None:
        start = prediction_of(subject)
        self.subject = subject
        self.file = file
        self.seed = start.seed
        self.stated = subject.scenario
        self.start = System.of(start, self.stated)
        self.controls = controls(self.start.scenario)
        self.fixed = self._fixed_points()
        self.pinned: dict[str, System] = {}
        self.on_screen = self.start
        self.notes: list[str] = []
        self.left_out: list[str] = []
        """A sentence for each saved what-if that the scenario has since outgrown."""
        self._predictions: dict[str, Prediction] = {}
        self._restore(load_pins(file, self.stated))

    def _fixed_points(self) -> dict[str, System]:
        name = "The start"
        if isinstance(self.subject, Plan):
            name = "The pick" if self.subject.pick else "The closest"
        if not states_today(self.stated):
            return {name: self.start}
        return {TODAY: System(self.stated), name: self.start}

    def _restore(self, pins: Pins) -> None:
        self._stale: dict[str, Pin] = {}
        for name, pin in pins.pinned.items():
            if system := self._reopened(name, pin):
                self.pinned[name] = system
            else:
                self._stale[name] = pin
        if pins.on_screen is not None and (system := self._reopened(ON_SCREEN, pins.on_screen)):
            self._put_on_screen(system)
            self.notes.append("The board is as you left it.")

    def _reopened(self, name: str, pin: Pin) -> System | None:
        try:
            return System.reopened(pin, self.stated)
        except InputError:
            self.left_out.append(f"“{name}” no longer fits the scenario, so it is not shown.")
            return None

    @property
    def scenario(self) -> Scenario:
        """The scenario on screen."""
        return self.on_screen.scenario

    @property
    def question(self) -> Scenario:
        """The scenario on screen without any plan's advice."""
        return self.on_screen.without_advice(self.stated)

    @property
    def changes(self) -> Changes:
        """How the system on screen differs from the scenario's file."""
        return changes_between(as_written(self.stated), self.scenario)

    @property
    def systems(self) -> dict[str, System]:
        """Today, the pick and each pin, by name."""
        return self.fixed | self.pinned

    @property
    def name_on_screen(self) -> str:
        """The name of the latest of `systems` that is on screen, or "On screen" if none is."""
        same = (
            name
            for name, each in reversed(self.systems.items())
            if not changes_between(each.scenario, self.scenario)
        )
        return next(same, ON_SCREEN)

    def named(self, name: str) -> System:
        """One of `systems`."""
        if name not in self.systems:
            raise InputError(f"Nothing is pinned as “{name}”. {suggest(name, self.systems)}")
        return self.systems[name]

    def move(self, control: str, value: object) -> None:
        """Give a control a value, such as "25/s"."""
        if control not in self.controls:
            raise InputError(f"There is no control “{control}”. {suggest(control, self.controls)}")
        changes = self.controls[control].changes(str(value))
        typed = f"“{control}” cannot be {value}"
        advised = self.on_screen.advised
        self.on_screen = blaming(typed, self.scenario, lambda each: System(each, advised).moved(changes))
        self._save()

    def show(self, system: System) -> None:
        """Put a system on screen."""
        self._put_on_screen(system)
        self._save()

    def _put_on_screen(self, system: System) -> None:
        """Advice can add or remove a pace, a scaler, a fleet or a class, and the controls then change with it."""
        fitting = controls(system.scenario)
        if fitting.keys() != self.controls.keys() or system.scenario.job.keys() != self.scenario.job.keys():
            self.controls = fitting
        self.on_screen = system

    def pin(self, name: str = "") -> str:
        """Keep what is on screen beside the others. Returns its name."""
        numbered = (f"What-if {number}" for number in range(1, len(self.pinned) + 2))
        name = name.strip() or next(each for each in numbered if each not in self.pinned)
        if name in (*self.fixed, ON_SCREEN):
            raise InputError(f"“{name}” is taken. Choose another name.")
        self.pinned[name] = self.on_screen
        self._save()
        return name

    def unpin(self, name: str) -> None:
        """Remove a pinned what-if."""
        if self.pinned.pop(name, None) is None:
            raise InputError(f"“{name}” is not a pinned what-if. Choose one first.")
        self._save()

    def _save(self) -> None:
        if self.file is None:
            return
        pinned = {name: each.saved(self.stated) for name, each in self.pinned.items()}
        pins = Pins(pinned=self._stale | pinned)
        if changes_between(self.start.scenario, self.scenario):
            pins.on_screen = self.on_screen.saved(self.stated)
        save_pins(self.file, self.stated, pins)

    def known(self, scenario: Scenario) -> Prediction | None:
        """The full prediction for a scenario, if it has been made."""
        return self._predictions.get(repr(scenario.to_dict()))

    def predict(self, scenario: Scenario) -> Prediction:
        """The full prediction for a scenario. It is made once."""
        prediction = self.known(scenario) or predict(scenario, seed=self.seed)
        self._predictions[repr(scenario.to_dict())] = prediction
        return prediction

    def side_by_side(self) -> WhatIfs:
        """Today, the pick and each pin; and what is on screen, if it is none of those."""
        return self._compared(self.predict)

    def beside_the_plan(self) -> WhatIfs:
        """The same, for a page that shows the plan too: today and the pick have the plan's own figures."""
        planned = [prediction_of(self.subject)]
        if isinstance(self.subject, Plan) and (current := today(self.subject)):
            planned.append(current)

        def predicted(scenario: Scenario) -> Prediction:
            known = (each for each in planned if is_of(each, scenario, scenario.deployment()))
            return next(known, None) or self.predict(scenario)

        return self._compared(predicted)

    def _compared(self, predicted: Callable[[Scenario], Prediction]) -> WhatIfs:
        systems = self.systems | {self.name_on_screen: self.on_screen}
        each = [
            WhatIf(name, changes_between(self.stated, system.scenario), predicted(system.scenario))
            for name, system in systems.items()
        ]
        own = [what_if for what_if in each if what_if.name not in self.fixed]
        finding = "Nothing is pinned on the what-if board."
        if own:
            held = sum(what_if.prediction.meets_goal for what_if in own)
            finding = f"The goal is met in {held} of {words.count(len(own), 'what-if')} from the board."
        return WhatIfs(finding, " ".join(self.left_out), each, own)


def what_ifs(subject: Subject, file: PathLike | None) -> WhatIfs:
    """The what-ifs that the board saved in `file`, simulated afresh beside today and the pick."""
    state = BoardState(planned(subject), file)
    compared = state.beside_the_plan()
    if holds_only_others(file, state.stated):
        return replace(compared, detail="The board’s file holds what-ifs only for other scenarios.")
    return compared
