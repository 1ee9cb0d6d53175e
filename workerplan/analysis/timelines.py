"""One simulated run over time, as series to draw: the queue, and each downstream against its limit."""

from dataclasses import dataclass
from typing import Literal

import pandas as pd

from workerplan import words
from workerplan.analysis.variants import main_downstreams
from workerplan.prediction.system import System
from workerplan.scenario import Scenario


@dataclass(frozen=True)
class Series:
    """One quantity over time."""

    title: str
    kind: Literal["count", "seconds", "rate"]
    noun: str
    """What it counts, in the plural."""
    times_s: list[float]
    values: list[float]
    limit: float | None = None

    def format(self, value: float) -> str:
        """A value with its unit."""
        if self.kind == "seconds":
            return words.duration(value)
        if self.kind == "rate":
            return words.rate(value, self.noun, like=self.limit)
        return words.count(value, self.noun.removesuffix("s"))


def queue_series(frame: pd.DataFrame) -> list[Series]:
    """The length of the queue, and the age of its oldest job."""
    times_s = frame.time_s.tolist()
    return [
        Series("Jobs in the queue", "count", "jobs", times_s, frame.backlog.tolist()),
        Series("Oldest job in the queue", "seconds", "", times_s, frame.oldest_s.tolist()),
    ]


def downstream_series(scenario: Scenario, frame: pd.DataFrame) -> list[Series]:
    """The calls to each downstream against its limit, and its connections against their cap."""
    system = System.of(scenario)
    times_s = frame.time_s.tolist()
    series = []
    for name in main_downstreams(scenario):
        limit = next((c for c in system.binding() if c.resource == name and c.limit and c.limit.rate), None)
        allowed = limit.jobs_per_s * system.per_job.calls[name] if limit else None
        cap = scenario.downstream[name].usable_connections
        if allowed or not cap:
            calls = frame[f"{name}.calls_per_s"].tolist()
            series.append(Series(f"Calls to {name}", "rate", "calls", times_s, calls, allowed))
        if cap:
            held = frame[f"{name}.connections"].tolist()
            series.append(Series(f"Connections to {name}", "count", "connections", times_s, held, cap))
    return series
