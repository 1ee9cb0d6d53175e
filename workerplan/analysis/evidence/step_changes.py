"""Carrying changes to a file's steps over to the fitted steps, which may be numbered differently."""

import re

from workerplan.errors import InputError
from workerplan.scenario import Job, Scenario
from workerplan.scenario.changes import Changes
from workerplan.scenario.table import tidy_key

_STEPS = re.compile(r"job\.(?P<job>.+)\.steps(?:\.(?P<index>[0-9]+)(?P<rest>\..+)?)?", re.IGNORECASE)


def renumbered(changes: Changes, stated: Scenario, fitted: Scenario) -> Changes:
    """The changes, with the number of each stated step replaced by that of the same step in the fit."""
    keys = [_STEPS.fullmatch(key) for key in changes]
    replaced = {tidy_key(key["job"]) for key in keys if key and key["index"] is None}
    found = {}
    for (key, value), parts in zip(changes.items(), keys, strict=True):
        if not parts or parts["index"] is None or tidy_key(parts["job"]) in replaced:
            found[key] = value
            continue
        before, after = _kinds(stated, parts["job"]), _kinds(fitted, parts["job"])
        index = int(parts["index"])
        if before == after:
            found[key] = value
            continue
        is_removal = value is None and not parts["rest"]  # it would renumber the steps after it
        if index >= len(before) and after:
            index += len(after) - len(before)
        elif after and before.count(before[index]) == after.count(before[index]) and not is_removal:
            alike = [place for place, kind in enumerate(after) if kind == before[index]]
            index = alike[before[:index].count(before[index])]
        else:
            raise InputError(
                f"{key}: the fit gave this class other steps, so the number no longer names one. "
                "Save the fit in notebook 3, and change that scenario instead."
            )
        found[f"job.{parts['job']}.steps.{index}{parts['rest'] or ''}"] = value
    return found


def _kinds(scenario: Scenario, name: str) -> list[tuple[object, ...]]:
    jobs: dict[str, Job] = {tidy_key(key): job for key, job in scenario.job.items()}
    steps = jobs[tidy_key(name)].steps if tidy_key(name) in jobs else ()
    return [(step.call, step.enqueue, step.cpu is None, step.wait is None) for step in steps]
