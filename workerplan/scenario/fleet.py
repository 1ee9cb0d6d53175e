"""The fleet, the workers in it, and what happens to them during a run."""

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from workerplan.errors import InputError, suggest
from workerplan.scenario.hosts import HOST_ALIASES, HOSTS
from workerplan.scenario.jobs import Pace
from workerplan.scenario.runtimes import RUNTIME_ALIASES, RUNTIMES
from workerplan.scenario.table import Source, Table, Word
from workerplan.scenario.units import Bytes, Count, Duration, Number, Positive, Seconds

MAX_INSTANCES = 10_000
MAX_SLOTS = 100_000

Instances = Annotated[Count, Field(ge=1, le=MAX_INSTANCES)]
Concurrency = Annotated[Count, Field(ge=1, le=MAX_SLOTS)]


class Fleet(NamedTuple):
    """`instances` workers, each running `concurrency` jobs at once."""

    instances: int
    concurrency: int

    @property
    def slots(self) -> int:
        return self.instances * self.concurrency

    def __str__(self) -> str:
        return f"{self.instances}x{self.concurrency}"

    @classmethod
    def of(cls, value: "FleetLike") -> "Fleet":
        """A fleet from "2x8" or (2, 8)."""
        text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
        match = re.fullmatch(r"\s*([0-9]{1,12})\s*[xX×*]\s*([0-9]{1,12})\s*", text)
        if not match or not (fleet := cls(int(match[1]), int(match[2]))).slots:
            raise InputError(f"'{text}' is not a fleet. Write instances x concurrency, as in 2x8.")
        if fleet.instances > MAX_INSTANCES or fleet.slots > MAX_SLOTS:
            raise InputError(
                f"{fleet} is past the limit of {MAX_INSTANCES:,} instances or {MAX_SLOTS:,} slots."
            )
        return fleet


FleetLike = Fleet | tuple[int, int] | str


def _one_of(presets: dict[str, dict], aliases: dict[str, str]) -> AfterValidator:
    def check(name: str) -> str:
        if aliases.get(name, name) not in presets:
            raise ValueError(f"'{name}' is not known. {suggest(name, presets)}")
        return aliases.get(name, name)

    return AfterValidator(check)


HostName = Annotated[str, Word, _one_of(HOSTS, HOST_ALIASES)]


class Worker(Table):
    """What runs the jobs."""

    runtime: Annotated[str, Word, _one_of(RUNTIMES, RUNTIME_ALIASES)] = "lease"
    """`lease`, `celery`, `celery-threads` (gevent too), `bullmq`, `sidekiq`, `vercel-queues` or
    `vercel-workflows`."""
    host: HostName | None = None
    """`vercel-daemons`, `render`, `railway`, `ecs`, `docker` or `kubernetes`."""
    instances: Instances | None = None
    """Today's instance count."""
    concurrency: Concurrency | None = None
    """Today's jobs at once on each instance."""
    size: str | None = None
    """The name of one of the host's sizes, in place of `cpus`, `memory` and `cost_per_month`."""
    cpus: Annotated[Positive, Field(ge=0.01, le=1024)] = 1.0
    """Cores per instance."""
    memory: Bytes = 2.0 * 2**30
    """Memory per instance."""
    cost_per_month: Number | None = None
    """The price of an instance. Without one, cost is the instance count."""
    overhead: Duration = Seconds(0)
    """Slot time per attempt outside the job's steps: fetching and acknowledging."""
    pickup: Duration = Seconds(0)
    """The time that a new job takes to reach an idle worker. It adds to waits, and holds no slot."""
    overhead_source: Source = "stated"
    """Where `overhead` and `pickup` came from."""
    pace: Pace | None = None
    """Pacing, shared by every class that has none of its own."""


class Event(Table):
    """Something that happens to the fleet during a run."""

    kind: Annotated[Literal["rollout", "stop", "kill", "scale", "move"], Word]
    """A `rollout` replaces every instance in the host's way. `stop` is SIGTERM, then SIGKILL after the grace.
    `kill` is SIGKILL. `scale` changes the instance count. `move` starts a second fleet, then stops the first."""
    at: Duration
    """When."""
    instances: Instances | None = None
    """How many are stopped or killed (default 1), or the count after a `scale` or `move`."""
    down_for: Duration = Seconds(0)
    """After a `stop` or `kill`, the time from the exit until a replacement is launched."""
    restart: bool = True
    """Whether a replacement is launched at all."""
    to: HostName | None = None
    """The host that a `move` goes to."""
    overlap: Duration | None = None
    """How long both fleets of a `move` fetch jobs. A `move` needs it."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "scale" and self.instances is None:
            raise ValueError("a scale event needs instances, the new count")
        if self.kind == "move" and self.overlap is None:
            raise ValueError('a move event needs overlap, how long both fleets run, as in overlap = "5min"')
        allowed = {"rollout": (), "scale": ("instances",), "move": ("instances", "to", "overlap")}
        keys = allowed.get(self.kind, ("instances", "down_for", "restart"))
        if extra := self.model_fields_set - {"kind", "at", *keys}:
            raise ValueError(f"a {self.kind} event takes no {min(extra)}")
        return self


class Search(Table):
    """The fleets that `plan` considers."""

    min_instances: Instances = 1
    """The fewest instances."""
    max_instances: Instances | None = None
    """The most. Default: 50, or more where the load plainly needs it, within the host's caps."""
    max_concurrency: Concurrency | None = None
    """The highest concurrency. Default: the runtime's."""
    max_slots: Concurrency = MAX_SLOTS
    """The most slots in all."""
