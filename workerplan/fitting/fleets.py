"""Which fleet runs each class, and what each fleet's runtime costs."""

import re

import numpy as np
import pandas as pd

from workerplan import words
from workerplan.fitting.demand import Demand
from workerplan.fitting.demand.overhead import Overhead
from workerplan.fitting.distributions import seconds
from workerplan.fitting.evidence.workers import fleet_names
from workerplan.fitting.notes import Notes
from workerplan.runs import FleetInfo, Run
from workerplan.scenario import FleetSpec, Scenario, Seconds
from workerplan.scenario.runtimes import RUNTIMES
from workerplan.scenario.system import MAX_FLEETS
from workerplan.scenario.worker import FleetTable, NamedRuntime

LEAST_PICKUP_S = 1e-5


def with_classes_placed(scenario: Scenario, runs: list[Run], classes: list[str], notes: Notes) -> Scenario:
    """The scenario with a fleet for each of `classes`. If it states no fleets, it takes those of the runs."""
    ran_on = _recorded_fleets(runs)
    tables = dict(scenario.fleet_tables)
    if not tables:
        tables = _new_tables(ran_on, runs, notes)
    if not tables:
        return scenario
    placed = {job: name for name, table in tables.items() for job in table.jobs}
    for job in dict.fromkeys([*scenario.job, *classes]):
        if job in placed:
            continue
        beside = [placed[other] for other in placed if job in ran_on and ran_on.get(other) == ran_on[job]]
        name = ran_on.get(job, "")
        if name not in tables:
            name = [*beside, *tables][0]
            notes.say(f"No fleet was stated for '{job}', so it is given to '{name}'.")
        tables[name] = tables[name].but(jobs=(*tables[name].jobs, job))
    return scenario.but(fleet_tables=tables)


def _recorded_fleets(runs: list[Run]) -> dict[str, str]:
    """The fleet of each class. Runs of different libraries that name none are fleets of those names."""
    libraries = {run.info.runtime for run in runs if len(run.attempts)} - {None}
    tables = []
    for run in runs:
        table = run.attempts[["fleet", "job"]]
        if len(libraries) > 1 and run.info.runtime and run.info.source == "production":
            table = table.fillna({"fleet": run.info.runtime})
        tables.append(table.dropna())
    return fleet_names(pd.concat(tables, ignore_index=True))


def _new_tables(ran_on: dict[str, str], runs: list[Run], notes: Notes) -> dict[str, FleetTable]:
    names = list(dict.fromkeys(ran_on.values()))
    if len(names) > MAX_FLEETS:
        notes.say(
            f"The runs show {len(names)} fleets, and a scenario can have {MAX_FLEETS}. They are fitted as one."
        )
    if not 1 < len(names) <= MAX_FLEETS:
        return {}
    notes.say(f"The jobs ran on {len(names)} fleets, {words.listed(names)}, so the scenario has those.")
    infos = dict.fromkeys(names, FleetInfo())
    for run in sorted(runs, key=lambda run: run.info.runtime is not None):
        if run.info.source == "production":
            infos |= {
                ran_on[job]: run.info.fleet(ran_on[job]) for job in run.attempts.job.unique() if job in ran_on
            }
    tables = {}
    for name in names:
        table = FleetTable(jobs=tuple(job for job, fleet in ran_on.items() if fleet == name))
        if (stated := infos[name]).instances and stated.concurrency:
            table = table.but(instances=stated.instances, concurrency=stated.concurrency)
        if len({info.runtime for info in infos.values()} - {None}) > 1 and stated.runtime in RUNTIMES:
            table = table.but(runtime=NamedRuntime(name=stated.runtime))
        tables[re.sub("[=,;]", "-", name)] = table
    return tables


def with_fleet_keys(scenario: Scenario, fleet: FleetSpec, **keys: object) -> Scenario:
    """The scenario with these keys of `[worker]` set for one fleet."""
    if fleet.table is None:
        return scenario.but(worker=scenario.worker.but(**keys))
    return scenario.but(
        fleet_tables=scenario.fleet_tables | {fleet.name: scenario.fleet_tables[fleet.name].but(**keys)}
    )


def with_parts_placed(scenario: Scenario, parts: dict[str, list[str]]) -> Scenario:
    """The scenario in which each fleet runs all parts of its classes, and none that is gone."""
    tables = {}
    for name, table in scenario.fleet_tables.items():
        jobs = tuple(part for job in table.jobs for part in parts.get(job, [job]) if part in scenario.job)
        if jobs or not scenario.job:
            tables[name] = table.but(jobs=jobs or table.jobs)
    if not scenario.fleet_tables:
        return scenario
    return scenario.but(fleet_tables=tables)


def with_overheads(scenario: Scenario, demands: list[Demand]) -> Scenario:
    """The scenario with each fleet's `overhead` and `pickup`, from the workers that ran its classes."""
    for fleet in scenario.fleets.values():
        seen = [
            (demand.overheads[name], int((demand.attempts.fleet == name).sum()))
            for demand in demands
            for name, workers in demand.evidence.fleets.items()
            if set(workers.classes) & set(fleet.jobs)
        ]
        keys = {}
        if (overhead_s := _mean(seen, "slot_s")) is not None:
            keys["overhead"] = Seconds(round(seconds(overhead_s, 3), 6))
        pickup_s = (_mean(seen, "delay_s") or 0.0) - keys.get("overhead", fleet.worker.overhead)
        if pickup_s > LEAST_PICKUP_S:
            keys["pickup"] = seconds(pickup_s, 3)
        if keys:
            scenario = with_fleet_keys(
                scenario, fleet, **keys, overhead_source=demands[0].evidence.info.source
            )
    return scenario


def _mean(seen: list[tuple[Overhead, int]], key: str) -> float | None:
    known = [
        (getattr(overhead, key), attempts)
        for overhead, attempts in seen
        if getattr(overhead, key) is not None
    ]
    if not known:
        return None
    values, weights = zip(*known, strict=True)
    return float(np.average(values, weights=weights))
