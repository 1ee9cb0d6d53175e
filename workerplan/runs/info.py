"""`run.toml`: what is known of a run apart from its rows."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import tomli_w
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from workerplan.errors import InputError
from workerplan.files import PathLike, read_text, replace_text

FORMAT = 1
MAX_INFO_BYTES = 4 * 2**20

Size = Annotated[int, Field(ge=1, le=10**9)]


class RunInfo(BaseModel):
    """The keys of `run.toml`. Those that this version does not know are kept, in `model_extra`."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)

    format: int = FORMAT
    instances: Size | None = None
    concurrency: Size | None = None
    source: Literal["mock", "production"] = "production"
    latency_replayed: bool = False  # the mock only replayed latencies that the scenario stated
    origin: str | None = None
    runtime: str | None = None
    complete: bool = True
    saturated: bool = False
    machine_cpu: float | None = None
    cores: Annotated[float, Field(gt=0, le=10**6)] | None = None  # that one instance could really use
    time_zero: float | None = None  # epoch seconds
    jobs: Annotated[int, Field(ge=0, le=10**12)] | None = None  # enqueued
    seed: int | None = None
    version: str | None = None
    notes: list[str] = []
    events: list[dict[str, Any]] = []  # each has a `kind` and a `time` in epoch seconds

    @field_validator("events")
    @classmethod
    def _events_are_timed(cls, events: list[dict[str, Any]]) -> list[dict[str, Any]]:
        times = [event.get("time", 0) for event in events]
        if not all(isinstance(time, int | float) and abs(time) < 1e12 for time in times):
            raise ValueError("each event's time should be a number of epoch seconds")
        return events

    @classmethod
    def read(cls, path: PathLike) -> Self:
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
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(f"{where}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from None

    def write(self, path: PathLike) -> Path:
        keys = self.model_dump(exclude_none=True)
        keys["events"] = [{k: v for k, v in event.items() if v is not None} for event in self.events]
        return replace_text(path, tomli_w.dumps({key: value for key, value in keys.items() if value != []}))
