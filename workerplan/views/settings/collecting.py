"""From a deployment to its settings: each fleet's writers in turn, and the difference from today."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from workerplan.scenario import Fleet, FleetLike, Scenario
from workerplan.views.settings import hosts, manual, runtimes
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.queues import library_of
from workerplan.views.settings.setting import Manual, Part, Setting
from workerplan.views.settings.syntax import quoted

if TYPE_CHECKING:
    from workerplan.planning.plans import Plan


def settings(scenario: Scenario, deployment: FleetLike, today: Scenario | None = None) -> list[Setting]:
    """The text that makes real workers do what `scenario` does at `deployment`.

    With `today`, each one's `diff` holds what differs from that scenario. Where it does not say how large a fleet
    is today, only the other settings are compared.
    """
    sizes = scenario.deployment(deployment)
    fleets = [PlannedFleet(scenario, spec, sizes[name]) for name, spec in scenario.fleets.items()]
    found = []
    for planned in fleets:
        new = _of_fleet(planned)
        if today is not None:
            new = _with_diffs(new, _as_today(today, planned))
        found += [_named_for(planned, setting) for setting in new]
    of_jobs = _of_jobs(fleets)
    if today is not None:
        # No option of a job depends on the size of its fleet.
        of_jobs = _with_diffs(
            of_jobs, _of_jobs([PlannedFleet(today, s, Fleet(1, 1)) for s in today.fleets.values()])
        )
    return found + of_jobs


def plan_settings(plan: "Plan") -> list[Setting]:
    """The settings of a plan's pick with its findings' advice taken, and their differences from today."""
    if plan.to_paste is None:
        return []
    return settings(plan.to_paste.scenario, plan.to_paste.deployment, today=plan.scenario)


def plan_to_dict(plan: "Plan") -> dict[str, Any]:
    """What `plan --json` prints: the plan's own keys, and `settings`."""
    data = plan.to_dict()
    data["settings"] = [asdict(setting) for setting in plan_settings(plan)]
    if data.get("after_changes"):
        data["after_changes"]["settings"] = data["settings"]
    return data


def changes_from_today(found: Sequence[Setting]) -> str:
    """Every setting's diff, under where it goes. Empty if nothing differs."""
    return "\n".join(f"@@ {setting.where}\n{setting.diff}" for setting in found if setting.diff)


def _parts(planned: PlannedFleet) -> Iterator[Part]:
    yield from runtimes.WORKER_WRITERS[library_of(planned.spec)](planned)
    if planned.spec.has_instances and planned.spec.worker.host:
        yield from hosts.WRITERS[planned.spec.worker.host](planned)
    if planned.autoscale:
        yield from hosts.SCALER_WRITERS[planned.autoscale.scaler](planned, planned.autoscale)
    yield from manual.clients(planned)


def _of_fleet(planned: PlannedFleet) -> list[Setting]:
    parts = list(_parts(planned))
    found = [part for part in parts if isinstance(part, Setting)]
    steps = dict.fromkeys(f"{part.key}: {part.text}" for part in parts if isinstance(part, Manual))
    if steps:
        found.append(Setting("Left to your code", "text", "\n".join(steps), "left-to-your-code.txt"))
    return found


def _of_jobs(fleets: list[PlannedFleet]) -> list[Setting]:
    found: list[Setting] = []
    for library, write in runtimes.JOB_WRITERS.items():
        if of_library := [planned for planned in fleets if library_of(planned.spec) == library]:
            found += write(of_library)
    return found


def _as_today(today: Scenario, planned: PlannedFleet) -> list[Setting]:
    """The settings of the fleet that runs these classes today."""
    spec = today.fleets.get(planned.spec.name)
    if spec is None and planned.spec.jobs and planned.spec.jobs[0] in today.job:
        spec = today.fleet_of(planned.spec.jobs[0])
    if spec is None:
        return []
    # What the scenario does not state is not shown as a change.
    if (scaler := spec.worker.autoscale) and not scaler.max:
        spec = replace(spec, worker=spec.worker.but(autoscale=scaler.but(max=planned.most_instances)))
    return _of_fleet(PlannedFleet(today, spec, spec.today or planned.fleet))


def _with_diffs(new: list[Setting], old: list[Setting]) -> list[Setting]:
    old_text = {setting.file: setting.text for setting in old}
    return [replace(each, diff=_diff(old_text.get(each.file, ""), each.text)) for each in new]


def _diff(old: str, new: str) -> str:
    lines = list(difflib.unified_diff(old.splitlines(), new.splitlines(), n=0, lineterm=""))
    return "\n".join(line for line in lines[2:] if not line.startswith("@@") and line[1:].strip())


def _named_for(planned: PlannedFleet, setting: Setting) -> Setting:
    if planned.is_alone:
        return setting
    return replace(
        setting,
        where=f"Fleet {quoted(planned.spec.name)}: {setting.where}",
        file=f"{planned.label}/{setting.file}",
        fleet=planned.spec.name,
    )
