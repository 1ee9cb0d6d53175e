"""Reading a user's text, and writing outputs whole or not at all."""

import os
from pathlib import Path

from workerplan.errors import InputError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, max_bytes: int) -> str:
    """The text of a UTF-8 file no larger than `max_bytes`."""
    try:
        if Path(path).stat().st_size > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes // 2**20} MiB.")
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def write_text(path: PathLike, text: str) -> Path:
    """Write beside `path`, then rename, so that a reader never sees half a file."""
    target = Path(path)
    partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(text, encoding="utf-8")
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}.") from None
    return target
