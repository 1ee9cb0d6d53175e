"""A user's traces, metrics, logs or exports as a run.

Each format reads its own files into tables. What follows is the same for all: rows that cannot be right are
dropped, a job's attempts are put in order, and the run's notes say what was read, what was skipped, and what
the source cannot tell. Only ids, names, hosts, times and outcomes are ever taken from a file.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.runs import cleaning, summary
from workerplan.runs.columns import SCHEMAS
from workerplan.runs.formats import job_table
from workerplan.runs.formats.base import Format, Import, Options, counted
from workerplan.runs.info import ImportRecord, RunInfo
from workerplan.runs.reading.source import Source
from workerplan.runs.recognising import group_by_format
from workerplan.runs.run import Run, conform, require_vacant
from workerplan.version import __version__

Files = PathLike | Iterable[PathLike]


def import_run(
    files: Files,
    *,
    output: PathLike | None = None,
    fleet: tuple[int, int] | None = None,
    columns: Mapping[str, str] | None = None,
    unit: str | None = None,
    tenant: str | None = None,
    sampled: float | None = None,
) -> Run:
    """Read files of one format as one run, and save it if `output` names a new folder.

    `fleet` is (instances, concurrency). `columns` maps a run's column to a table's own name for it, as in
    `{"started_at": "begin", "duration_ms": "took"}`. `unit` says what bare numbers mean, `tenant` names the
    attribute or column that holds a job's tenant, and `sampled` is the share of all jobs that the files hold.
    """
    if output is not None:
        require_vacant(output)
    options = Options(columns or {}, unit, tenant, sampled)
    info = _stated(fleet)
    groups = _groups(files, options)
    if len(groups) > 1:
        each = " and ".join(f"{sources[0].path} is a {kind.origin}" for kind, sources in groups.items())
        raise InputError(f"{each}. Import them as separate runs, so that no job is counted twice.")
    [(kind, sources)] = groups.items()
    run = _read(kind, Import(sources, options), info)
    if output is None:
        return run
    return replace(run, path=run.save(output))


def import_runs(
    files: Files,
    *,
    fleet: tuple[int, int] | None = None,
    columns: Mapping[str, str] | None = None,
    unit: str | None = None,
    tenant: str | None = None,
    sampled: float | None = None,
) -> list[Run]:
    """Read files of any formats, as one run for each format. The options are those of `import_run`."""
    options = Options(columns or {}, unit, tenant, sampled)
    info = _stated(fleet)
    return [_read(kind, Import(sources, options), info) for kind, sources in _groups(files, options).items()]


def _stated(fleet: tuple[int, int] | None) -> RunInfo:
    size = dict(zip(("instances", "concurrency"), fleet or (), strict=False))
    return RunInfo.checked(size, where="fleet")


def _groups(files: Files, options: Options) -> dict[Format, list[Source]]:
    if isinstance(files, str | os.PathLike):
        files = [files]
    sources = list({os.path.realpath(path): Source(Path(path)) for path in files}.values())
    if not sources:
        raise InputError("Name at least one file to import.")
    job_table.check_mapping(options.columns)
    if options.columns:
        return {job_table.FORMAT: sources}
    return group_by_format(sources)


def _read(kind: Format, task: Import, info: RunInfo) -> Run:
    tables = {name: conform(rows, SCHEMAS[name]) for name, rows in kind.read(task).items()}
    if "attempts" in tables:
        tables["attempts"] = cleaning.in_order(task, cleaning.plausible(task, tables["attempts"]))
        if tables["attempts"].finished_at.isna().all():
            why = " ".join(map(summary.describe_skipped, task.skipped))
            raise InputError(
                f"{task.sources[0].path}: read as a {kind.origin}, it has no finished job. {why}".strip()
            )
    run = Run(info, **tables)
    return replace(run, info=_described(run, kind, task))


def _described(run: Run, kind: Format, task: Import) -> RunInfo:
    files = [_printable(source.path.name) for source in task.sources]
    read = files[0]
    if len(files) > 1:
        read += f" and {counted(len(files) - 1, 'more file')}"
    notes = [
        f"Read {read} as a {kind.origin}.",
        *summary.describe(run),
        *map(summary.describe_skipped, task.skipped),
        *task.notes,
        *kind.cannot_tell,
    ]
    record = ImportRecord(
        files=files, columns=task.columns, ignored_columns=task.ignored_columns, skipped=task.skipped
    )
    known: dict[str, object] = {
        "origin": kind.origin,
        "runtime": task.runtime or kind.runtime,
        "version": __version__,
        "notes": [_printable(note) for note in dict.fromkeys(notes)],
        "imported": record,
        "sampled": task.sampled,
    }
    if task.clock_s:
        known["clock_s"] = task.clock_s
    return run.info.model_copy(update=known)


def _printable(text: str) -> str:
    """A file's name can hold bytes that no encoding has."""
    return text.encode(errors="replace").decode()
