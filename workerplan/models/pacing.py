"""A fleet's pacers: which classes each one holds back, and to what rate."""

from dataclasses import dataclass
from typing import Literal

from workerplan import words
from workerplan.models.workload import Workload, workload
from workerplan.scenario import FleetSpec, Rate, Scenario


@dataclass(frozen=True)
class Pacer:
    """One limit on job starts, as the runtime really applies it."""

    classes: tuple[str, ...]
    rate: Rate
    per: Literal["instance", "fleet"]
    key: str
    """The scenario's key that sets it, such as `worker.pace.rate`."""
    part: float = 1.0
    """Its part of the rate under that key. Below 1 where a shared pace is divided among classes."""

    def per_s(self, instances: int) -> float:
        """The starts that it allows a whole fleet."""
        return self.rate.per_s * (instances if self.per == "instance" else 1)


def pace_words(rate: Rate, per: str) -> str:
    """A pace in a sentence: "20.8/min per instance", or "5 every 264 ms over the fleet"."""
    whose = "per instance" if per == "instance" else "over the fleet"
    return f"{rate_words(rate)} {whose}"


def rate_words(rate: Rate) -> str:
    """A rate in a sentence: "20.8/min", or "5 every 264 ms"."""
    if rate.period_s in (1, 60, 3600, 86_400):
        return str(Rate(float(f"{rate.count:.4g}"), rate.period_s) if rate.count % 1 else rate)
    return f"{words.number(rate.count)} every {words.duration(rate.period_s)}"


def pacers(scenario: Scenario, fleet: FleetSpec, work: Workload | None = None) -> list[Pacer]:
    """One for each class with a pace of its own. The rest share one, unless the runtime paces each class apart."""
    default_per = fleet.runtime.pace_per
    own = [
        Pacer((name,), pace.rate, pace.per or default_per, f"job.{name}.pace.rate")
        for name in fleet.jobs
        if (pace := scenario.job[name].pace)
    ]
    rest = tuple(name for name in fleet.jobs if not scenario.job[name].pace)
    pace = fleet.worker.pace
    if not pace or not rest:
        return own
    per = pace.per or default_per
    key = fleet.key("worker.pace.rate")
    if len(rest) == 1 or not fleet.runtime.pace_by_class:
        return [*own, Pacer(rest, pace.rate, per, key)]
    jobs = dict(zip(scenario.job, (work or workload(scenario)).mix.tolist(), strict=True))
    total = sum(jobs[name] for name in rest)
    parts = {name: jobs[name] / total for name in rest if jobs[name]}
    return own + [Pacer((name,), pace.rate.times(part), per, key, part) for name, part in parts.items()]
