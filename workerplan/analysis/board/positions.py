"""Keys such as `job.send.steps.2.latency` name a step, a limit or a batch by its place, which an edit can move.

lists = lists_behind(changes, scenario)         # kept with the changes
followed(changes, lists, edited_scenario)       # {"job.send.steps.3.latency": ...}
"""

import re
from typing import Any

from workerplan.errors import InputError
from workerplan.scenario import Scenario
from workerplan.scenario.changes import Changes

Item = dict[str, Any]
Lists = dict[str, list[Item]]
IN_A_LIST = re.compile(r"(?P<list>.+\.(?:steps|limits|batches))\.(?P<index>\d+)\.(?P<field>.+)")


def _lists(scenario: Scenario) -> Lists:
    data = scenario.to_dict()
    lists = {"work.batches": data.get("work", {}).get("batches", [])}
    for table, key in (("job", "steps"), ("downstream", "limits")):
        for name, values in data.get(table, {}).items():
            lists[f"{table}.{name}.{key}"] = values.get(key, [])
    return lists


def lists_behind(changes: Changes, scenario: Scenario) -> Lists:
    """The scenario's lists into which these changes reach, by key."""
    reached = {match["list"] for key in changes if (match := IN_A_LIST.fullmatch(key))}
    return {key: items for key, items in _lists(scenario).items() if key in reached}


def followed(changes: Changes, lists: Lists, scenario: Scenario) -> Changes:
    """The changes, each aimed at the place that its item now has. It is an error if an item cannot be found."""
    present = _lists(scenario)
    moved = {}
    for key, value in changes.items():
        match = IN_A_LIST.fullmatch(key)
        if match is None or match["list"] not in lists:
            moved[key] = value
            continue
        item = f"{match['list']}.{match['index']}."
        fields = {each.removeprefix(item).partition(".")[0] for each in changes if each.startswith(item)}
        index = _place(int(match["index"]), lists[match["list"]], present.get(match["list"], []), fields)
        if index is None:
            raise InputError(f"{key}: what it changed is no longer in the scenario.")
        moved[f"{match['list']}.{index}.{match['field']}"] = value
    return moved


def _place(index: int, old: list[Item], new: list[Item], overridden: set[str]) -> int | None:
    """An item is found where it is unchanged, or else in its old place if only overridden fields were edited."""
    if index >= len(old):
        return None
    were = [place for place, item in enumerate(old) if item == old[index]]
    are = [place for place, item in enumerate(new) if item == old[index]]
    if len(are) == len(were):
        return are[were.index(index)]
    if len(new) != len(old) or new[index] in old:
        return None
    keys = old[index].keys() | new[index].keys()
    edited = {key for key in keys if old[index].get(key) != new[index].get(key)}
    return index if edited <= overridden else None
