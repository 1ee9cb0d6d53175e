"""Every input of a plan, so that a reviewer can check each one."""

from dataclasses import replace

from workerplan.planning.inputs import Input, inputs
from workerplan.scenario import Scenario, shareable
from workerplan.scenario.changes import as_text, changes_between

ADVISED = "changed by the plan"
BOOKKEEPING = ("name", "source", "overhead_source", "uncertainty", "error_uncertainty")
"""Keys that only describe other inputs."""


def all_inputs(stated: Scenario, advised: Scenario | None = None) -> list[Input]:
    """The planner's inputs, then every other key that the scenario states, then those that the plan changes."""
    stated = shareable(stated)
    rows = inputs(stated)
    described = tuple(f"{row.key}." for row in rows)
    for key, value in changes_between(Scenario(), stated).items():
        is_described = f"{key}.".startswith(described) or any(row.key.startswith(f"{key}.") for row in rows)
        if not is_described and key.rpartition(".")[2] not in BOOKKEEPING:
            rows.append(Input(key, as_text(value), "stated"))
    changes = changes_between(stated, shareable(advised or stated))
    rows = [replace(row, value=f"{row.value} today") if row.key in changes else row for row in rows]
    return rows + [Input(key, as_text(value), ADVISED) for key, value in changes.items()]
