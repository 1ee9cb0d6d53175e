"""Importing logs from a notebook, where the same cell is run again and again.

An import leaves a note in its run folder of what it read. Importing the same logs again, or logs that have only
grown, takes the place of that run, so that no job is counted twice. Any other logs get a new folder.
"""

import hashlib
import json
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from workerplan.experiments.measuring import new_folder
from workerplan.files import PathLike, write_text
from workerplan.runs import Run, import_run
from workerplan.scenario import Fleet

SOURCES_FILE = "sources.json"
CHUNK_BYTES = 2**20


def import_once(
    files: Sequence[PathLike], output: PathLike, fleet: Fleet | None, columns: Mapping[str, str] | None
) -> Run:
    """Import logs of one format as one run, and save it under `output`."""
    run = import_run(files, fleet=fleet, columns=columns)
    paths = [Path(file) for file in files]
    earlier = [note.parent for note in Path(output).glob(f"imported*/{SOURCES_FILE}") if _covers(paths, note)]
    folder = run.save(new_folder(output, "imported"))
    sources = [[path.stat().st_size, _digest(path, path.stat().st_size)] for path in paths]
    write_text(folder / SOURCES_FILE, json.dumps(sources))
    for stale in earlier:
        shutil.rmtree(stale)
    if earlier:
        folder = folder.rename(min(earlier))
    return replace(run, path=folder)


def _covers(paths: list[Path], note: Path) -> bool:
    """Whether each file that an earlier import read is the beginning of one of these."""
    try:
        sources = json.loads(note.read_bytes())
        return all(any(_digest(path, size) == digest for path in paths) for size, digest in sources)
    except (ValueError, TypeError):
        return False


def _digest(path: Path, size: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, size, CHUNK_BYTES):
            digest.update(file.read(min(CHUNK_BYTES, size - start)))
    return digest.hexdigest()
