"""How one scenario differs from another, as the changes that `--set` and `CHANGES` take.

changes = changes_between(stated, advised)      # {"host.grace": "21s"}
as_options(changes)                             # "--set host.grace=21s"
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any

import tomli_w

from workerplan import words
from workerplan.errors import InputError
from workerplan.scenario import Deployment, Scenario, load
from workerplan.scenario.edits import read_settings

Changes = dict[str, Any]
NOT_COMPARED = ("format", "app", "fit")
"""`app` may hold secrets, and none of these affects a prediction."""
SET_WHOLE = re.compile(r"steps\.\d+\.\w+$")
"""A step's distribution may be a plain value in the file, and then has no keys to set."""


def changes_between(before: Scenario, after: Scenario) -> Changes:
    """The changes for which `before.set(changes)` describes the same system as `after`."""
    old = before.to_dict()
    new = after.to_dict()
    for key in NOT_COMPARED:
        old.pop(key, None)
        new.pop(key, None)
    return dict(_differences(old, new, ""))


def _differences(old: Any, new: Any, key: str) -> Iterator[tuple[str, Any]]:
    if old == new:
        return
    prefix = f"{key}." if key else ""
    if SET_WHOLE.search(key):
        yield key, _tidy(new)
    elif isinstance(new, dict) and new and isinstance(old, dict | None):
        old = old or {}
        for name in [*(name for name in old if name not in new), *new]:
            yield from _differences(old.get(name), new.get(name), prefix + name)
    elif _is_list_of_tables(old) and _is_list_of_tables(new) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{prefix}{index}")
    else:
        yield key, _tidy(new)


def _is_list_of_tables(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _tidy(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


def as_written(scenario: Scenario) -> Scenario:
    """The scenario as its file has it now. One with no readable file stands for itself."""
    if scenario.file is None:
        return scenario
    try:
        return load(scenario.file)
    except InputError:
        return scenario


def running(scenario: Scenario, deployment: Deployment) -> Scenario:
    """The scenario in which this deployment is today's."""
    changes: Changes = {}
    for name, spec in scenario.fleets.items():
        if spec.today != deployment[name]:
            changes[spec.key("worker.instances")] = deployment[name].instances
            changes[spec.key("worker.concurrency")] = deployment[name].concurrency
    return scenario.set(changes)


def as_options(changes: Changes) -> str:
    """The changes as `--set` options, quoted for a POSIX shell."""
    return " ".join(f"--set {shlex.quote(as_setting(key, value))}" for key, value in changes.items())


def as_setting(key: str, value: Any) -> str:
    """One change as KEY=VALUE. Text goes without quotes wherever it reads back the same."""
    if value is None:
        return f"{key}="
    if isinstance(value, str) and read_settings([f"key={value}"]) == {"key": value}:
        return f"{key}={value}"
    return f"{key}={_inline_toml(value)}"


def _inline_toml(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{_toml_key(key)} = {_inline_toml(item)}" for key, item in value.items())
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline_toml, value)) + "]"
    return tomli_w.dumps({"value": _tidy(value)}).removeprefix("value = ").strip()


def _toml_key(key: str) -> str:
    return tomli_w.dumps({key: 0}).removesuffix(" = 0\n")


def as_text(value: Any) -> str:
    """A key's value for a reader."""
    if value is None:
        return "not set"
    if isinstance(value, bool | int | float | dict | list):
        return _inline_toml(value)
    return str(value)


def in_words(changes: Changes) -> list[str]:
    """Each change for a reader: "host.grace = 21s". The values under `app` may be secret, and are left out."""
    phrases = []
    for key, value in changes.items():
        if key.strip().lower().startswith("app"):
            phrases.append(key)
        else:
            phrases.append(f"{key} = {as_text(value)}")
    return phrases


def assumption(changes: Changes) -> str:
    """The sentence that goes with any result for a changed system. Empty if nothing was changed."""
    if not changes:
        return ""
    return f"This assumes that you change the settings: {words.listed(in_words(changes))}."
