"""One simulated run over time, as series to draw: the load, the queue, and each downstream against its limit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pandas as pd

from workerplan import words
from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import HOUR_S
from workerplan.scenario import Scenario

SECONDS = "seconds"
INSTANCES = "instances"
AVERAGED = "Estimated: a run is slow at this size, so these are the fluid model’s averages, without bursts"


@dataclass(frozen=True)
class Series:
    """One quantity over time."""

    title: str
    unit: str
    """`SECONDS`, or what it counts, such as "jobs" or "tokens/min"."""
    times_s: list[float]
    values: list[float]
    averaged: bool
    """Whether it comes from the fluid model."""
    limit: float | None = None
    is_quota: bool = False
    """The limit is on a period so long that the values may pass it for hours."""

    def format(self, value: float) -> str:
        """A value with its unit."""
        if self.unit == SECONDS:
            return words.duration(value)
        if "/" in self.unit:
            return f"{words.number(value)} {self.unit}"
        return words.count(round(value, 1), self.unit.removesuffix("s"))

    @property
    def limit_words(self) -> str:
        """Its limit, as a label."""
        assert self.limit
        if self.unit == INSTANCES:
            return f"max {self.limit:,.0f}"
        allows_bursts = self.is_quota or ("/" in self.unit and max(self.values) > self.limit)
        return f"limit {self.format(self.limit)}{' on average' * allows_bursts}"


def _series(frame: pd.DataFrame, column: str, title: str, unit: str, limit: float | None = None) -> Series:
    return Series(
        title, unit, frame.time_s.tolist(), frame[column].tolist(), bool(frame.averaged.any()), limit
    )


def _own(scenario: Scenario, fleet: str | None) -> tuple[str, str]:
    """What a fleet's columns begin with, and what its titles end with."""
    if fleet is None or len(scenario.fleet_tables) < 2:
        return "", ""
    return f"{fleet}.", f" ({fleet})"


def load_series(frame: pd.DataFrame) -> Series:
    """The jobs that arrive, in all fleets."""
    series = _series(frame, "arriving_per_s", "Jobs arriving", "jobs/s")
    if frame.arriving_per_s.mean() >= 1:
        return series
    return replace(series, unit="jobs/min", values=[60 * value for value in series.values])


def backlog_series(scenario: Scenario, frame: pd.DataFrame, fleet: str | None = None) -> Series:
    """The length of one fleet's queue, or of all."""
    prefix, whose = _own(scenario, fleet)
    return _series(frame, f"{prefix}backlog", f"Jobs in the queue{whose}", "jobs")


def oldest_series(scenario: Scenario, frame: pd.DataFrame, fleet: str | None = None) -> Series:
    """The age of the oldest job in one fleet's queue, or in any."""
    prefix, whose = _own(scenario, fleet)
    return _series(frame, f"{prefix}oldest_s", f"Oldest job in the queue{whose}", SECONDS)


def instance_series(scenario: Scenario, frame: pd.DataFrame, fleet: str) -> Series:
    """One fleet's instances as its host counts them, against its scaler's maximum."""
    prefix, whose = _own(scenario, fleet)
    scaler = scenario.fleets[fleet].worker.autoscale
    return _series(frame, f"{prefix}replicas", f"Instances{whose}", INSTANCES, scaler.max if scaler else None)


def downstream_series(prepared: PreparedScenario, frame: pd.DataFrame, name: str) -> list[Series]:
    """The use of each limit of one downstream, and its connections against their cap."""
    series = list(_limit_series(prepared, frame, name))
    if any(limit.per == "tenant" for limit in prepared.scenario.downstream[name].limits):
        # Any tenant may be at its limit, and only the largest one's use is recorded.
        series.insert(0, _throttled_series(frame, name))
    if cap := prepared.scenario.downstream[name].usable_connections:
        series.append(_series(frame, f"{name}.connections", f"Connections to {name}", "connections", cap))
    return series or [_series(frame, f"{name}.calls_per_s", f"Calls to {name}", "calls/s")]


def _throttled_series(frame: pd.DataFrame, name: str) -> Series:
    return _series(frame, f"{name}.throttled_per_s", f"Calls throttled by {name}", "calls/s")


def _limit_series(prepared: PreparedScenario, frame: pd.DataFrame, name: str) -> Iterator[Series]:
    for ceiling in prepared.shared_ceilings:
        if ceiling.kind == "limit" and ceiling.resource == name:
            title, unit, allowed = _limit_terms(ceiling)
            shares = _series(frame, ceiling.key, title, unit, allowed)
            values = [allowed * share for share in shares.values]
            yield replace(shares, values=values, is_quota=ceiling.period_s > HOUR_S)


def _limit_terms(ceiling: Ceiling) -> tuple[str, str, float]:
    """A limit's title, its unit, and what it allows, over the period in which the scenario states it."""
    limit = ceiling.limit
    assert limit
    whose = ", largest tenant" if limit.per == "tenant" else ""
    if limit.rate is None:
        return f"Calls open at {ceiling.resource}{whose}", "calls", ceiling.per_s
    period = str(limit.rate).partition("/")[2]
    title = f"{words.capitalised(limit.unit)} admitted by {ceiling.resource}{whose}"
    return title, f"{limit.unit}/{period}", ceiling.per_s * limit.rate.period_s


def every_series(scenario: Scenario, frame: pd.DataFrame) -> list[Series]:
    """Each fleet's queue, each scaler's count, and each downstream that has a limit or a cap."""
    prepared = PreparedScenario(scenario)
    series = []
    for name, spec in prepared.fleets.items():
        series.append(backlog_series(scenario, frame, name))
        series.append(oldest_series(scenario, frame, name))
        if spec.worker.autoscale:
            series.append(instance_series(scenario, frame, name))
    called = {name: each for name, each in scenario.downstream.items() if prepared.per_job.calls[name]}
    limited = [name for name, each in called.items() if each.limits or each.connections]
    for name in limited or called:
        series += downstream_series(prepared, frame, name)
        throttled = _throttled_series(frame, name)
        if any(throttled.values) and throttled not in series:
            series.append(throttled)
    return series
