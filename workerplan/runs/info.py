"""`run.toml`: what is known of a run apart from its rows. Every time is in epoch seconds."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from workerplan.errors import InputError
from workerplan.files import PathLike, read_text, replace_text

FORMAT = 1
MAX_INFO_BYTES = 4 * 2**20
ALWAYS_WRITTEN = {"format", "source", "latency_replayed", "complete", "saturated"}

Size = Annotated[int, Field(ge=1, le=10**9)]
Cores = Annotated[float, Field(gt=0, le=10**6)]
Time = Annotated[float, Field(gt=-1e12, lt=1e12)]


class _Keys(BaseModel):
    """Keys that this version does not know are kept and written back, but never read."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)


class RunEvent(_Keys):
    """A moment at which attempts can have been cut off."""

    kind: str | None = None
    """`kill` or `exit`."""
    time: Time | None = None
    instance: str | None = None


class InstanceLife(_Keys):
    """When one instance began to fetch jobs, and how it ended."""

    instance: str
    fleet: str | None = None
    started_at: Time | None = None
    sigterm_at: Time | None = None
    sigkill_at: Time | None = None
    exited_at: Time | None = None


class FleetInfo(_Keys):
    """One of several fleets. Under an autoscaler, `instances` is the count that it started from."""

    instances: Annotated[int, Field(ge=0, le=10**9)] | None = None
    concurrency: Size | None = None
    runtime: str | None = None
    cores: Cores | None = None


class ReplicaCount(_Keys):
    """An autoscaled fleet's replica count, from `time` until that fleet's next entry."""

    time: Time
    count: Annotated[int, Field(ge=0, le=10**9)]
    fleet: str | None = None
    """None where the run has one fleet."""


class Skipped(_Keys):
    """Parts of an imported file that the run leaves out, for one reason."""

    count: int
    unit: str
    """What is counted: lines, rows, cells, spans."""
    reason: str
    first: str | None = None
    """The file and line of the first one."""


class ImportRecord(_Keys):
    """How `import` read its files."""

    files: list[str] = []
    """Their names, without folders."""
    columns: dict[str, str] = {}
    """For a table, the file's name for each column of the run that was taken from it."""
    ignored_columns: list[str] = []
    skipped: list[Skipped] = []
    slots: int | None = None
    """The slots of all instances together, where the files name each one."""
    may_be_sampled: bool = False
    """They are traces, and neither they nor the user said what share of all jobs they hold."""


class RunInfo(_Keys):
    """The keys of `run.toml`."""

    format: int = FORMAT
    instances: Size | None = None
    concurrency: Size | None = None
    source: Literal["mock", "production"] = "production"
    latency_replayed: bool = False
    """The mock only replayed latencies that the scenario stated."""
    origin: str | None = None
    runtime: str | None = None
    complete: bool = True
    saturated: bool = False
    reached_limit: bool = False
    """The run's time limit ended it."""
    machine_cpu: float | None = None
    stolen: float = 0.0
    """The share of the machine's time that a hypervisor took."""
    cores: Cores | None = None
    """What one instance could really use."""
    time_zero: float | None = None
    jobs: Annotated[int, Field(ge=0, le=10**12)] | None = None
    """How many were enqueued."""
    seed: int | None = None
    version: str | None = None
    speedup: Annotated[float, Field(ge=1e-3, le=1e9)] = 1.0
    """How many times faster than life the run's clock went."""
    pieces: Annotated[float, Field(ge=1)] = 1.0
    """Into how many jobs `verify` divided each one that had too many children for a short run."""
    stands_for: str | None = None
    """The deployment that this run is a scale model of, such as "8x4" or "fast=1x3,bulk=2x6"."""
    verifies: str | None = None
    """The fingerprint of the scenario that `verify` made this run to test."""
    clock_s: Annotated[float, Field(ge=0)] = 0.0
    """The step of the clock, where it is as coarse as a second."""
    sampled: dict[str, Annotated[float, Field(gt=0, le=1)]] = {}
    """The share of each class's jobs that the rows hold, where traces were sampled."""
    notes: list[str] = []
    events: list[RunEvent] = []
    lives: list[InstanceLife] = []
    fleets: dict[str, FleetInfo] = {}
    """Several fleets, by name, in place of `instances` and `concurrency`."""
    replica_counts: list[ReplicaCount] = []
    """Each autoscaled fleet's count at the start, and at every change."""
    imported: ImportRecord | None = None

    def fleet(self, name: str | None = None) -> FleetInfo:
        """What is known of one fleet. The run's own keys give whatever `fleets` does not."""
        shared = {key: getattr(self, key) for key in FleetInfo.model_fields}
        own = self.fleets.get(name or "", FleetInfo())
        return FleetInfo(**shared | own.model_dump(exclude_none=True))

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """The keys of a `run.toml`, checked."""
        try:
            keys = tomllib.loads(read_text(path, MAX_INFO_BYTES))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"{path}: not valid TOML: {error}.") from None
        keys = {key.lower() if key.lower() in cls.model_fields else key: value for key, value in keys.items()}
        if isinstance(written := keys.get("format"), int) and written > FORMAT:
            raise InputError(
                f"{path}: the run is in format {written}, and this version reads format {FORMAT}. "
                "Upgrade workerplan."
            )
        return cls.checked(keys, where=str(path))

    @classmethod
    def checked(cls, keys: dict[str, Any], where: str) -> Self:
        """The keys as a `RunInfo`, or an `InputError` that begins with `where`."""
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{where}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None

    def write(self, path: PathLike) -> Path:
        """Write the keys that were stated, replacing the file in one step."""
        keys = self.model_dump(exclude_none=True)
        wanted = ALWAYS_WRITTEN | self.model_fields_set
        stated = {key: value for key, value in keys.items() if key in wanted and value not in ([], {})}
        return replace_text(path, tomli_w.dumps(stated))
