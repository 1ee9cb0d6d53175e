"""What a user has done on the what-if board, kept in a file so that it outlives the kernel.

The file is JSON. For each scenario it holds what is on screen, and each pinned what-if.
"""

import json
import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError, model_validator

from workerplan.analysis.changes import Changes
from workerplan.analysis.positions import Lists
from workerplan.errors import InputError
from workerplan.files import PathLike, read_text, write_text
from workerplan.scenario import Scenario

MAX_BYTES = 4 * 2**20


class Pin(BaseModel, extra="forbid"):
    """One saved what-if."""

    changes: Changes
    """How it differs from the scenario as it is stated."""
    advised: list[str] = []
    """The keys that a plan set, and the user did not."""
    lists: Lists = {}
    """The steps, limits and batches that the changes name by place, as they were stated then."""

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
    pinned: dict[str, Pin] = {}


class _PinFile(BaseModel, extra="forbid"):
    boards: dict[str, Pins]


def load_pins(path: PathLike | None, scenario: Scenario) -> Pins:
    """The state that was saved for this scenario, or an empty one."""
    if path is None:
        return Pins()
    boards = _read(path).boards
    return boards.get(_saved_key(boards, path, scenario), Pins())


def save_pins(path: PathLike, scenario: Scenario, pins: Pins) -> None:
    """Save this scenario's state, and keep those of others."""
    saved = _read(path)
    saved.boards.pop(_saved_key(saved.boards, path, scenario), None)
    saved.boards[_key(scenario)] = pins.model_copy(update={"file": _relative_file(path, scenario)})
    write_text(path, json.dumps(saved.model_dump(), indent=2) + "\n", inputs=scenario.input_files)


def holds_only_others(path: PathLike | None, scenario: Scenario) -> bool:
    """Whether a file has the boards of other scenarios, and none of this one."""
    if path is None:
        return False
    boards = _read(path).boards
    return bool(boards) and _saved_key(boards, path, scenario) not in boards


def _key(scenario: Scenario) -> str:
    if scenario.file is None:
        return scenario.name
    return f"{scenario.file.name}: {scenario.name}"


def _saved_key(boards: dict[str, Pins], path: PathLike, scenario: Scenario) -> str:
    """A scenario whose name has changed is known by its file."""
    file = _relative_file(path, scenario)
    if file is None or _key(scenario) in boards:
        return _key(scenario)
    return next((key for key, pins in boards.items() if pins.file == file), _key(scenario))


def _relative_file(path: PathLike, scenario: Scenario) -> str | None:
    if scenario.file is None:
        return None
    file = scenario.file.resolve()
    folder = Path(path).resolve().parent
    if file.anchor != folder.anchor:
        return file.as_posix()
    return Path(os.path.relpath(file, folder)).as_posix()


def _read(path: PathLike) -> _PinFile:
    if not Path(path).exists():
        return _PinFile(boards={})
    try:
        return _PinFile.model_validate_json(read_text(path, MAX_BYTES))
    except ValidationError:
        raise InputError(f"{path}: is not a saved what-if board. Name another file, or remove it.") from None
