"""The user's own worker: how `measure` starts it, feeds it, and points it at the mock."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from workerplan.scenario.distributions import Amount, Time
from workerplan.scenario.table import Table
from workerplan.scenario.units import Count, Period, Seconds


def _variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("must be the name of an environment variable, such as API_URL, with no $ or value")
    return name


Variable = Annotated[str, AfterValidator(_variable)]


class Mock(Table):
    """How the mock stands in for one downstream. It answers any method and any path."""

    variable: Variable
    """The environment variable from which your worker takes this downstream's base URL."""
    latency: Time | None = None
    """The time of one call. Default: that of the scenario's first step that calls this downstream."""
    cost: Amount | None = None
    """What one call spends of a limit that counts cost. Default: that step's, or 1."""
    body: str = "{}"
    """The body of a successful answer."""
    body_file: str | None = None
    """A file to answer with in place of `body`, relative to `directory`."""
    content_type: Annotated[str, Field(pattern=r"^[ -~]+$")] = "application/json"
    """Its `Content-Type`."""
    status: Annotated[Count, Field(ge=200, le=299)] = 200
    """Its HTTP status."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.body_file is not None and "body" in self.model_fields_set:
            raise ValueError("give either body or body_file")
        return self


class App(Table):
    """Your own worker. Nothing in this table is copied into a run folder or a report, but the task's name."""

    command: str
    """Its start command, run without a shell. `{concurrency}` is filled in here and in `env`, and so is
    `{instance}`, a name for each instance."""
    directory: str = "."
    """Where it starts, relative to the scenario file."""
    broker_variable: Variable = "REDIS_URL"
    """The environment variable from which it takes the URL of Redis."""
    env: dict[Variable, str] = Field(default_factory=dict)
    """Variables to set."""
    pass_env: tuple[Variable, ...] = ()
    """Variables to pass on from your own environment, such as `PATH`. The worker sees no others."""
    queue: str | None = None
    """The queue that it reads. Default: `celery` for Celery and `default` for Sidekiq; BullMQ has none."""
    task: str | None = None
    """What to enqueue: a Celery task's name, a BullMQ job's name, or a Sidekiq job's class."""
    enqueue: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")] | None = None
    """In place of `task`, a Python function as `module:name`. It is given a payload, enqueues one job, and
    returns the job's id or an object with an `id`."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Options for each job of `task`, in the library's own terms, such as BullMQ's `attempts`."""
    payloads: str | None = None
    """Sample payloads, used in turn: a JSON Lines file or a JSON list, relative to `directory`."""
    mock: dict[str, Mock] = Field(default_factory=dict)
    """The downstreams that the mock stands in for, by name."""
    not_mocked: tuple[str, ...] = ()
    """The downstreams that the worker really calls during the run. Each is here or under `mock`."""
    start_within: Period = Seconds(60)
    """How long the worker may take to start, and then to finish the trial job."""

    @property
    def files(self) -> list[Path]:
        """The files that a run reads."""
        names = [self.payloads, *(mock.body_file for mock in self.mock.values())]
        return [Path(self.directory, name) for name in names if name]

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            words = shlex.split(self.command)
        except ValueError:
            raise ValueError("command has a quote that is not closed") from None
        if not words or "=" in words[0] or {"&&", "||", "|", ";", ">", "&"} & set(words):
            raise ValueError(
                "command is one program and its arguments, run without a shell. "
                "Put variables under env, and a change of folder in directory"
            )
        if not any("{concurrency}" in text for text in (self.command, *self.env.values())):
            raise ValueError("write {concurrency} in command or env, where the worker takes its concurrency")
        if (self.task is None) == (self.enqueue is None):
            raise ValueError("give either task or enqueue")
        given = [self.broker_variable, *(mock.variable for mock in self.mock.values())]
        for name in given:
            if [*given, *self.env, *self.pass_env].count(name) > 1:
                raise ValueError(
                    f"{name} is named twice. The run sets it, so keep it out of env and pass_env"
                )
        if both := set(self.mock) & set(self.not_mocked):
            raise ValueError(f"'{min(both)}' is under both mock and not_mocked. Keep one")
        return self
