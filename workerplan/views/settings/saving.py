"""Settings as files. They have the names of files that users keep, so only an earlier save is ever replaced."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from workerplan import files
from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.views.settings.collecting import changes_from_today
from workerplan.views.settings.setting import Setting

RECORD = ".workerplan-settings"
"""Lists the hash and the path of each file of the last save."""
MAX_BYTES = 2**24


def write_settings(
    found: Sequence[Setting], folder: PathLike, *, inputs: Iterable[PathLike | None] = ()
) -> list[Path]:
    """Save each setting under `folder`, with the difference from today as `changes.diff`. Returns the paths.

    Files of an earlier save are replaced or removed. If any other file is in the way, or one was edited since,
    nothing is written.
    """
    folder = Path(folder)
    inputs = list(inputs)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: is not a folder. Name a folder for the settings.")
    texts = {setting.file: setting.text + "\n" for setting in found}
    if changes := changes_from_today(found):
        texts["changes.diff"] = changes + "\n"
    earlier = _unedited(folder)
    for name, text in texts.items():
        path = folder / name
        files.check_output(path, inputs)
        if path.exists() and name not in earlier and _hash_of_file(path) != _hash(text.encode()):
            raise InputError(f"{path}: holds your own text, which would be lost. Name an empty folder.")
    paths = [files.write_text(folder / name, text, inputs=inputs) for name, text in texts.items()]
    for name in earlier - set(texts):
        (folder / name).unlink()
    record = "".join(f"{_hash(text.encode())}  {name}\n" for name, text in texts.items())
    files.write_text(folder / RECORD, record, inputs=inputs)
    return paths


def _unedited(folder: Path) -> set[str]:
    """The files of the last save that are still as they were written."""
    if not (folder / RECORD).exists():
        return set()
    names = set()
    for line in files.read_text(folder / RECORD, MAX_BYTES).splitlines():
        saved_hash, _, name = line.partition("  ")
        path = folder / name
        if path.resolve().is_relative_to(folder.resolve()) and _hash_of_file(path) == saved_hash:
            names.add(name)
    return names


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _hash_of_file(path: Path) -> str | None:
    try:
        if path.is_file() and path.stat().st_size <= MAX_BYTES:
            return _hash(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    return None
