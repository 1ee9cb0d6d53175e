"""A user's file, plain or gzipped, as text in pieces, so that memory does not grow with its size."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from workerplan.errors import InputError

MAX_BYTES = 2**31  # of one file, after unpacking
MAX_LINE_CHARS = 2**24  # of one line, or one JSON record
MAX_DOCUMENT_CHARS = 2**28  # of one JSON document, which cannot be read in pieces
MAX_LINES = 20_000_000
MAX_ROWS = 10_000_000
PIECE_CHARS = 2**20
GZIP = b"\x1f\x8b"


def too_large(path: Path, limit: str) -> InputError:
    """The error for a file that is past `limit`."""
    return InputError(f"{path}: over the limit of {limit}. Use a shorter period; an hour is often enough.")


def magic(path: Path) -> bytes:
    """The first bytes of a file that exists and is within the size limit."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: not a file. Name the files themselves.")
        if path.stat().st_size > MAX_BYTES:
            raise too_large(path, f"{MAX_BYTES // 2**20} MiB a file")
        with path.open("rb") as file:
            return file.read(4)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def require_size(path: Path) -> None:
    """Refuse a file that unpacks past the limits before any time goes into parsing it."""
    if magic(path).startswith(GZIP):
        for _ in pieces(path, "replace"):
            pass


def pieces(path: Path, errors: str = "strict") -> Iterator[str]:
    """The file's text, with every line ending as a line feed."""
    opener = gzip.open if magic(path).startswith(GZIP) else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors=errors) as file:
            size = 0
            lines = 0
            while piece := file.read(PIECE_CHARS):
                size += len(piece)
                lines += piece.count("\n")
                if lines > MAX_LINES:
                    raise too_large(path, f"{MAX_LINES:,} lines a file")
                if size > MAX_BYTES:
                    raise too_large(path, f"{MAX_BYTES // 2**20} MiB a file, unpacked")
                yield piece
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text. Save it with the UTF-8 encoding.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path}: the gzip data is damaged or cut short. Copy the file again.") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None


def blocks(path: Path, errors: str = "strict", longest_line: int = MAX_LINE_CHARS) -> Iterator[str]:
    """The same text, cut only between lines. Only the last block can lack a final line feed."""
    rest = ""
    for piece in pieces(path, errors):
        whole, newline, tail = piece.rpartition("\n")
        if newline:
            yield rest + whole + newline
            rest = ""
        rest += tail
        if len(rest) > longest_line:
            raise too_large(path, f"{longest_line // 2**20} MiB a line")
    if rest:
        yield rest
