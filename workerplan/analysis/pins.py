"""What a user has done on the what-if board, kept in a file so that it outlives the kernel.

The file is JSON. For each scenario it holds the changes on screen, and those of each pinned what-if.
"""

import json
from pathlib import Path

from pydantic import BaseModel, ValidationError

from workerplan.analysis.changes import Changes
from workerplan.errors import InputError
from workerplan.files import PathLike, read_text, write_text
from workerplan.scenario import Scenario

MAX_BYTES = 4 * 2**20


class Pins(BaseModel, extra="forbid"):
    """The state of one scenario's board. Each set of changes applies to the scenario as it is stated."""

    on_screen: Changes | None = None
    """None while the board shows the pick."""
    pinned: dict[str, Changes] = {}


class _PinFile(BaseModel, extra="forbid"):
    boards: dict[str, Pins]


def load_pins(path: PathLike | None, scenario: Scenario) -> Pins:
    """The state that was saved for this scenario, or an empty one."""
    return _read(path).boards.get(_key(scenario), Pins())


def save_pins(path: PathLike, scenario: Scenario, pins: Pins) -> None:
    """Save this scenario's state, and keep those of others."""
    saved = _read(path)
    saved.boards[_key(scenario)] = pins
    write_text(path, json.dumps(saved.model_dump(), indent=2) + "\n", inputs=scenario.input_files)


def _key(scenario: Scenario) -> str:
    if scenario.file is None:
        return scenario.name
    return f"{scenario.file.name}: {scenario.name}"


def _read(path: PathLike | None) -> _PinFile:
    if path is None or not Path(path).exists():
        return _PinFile(boards={})
    try:
        return _PinFile.model_validate_json(read_text(path, MAX_BYTES))
    except ValidationError:
        raise InputError(f"{path}: is not a saved what-if board. Name another file, or remove it.") from None
