"""The one description of a system, which drives both the real run and the simulation."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr, ValidationError, model_validator

from workerplan.errors import InputError, suggest
from workerplan.scenario.app import App
from workerplan.scenario.downstream import Downstream
from workerplan.scenario.edits import assign, explain
from workerplan.scenario.fitted import FitRecord
from workerplan.scenario.fleet import Event, Fleet, Search, Worker
from workerplan.scenario.hosts import Host, Size, host_preset
from workerplan.scenario.jobs import Goal, Job, Pace, Step
from workerplan.scenario.retries import QueueRetry
from workerplan.scenario.runtimes import Runtime, retry_policy, runtime_preset
from workerplan.scenario.table import Table
from workerplan.scenario.units import Count
from workerplan.scenario.work import Work

FORMAT = 1


class Scenario(Table):
    """The top of the file. Every table is optional until a command needs it."""

    format: Count = FORMAT
    """The version of this file format."""
    name: str = "Unnamed scenario"
    """A title for outputs."""
    work: Work = Field(default_factory=Work)
    """The load."""
    worker: Worker = Field(default_factory=Worker)
    """The workers."""
    runtime_overrides: Runtime | None = Field(None, alias="runtime")
    """Overrides for the runtime's row."""
    host_overrides: Host | None = Field(None, alias="host")
    """Overrides for the host's row."""
    retry_overrides: QueueRetry | None = Field(None, alias="retry")
    """Retries by the queue."""
    downstream: Annotated[dict[str, Downstream], Field(max_length=32)] = Field(default_factory=dict)
    """What the jobs call, by name."""
    job: Annotated[dict[str, Job], Field(max_length=500)] = Field(default_factory=dict)
    """Classes of job, by name."""
    event: Annotated[tuple[Event, ...], Field(max_length=100)] = ()
    """Deploys and crashes."""
    goal: Goal = Field(default_factory=Goal)
    """What a fleet must achieve."""
    search: Search = Field(default_factory=Search)
    """The fleets to consider."""
    app: App | None = None
    """Your own worker, for `measure`."""
    fit: FitRecord | None = None
    """What `fit` did."""

    _origin: str = PrivateAttr("scenario")

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], origin: str = "scenario") -> Self:
        """A scenario from the tables of a file. Errors begin with `origin`."""
        if isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise InputError(
                f"{origin}: format {data['format']} is from a later release. Upgrade workerplan."
            )
        try:
            scenario = cls.model_validate(dict(data))
        except ValidationError as error:
            raise InputError(f"{origin}: {explain(error, cls)}") from None
        scenario._origin = origin
        return scenario

    def to_dict(self) -> dict[str, Any]:
        """The tables as a file has them: only what was stated, with units."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)

    def set(self, changes: Mapping[str, Any]) -> Self:
        """A what-if: `set({"work.backlog": 200_000, "downstream.api.limits.0.rate": "150/s"})`.

        A value of None removes the key.
        """
        data = self.to_dict()
        for key, value in changes.items():
            assign(data, key, value, self._origin)
        return self.from_dict(data, self._origin)

    def only(self, name: str) -> Self:
        """One class and its part of the load, as on dedicated workers. Its own goal takes precedence."""
        if name not in self.job:
            raise self.error("job", f"there is no class '{name}'. {suggest(name, self.job)}")
        work, share = self.work, self.shares[name]
        arrivals = work.arrivals if share else None
        if arrivals and arrivals.rate is None and share < 1:
            raise self.error("work.arrivals.trace", "a trace cannot be split by class. Give that class's own")
        if arrivals and arrivals.rate:
            arrivals = arrivals.but(rate=arrivals.rate.times(share))
        batches = tuple(
            batch if batch.job else batch.but(jobs=max(1, round(batch.jobs * share)))
            for batch in work.batches
            if batch.job == name or (batch.job is None and share)
        )
        own_goal = self.job[name].goal or Goal()
        return self.but(
            name=f"{self.name}: {name} alone",
            work=work.but(backlog=round(work.backlog * share), arrivals=arrivals, batches=batches),
            job={name: self.job[name].but(share=1.0, goal=None)},
            downstream={
                key: value
                for key, value in self.downstream.items()
                if any(step.call == key for step in self.job[name].steps)
            },
            goal=self.goal.but(**{key: getattr(own_goal, key) for key in own_goal.model_fields_set}),
        )

    def error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self._origin}: {key}: {problem.rstrip('.')}{'' if problem[-1] == '?' else '.'}")

    @property
    def runtime(self) -> Runtime:
        return runtime_preset(self.worker.runtime).overlaid(self.runtime_overrides)

    @property
    def host(self) -> Host:
        return host_preset(self.worker.host).overlaid(self.host_overrides)

    @property
    def retry(self) -> QueueRetry:
        return retry_policy(self.worker.runtime, self.retry_overrides)

    @property
    def size(self) -> Size:
        """The instance size: the host's size that `worker.size` names, or the worker's own figures."""
        worker = self.worker
        for size in self.host.sizes:
            same_shape = (size.cpus, size.memory) == (worker.cpus, worker.memory)
            if size.name.lower() == worker.size.lower() if worker.size else same_shape:
                return (
                    size if worker.cost_per_month is None else size.but(cost_per_month=worker.cost_per_month)
                )
        return Size.model_construct(
            name=f"{worker.cpus:g} vCPU, {worker.memory / 2**30:.3g} GiB",
            cpus=worker.cpus,
            memory=worker.memory,
            cost_per_month=worker.cost_per_month,
        )

    @property
    def cores(self) -> float:
        """The cores that one instance's jobs can use."""
        return min(self.size.cpus, 1.0) if self.runtime.one_core else self.size.cpus

    def on_cores(self, cores: float) -> "Scenario":
        """The scenario on instances that have this many cores."""
        return self.but(worker=self.worker.but(size=None, cpus=cores, memory=self.size.memory))

    @property
    def fleet(self) -> Fleet | None:
        """Today's fleet, if the scenario states it."""
        worker = self.worker
        return Fleet.of((worker.instances or 1, worker.concurrency)) if worker.concurrency else None

    @property
    def shares(self) -> dict[str, float]:
        total = sum(job.share for job in self.job.values())
        return {name: job.share / total if total else 1 / len(self.job) for name, job in self.job.items()}

    def calls(self, downstream: str | None = None) -> Iterator[tuple[str, Step]]:
        """Each call step, to one downstream or to any, with the name of its class."""
        for name, job in self.job.items():
            yield from ((name, s) for s in job.steps if s.call is not None and downstream in (None, s.call))

    def pace_of(self, job: str) -> Pace | None:
        """The pacing that applies to a class, with its scope filled in."""
        pace = self.job[job].pace or self.worker.pace
        return pace and pace.but(per=pace.per or self.runtime.pace_per)

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for name, job in self.job.items():
            for index, step in enumerate(job.steps):
                target = step.release if step.call is None else step.call
                if target is not None and target not in self.downstream:
                    raise ValueError(
                        f"job.{name}.steps.{index}: there is no [downstream.{target}]. Add it, or mend the name. "
                        + suggest(target, self.downstream)
                    )
        for index, batch in enumerate(self.work.batches):
            if self.job and batch.job is not None and batch.job not in self.job:
                raise ValueError(f"work.batches.{index}.job: no such class. {suggest(batch.job, self.job)}")
        if self.job and not any(job.share for job in self.job.values()):
            raise ValueError("job: at least one class needs a share above zero")
        if (size := self.worker.size) is not None:
            sizes = [size.name for size in self.host.sizes]
            if size.lower() not in map(str.lower, sizes):
                raise ValueError(f"worker.size: the host has no size '{size}'. {suggest(size, sizes)}")
            if {"cpus", "memory"} & self.worker.model_fields_set:
                raise ValueError("worker.size: give either size, or cpus and memory")
        return self
