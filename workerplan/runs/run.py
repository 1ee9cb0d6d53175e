"""A run in memory: one row per attempt of a job, and whatever else was recorded."""

import hashlib
import os
import shutil
import uuid
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.runs.columns import NEEDS_ESCAPE, SCHEMAS, Kind
from workerplan.runs.info import RunInfo
from workerplan.runs.metrics import counted_metrics, measure_metrics
from workerplan.runs.reading.table import TEXT


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Each table has all its contract columns, in order, with NaN (NA for `attempt`) where unknown."""

    info: RunInfo
    attempts: pd.DataFrame = field(default_factory=pd.DataFrame)
    calls: pd.DataFrame | None = None
    resources: pd.DataFrame | None = None
    points: pd.DataFrame | None = None
    path: Path | None = None
    counts: pd.DataFrame | None = None
    histogram: pd.DataFrame | None = None

    def __post_init__(self) -> None:
        for name, frame in self._tables().items():
            object.__setattr__(self, name, conform(frame, SCHEMAS[name]))

    def __repr__(self) -> str:
        fleet = f"{self.info.instances or '?'}x{self.info.concurrency or '?'}"
        sizes = ", ".join(f"{len(frame):,} {name}" for name, frame in self._tables().items())
        return f"<Run {fleet}: {sizes}>"

    @property
    def scenario_path(self) -> Path | None:
        """The scenario that a measured run really ran, after sampling and scaling."""
        if self.path is None or not (self.path / "scenario.toml").is_file():
            return None
        return self.path / "scenario.toml"

    @property
    def name(self) -> str:
        """What a message calls it: its folder's name."""
        if self.path is None or not self.path.name:
            return "the run"
        return self.path.name

    def frame(self) -> pd.DataFrame:
        """The attempts."""
        return self.attempts

    def metrics(self, job: str | None = None) -> dict[str, float | None]:
        """The metrics that predictions use, and counts of what became of the jobs. None: cannot be told.

        With `job`, they are those of that class alone.
        """
        if self.counts is not None and self.attempts.empty:
            return counted_metrics(self.counts, job)
        return measure_metrics(self.info, self.attempts, self.calls, [job])[job]

    def class_metrics(self) -> dict[str, dict[str, float | None]]:
        """The metrics of each class, by name."""
        if self.counts is not None and self.attempts.empty:
            return {job: counted_metrics(self.counts, job) for job in self.counts.job.dropna().unique()}
        classes = self.attempts.job.dropna().unique()
        by_class = measure_metrics(self.info, self.attempts, self.calls, classes)
        return {job: by_class[job] for job in classes}

    def digest(self) -> str:
        """A fingerprint of every time and number in the tables, which copies of one record share."""
        digest = hashlib.sha256()
        for frame in self._tables().values():
            for _, column in frame.select_dtypes("float64").items():
                # Saving rounds to microseconds, so anything finer would tell a run from its own copy.
                digest.update(np.sort(column.dropna().to_numpy().round(6)).round(3).tobytes())
        return digest.hexdigest()[:16]

    def save(self, directory: PathLike) -> Path:
        """Write the run folder, whole or not at all, where there is nothing or only an empty folder."""
        target = Path(os.path.abspath(directory))
        partial = target.parent / f".{uuid.uuid4().hex}.partial"
        try:
            require_vacant(directory)
            partial.mkdir(parents=True)
            self.info.write(partial / "run.toml")
            for name, frame in self._tables().items():
                _write_csv(frame, partial / f"{name}.csv")
            if self.scenario_path:
                shutil.copy(self.scenario_path, partial)
            partial.rename(target)  # fails if something was put there meanwhile
        except OSError as error:
            raise InputError(f"{directory}: cannot be written: {error.strerror}.") from None
        finally:
            shutil.rmtree(partial, ignore_errors=True)
        return Path(directory)

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {name: frame for name in SCHEMAS if (frame := getattr(self, name)) is not None}


def require_vacant(directory: PathLike) -> None:
    """Refuse a folder for a new run unless it is absent or empty."""
    if os.path.lexists(directory) and not (os.path.isdir(directory) and not os.listdir(directory)):
        raise InputError(f"{directory}: already exists, and a run is never overwritten. Name a new folder.")


def conform(frame: pd.DataFrame, schema: dict[str, Kind]) -> pd.DataFrame:
    """Exactly the schema's columns, each of its proper type."""
    frame = frame.reset_index(drop=True)
    dtypes = {"count": "Int64", "number": "float64", "time": "float64"}
    columns = {}
    for name, kind in schema.items():
        dtype = dtypes.get(str(kind), TEXT)
        if name in frame:
            columns[name] = frame[name].astype(dtype)
        elif dtype == TEXT:
            columns[name] = pd.Series(pd.array(pa.nulls(len(frame), pa.large_string()), TEXT))
        else:
            columns[name] = pd.Series(np.nan, frame.index, dtype)
    return pd.DataFrame(columns, copy=False)


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    cells = {}
    quoting = "none"
    for name, column in frame.items():
        if column.dtype == TEXT:
            if (risky := column.str.startswith(NEEDS_ESCAPE)).any():
                column = column.mask(risky, "'" + column)
            if column.str.contains('[,;\t"\r\n]').any():
                quoting = "needed"
        elif column.dtype == "float64":
            column = column.round(6)
        cells[name] = pa.array(column)
    with path.open("wb") as file:
        file.write(",".join(frame.columns).encode() + b"\n")
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
        # Given an empty first chunk, Arrow 27 writes out its uninitialised buffer. One chunk avoids that.
        if len(frame):
            pyarrow.csv.write_csv(pa.table(cells).combine_chunks(), file, options)
