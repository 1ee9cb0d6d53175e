"""The inputs that the what-if board can move, each in its own unit.

A control only ever produces `--set` changes, so the board and `predict --set` simulate the same scenario.

    limit = controls(scenario)["api: limit (calls)"]
    limit.read(scenario)        # "50/s"
    limit.changes("25/s")       # {"downstream.api.limits.0.rate": "25/s"}
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from workerplan.errors import InputError
from workerplan.scenario import FleetSpec, Rate, Scenario, Step
from workerplan.scenario.changes import Changes
from workerplan.scenario.edits import read_settings
from workerplan.scenario.units import read_duration, read_rate, write_duration

FACTORS = (0.1, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1, 1.1, 1.2, 1.35, 1.5, 1.75, 2, 2.5, 3, 4, 5, 10)
"""Where a slider stops, as multiples of the scenario's own value."""
ERROR_RATES = (0, 0.001, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25)
CPU_TARGETS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
SMALL_COUNT = 32
"""Up to this count, a slider stops at every whole number."""


@dataclass(frozen=True)
class Control:
    """One input. Its values are text with a unit, as in a scenario file."""

    group: str
    """The load, a downstream or a fleet."""
    label: str
    stops: list[str]
    """The values that its slider offers, lowest first."""
    read: Callable[[Scenario], str]
    """Its value in a scenario."""
    changes: Callable[[str], Changes]
    """The changes that give it a value."""

    @property
    def name(self) -> str:
        """Its group and its label, as in "api: limit (calls)"."""
        return f"{self.group}: {self.label}"

    def check_unit(self, value: object) -> None:
        """Refuse a share with no "%": beside a percentage, a bare 1 could mean 1% or 100%. A float below 1 is clear."""
        text = str(value).strip()
        is_fraction = isinstance(value, float) and value < 1
        if self.stops[0].endswith("%") and not (is_fraction or text.endswith("%") or text in ("", "0")):
            raise InputError(f"“{self.name}” cannot be {text}. Give a percentage with its sign, as in 1%.")

    def nearest_stop(self, value: str) -> int:
        """The index of the stop that is nearest to a value that `read` gave."""
        distances = [abs(_magnitude(stop) - _magnitude(value)) for stop in self.stops]
        return distances.index(min(distances))


def _magnitude(value: str) -> float:
    if "/" in value:
        return read_rate(value).per_s
    if value[-1].isalpha():
        return read_duration(value)
    return float(value.removesuffix("%"))


def controls(scenario: Scenario) -> dict[str, Control]:
    """A control for each input of the load, of each downstream, and of each fleet and its scaler."""
    every = [*_load_controls(scenario)]
    for name in scenario.downstream:
        if any(scenario.calls(name)):
            every += _downstream_controls(scenario, name)
    for spec in scenario.fleets.values():
        every += _fleet_controls(scenario, spec)
    return {control.name: control for control in every}


def _keyed(group: str, label: str, key: str, stops: list[str], read: Callable[[Scenario], Any]) -> Control:
    """A control that sets one key."""

    def changes(text: str) -> Changes:
        if not text.strip():
            raise InputError(f"{group}: {label}: give a value, such as {stops[len(stops) // 2]}.")
        return read_settings([f"{key}={text}"])

    return Control(group, label, stops, lambda scenario: str(read(scenario)), changes)


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")


def _scaled(value: float) -> list[float]:
    return sorted({_rounded(value * factor) for factor in FACTORS if factor != 1} | {value})


def _count_stops(value: int, least: int = 1, reach: int = 8) -> list[str]:
    if value <= SMALL_COUNT:
        return [str(count) for count in range(least, max(reach, 3 * value) + 1)]
    return [str(count) for count in sorted({round(stop) for stop in _scaled(value)})]


def _rate_stops(rate: Rate) -> list[str]:
    return [str(Rate(count, rate.period_s)) for count in _scaled(rate.count)]


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _load_controls(scenario: Scenario) -> Iterator[Control]:
    work = scenario.work

    def arrivals(each: Scenario) -> Any:
        return each.work.arrivals

    if work.arrivals and work.arrivals.rate:
        stops = _rate_stops(work.arrivals.rate)
        yield _keyed("Load", "jobs arriving", "work.arrivals.rate", stops, lambda s: arrivals(s).rate)
    elif work.arrivals:
        stops = [f"{speed:g}" for speed in _scaled(work.arrivals.speed)]
        yield _keyed(
            "Load", "trace speed (×)", "work.arrivals.speed", stops, lambda s: f"{arrivals(s).speed:g}"
        )
    if work.backlog:
        yield _keyed(
            "Load", "backlog (jobs)", "work.backlog", _count_stops(work.backlog), lambda s: s.work.backlog
        )
    for index in range(len(work.batches)):
        yield _batch_control(scenario, index)


def _batch_control(scenario: Scenario, index: int) -> Control:
    label = "batch (jobs)"
    if len(scenario.work.batches) > 1:
        label = f"batch {index + 1} (jobs)"
    stops = _count_stops(scenario.work.batches[index].jobs)
    return _keyed("Load", label, f"work.batches.{index}.jobs", stops, lambda s: s.work.batches[index].jobs)


def _downstream_controls(scenario: Scenario, name: str) -> Iterator[Control]:
    downstream = scenario.downstream[name]
    for index in range(len(downstream.limits)):
        yield _limit_control(scenario, name, index)
    yield from _time_control(scenario, name, "mean latency", "latency", lambda _job, step: step.call == name)
    key = f"downstream.{name}"
    if downstream.connections:
        stops = _count_stops(downstream.connections, least=downstream.reserved + 1)
        yield _keyed(
            name, "connections", f"{key}.connections", stops, lambda s: s.downstream[name].connections
        )
    if downstream.pool:
        stops = _count_stops(downstream.pool)
        yield _keyed(name, "pool per instance", f"{key}.pool", stops, lambda s: s.downstream[name].pool)
    stops = [_percent(share) for share in sorted({*ERROR_RATES, downstream.error_rate})]
    yield _keyed(
        name, "errors", f"{key}.error_rate", stops, lambda s: _percent(s.downstream[name].error_rate)
    )


def _limit_control(scenario: Scenario, name: str, index: int) -> Control:
    limits = scenario.downstream[name].limits
    limit = limits[index]
    key = f"downstream.{name}.limits.{index}"
    label = "limit"
    if len(limits) > 1:
        label = f"limit {index + 1}"
    whose = " per tenant" if limit.per == "tenant" else ""
    if limit.rate is None:
        stops = _count_stops(limit.in_flight or 1)
        label += f" (calls at once{whose})"
        return _keyed(
            name, label, f"{key}.in_flight", stops, lambda s: s.downstream[name].limits[index].in_flight
        )
    label += f" ({limit.unit}{whose})"
    return _keyed(
        name, label, f"{key}.rate", _rate_stops(limit.rate), lambda s: s.downstream[name].limits[index].rate
    )


def _time_control(
    scenario: Scenario, group: str, label: str, field: str, includes: Callable[[str, Step], bool]
) -> Iterator[Control]:
    """A control for the mean of some steps' times. It scales each step's distribution, and keeps its shape."""

    def mean_s(each: Scenario) -> float:
        frequencies = _class_frequencies(each)
        steps = [(name, step) for name, job in each.job.items() for step in job.steps if includes(name, step)]
        weights = [frequencies[name] * step.times for name, step in steps]
        if not sum(weights):
            return 0.0
        return _rounded(np.average([getattr(step, field).average for _, step in steps], weights=weights))

    def changes(text: str) -> Changes:
        try:
            factor = read_duration(text) / stated_s
        except ValueError as error:
            raise InputError(f"{group}: {label}: {error}.") from None
        scaled: Changes = {}
        for name, job in scenario.job.items():
            for index, step in enumerate(job.steps):
                if includes(name, step):
                    time = getattr(step, field).times(factor)
                    written = time.model_dump(mode="json", exclude_none=True)
                    scaled[f"job.{name}.steps.{index}.{field}"] = _readable(written)
        return scaled

    if stated_s := mean_s(scenario):
        stops = [write_duration(seconds) for seconds in _scaled(stated_s)]
        yield Control(group, label, stops, lambda each: write_duration(mean_s(each)), changes)


def _readable(value: Any) -> Any:
    """A distribution as a file has it, with its times rounded to five figures."""
    if isinstance(value, dict):
        return {key: _readable(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_readable, value))
    if isinstance(value, str) and value[0].isdigit() and value[-1].isalpha():
        return write_duration(float(f"{read_duration(value):.5g}"))
    return value


def _class_frequencies(scenario: Scenario) -> dict[str, float]:
    """How often each class runs, children included. One that only batches enqueue counts for a little."""
    shares = np.array(list(scenario.shares.values())) + 1e-6
    runs = np.linalg.solve(np.eye(len(shares)) - scenario.offspring().T, shares)
    return dict(zip(scenario.job, runs, strict=True))


def _fleet_controls(scenario: Scenario, spec: FleetSpec) -> Iterator[Control]:
    group = f"Fleet {spec.name}" if spec.table else "Fleet"

    def keyed(label: str, key: str, stops: list[str], read: Callable[[FleetSpec], Any]) -> Control:
        return _keyed(group, label, spec.key(key), stops, lambda each: read(each.fleets[spec.name]))

    worker = spec.worker
    if worker.autoscale:
        yield from _scaler_controls(spec, group)
    elif spec.has_instances:
        stops = _count_stops(worker.instances or 1)
        yield keyed("instances", "worker.instances", stops, lambda fleet: fleet.worker.instances or 1)
    stops = _count_stops(worker.concurrency or 1, reach=SMALL_COUNT)
    yield keyed("concurrency", "worker.concurrency", stops, lambda fleet: fleet.worker.concurrency)
    stops = _count_stops(spec.retry.max_retries, least=0)
    yield keyed("retries", "retry.max_retries", stops, lambda fleet: fleet.retry.max_retries)
    if worker.pace:
        stops = _rate_stops(worker.pace.rate)
        yield _nested(spec, group, "pace (job starts)", "pace.rate", stops, lambda pace: pace.rate)
    yield from _time_control(
        scenario, group, "mean CPU step", "cpu", lambda job, step: job in spec.jobs and step.cpu is not None
    )


def _scaler_controls(spec: FleetSpec, group: str) -> Iterator[Control]:
    scaler = spec.worker.autoscale
    assert scaler

    def nested(label: str, key: str, stops: list[str], read: Callable[[Any], Any]) -> Control:
        return _nested(spec, group, label, f"autoscale.{key}", stops, read)

    least = 0 if scaler.rule.zero_poll_s and scaler.watches == "queue" else 1
    yield nested("fewest instances", "min", _count_stops(scaler.min, least), lambda each: each.min)
    yield nested("most instances", "max", _count_stops(scaler.max or 1), lambda each: each.max or 1)
    if scaler.watches == "cpu":
        stops = [_percent(share) for share in sorted({*CPU_TARGETS, scaler.aim})]
        yield nested("target (CPU)", "target", stops, lambda each: _percent(each.aim))
    else:
        stops = [f"{jobs:g}" for jobs in _scaled(scaler.aim)]
        yield nested("target (jobs queued)", "target", stops, lambda each: f"{each.aim:g}")


def _nested(
    spec: FleetSpec,
    group: str,
    label: str,
    key: str,
    stops: list[str],
    read: Callable[[Any], Any],
) -> Control:
    """A control for a key of a fleet's `pace` or `autoscale`. `read` is given that table."""
    table = key.partition(".")[0]
    return _keyed(
        group,
        label,
        spec.key(f"worker.{key}"),
        stops,
        lambda each: read(getattr(each.fleets[spec.name].worker, table)),
    )
