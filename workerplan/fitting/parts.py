"""A class that a fit split by size, as `export`, `export/2` and so on. Runs know only the whole class."""

from collections.abc import Collection

from workerplan.scenario import Scenario


def part_names(name: str, count: int) -> list[str]:
    """The names of a class's parts, from its smallest jobs up."""
    return [name, *(f"{name}/{number}" for number in range(2, count + 1))]


def is_part(name: str, scenario: Scenario) -> bool:
    """Whether this is a later part of one of the scenario's classes."""
    whole, _, number = name.rpartition("/")
    return number.isdigit() and whole in scenario.job


def whole_name(name: str, recorded: Collection[str]) -> str:
    """The class, among those that a run recorded, that this one is or is a part of."""
    whole, _, number = name.rpartition("/")
    if name not in recorded and number.isdigit() and whole in recorded:
        return whole
    return name


def with_parts_joined(scenario: Scenario, recorded: Collection[str]) -> Scenario:
    """The scenario with the recorded classes whole again, so that fitting twice does not pile up parts."""
    whole = {name: whole_name(name, set(recorded) & set(scenario.job)) for name in scenario.job}
    if len(set(whole.values())) == len(whole):
        return scenario
    jobs = {}
    for name in dict.fromkeys(whole.values()):
        job = scenario.job[name]
        share = sum(part.share for each, part in scenario.job.items() if whole[each] == name)
        steps = [step.but(enqueue=whole[step.enqueue]) if step.enqueue else step for step in job.steps]
        jobs[name] = job.but(share=share, steps=tuple(steps))
    batches = [batch.but(job=whole[batch.job]) if batch.job else batch for batch in scenario.work.batches]
    fleets = {
        name: table.but(jobs=tuple(job for job in table.jobs if job in jobs))
        for name, table in scenario.fleet_tables.items()
    }
    if batches:
        scenario = scenario.but(work=scenario.work.but(batches=tuple(batches)))
    return scenario.but(job=jobs, fleet_tables=fleets)
