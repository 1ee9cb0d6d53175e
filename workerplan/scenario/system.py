"""A scenario's tables, and what can be read from them."""

from collections.abc import Iterator
from typing import Annotated, Self, TypeVar

import numpy as np
from pydantic import Field, PrivateAttr

from workerplan.errors import InputError, suggest
from workerplan.scenario.app import App
from workerplan.scenario.deployment import ONLY_FLEET, Deployment, Fleet, FleetLike, read_fleets
from workerplan.scenario.distributions import Floats
from workerplan.scenario.downstream import Downstream
from workerplan.scenario.fitted import FitRecord
from workerplan.scenario.fleets import FleetSpec
from workerplan.scenario.hosts import Host, host_preset
from workerplan.scenario.jobs import Goal, Job, Step
from workerplan.scenario.retries import QueueRetry
from workerplan.scenario.risks import RiskName
from workerplan.scenario.runtimes import Runtime, retry_policy, runtime_preset
from workerplan.scenario.table import Table
from workerplan.scenario.tenants import Tenants
from workerplan.scenario.units import Count
from workerplan.scenario.work import Work
from workerplan.scenario.worker import Event, FleetTable, Search, Worker, WorkerKeys

MAX_FLEETS = 16
FleetName = Annotated[str, Field(pattern=r"^[^=,;]+$")]
T = TypeVar("T", bound=Table)

FORMAT = 1


class System(Table):
    """`Scenario` adds the checks between its tables, and its changes."""

    format: Count = FORMAT
    """The version of this file format."""
    name: str = "Unnamed scenario"
    """A title for outputs."""
    work: Work = Field(default_factory=Work)
    """The load."""
    worker: Worker = Field(default_factory=Worker)
    """The workers."""
    fleet_tables: Annotated[dict[FleetName, FleetTable], Field(max_length=MAX_FLEETS)] = Field(
        default_factory=dict, alias="fleet"
    )
    """Several fleets, by name. Default: one, which runs every class."""
    runtime_overrides: Runtime | None = Field(None, alias="runtime")
    """Overrides for the runtime's default values."""
    host_overrides: Host | None = Field(None, alias="host")
    """Overrides for the host's default values."""
    retry_overrides: QueueRetry | None = Field(None, alias="retry")
    """How the queue retries a failed job."""
    downstream: Annotated[dict[str, Downstream], Field(max_length=32)] = Field(default_factory=dict)
    """What the jobs call, by name."""
    job: Annotated[dict[str, Job], Field(max_length=500)] = Field(default_factory=dict)
    """Classes of job, by name."""
    tenants: Tenants | None = None
    """The customers that the jobs are for."""
    event: Annotated[tuple[Event, ...], Field(max_length=100)] = ()
    """Deploys and crashes."""
    goal: Goal = Field(default_factory=Goal)
    """What a fleet must achieve."""
    accept: dict[RiskName, Annotated[str, Field(min_length=1)]] = Field(default_factory=dict)
    """The [risks](report.md#risks) that you choose to live with, each with your reason."""
    search: Search = Field(default_factory=Search)
    """The fleets to consider."""
    app: App | None = Field(None, repr=False)
    """Your own worker, for `measure`."""
    fit: FitRecord | None = None
    """A record of what `fit` did."""

    _origin: str = PrivateAttr("scenario")

    def error(self, key: str, problem: str) -> InputError:
        """An error that names this scenario's file and the key at fault."""
        end = "" if problem.endswith("?") else "."
        return InputError(f"{self._origin}: {key}: {problem.rstrip('.')}{end}")

    @property
    def fleets(self) -> dict[str, FleetSpec]:
        """Each fleet, with the shared keys and the presets filled in. There is always at least one."""
        return {name: self._resolve(name) for name in self.fleet_tables or [ONLY_FLEET]}

    def fleet_of(self, job: str) -> FleetSpec:
        """The fleet that runs a class."""
        names = (name for name, table in self.fleet_tables.items() if job in table.jobs)
        return self._resolve(next(names, ONLY_FLEET))

    def with_one_fleet(self, name: str) -> Self:
        """The scenario in which this fleet's workers run every class."""
        if name not in self.fleet_tables:
            return self
        table = self.fleet_tables[name]
        return self.but(
            fleet_tables={},
            worker=self._worker_of(table),
            runtime_overrides=_layered(Runtime, self.runtime_overrides, table.runtime),
            host_overrides=_layered(Host, self.host_overrides, table.host),
            retry_overrides=_layered(QueueRetry, self.retry_overrides, table.retry),
        )

    def _worker_of(self, table: FleetTable) -> Worker:
        shared = {key: getattr(self.worker, key) for key in self.worker.model_fields_set}
        own = {key: getattr(table, key) for key in table.model_fields_set & set(WorkerKeys.model_fields)}
        # A fleet's own size replaces the shared one whole, in whichever way each is given.
        replaced = {"cpus", "memory", "cost_per_month"} if own.get("size") else set()
        if {"cpus", "memory"} & set(own):
            replaced.add("size")
        for key, preset in (("runtime", table.runtime), ("host", table.host)):
            if preset and preset.name:
                own[key] = preset.name
        return Worker().but(**{key: value for key, value in shared.items() if key not in replaced} | own)

    def _resolve(self, name: str) -> FleetSpec:
        alone = self.with_one_fleet(name)
        table = self.fleet_tables.get(name)
        worker = alone.worker
        tables = {
            "worker": worker,
            "runtime": alone.runtime_overrides,
            "host": alone.host_overrides,
            "retry": alone.retry_overrides,
        }
        stated = {title: each.model_fields_set for title, each in tables.items() if each is not None}
        return FleetSpec(
            name=name,
            table=f"fleet.{name}" if table else None,
            jobs=tuple(job for job in self.job if table is None or job in table.jobs),
            worker=worker,
            runtime=runtime_preset(worker.runtime).overlaid(alone.runtime_overrides),
            host=host_preset(worker.host).overlaid(alone.host_overrides),
            retry=retry_policy(worker.runtime, alone.retry_overrides),
            stated=frozenset(
                [*stated, *(f"{title}.{key}" for title, keys in stated.items() for key in keys)]
            ),
        )

    @property
    def today(self) -> Deployment | None:
        """What runs today, if the scenario states it for every fleet."""
        stated = {name: fleet.today for name, fleet in self.fleets.items()}
        known = {name: fleet for name, fleet in stated.items() if fleet}
        return Deployment(known) if len(known) == len(stated) else None

    @property
    def states_today(self) -> bool:
        """Whether it gives all that runs today: each fleet's size, and each scaler's maximum."""
        scalers = [spec.worker.autoscale for spec in self.fleets.values()]
        return self.today is not None and all(scaler is None or scaler.max for scaler in scalers)

    def deployment(self, value: FleetLike | None = None) -> Deployment:
        """A deployment from "2x8", (2, 8) or "fast=1x3,bulk=2x6". A fleet that is left out runs as today."""
        fleets = self.fleets
        given = {} if value is None else read_fleets(value)
        if None in given and len(fleets) > 1:
            example = ",".join(f"{name}={given[None]}" for name in fleets)
            raise self.error("fleet", f"there are several fleets, so name each, as in {example}")
        for name in given:
            if name is not None and name not in fleets:
                if not self.fleet_tables:
                    problem = f"only one fleet is considered, so give its size alone, as in {given[name]}"
                    raise self.error("fleet", problem)
                raise self.error("fleet", f"there is no fleet '{name}'. {suggest(name, self.fleet_tables)}")
        chosen: dict[str, Fleet] = {}
        for name, spec in fleets.items():
            fleet = given.get(name) or given.get(None) or spec.today
            if fleet is None:
                keys = f"{spec.key('worker.instances')} and {spec.key('worker.concurrency')}"
                raise self.error(spec.table or "worker", f"today's fleet is not stated. Set {keys}")
            chosen[name] = fleet
        return Deployment(chosen)

    @property
    def shares(self) -> dict[str, float]:
        """Each class's part of the arrivals, the backlog and mixed batches. They add up to 1."""
        total = sum(job.share for job in self.job.values())
        return {name: job.share / total for name, job in self.job.items()}

    def calls(self, downstream: str | None = None) -> Iterator[tuple[str, Step]]:
        """Each call step, to one downstream or to any, with the name of its class."""
        for name, job in self.job.items():
            for step in job.steps:
                if step.call is not None and downstream in (None, step.call):
                    yield name, step

    def enqueues(self) -> Iterator[tuple[str, Step]]:
        """Each enqueue step, with the name of its class."""
        for name, job in self.job.items():
            yield from ((name, step) for step in job.steps if step.enqueue is not None)

    def offspring(self) -> Floats:
        """The mean number of jobs of each class (columns) that one job of each class (rows) enqueues."""
        index = {name: place for place, name in enumerate(self.job)}
        matrix = np.zeros((len(index), len(index)))
        for name, step in self.enqueues():
            matrix[index[name], index[str(step.enqueue)]] += step.times
        return matrix


def _layered(kind: type[T], *layers: Table | None) -> T | None:
    """A table of `kind` that states what the layers do, the last one winning. None if there is no layer."""
    tables = [layer for layer in layers if layer is not None]
    values = {key: getattr(table, key) for table in tables for key in table.model_fields_set if key != "name"}
    if not values and not any(type(table) is kind for table in tables):
        return None
    return kind().but(**values)
