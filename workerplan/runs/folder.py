"""Reading run folders. They are plain files that people edit, so every cell is checked."""

import re
from pathlib import Path

import pandas as pd

from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.runs.columns import REQUIRED, SCHEMAS, Kind
from workerplan.runs.info import RunInfo
from workerplan.runs.reading import values
from workerplan.runs.reading.table import Table, read_csv
from workerplan.runs.run import Run

CLOCK_SLACK_S = 0.001  # rounding can put an end this far before its start


def load_run(path: PathLike) -> Run:
    """The run in a folder that holds `run.toml`."""
    folder = Path(path)
    if not _is_run(folder):
        raise _not_a_run(folder)
    info = RunInfo.read(folder / "run.toml")
    files = {name: file for name in SCHEMAS if (file := folder / f"{name}.csv").exists()}
    if info.complete and not files.keys() & {"attempts", "points", "counts"}:
        raise InputError(f"{folder}: attempts.csv is missing. Copy the whole run folder.")
    tables = {name: _read_table(file, name, info.complete) for name, file in files.items()}
    return Run(info, **tables, path=folder)


def load_runs(*paths: PathLike) -> list[Run]:
    """The runs in run folders, or in folders of them. One that is named twice is read once."""
    folders: dict[Path, Path] = {}
    for path in map(Path, paths):
        inside = [path]
        if not _is_run(path):
            inside = sorted((file.parent for file in path.glob("[!.]*/run.toml")), key=_natural_order)
        if not inside:
            raise _not_a_run(path)
        folders |= {folder.resolve(): folder for folder in inside}
    return [load_run(folder) for folder in folders.values()]


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), path.name)


def _is_run(folder: Path) -> bool:
    try:
        return (folder / "run.toml").is_file()
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}.") from None


def _not_a_run(path: Path) -> InputError:
    if not path.exists():
        return InputError(f"{path}: no such folder.")
    return InputError(
        f"{path}: not a run folder, which holds run.toml and attempts.csv. "
        "`workerplan measure` and `workerplan import` make one."
    )


def _read_table(path: Path, name: str, complete: bool) -> pd.DataFrame:
    table = read_csv(path, SCHEMAS[name], cut_short=not complete)
    if not complete and table.cells.columns.empty and path.stat().st_size < len(",".join(SCHEMAS[name])) + 2:
        return pd.DataFrame()  # the run ended before its header was written
    if missing := [column for column in REQUIRED[name] if column not in table]:
        raise InputError(f"{path}: no column '{missing[0]}'. The header should be: {','.join(SCHEMAS[name])}")
    frame = pd.DataFrame(
        {column: _column(table, column, kind) for column, kind in SCHEMAS[name].items() if column in table}
    )
    if "started_at" in frame:
        backwards = frame.finished_at < frame.started_at - CLOCK_SLACK_S
        table.refuse(backwards, "finished_at is before started_at. Correct it or leave it empty.")
    return frame.dropna(how="all")


def _column(table: Table, name: str, kind: Kind) -> pd.Series:
    cells = table[name]
    if kind == "text":
        return values.texts(table, name)
    if isinstance(kind, tuple):
        column = cells.str.lower().where(lambda words: words.isin(kind))
        expected = f"one of {', '.join(kind)}"
    elif kind == "time":
        column = values.times_s(table, name)
        expected = "epoch seconds or a date such as 2027-01-31 14:05:00"
    elif kind == "count":
        column = values.counts(table, name, least=1)
        expected = "a whole number from 1"
    else:
        column = values.numbers(table, name).where(lambda number: number >= 0)
        expected = "a number, 0 or more"
    table.refuse(values.unreadable(cells, column), f"{name} should be {expected}, or empty if unknown.")
    return column
