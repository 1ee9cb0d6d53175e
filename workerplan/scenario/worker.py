"""The tables that describe workers: `[worker]`, `[fleet.NAME]`, `[[event]]` and `[search]`."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from workerplan.errors import suggest
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS
from workerplan.scenario.hosts import HOST_ALIASES, HOSTS, Host
from workerplan.scenario.jobs import Pace
from workerplan.scenario.retries import QueueRetry
from workerplan.scenario.runtimes import RUNTIME_ALIASES, RUNTIMES, Runtime
from workerplan.scenario.scalers import Autoscale
from workerplan.scenario.table import Source, Table, Word
from workerplan.scenario.units import Bytes, Count, Cpus, Duration, Number, Seconds

Instances = Annotated[Count, Field(ge=1, le=MAX_INSTANCES)]
Concurrency = Annotated[Count, Field(ge=1, le=MAX_SLOTS)]


def _one_of(presets: dict[str, dict], aliases: dict[str, str]) -> AfterValidator:
    def check(name: str) -> str:
        if aliases.get(name, name) not in presets:
            raise ValueError(f"'{name}' is not known. {suggest(name, presets)}")
        return aliases.get(name, name)

    return AfterValidator(check)


HostName = Annotated[str, Word, _one_of(HOSTS, HOST_ALIASES)]


RuntimeName = Annotated[str, Word, _one_of(RUNTIMES, RUNTIME_ALIASES)]


class WorkerKeys(Table):
    """The keys that `[worker]` and `[fleet.NAME]` have in common."""

    instances: Instances | None = None
    """Today's instance count."""
    concurrency: Concurrency | None = None
    """Today's concurrency: the most jobs that one instance runs at once."""
    size: str | None = None
    """The name of one of the host's sizes, in place of `cpus`, `memory` and `cost_per_month`."""
    cpus: Cpus = 1.0
    """Cores per instance, as in `0.5` or `"500m"`. If the host has no such size, its next size up is used."""
    memory: Bytes = 2.0 * 2**30
    """Memory per instance."""
    cost_per_month: Number | None = None
    """The price of one instance. Without it, fleets are compared by their instance count."""
    overhead: Duration = Seconds(0)
    """The time for which each attempt holds its slot outside the job's steps, to fetch and acknowledge it."""
    pickup: Duration = Seconds(0)
    """The time that a new job takes to reach an idle worker. It adds to the time in the queue, and holds no slot."""
    overhead_source: Source = "stated"
    """Where `overhead` and `pickup` came from."""
    pace: Pace | None = None
    """A limit on how often jobs start. It is shared by every class that has no pace of its own."""
    autoscale: Autoscale | None = None
    """An autoscaler. `instances` is then the count that a run starts from."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.size is not None and {"cpus", "memory"} & self.model_fields_set:
            raise ValueError("give either size, or cpus and memory")
        return self


class Worker(WorkerKeys):
    """What runs the jobs. With several fleets, it holds what they share."""

    runtime: RuntimeName = "lease"
    """`lease`, `celery`, `celery-threads`, `celery-gevent`, `bullmq`, `sidekiq`, `rq`, `dramatiq`,
    `vercel-queues` or `vercel-workflows`."""
    host: HostName | None = None
    """`vercel-daemons`, `render`, `railway`, `ecs`, `docker` or `kubernetes`."""


class _NamedPreset(Table):
    """A preset's name alone, or a table of its name and the values that differ."""

    @classmethod
    def _expand(cls, value: object) -> object:
        return {"name": value}

    @model_serializer(mode="wrap")
    def _write(self, write: SerializerFunctionWrapHandler) -> Any:
        data = write(self)
        return data["name"] if set(data) == {"name"} else data


class NamedRuntime(_NamedPreset, Runtime):
    """A fleet's runtime, and the keys of `[runtime]` that differ for that fleet."""

    name: RuntimeName | None = None


class NamedHost(_NamedPreset, Host):
    """A fleet's host, and the keys of `[host]` that differ for that fleet."""

    name: HostName | None = None


class FleetTable(WorkerKeys):
    """One of several fleets. A key that it leaves out comes from `[worker]`, `[runtime]`, `[host]` or `[retry]`."""

    jobs: Annotated[tuple[str, ...], Field(min_length=1)]
    """The job classes that this fleet runs. They share one queue, unless they have a `priority` or a `weight`."""
    runtime: NamedRuntime | None = None
    """A runtime's name, or a table with `name` and any keys of `[runtime]`."""
    host: NamedHost | None = None
    """A host's name, or a table with `name` and any keys of `[host]`."""
    retry: QueueRetry | None = None
    """Any keys of `[retry]`."""


class Event(Table):
    """Something that happens to the fleet during a run."""

    kind: Annotated[Literal["rollout", "stop", "kill", "scale", "move"], Word]
    """`rollout` replaces every instance, as the host does in a deploy. `stop` sends SIGTERM, and SIGKILL after
    the grace period. `kill` sends SIGKILL. `scale` changes the instance count. `move` starts a second fleet and
    then stops the first, as in a migration to another host."""
    at: Duration
    """When it happens, from the start of the run."""
    fleet: str | None = None
    """The fleet that it happens to, if there are several. A `rollout` with no `fleet` replaces all of them at
    once."""
    instances: Annotated[Count, Field(le=MAX_INSTANCES)] | None = None
    """How many are stopped or killed (default 1), or the count after a `scale` or `move`."""
    down_for: Duration = Seconds(0)
    """After a `stop` or `kill`, the time from the exit until a replacement is launched."""
    restart: bool = True
    """Whether a replacement is launched at all."""
    to: HostName | None = None
    """The host that a `move` goes to."""
    overlap: Duration | None = None
    """How long the old and the new fleet both fetch jobs. It is required for a `move`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "scale" and self.instances is None:
            raise ValueError("a scale event needs instances, the new count")
        if self.kind != "scale" and self.instances == 0:
            raise ValueError(f"a {self.kind} event needs at least one instance")
        if self.kind == "move" and self.overlap is None:
            raise ValueError('a move event needs overlap, how long both fleets run, as in overlap = "5min"')
        allowed = {"rollout": (), "scale": ("instances",), "move": ("instances", "to", "overlap")}
        keys = allowed.get(self.kind, ("instances", "down_for", "restart"))
        if extra := self.model_fields_set - {"kind", "at", "fleet", *keys}:
            raise ValueError(f"a {self.kind} event takes no {min(extra)}")
        return self


class Drill(Event):
    """An event that a prediction adds, to see that the goal survives it. No file holds one."""

    within: float = 0.0
    """It comes at a random moment within this many seconds of `at`."""


class Search(Table):
    """The fleets that `plan` considers. With several fleets, these bounds apply to each one."""

    min_instances: Instances = 1
    """The fewest instances."""
    max_instances: Instances | None = None
    """The most instances. Default: 50, or more if the load clearly needs it, within the host's caps."""
    max_concurrency: Concurrency | None = None
    """The highest concurrency. Default: the runtime's."""
    max_slots: Concurrency = MAX_SLOTS
    """The most slots in all."""
