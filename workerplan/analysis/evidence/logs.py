"""Importing logs from a notebook, where the same cell is run again and again.

An import leaves a note in each of its run folders of what it read. So that no job is counted twice, a later import
takes the place of those runs if it reads every one of their files again: as it was, grown, or corrected.

A file counts as corrected if it has the same path, and the two versions share most of the time of either: their middle
halves overlap, or one version spans the other's middle half. A log that was rotated has the same path too, but shares
at most the moments around the rotation.
"""

import hashlib
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, Unpack

import pandas as pd
from pydantic import BaseModel, model_validator

from workerplan import words
from workerplan.errors import InputError
from workerplan.experiments.measuring import new_folder
from workerplan.files import PathLike, relative_path, write_text
from workerplan.runs import Run, import_runs
from workerplan.runs.columns import SCHEMAS
from workerplan.runs.formats.series.server import is_url
from workerplan.runs.importing import ImportOptions

SOURCES_FILE = "sources.json"
WRITTEN = (SOURCES_FILE, "run.toml", *(f"{table}.csv" for table in SCHEMAS))
"""All that an import puts in a folder. Nothing else there is ever removed."""
REPLACED = ".replaced"
"""The import of a file that has since been corrected cannot be made again, so it is moved here. No fit looks here."""
CHUNK_BYTES = 2**20


class _Source(BaseModel):
    size: int
    digest: str
    path: str | None = None
    """From the folder of runs. A server has none."""

    @classmethod
    def of(cls, source: PathLike, output: PathLike) -> Self:
        if is_url(source):
            return cls(size=0, digest=_digest(source, 0))
        size = Path(source).stat().st_size
        return cls(size=size, digest=_digest(source, size), path=relative_path(source, output))


class _Note(BaseModel):
    """What one import read."""

    sources: list[_Source]
    period: tuple[float, float] | None = None
    """The quartiles of the times at which jobs start and finish, if the files have times."""
    span: tuple[float, float] | None = None
    """From the first finish to the last start, so that no long job stretches it."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_digests(cls, data: Any) -> Any:
        if isinstance(data, list):
            return {"sources": [{"size": size, "digest": digest} for size, digest in data]}
        return data

    def corrects(self, earlier: "_Note", source: _Source) -> bool:
        """Whether this import read another version of a file that the earlier one read."""
        if source.path is None or source.path not in [each.path for each in self.sources]:
            return False
        if self.period is None or earlier.period is None:
            return self.period == earlier.period
        middles_overlap = self.period[0] <= earlier.period[1] and earlier.period[0] <= self.period[1]
        return middles_overlap or self._spans(earlier.period) or earlier._spans(self.period)

    def _spans(self, period: tuple[float, float]) -> bool:
        return self.span is not None and self.span[0] <= period[0] and period[1] <= self.span[1]


def import_once(sources: Sequence[PathLike], output: PathLike, **options: Unpack[ImportOptions]) -> list[Run]:
    """Import files or servers as one run for each format, and save the runs under `output`.

    The notes of each run that is returned also say what became of the earlier imports there.
    """
    runs = import_runs(sources, **options)
    note = _Note(sources=[_Source.of(source, output) for source in sources], **_periods(runs))
    remarks = _make_way(note, sources, Path(output))
    saved = []
    for run in runs:
        folder = run.save(new_folder(output, "imported"))
        write_text(folder / SOURCES_FILE, note.model_dump_json())
        info = run.info.model_copy(update={"notes": [*run.info.notes, *remarks]})
        saved.append(replace(run, path=folder, info=info))
    return saved


def _periods(runs: list[Run]) -> dict[str, tuple[float, float]]:
    tables = [table for run in runs for table in (run.attempts, run.counts) if table is not None]
    starts, finishes = (
        pd.concat([table[end] for table in tables]).dropna() for end in ("started_at", "finished_at")
    )
    times = pd.concat([starts, finishes])
    periods = {}
    if len(times):
        periods["period"] = times.quantile(0.25), times.quantile(0.75)
    if len(starts) and len(finishes):
        periods["span"] = finishes.min(), starts.max()
    return periods


def _make_way(note: _Note, sources: Sequence[PathLike], output: Path) -> list[str]:
    """Clear away the earlier imports that this one replaces. Returns what to tell the user."""
    repeated, corrected, kept = [], [], []
    for file in sorted(output.glob(f"imported*/{SOURCES_FILE}")):
        try:
            earlier = _Note.model_validate_json(file.read_bytes())
        except (ValueError, TypeError):
            continue
        changed = [each for each in earlier.sources if not _begins_one_of(sources, each)]
        corrections = [note.corrects(earlier, each) for each in changed]
        if not changed:
            repeated.append(file.parent)
        elif all(corrections):
            corrected.append(file.parent)
        elif any(corrections):
            raise InputError(
                f"{file.parent}: holds an earlier version of one of these files, and other files too. "
                "Import them all together again, or remove that folder."
            )
        else:
            kept.append(file.parent.name)
    for folder in repeated + corrected:
        _refuse_to_lose(folder, sources)
    remarks = []
    for folder in repeated:
        _clear(folder)
    for folder in corrected:
        backup = new_folder(output / REPLACED, folder.name)
        _clear(folder, backup)
        remarks.append(f"This replaces an import of an earlier version, which is now in {backup}.")
    if kept:
        remarks.append(
            f"{output} also holds {words.listed(kept)}. "
            "A fit to that folder uses every run in it, so remove any that is out of date."
        )
    return remarks


def _written_in(folder: Path) -> list[Path]:
    return [folder / name for name in WRITTEN if (folder / name).exists()]


def _refuse_to_lose(folder: Path, sources: Sequence[PathLike]) -> None:
    for file in _written_in(folder):
        is_input = any(file.samefile(source) for source in sources if not is_url(source))
        if is_input or not file.stat().st_mode & stat.S_IWUSR:
            raise InputError(
                f"{file}: is an input or is read-only, and importing these logs again would replace it. "
                "Move its folder, or name another output."
            )


def _clear(folder: Path, backup: Path | None = None) -> None:
    for file in _written_in(folder):
        if backup:
            backup.mkdir(parents=True, exist_ok=True)
            file.rename(backup / file.name)
        else:
            file.unlink()
    with suppress(OSError):  # it holds something of the user's
        folder.rmdir()


def _begins_one_of(sources: Sequence[PathLike], earlier: _Source) -> bool:
    return any(_digest(source, earlier.size) == earlier.digest for source in sources)


def _digest(source: PathLike, size: int) -> str:
    """Of a file's first bytes, or of a server's address."""
    if is_url(source):
        return hashlib.sha256(str(source).encode()).hexdigest()
    digest = hashlib.sha256()
    with Path(source).open("rb") as file:
        for start in range(0, size, CHUNK_BYTES):
            digest.update(file.read(min(CHUNK_BYTES, size - start)))
    return digest.hexdigest()
