"""Scenario files. Paths inside one are relative to it, and are absolute once loaded."""

import os
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from workerplan.errors import InputError
from workerplan.files import PathLike, read_text, write_text
from workerplan.scenario.edits import assign
from workerplan.scenario.scenario import FORMAT, Scenario

MAX_BYTES = 4 * 2**20
OWNER_ONLY = 0o600


def load(path: PathLike, changes: Mapping[str, Any] | None = None) -> Scenario:
    """Read a scenario file, with `changes` applied as `Scenario.set` would."""
    try:
        data = tomllib.loads(read_text(path, MAX_BYTES))
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}: not valid TOML: {error}. Text, and a value with a unit, go in straight quotes: "
            'base = "1s".'
        ) from None
    for key, value in (changes or {}).items():
        assign(data, key, value, str(path))
    scenario = Scenario.from_dict(data, str(path), Path(os.path.abspath(path)), changes)
    return _with_paths(scenario, lambda name: os.path.abspath(Path(path).parent / name))


def save(scenario: Scenario, path: PathLike) -> Path:
    """Write a scenario file. It never replaces an input, and `[app]` stays as private as where it came from."""
    mode = None
    if scenario.app:
        source = scenario.file
        mode = source.stat().st_mode if source and source.is_file() else OWNER_ONLY
    return write_text(path, dumps(scenario, Path(path).parent), inputs=scenario.input_files, at_most=mode)


def dumps(scenario: Scenario, folder: PathLike = ".") -> str:
    """The scenario as a file in `folder` would hold it: one line per step or limit."""
    data = _with_paths(scenario, lambda name: os.path.relpath(name, folder)).to_dict()
    return _table({"format": FORMAT} | data, ()).lstrip()


def shareable(scenario: Scenario) -> Scenario:
    """The scenario without what may be secret: the user's command and environment, and local folders."""
    return _with_paths(scenario.but(app=None), lambda name: Path(name).name)


def _with_paths(scenario: Scenario, move: Callable[[str], str]) -> Scenario:
    if (arrivals := scenario.work.arrivals) and arrivals.trace is not None:
        scenario = scenario.but(work=scenario.work.but(arrivals=arrivals.but(trace=move(arrivals.trace))))
    if scenario.fit:
        scenario = scenario.but(fit=scenario.fit.but(runs=tuple(map(move, scenario.fit.runs))))
    if scenario.app:
        scenario = scenario.but(app=scenario.app.but(directory=move(scenario.app.directory)))
    return scenario


def _table(data: dict[str, Any], path: tuple[str, ...]) -> str:
    holds_tables = path in ((), ("job",), ("downstream",), ("fleet",))
    tables = {key: value for key, value in data.items() if holds_tables and isinstance(value, dict)}
    text = "" if holds_tables else f"\n[{'.'.join(map(_key, path))}]\n"
    for key, value in data.items():
        if isinstance(value, list) and value and (key == "notes" or isinstance(value[0], dict)):
            text += f"{_key(key)} = [\n" + "".join(f"  {_inline(item)},\n" for item in value) + "]\n"
        elif key not in tables:
            text += f"{_key(key)} = {_inline(value)}\n"
    return text + "".join(_table(value, (*path, key)) for key, value in tables.items())


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_inline, value)) + "]"
    whole = isinstance(value, float) and value.is_integer()
    return tomli_w.dumps({"v": int(value) if whole else value}).removeprefix("v = ").removesuffix("\n")


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")
