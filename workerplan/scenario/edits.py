"""Changing a scenario's tables by dotted key, and saying what is wrong with them."""

import copy
import json
import shlex
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from pydantic import ValidationError

from workerplan.errors import InputError, suggest
from workerplan.scenario.downstream import Downstream
from workerplan.scenario.jobs import Job
from workerplan.scenario.table import UNION_TAGS, Table, UnknownKeyError, tidy_key
from workerplan.scenario.worker import FleetTable

# Keys whose plain value is short for a table with that one key.
_SHORT_FOR = {"arrivals": "rate", "pace": "rate", "limits": "rate", "runtime": "name", "host": "name"}
_MEASURED = ("latency", "cpu", "wait", "rate", "burst")
_NAMED: dict[str, type[Table]] = {"job": Job, "downstream": Downstream, "fleet": FleetTable}
_DEFINED_BY = {"job": ("class", "steps"), "fleet": ("fleet", "jobs")}


def read_settings(settings: Iterable[str]) -> dict[str, Any]:
    """The changes that `--set KEY=VALUE` options ask for. A value is TOML, or else plain text."""
    changes = {}
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals or not key.strip():
            shown = setting if without_secrets({setting: None}) else "app..."
            raise InputError(f"--set {shown}: write KEY=VALUE, as in --set work.backlog=200000.")
        try:
            changes[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            changes[key.strip()] = None if text.strip() == "" else text.strip()
    return changes


def without_secrets(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The changes that an output may show. A value under `app` may be a credential, and alters no prediction."""
    return {key: value for key, value in changes.items() if tidy_key(key.partition(".")[0]) != "app"}


def as_options(changes: Mapping[str, Any]) -> str:
    """The `--set` options that make these changes, ready for a shell."""
    return " ".join(f"--set {shlex.quote(f'{key}={_as_typed(value)}')}" for key, value in changes.items())


def _as_typed(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, str) and read_settings([f"key={value}"]) == {"key": value}:
        return value
    return _inline(value)


def _inline(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)}={_inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_inline, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def make_changes(data: dict[str, Any], changes: Mapping[str, Any], origin: str) -> list[str]:
    """Change a scenario's tables in place. Returns the names of the downstreams that this added.

    A class or a fleet is added only with the list that defines it. Any other new name is taken for a misspelt one.
    """
    before = {table: _names(data, table) for table in _NAMED}
    for key, value in changes.items():
        assign(data, key, value, origin)
    added = {table: [name for name in _names(data, table) if name not in before[table]] for table in before}
    for table, (noun, definition) in _DEFINED_BY.items():
        for name in added[table]:
            defining = table, f"{table}.{name}", f"{table}.{name}.{definition}"
            if before[table] and set(map(tidy_key, defining)).isdisjoint(map(tidy_key, changes)):
                raise InputError(
                    f"{origin}: {table}.{name}: there is no such {noun}. {suggest(name, before[table])} "
                    f"To add a {noun}, set its {definition} as a whole list."
                )
    return added["downstream"]


def _names(data: dict[str, Any], table: str) -> list[str]:
    named = data.get(_take_key(data, [table]))
    return list(named) if isinstance(named, dict) else []


def assign(data: dict[str, Any], key: str, value: object, origin: str) -> None:
    """Put `value` at a dotted key, making tables on the way. A list takes an index, or its length to grow."""
    node: Any = data
    rest, parent = key.split("."), ""
    while rest:
        if isinstance(node, list):
            part = rest.pop(0)
            if not (part.isascii() and part.isdigit() and len(part) < 9) or int(part) > len(node):
                raise InputError(f"{origin}: {key}: '{part}' is not an index from 0 to {len(node)}.")
            place: Any = int(part)
            if place == len(node):
                node.append({})
        else:
            place = _take_key(node, rest, _NAMED.get(parent))
            if place in _MEASURED and "source" in node:
                node.pop("source")
                node.pop("uncertainty", None)
            parent = tidy_key(place)
            if rest and place not in node and value is None:
                return
            node.setdefault(place, [] if rest and rest[0].isdigit() else {})
        if not rest and parent == "arrivals" and isinstance(value, str) and _has_rate(node[place]):
            rest = ["rate"]  # a new rate keeps the peaks and the bursts
        if not rest and value is None:
            del node[place]
        elif not rest:
            node[place] = copy.deepcopy(value)  # a later key may change a part of it
        elif not isinstance(node[place], dict | list):
            if parent not in _SHORT_FOR:
                raise InputError(f"{origin}: {key}: '{place}' is a plain value. Set it whole.")
            node[place] = {_SHORT_FOR[parent]: node[place]}
        if rest:
            node = node[place]


def _has_rate(arrivals: object) -> bool:
    return isinstance(arrivals, dict) and "rate" in map(tidy_key, arrivals)


def _take_key(table: dict[str, Any], rest: list[str], entries: type[Table] | None = None) -> str:
    """The key of `table` that `rest` begins with, removed from `rest`. A class's name may hold dots.

    In a table of named `entries`, a new name ends before the first of their own keys.
    """
    for length in range(len(rest), 0, -1):
        wanted = ".".join(rest[:length])
        matches = [key for key in table if tidy_key(key) == tidy_key(wanted)]
        if matches:
            del rest[:length]
            return wanted if wanted in table else matches[0]
    name = rest.pop(0)
    while entries and rest and tidy_key(rest[0]) not in entries.known_keys():
        name += f".{rest.pop(0)}"
    return name


def explain(error: ValidationError, root: type[Table]) -> str:
    """The first fault as 'key: what is wrong, and the fix'."""
    fault = error.errors()[0]
    path = [str(part) for part in fault["loc"] if part not in UNION_TAGS]
    context = fault.get("ctx", {})
    cause = context.get("error")
    if isinstance(cause, UnknownKeyError):
        homes = _tables_with(tidy_key(cause.key), root) if len(path) < 2 else []
        problem = f"unknown key here. It belongs under [{homes[0]}]" if homes else str(cause)
        path.append(cause.key)
    elif cause is not None:
        problem = str(cause)
        if path[-1:] == ["mean"] and not isinstance(fault["input"], dict):
            path.pop()
    elif fault["type"] == "literal_error":
        choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        problem = f"{fault['input']!r} is not known. {suggest(str(fault['input']), choices)}"
    else:
        problem = {
            "missing": "this key is required",
            "model_type": "must be a table",
            "dict_type": "must be a table",
            "tuple_type": "must be a list, in square brackets",
            "less_than_equal": f"is past the limit of {context.get('le', 0):,}",
        }.get(fault["type"], fault["msg"].replace("Input should", "must").replace("Tuple should", "must"))
    if path[:1] == ["app"] and isinstance(fault["input"], str):  # it may be a secret
        problem = problem.replace(repr(fault["input"]), "its value")
    end = "" if problem.endswith((".", "?")) else "."
    return f"{'.'.join(path)}: {problem}{end}" if path else problem + end


def _tables_with(key: str, root: type[Table]) -> list[str]:
    return [
        field.alias or name
        for name, field in root.model_fields.items()
        for kind in (field.annotation, *get_args(field.annotation)[:1])
        if isinstance(kind, type) and issubclass(kind, Table) and key in kind.known_keys()
    ]
