"""What a user has done on the what-if board, kept in a JSON file that several notebooks can share.

    store = PinStore("out/board.json", scenario)
    with store.editing() as pins:       # locked, read afresh, and then replaced in one step
        pins.add("Busy", pin)

A pin is written once. Later actions only move it between `pinned` and `removed`.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError, model_validator

from workerplan.analysis.board.positions import Lists
from workerplan.errors import InputError
from workerplan.files import PathLike, read_text, relative_path, write_text
from workerplan.scenario import Scenario
from workerplan.scenario.changes import Changes

MAX_BYTES = 4 * 2**20
LOCK_TIMEOUT_S = 10
MOST_REMOVED = 20


class Pin(BaseModel, extra="forbid", frozen=True):
    """One saved what-if."""

    changes: Changes
    """How it differs from the scenario's `baseline`."""
    advised: list[str] = []
    """The keys that a plan set, and the user did not."""
    lists: Lists = {}
    """The steps, limits and batches that the changes name by place, as they were stated then."""
    new_downstreams: list[str] = []
    """The downstreams that the changes add."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_changes(cls, data: Any) -> Any:
        if isinstance(data, dict) and "changes" not in data:
            return {"changes": data}
        return data


class Pins(BaseModel, extra="forbid"):
    """The state of one scenario's board."""

    file: str | None = None
    """The scenario's file, from the folder of the board's."""
    on_screen: Pin | None = None
    """None while the board shows the pick."""
    name_on_screen: str | None = None
    pinned: dict[str, Pin] = {}
    removed: list[tuple[str, Pin]] = []
    """The pins that were unpinned or replaced, with their names. The latest is last."""

    def add(self, name: str, pin: Pin) -> None:
        """Pin under a name. A pin that had the name can be restored."""
        if name in self.pinned:
            self.remove(name)
        self.pinned[name] = pin

    def remove(self, name: str) -> None:
        """Unpin, in a way that can be undone."""
        if name not in self.pinned:
            raise InputError(f"“{name}” is not a pinned what-if. Choose one first.")
        self.removed = [*self.removed, (name, self.pinned.pop(name))][-MOST_REMOVED:]

    def restore(self) -> str:
        """Bring back the latest pin to be removed, and return its name. One that it displaces is restored last."""
        if not self.removed:
            raise InputError("Nothing has been unpinned or replaced, so there is nothing to undo.")
        name, pin = self.removed.pop()
        if name in self.pinned:
            self.removed.insert(0, (name, self.pinned[name]))
        self.pinned[name] = pin
        return name


class _PinFile(BaseModel, extra="forbid"):
    boards: dict[str, Pins]


class PinStore:
    """One scenario's entry in a board's file. With no `path`, it is kept in memory."""

    def __init__(self, path: PathLike | None, scenario: Scenario) -> None:
        self.path = None if path is None else Path(path).resolve()
        self._scenario = scenario
        self._in_memory = Pins()
        self._key = scenario.name
        self._scenario_file = None
        if self.path and scenario.file:
            self._scenario_file = relative_path(scenario.file, self.path.parent)
            self._key = f"{self._scenario_file}: {scenario.name}"

    def read(self) -> Pins:
        """The state as it is saved now."""
        boards = self._boards()
        key = self._saved_key(boards)
        return self._in_memory if key is None else boards[key]

    def holds_only_others(self) -> bool:
        """Whether the file has the boards of other scenarios, and none of this one."""
        boards = self._boards()
        return bool(boards) and self._saved_key(boards) is None

    @contextmanager
    def editing(self) -> Iterator[Pins]:
        """The state as it is saved now, to change. No other board writes the file until the block has ended."""
        if self.path is None:
            yield self._in_memory
            return
        with _locked(self.path):
            boards = self._boards()
            saved_key = self._saved_key(boards)
            pins = Pins() if saved_key is None else boards.pop(saved_key)
            yield pins
            key = self._key
            while key in boards:  # an earlier release left the folder out of another scenario's key
                key = f"./{key}"
            boards[key] = Pins(**dict(pins, file=self._scenario_file))
            text = json.dumps(_PinFile(boards=boards).model_dump(exclude_unset=True), indent=2)
            write_text(self.path, text + "\n", inputs=self._scenario.input_files)

    def _saved_key(self, boards: dict[str, Pins]) -> str | None:
        """A scenario is known by its file. One whose file has moved is known by that file's name and its own."""
        if self.path is None or self._scenario.file is None:
            return self._key if self._key in boards else None
        folder = self.path.parent
        names = f"/{self._scenario.file.name}: {self._scenario.name}"
        same_file = (key for key, pins in boards.items() if pins.file == self._scenario_file)
        moved = (
            key
            for key, pins in boards.items()
            if f"/{key}".endswith(names) and not (pins.file and (folder / pins.file).exists())
        )
        return next(chain(same_file, moved), None)

    def _boards(self) -> dict[str, Pins]:
        if self.path is None or not self.path.exists():
            return {}
        try:
            return _PinFile.model_validate_json(read_text(self.path, MAX_BYTES)).boards
        except ValidationError:
            raise InputError(f"{self.path}: is not a saved what-if board. Name another file.") from None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The lock is a file of its own, since the board's is replaced at each change."""
    try:
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=LOCK_TIMEOUT_S):
            yield
    except Timeout:
        raise InputError(f"{path}: another notebook is still writing it. Try again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None
