"""Delimited text as people and spreadsheets save it.

The caller says which columns it wants. The header is the early line that names most of them, under
whichever separator makes it so; that one rule passes over titles, comments and Excel's `sep=` line.
Other columns, which may hold job arguments, are never kept.
"""

import csv
import io
import re
from array import array
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from workerplan.errors import InputError
from workerplan.runs.reading import stream

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 50
FIRST_CELL = "first cell"  # kept only long enough to spot a footer
BATCH_ROWS = 20_000
FOOTER = re.compile(r"(?i)(?:grand )?(?:totals?|sum):?|\(\d+ rows?\)")  # from a spreadsheet, or from psql


def key(name: str) -> str:
    """A column's name without case or punctuation, so that `Started At` is `started_at`."""
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Cells as trimmed text, NaN where empty. Columns go by `key`; the index is the place in the file."""

    path: Path
    cells: pd.DataFrame
    place: str = "line"
    decimal_comma: bool = False  # semicolons separate the cells, and some hold numbers such as 1,5
    passed_over: int = 0  # entries of the file that are not rows
    semicolons: bool = False  # they separate the cells, as where a point may separate thousands

    def __contains__(self, name: str) -> bool:
        return key(name) in self.cells

    def __getitem__(self, name: str) -> pd.Series:
        """A column, all empty if the file lacks it."""
        if name in self:
            return self.cells[key(name)]
        return pd.Series(pd.array(pa.nulls(len(self.cells), pa.large_string()), TEXT), self.cells.index)

    def refuse(self, rows: pd.Series, problem: str) -> None:
        """Raise for the first of the marked rows, if there is one."""
        if rows.any():
            raise InputError(f"{self.path}, {self.place} {rows.idxmax()}: {problem}")


class Header(NamedTuple):
    """The line that names a table's columns."""

    position: int
    """From 0."""
    separator: str
    names: list[str]
    """As the file spells them."""


def join(path: Path, parts: Iterable[dict[str, pa.Array]]) -> pd.DataFrame:
    """Batches of columns as one frame. Python's own strings then exist for only a batch at a time."""
    tables = []
    rows = 0
    for part in parts:
        tables.append(pa.table({name: _trimmed(cells) for name, cells in part.items()}))
        rows += len(tables[-1])
        if rows > stream.MAX_ROWS:
            raise stream.too_large(path, f"{stream.MAX_ROWS:,} rows")
    if not tables:
        return pd.DataFrame()
    whole = pa.concat_tables(tables, promote_options="default")
    return pd.DataFrame({name: pd.array(whole[name], dtype=TEXT) for name in whole.column_names}, copy=False)


def _trimmed(cells: pa.Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells.cast(pa.large_string()))
    return pc.if_else(pc.equal(cells, ""), None, cells)


def transposed(names: Iterable[str], rows: Sequence[Sequence[str]]) -> dict[str, pa.Array]:
    """Rows of text as one array for each name."""
    return {name: pa.array([row[i] for row in rows], pa.large_string()) for i, name in enumerate(names)}


def find_header(lines: Iterable[str], keys: Collection[str]) -> Header | None:
    """The first of the early lines that names most of `keys`. Of its separators, the one that gives most cells."""
    best = None
    best_score = (0, 0, 0)
    for position, line in enumerate(islice(lines, HEADER_WITHIN_LINES)):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            named = len({key(cell) for cell in cells}.intersection(keys))
            score = (named, -position, len(cells))
            if named and score > best_score:
                best = Header(position, separator, [cell.strip() for cell in cells])
                best_score = score
    return best


def read_csv(path: Path, wanted: Iterable[str], *, cut_short: bool = False) -> Table:
    """The wanted columns that the file has. With `cut_short`, an unterminated last line is left out."""
    return _read(path, {key(name) for name in wanted} - {""}, cut_short, numbered=False)[1]


def read_all_columns(path: Path, keys: Collection[str]) -> tuple[list[str], Table]:
    """The header that has one of `keys`, and every column under it. They go by number, from "0"."""
    return _read(path, keys, cut_short=False, numbered=True)


def _read(path: Path, keys: Collection[str], cut_short: bool, numbered: bool) -> tuple[list[str], Table]:
    blocks = stream.blocks(path, errors="replace" if cut_short else "strict")
    lines = chain.from_iterable(io.StringIO(b) for b in blocks if b.endswith("\n") or not cut_short)
    head = list(islice(lines, HEADER_WITHIN_LINES))
    header = find_header(head, keys)
    if header is None:
        return [], Table(path, pd.DataFrame())
    columns = [key(name) for name in header.names]
    names = [name for name in columns if name in keys]
    if numbered:
        columns = names = [str(number) for number in range(len(columns))]
    body = header.position + 1
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{path}, line {body}: two columns are named '{twice[0]}'. Rename one.")
    pick = itemgetter(*map(columns.index, names), 0)
    rows = _rows(path, chain(head[body:], lines), header.separator, len(columns), body, cut_short)
    line_numbers = array("q")

    def parts() -> Iterator[dict[str, pa.Array]]:
        yield transposed([*names, FIRST_CELL], [])
        while batch := [(line, pick(row)) for line, row in islice(rows, BATCH_ROWS)]:
            line_numbers.extend(line for line, _ in batch)
            yield transposed([*names, FIRST_CELL], [row for _, row in batch])

    cells = join(path, parts()).set_axis(np.array(line_numbers)).dropna(how="all")
    if len(cells) and _is_footer(cells.pop(FIRST_CELL)):
        cells = cells.iloc[:-1]
    cells = cells[names]
    if not numbered:
        cells = cells[~_is_header(cells)]
    cells = cells.dropna(how="all")
    has_commas = (cells[name].str.fullmatch("[0-9.]+,[0-9]+").any() for name in names)
    semicolons = header.separator == ";"
    return header.names, Table(
        path, cells, decimal_comma=semicolons and any(has_commas), semicolons=semicolons
    )


def _is_footer(first_cells: pd.Series) -> bool:
    label = str(first_cells.iloc[-1])
    return bool(FOOTER.fullmatch(label)) and (first_cells == label).sum() == 1


def _is_header(cells: pd.DataFrame) -> pd.Series:
    """Rows that repeat the header, as where two exports were joined."""
    suspects = cells
    for name in cells:
        suspects = suspects[suspects[name].str.replace(r"[^A-Za-z0-9]+", "", regex=True).str.lower() == name]
    return pd.Series(cells.index.isin(suspects.index), index=cells.index)


def _rows(
    path: Path, lines: Iterable[str], separator: str, width: int, line: int, cut_short: bool
) -> Iterator[tuple[int, list[str]]]:
    csv.field_size_limit(stream.MAX_LINE_CHARS)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    above = line
    try:
        for row in reader:
            line = above + reader.line_num
            if len(row) != width:
                if not row or (row[0].startswith(("#", "```")) and len(row) < width):
                    continue
                if "".join(row[width:]).strip():
                    raise InputError(
                        f"{path}, line {line}: {len(row)} cells under a header of {width}. "
                        f"Put quotes around any cell that holds {separator!r}."
                    )
                row += [""] * (width - len(row))
            yield line, row
    except csv.Error:
        if not cut_short or next(iter(lines), None) is not None:
            raise InputError(
                f"{path}, line {line + 1}: a quoted cell does not end at a separator. "
                "Close the quote, and double any quote inside it."
            ) from None
