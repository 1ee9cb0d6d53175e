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
from workerplan.runs import stream
from workerplan.runs.table import Table, join, key

MAX_OBJECT_CHARS = 2**28  # a single object cannot be read in pieces
Record = dict[str, Any]

ARRAY = re.compile(r"\s*\[\s*(?:\{|\]\s*$|null\b)")
OPEN_OBJECT = re.compile(r'\s*\{\s*"')
RECORD_LINE = re.compile(
    r'(?m)^(?:[\w.-]{1,80} +\| )?[ \t]*\{".*\}[ \t,]*$'
)  # perhaps after Compose's prefix
BETWEEN_ITEMS = re.compile(r"[\s,]*")


def is_json(head: str) -> bool:
    first_lines = "\n".join(head.split("\n", 50)[:50])
    return bool(ARRAY.match(head) or OPEN_OBJECT.match(head) or RECORD_LINE.search(first_lines))


def batches(path: Path) -> Iterator[list[Any]]:
    """The file's records, some at a time. A line that is not JSON comes as None."""
    head = next(stream.pieces(path, "replace"), "")
    if ARRAY.match(head):
        return _array(path)
    return _lines(path) if RECORD_LINE.search(head) and not _is_one_object(head) else _object(path)


def _is_one_object(head: str) -> bool:
    first, _, rest = head.strip().partition("\n")
    return first.startswith("{") and (not rest or first.rstrip().endswith(("{", "[", ",")))


def read_json(path: Path, wanted: Iterable[str]) -> Table:
    wanted, count, damaged = set(wanted), 0, 0

    def parts() -> Iterator[dict[str, pa.Array]]:
        nonlocal count, damaged
        for batch in batches(path):
            records = [record for record in batch if type(record) is dict]
            damaged += len(batch) - len(records)
            count += len(records)
            if found := _fields(records, wanted):
                yield {key(name): _cells(values) for name, values in found.items()}

    cells = join(path, parts())
    cells.index = pd.Index(np.arange(1, len(cells) + 1))
    return Table(path, cells, place="record", passed_over=damaged + count - len(cells))


def field_names(records: list[Any]) -> set[str]:
    return set().union(*(record for record in records if type(record) is dict))


def _fields(records: list[Record], wanted: set[str]) -> dict[str, list[Any]]:
    found = {}
    spelled = {key(name): name for name in sorted(field_names(records))}
    for name in wanted:
        if field := spelled.get(key(name)):
            values = [record.get(field) for record in records]
            found[name] = list(map(_size, values)) if name.startswith("#") else values
    for outer in {name.partition(".")[0] for name in wanted - found.keys() if "." in name}:
        if field := spelled.get(key(outer)):
            inner = [value if type(value := record.get(field)) is dict else {} for record in records]
            names = {name.partition(".")[2] for name in wanted if name.startswith(f"{outer}.")}
            found |= {f"{outer}.{name}": values for name, values in _fields(inner, names).items()}
    return found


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
    decode, text, count, inside = json.JSONDecoder().raw_decode, "", 0, False
    for piece in stream.pieces(path):
        text, at, batch = text + piece, 0, []
        while (at := BETWEEN_ITEMS.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            if text[at] == ("]" if inside else "["):
                inside, at = not inside, at + 1
                continue
            try:
                record, at = decode(text, at)
            except (ValueError, RecursionError):
                break  # the record goes on in the next piece
            batch.append(record)
        text, count = text[at:], count + len(batch)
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
        if len(data) > MAX_OBJECT_CHARS:
            raise stream.too_large(path, f"{MAX_OBJECT_CHARS // 2**20} MiB for one JSON object")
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
