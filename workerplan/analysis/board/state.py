"""The what-if board without its widgets: a scenario on screen, the ones pinned beside it, and their verdicts.

Every what-if is a whole scenario, with its fleet written in as today's. Its verdict is therefore that of
`workerplan predict FILE --set ...`, with the changes that the board offers to copy.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from workerplan import words
from workerplan.analysis.board.controls import controls
from workerplan.analysis.board.pins import Pin, Pins, PinStore
from workerplan.analysis.board.systems import System, baseline
from workerplan.analysis.errors import blaming
from workerplan.analysis.gauges import row_of
from workerplan.analysis.result import Result
from workerplan.analysis.subject import Subject, planned, prediction_of
from workerplan.errors import InputError, suggest
from workerplan.files import PathLike
from workerplan.planning.plans import Plan
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.variants import is_of
from workerplan.scenario import Scenario
from workerplan.scenario.changes import Changes, as_written, changes_between
from workerplan.spelling import given_by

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
    """What is on screen and what is pinned. Each action changes its own entry in the `file`, and reads the rest."""

    def __init__(self, subject: Plan | Prediction, file: PathLike | None = None) -> None:
        start = prediction_of(subject)
        self.subject = subject
        self.seed = start.seed
        self.stated = subject.scenario
        self.baseline = baseline(self.stated)
        self._written = as_written(self.stated)
        self.is_fitted = self.baseline.fit != self._written.fit
        """Whether the notebook fitted the scenario's file to runs."""
        self.store = PinStore(file, self.baseline)
        self.start = System.of(start, self.stated)
        self.controls = controls(self.start.scenario)
        self.name_of_start = _name_of(subject)
        self.fixed = {self.name_of_start: self.start}
        if self.stated.states_today:
            self.fixed = {TODAY: System(self.stated)} | self.fixed
        self.on_screen = self.start
        self.name_on_screen = self.name_of_start
        self._predictions: dict[str, Prediction] = {}
        self._reopened: dict[str, System | None] = {}
        with given_by("BOARD"):
            pins = self.store.read()
        if pins.on_screen and (system := self._reopen(pins.on_screen)):
            self._put_on_screen(system, pins.name_on_screen or ON_SCREEN)
        self._follow(pins)

    def _record(self, system: System) -> Pin:
        pin = system.saved(self.baseline)
        self._reopened[pin.model_dump_json()] = system
        return pin

    def _reopen(self, pin: Pin) -> System | None:
        """A pin's system, or None if the scenario has since outgrown it."""
        key = pin.model_dump_json()
        if key not in self._reopened:
            try:
                self._reopened[key] = System.reopened(pin, self.baseline)
            except InputError:
                self._reopened[key] = None
        return self._reopened[key]

    def _follow(self, pins: Pins) -> None:
        """Take the pins as they are saved. The screen keeps its name for as long as that name still means it."""
        reopened = {name: self._reopen(pin) for name, pin in pins.pinned.items()}
        self.pinned = {name: system for name, system in reopened.items() if system}
        unfit = [name for name in reopened if name not in self.pinned]
        if pins.on_screen and pins.name_on_screen not in unfit and not self._reopen(pins.on_screen):
            unfit.append(ON_SCREEN)
        self._unfit = unfit
        self.left_out = list(map(_no_longer_fits, unfit))
        self.restorable = pins.removed[-1][0] if pins.removed else None
        named = self.systems.get(self.name_on_screen)
        if named is None or not named.is_same_as(self.on_screen):
            self.name_on_screen = ON_SCREEN

    def refresh(self) -> None:
        """Take in what other notebooks have pinned and unpinned."""
        self._follow(self.store.read())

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
        """The changes to the scenario's file that give the system on screen, with or without the same runs."""
        changes = changes_between(as_written(self.stated), self.scenario)
        within = tuple(f"{key}." for key in changes)
        against_the_fit = changes_between(self.baseline, self.scenario)
        return changes | {key: value for key, value in against_the_fit.items() if not key.startswith(within)}

    @property
    def assumed(self) -> Changes:
        """What would have to change for the system on screen to be real. A fitted value is no such change."""
        return changes_between(self.baseline if self.is_fitted else as_written(self.stated), self.scenario)

    @property
    def file_has_changed(self) -> bool:
        """Whether the scenario's file has been edited since the board was made."""
        return bool(changes_between(self._written, as_written(self.stated)))

    @property
    def unused_changes(self) -> list[str]:
        """The keys of `CHANGES` to which the system on screen gives another value, other than on a plan's advice."""
        differing = changes_between(self.scenario, self.stated).keys() - self.on_screen.advised
        return [key for key in changes_between(self.baseline, self.stated) if key in differing]

    @property
    def systems(self) -> dict[str, System]:
        """Today, the pick and each pin, by name."""
        return self.fixed | self.pinned

    def move(self, control: str, value: object) -> None:
        """Give a control a value, such as "25/s"."""
        if control not in self.controls:
            raise InputError(f"There is no control “{control}”. {suggest(control, self.controls)}")
        self.controls[control].check_unit(value)
        changes = self.controls[control].changes(str(value))
        typed = f"“{control}” cannot be {value}"
        advised = self.on_screen.advised
        self.show(blaming(typed, self.scenario, lambda each: System(each, advised).moved(changes)))

    def choose(self, name: str) -> None:
        """Put one of `systems` on screen."""
        self.refresh()
        if name in self._unfit:
            raise InputError(_no_longer_fits(name))
        if name not in self.systems:
            raise InputError(f"Nothing is pinned as “{name}”. {suggest(name, self.systems)}")
        self.show(self.systems[name], name)

    def show(self, system: System, name: str = ON_SCREEN) -> None:
        """Put a system on screen."""
        pin = self._record(system)
        with self.store.editing() as pins:
            pins.on_screen = None if name == self.name_of_start else pin
            pins.name_on_screen = name
        self._put_on_screen(system, name)
        self._follow(pins)

    def _put_on_screen(self, system: System, name: str) -> None:
        """Advice can add or remove a pace, a scaler, a fleet or a class, and the controls then change with it."""
        fitting = controls(system.scenario)
        if fitting.keys() != self.controls.keys() or system.scenario.job.keys() != self.scenario.job.keys():
            self.controls = fitting
        self.on_screen = system
        self.name_on_screen = name

    def pin(self, name: str = "") -> bool:
        """Keep what is on screen beside the others. Returns whether that replaced an earlier pin."""
        name = name.strip()
        if name in (*self.fixed, ON_SCREEN):
            raise InputError(f"“{name}” is taken. Choose another name.")
        pin = self._record(self.on_screen)
        with self.store.editing() as pins:
            numbered = (f"What-if {number}" for number in count(1))
            name = name or next(each for each in numbered if each not in pins.pinned)
            is_replaced = name in pins.pinned
            pins.add(name, pin)
            pins.on_screen = pin
            pins.name_on_screen = name
        self.name_on_screen = name
        self._follow(pins)
        return is_replaced

    def unpin(self, name: str) -> None:
        """Remove a pinned what-if."""
        with self.store.editing() as pins:
            pins.remove(name)
        self._follow(pins)

    def undo(self) -> str:
        """Bring back the latest pin that was unpinned or replaced. Returns its name."""
        with self.store.editing() as pins:
            name = pins.restore()
        self._follow(pins)
        return name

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
        if isinstance(self.subject, Plan) and (current := self.subject.today):
            planned.append(current)

        def predicted(scenario: Scenario) -> Prediction:
            known = (each for each in planned if is_of(each, scenario, scenario.deployment()))
            return next(known, None) or self.predict(scenario)

        return self._compared(predicted)

    def _compared(self, predicted: Callable[[Scenario], Prediction]) -> WhatIfs:
        systems = self.systems
        if not any(map(self.on_screen.is_same_as, systems.values())):
            systems[ON_SCREEN] = self.on_screen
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


def _name_of(subject: Plan | Prediction) -> str:
    """What the board calls the system that it starts from."""
    if not isinstance(subject, Plan):
        return "The start"
    return "The pick" if subject.pick else "The closest"


def what_ifs(subject: Subject, file: PathLike | None) -> WhatIfs:
    """The what-ifs that the board saved in `file`, simulated afresh beside today and the pick."""
    state = BoardState(planned(subject), file)
    compared = state.beside_the_plan()
    if file is not None and not os.path.exists(file):
        return replace(compared, finding=f"No what-if board is saved at {file}.")
    if state.store.holds_only_others():
        return replace(compared, detail="The board’s file holds what-ifs only for other scenarios.")
    return compared


def _no_longer_fits(name: str) -> str:
    return f"“{name}” no longer fits the scenario, so it is not shown."
