"""How one scenario differs from another, as the changes that `--set` and `CHANGES` take.

changes = changes_between(stated, advised)      # {"host.grace": "21s"}
assumption(changes)                             # "This assumes that you change ..."
"""

import re
from collections.abc import Iterator
from typing import Any

from workerplan.errors import InputError
from workerplan.scenario.deployment import Deployment
from workerplan.scenario.fleets import FleetSpec
from workerplan.scenario.scenario import Scenario
from workerplan.scenario.toml import load

Changes = dict[str, Any]
NOT_COMPARED = ("format", "app", "fit")
"""`app` may hold secrets, and none of these affects a prediction."""
SET_WHOLE = re.compile(r"steps\.\d+\.\w+$")
"""A step's distribution may be a plain value in the file, and then has no keys to set."""


def changes_since(before: Scenario, after: Scenario) -> Changes:
    """What was set on one scenario to make the other."""
    earlier = before.changes
    return {key: value for key, value in after.changes.items() if key not in earlier or earlier[key] != value}


def differences(before: Scenario, after: Scenario) -> Changes:
    """Every key that two scenarios write differently, with its value in `after`."""
    old = before.to_dict()
    new = after.to_dict()
    for key in NOT_COMPARED:
        old.pop(key, None)
        new.pop(key, None)
    return dict(_differences(old, new, ""))


def changes_between(before: Scenario, after: Scenario) -> Changes:
    """The changes for which `before.set(changes)` describes the same system as `after`."""
    changes = differences(before, after)
    for name, spec in before.fleets.items():
        # A plan names the size that it chose, even where that is the one in use.
        if (
            spec.key("worker.size") in changes
            and name in after.fleets
            and _sold(spec) == _sold(after.fleets[name])
        ):
            del changes[spec.key("worker.size")]
    return changes


def _sold(fleet: FleetSpec) -> tuple[object, ...]:
    size = fleet.size
    return size.name, size.cpus, size.memory, size.cost_per_month


def _differences(old: Any, new: Any, key: str) -> Iterator[tuple[str, Any]]:
    if old == new:
        return
    prefix = f"{key}." if key else ""
    if isinstance(new, dict) and isinstance(old, str) and new.get("name") == old:
        old = {"name": old}  # a fleet's `runtime = "celery"` is short for that
    if SET_WHOLE.search(key):
        yield key, _tidy(new)
    elif isinstance(new, dict) and (new or old) and isinstance(old, dict | None):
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


def with_own_tables(scenario: Scenario) -> Scenario:
    """The same system, in which no fleet shares its `pace` or `autoscale`, so that one fleet's can be changed."""
    changes: Changes = {}
    for table in ("pace", "autoscale"):
        shared = getattr(scenario.worker, table)
        if not (shared and scenario.fleet_tables):
            continue
        changes[f"worker.{table}"] = None
        for name, own in scenario.fleet_tables.items():
            if not getattr(own, table):
                changes[f"fleet.{name}.{table}"] = shared.model_dump(mode="json", exclude_unset=True)
    return scenario.set(changes)


def running(scenario: Scenario, deployment: Deployment) -> Scenario:
    """The scenario in which this deployment is today's."""
    changes: Changes = {}
    for name, spec in scenario.fleets.items():
        if spec.today != deployment[name]:
            changes[spec.key("worker.instances")] = deployment[name].instances
            changes[spec.key("worker.concurrency")] = deployment[name].concurrency
    return scenario.set(changes)


def besides_sizes(changes: Changes) -> Changes:
    """The changes other than counts and concurrencies, for a reader who already has the deployment in words."""
    return {key: value for key, value in changes.items() if not key.endswith((".instances", ".concurrency"))}


def as_text(value: Any) -> str:
    """A key's value for a reader."""
    if value is None:
        return "not set"
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {as_text(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_text, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    return str(_tidy(value))


def in_words(changes: Changes) -> list[str]:
    """Each change for a reader: "host.grace = 21s". The values under `app` may be secret, and are left out."""
    phrases = []
    scalers: dict[str, Changes] = {}
    for key, value in changes.items():
        table, _, name = key.rpartition(".")
        if key.strip().lower().startswith("app"):
            phrases.append(key)
        elif value is None:
            phrases.append(f"{key} removed")
        elif table.endswith(".autoscale"):
            scalers.setdefault(table, {})[name] = value
        else:
            phrases.append(f"{key} = {as_text(value)}")
    return phrases + [f"{table}: {as_text(values).strip('{ }')}" for table, values in scalers.items()]


def assumption(changes: Changes) -> str:
    """The sentence that goes with any result for a changed system. Empty if nothing was changed."""
    if not changes:
        return ""
    return f"This assumes that you change the settings: {'; '.join(in_words(changes))}."


def scaler_changes(scenario: Scenario, fleet: FleetSpec, values: dict[str, Any]) -> dict[str, Any]:
    """What to set so that one fleet's scaler has these values. One that all fleets shared becomes its own."""
    own = scenario.fleet_tables.get(fleet.name)
    if own is not None and own.autoscale is None and (shared := fleet.worker.autoscale):
        values = shared.model_dump(mode="json", exclude_unset=True, exclude_none=True) | values
    return {f"{fleet.key('worker.autoscale')}.{name}": value for name, value in values.items()}
