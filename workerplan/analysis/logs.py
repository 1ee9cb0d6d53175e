"""Importing logs from a notebook, where the same cell is run again and again.

An import leaves a note in each of its run folders of what it read. Importing the same logs again, or logs that
have only grown, takes the place of those runs, so that no job is counted twice. Any other logs get new folders.
"""

import hashlib
import json
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from workerplan.errors import InputError
from workerplan.experiments.measuring import new_folder
from workerplan.files import PathLike, write_text
from workerplan.runs import Run, import_runs
from workerplan.runs.columns import SCHEMAS
from workerplan.runs.formats.series.server import is_url
from workerplan.runs.importing import ImportOptions

SOURCES_FILE = "sources.json"
WRITTEN = (SOURCES_FILE, "run.toml", *(f"{table}.csv" for table in SCHEMAS))
"""All that an import puts in a folder. Nothing else there is ever removed."""
CHUNK_BYTES = 2**20


def import_once(sources: Sequence[PathLike], output: PathLike, **options: Unpack[ImportOptions]) -> list[Run]:
    """Import files or servers as one run for each format, and save the runs under `output`."""
    runs = import_runs(sources, **options)
    notes = Path(output).glob(f"imported*/{SOURCES_FILE}")
    _remove([note.parent for note in notes if _covers(sources, note)], sources)
    sizes = [0 if is_url(source) else Path(source).stat().st_size for source in sources]
    read = [[size, _digest(source, size)] for source, size in zip(sources, sizes, strict=True)]
    saved = []
    for run in runs:
        folder = run.save(new_folder(output, "imported"))
        write_text(folder / SOURCES_FILE, json.dumps(read))
        saved.append(replace(run, path=folder))
    return saved


def _remove(folders: list[Path], sources: Sequence[PathLike]) -> None:
    files = [folder / name for folder in folders for name in WRITTEN if (folder / name).exists()]
    for file in files:
        is_input = any(file.samefile(source) for source in sources if not is_url(source))
        if is_input or not file.stat().st_mode & stat.S_IWUSR:
            raise InputError(
                f"{file}: is an input or is read-only, and importing these logs again would replace it. "
                "Move its folder, or name another output."
            )
    for file in files:
        file.unlink()
    for folder in folders:
        with suppress(OSError):  # it holds something of the user's
            folder.rmdir()


def _covers(sources: Sequence[PathLike], note: Path) -> bool:
    """Whether each file that an earlier import read is the beginning of one of these."""
    try:
        read = json.loads(note.read_bytes())
        return all(any(_digest(source, size) == digest for source in sources) for size, digest in read)
    except (ValueError, TypeError):
        return False


def _digest(source: PathLike, size: int) -> str:
    """Of a file's first bytes, or of a server's address."""
    if is_url(source):
        return hashlib.sha256(str(source).encode()).hexdigest()
    digest = hashlib.sha256()
    with Path(source).open("rb") as file:
        for start in range(0, size, CHUNK_BYTES):
            digest.update(file.read(min(CHUNK_BYTES, size - start)))
    return digest.hexdigest()
