"""JSON records as a table: an array, one object a line, or an object of records keyed by id.

Only the wanted fields are kept, and only plain values: a nested object never becomes a cell. `ctx.jid` names
a field inside another, and `#stacktrace` the number of items in a field, without their content.
Arrays and lines are read a piece at a time.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pydantic_core import from_json

from workerplan.errors import InputError
from workerplan.runs.reading import stream
from workerplan.runs.reading.table import Table, join, key

MESSAGE_FIELDS = (
    "message",
    "msg",
    "log",
    "event",
    "MESSAGE",
    "@message",
    "textPayload",
    "line",
    "body",
    "text",
)
"""Where log libraries and collectors put the line that they wrap."""
Record = dict[str, Any]

ARRAY = re.compile(r"\s*\[\s*(?:\{|\]\s*$|null\b)")
OPEN_OBJECT = re.compile(r'\s*\{\s*"')
COMPOSE_PREFIX = r"(?:[\w.-]{1,80} +\| )?"
RECORD_LINE = re.compile(rf'(?m)^{COMPOSE_PREFIX}[ \t]*\{{".*\}}[ \t,]*$')
BETWEEN_ITEMS = re.compile(r"[\s,]*")


def is_json(head: str) -> bool:
    """Whether a file that begins with this text holds JSON records."""
    first_lines = "\n".join(head.split("\n", 50)[:50])
    return bool(ARRAY.match(head) or OPEN_OBJECT.match(head) or RECORD_LINE.search(first_lines))


def batches(path: Path) -> Iterator[list[Any]]:
    """The file's records, some at a time. A line that is not JSON comes as None."""
    head = next(stream.pieces(path, "replace"), "")
    if ARRAY.match(head):
        parsed = _array(path)
    elif RECORD_LINE.search(head) and not _is_one_object(head):
        parsed = _lines(path)
    else:
        parsed = _object(path)
    if '"{\\"' in head:
        return ([_unwrapped(record) for record in batch] for batch in parsed)
    return parsed


def _unwrapped(record: Any) -> Any:
    """A collector's record, with the fields of the JSON line that it wraps."""
    if type(record) is not dict:
        return record
    for name in MESSAGE_FIELDS:
        line = record.get(name)
        if isinstance(line, str) and line.startswith('{"'):
            with suppress(ValueError):
                return record | {name: None} | from_json(line)
    return record


def _is_one_object(head: str) -> bool:
    first, _, rest = head.strip().partition("\n")
    return first.startswith("{") and (not rest or first.rstrip().endswith(("{", "[", ",")))


def read_json(path: Path, wanted: Iterable[str]) -> Table:
    """The wanted fields of the file's records."""
    wanted = set(wanted)
    entries = 0

    def parts() -> Iterator[dict[str, pa.Array]]:
        nonlocal entries
        for batch in batches(path):
            entries += len(batch)
            records = [record for record in batch if type(record) is dict]
            if fields := _fields(records, wanted):
                yield {key(name): _cells(values) for name, values in fields.items()}

    cells = join(path, parts())
    cells.index = pd.Index(np.arange(1, len(cells) + 1))
    return Table(path, cells, place="record", passed_over=entries - len(cells))


def field_names(records: list[Any]) -> set[str]:
    """The names that any of the records has."""
    return set().union(*(record for record in records if type(record) is dict))


def _fields(records: list[Record], wanted: set[str]) -> dict[str, list[Any]]:
    fields = {}
    spelled = {key(name): name for name in sorted(field_names(records))}
    for name in wanted:
        if field := spelled.get(key(name)):
            fields[name] = [record.get(field) for record in records]
            if name.startswith("#"):
                fields[name] = list(map(_size, fields[name]))
    for outer in {name.partition(".")[0] for name in wanted - fields.keys() if "." in name}:
        if field := spelled.get(key(outer)):
            inner = [value if type(value := record.get(field)) is dict else {} for record in records]
            names = {name.partition(".")[2] for name in wanted if name.startswith(f"{outer}.")}
            fields |= {f"{outer}.{name}": values for name, values in _fields(inner, names).items()}
    return fields


def _size(value: Any) -> int:
    return len(value) if isinstance(value, list) else int(value is not None)


def _cells(values: list[Any]) -> pa.Array:
    if {dict, list}.isdisjoint(map(type, values)):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values).cast(pa.large_string())
    plain = (str(v).encode(errors="replace") if isinstance(v, str | int | float) else None for v in values)
    return pa.array(plain, pa.large_string())


def _not_json(path: Path, where: str) -> InputError:
    return InputError(f"{path}: the JSON is damaged or cut short {where}. Export it again.")


def _lines(path: Path) -> Iterator[list[Any]]:
    def parse(line: str) -> Any:
        try:
            return from_json(line[max(line.find("{"), 0) :].rstrip(" \t,"))
        except ValueError:
            return None

    for block in stream.blocks(path, "replace"):
        lines = list(filter(str.strip, block.split("\n")))
        try:
            yield from_json(f"[{','.join(lines)}]")
        except ValueError:
            yield [parse(line) for line in lines]


def _array(path: Path) -> Iterator[list[Any]]:
    """Also reads arrays that follow one another, as from a paged export."""
    decode = json.JSONDecoder().raw_decode
    text = ""
    count = 0
    inside = False
    for piece in stream.pieces(path):
        text += piece
        at = 0
        batch = []
        while (at := BETWEEN_ITEMS.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == ("]" if inside else "["):
                inside = not inside
                at += 1
                continue
            try:
                record, at = decode(text, at)
            except (ValueError, RecursionError):
                break  # the record goes on in the next piece
            batch.append(record)
        text = text[at:]
        count += len(batch)
        yield batch
        if len(text) > stream.MAX_LINE_CHARS:
            raise _not_json(
                path, f"after record {count:,}, or a record is over {stream.MAX_LINE_CHARS // 2**20} MiB"
            )
    if text or inside:
        raise _not_json(path, f"after record {count:,}")


def _object(path: Path) -> Iterator[list[Any]]:
    data = bytearray()
    for piece in stream.pieces(path):
        data += piece.encode()
        if len(data) > stream.MAX_DOCUMENT_CHARS:
            raise stream.too_large(path, f"{stream.MAX_DOCUMENT_CHARS // 2**20} MiB for one JSON object")
    try:
        whole = from_json(data)
    except ValueError as error:
        raise _not_json(
            path, "".join(re.findall(r"at line \d+ column \d+$", str(error))) or "in it"
        ) from None
    members = list(whole.values()) if isinstance(whole, dict) else []
    if members and all(isinstance(member, dict) for member in members):
        yield members
    else:
        # {"jobs": [...]} wraps its records; a lone record has an id or a name of its own.
        lists = [member for member in members if isinstance(member, list) and field_names(member)]
        yield list(chain(*lists)) if lists and not whole.keys() & {"id", "uuid", "name"} else [whole]
