"""A system on the what-if board: a scenario that knows which of its settings are a plan's advice."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from workerplan.analysis.board.pins import Pin
from workerplan.analysis.board.positions import followed, lists_behind
from workerplan.errors import InputError
from workerplan.fitting import fit
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.validation import prepare, require_max
from workerplan.scenario import Scenario
from workerplan.scenario.changes import (
    Changes,
    as_written,
    changes_between,
    differences,
    running,
    with_own_tables,
)
from workerplan.scenario.downstream import Downstream


@dataclass(frozen=True)
class System:
    """A whole scenario, with its fleet written in as today's."""

    scenario: Scenario
    advised: frozenset[str] = frozenset()
    """The keys and tables that a plan set, and that the user has not moved since."""

    @classmethod
    def of(cls, prediction: Prediction, question: Scenario) -> Self:
        """The system of a prediction that was made in answer to a scenario."""
        scenario = running(prediction.scenario, prediction.deployment)
        return cls(scenario, frozenset(differences(scenario, question)))

    @classmethod
    def reopened(cls, pin: Pin, base: Scenario) -> Self:
        """A saved system, over the `baseline` as it is now. It is an error if it no longer fits."""
        added = {name: Downstream() for name in pin.new_downstreams if name not in base.downstream}
        start = base.but(downstream=base.downstream | added)
        scenario = _usable(start.set(followed(pin.changes, pin.lists, base)))
        if scenario.downstream.keys() - start.downstream.keys():
            raise InputError("It changes a downstream that has been renamed or removed.")
        advised = followed(dict.fromkeys(pin.advised), pin.lists, base)
        return cls(scenario, frozenset(advised))

    def saved(self, base: Scenario) -> Pin:
        """What `reopened` takes."""
        changes = changes_between(base, self.scenario)
        return Pin(
            changes=changes,
            advised=sorted(self.advised),
            lists=lists_behind(changes, base),
            new_downstreams=sorted(self.scenario.downstream.keys() - base.downstream.keys()),
        )

    def is_same_as(self, other: "System") -> bool:
        """Whether the two would be simulated alike."""
        return not changes_between(self.scenario, other.scenario)

    def moved(self, changes: Changes) -> "System":
        """The system with changes of the user's own."""
        scenario = _usable(with_own_tables(self.scenario).set(changes))
        return System(scenario, self.advised.difference(changes))

    def without_advice(self, stated: Scenario) -> Scenario:
        """The stated scenario with only the user's changes: the one to plan again."""
        undo = {
            key: value for key, value in differences(self.scenario, stated).items() if key in self.advised
        }
        with suppress(InputError):
            return self.scenario.set(undo)
        # A move can depend on advice, as a scaler's low max does on a lower min. That advice stays.
        scenario = self.scenario
        for key, value in undo.items():
            with suppress(InputError):
                scenario = scenario.set({key: value})
        return scenario


def baseline(stated: Scenario) -> Scenario:
    """What a pin is saved against: the scenario's file, fitted to the same runs, without `CHANGES` or `--set`."""
    written = as_written(stated.original)
    if stated.fit is None or stated.fit == written.fit:
        return written
    if not stated.changes:
        return stated
    try:
        return fit(written, *stated.fit.runs, replay=False).scenario
    except InputError:  # it can be fitted only with the changes
        return written


def _usable(scenario: Scenario) -> Scenario:
    """The scenario, unless `predict` would refuse it."""
    scenario.deployment()
    require_max(prepare(scenario))
    return scenario
