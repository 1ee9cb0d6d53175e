"""Scenario files. Paths inside one are relative to it, and are absolute once loaded."""

import os
import stat
import textwrap
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import tomli_w

from workerplan.errors import InputError
from workerplan.files import PathLike, check_output, read_text, write_text
from workerplan.scenario.scenario import Scenario
from workerplan.scenario.system import FORMAT
from workerplan.spelling import given_by

MAX_BYTES = 4 * 2**20
OWNER_ONLY = 0o600
WIDTH = 110
HOLD_TABLES = ((), ("job",), ("downstream",), ("fleet",))

Comments = Mapping[tuple[str, ...], Sequence[str]]
"""Lines of comment, by the path of the table that they begin. The file itself is `()`."""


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
    scenario = Scenario.from_dict(data, str(path), Path(os.path.abspath(path)), changes)
    return _with_paths(scenario, lambda name: os.path.abspath(Path(path).parent / name))


def save(scenario: Scenario, path: PathLike, comments: Comments | None = None) -> Path:
    """Write a scenario file. It never replaces an input, and `[app]` stays as private as where it came from."""
    with given_by("SAVE_AS"):
        check_output(path, scenario.input_files)
        if scenario.fit:
            _refuse_to_replace_own_text(Path(path))
    mode = None
    if scenario.app:
        mode = OWNER_ONLY
        if scenario.file and scenario.file.is_file():
            mode = _mode_as_private_as(scenario.file)
    text = dumps(scenario, Path(path).parent, comments)
    return write_text(path, text, inputs=scenario.input_files, at_most=mode)


def _refuse_to_replace_own_text(path: Path) -> None:
    """A fitted scenario replaces only an earlier one, which can be made again."""
    text = read_text(path, MAX_BYTES) if path.exists() else ""
    with suppress(ValueError):
        record = tomllib.loads(text).get("fit")
        if not text.strip() or (isinstance(record, dict) and not record.get("what_if")):
            return
    raise InputError(f"{path}: was not written by a fit, and would be lost. Name another output.")


def _mode_as_private_as(source: Path) -> int:
    """A file may owe its privacy to a folder above it, and its group may not be the new file's."""
    mode = source.stat().st_mode
    open_to_all = all(folder.stat().st_mode & stat.S_IXOTH for folder in source.resolve().parents)
    if open_to_all and mode & stat.S_IROTH:
        return mode
    return OWNER_ONLY


def dumps(scenario: Scenario, folder: PathLike = ".", comments: Comments | None = None) -> str:
    """The scenario as a file in `folder` would hold it: one line per step or limit."""
    data = _with_paths(scenario, lambda name: os.path.relpath(name, folder)).to_dict()
    return _table({"format": FORMAT} | data, (), comments or {}).lstrip()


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


def _table(data: dict[str, Any], path: tuple[str, ...], comments: Comments) -> str:
    text = ""
    if path not in HOLD_TABLES:
        text = f"\n[{'.'.join(map(_key, path))}]\n"
    elif path in comments:
        text = "\n"
    for comment in comments.get(path, ()):
        # Wrapping also turns any line break into a space, so that a name cannot end its comment.
        printable = "".join(letter if letter.isprintable() else " " for letter in comment)
        text += textwrap.fill(printable, WIDTH, initial_indent="# ", subsequent_indent="# ") + "\n"
    tables = ""
    for key, value in data.items():
        if isinstance(value, dict) and (path in HOLD_TABLES or _needs_lines(value)):
            tables += _table(value, (*path, key), comments)
        elif isinstance(value, list) and value and (key in ("notes", "advice") or isinstance(value[0], dict)):
            text += f"{_key(key)} = [\n" + "".join(f"  {_inline(item)},\n" for item in value) + "]\n"
        else:
            text += f"{_key(key)} = {_inline(value)}\n"
    return text + tables


def _needs_lines(table: dict[str, Any]) -> bool:
    """Whether a table inside another is too long to write inline."""
    line = _inline(table)
    return len(line) > WIDTH or "\n" in line


def _inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_inline(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return _array([_inline(item) for item in value])
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return tomli_w.dumps({"v": value}).removeprefix("v = ").removesuffix("\n")


def _array(items: list[str]) -> str:
    """On one line if it is short, and otherwise filling as many as it needs."""
    if len(", ".join(items)) <= WIDTH / 2:
        return f"[{', '.join(items)}]"
    lines = ["   "]
    for item in items:
        if len(lines[-1]) + len(item) + 2 > WIDTH and lines[-1].strip():
            lines.append("   ")
        lines[-1] += f" {item},"
    return "[\n" + "\n".join(lines) + "\n  ]"


def _key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")
