"""A user's file before its format is known. The content decides what it is, never the name."""

import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from workerplan.errors import InputError
from workerplan.runs.reading import records, stream
from workerplan.runs.reading.table import Table, find_header, join, key, read_csv


@dataclass(frozen=True)
class Source:
    """One file."""

    path: Path

    @cached_property
    def is_parquet(self) -> bool:
        """Whether it begins as Parquet does."""
        return stream.magic(self.path) == b"PAR1"

    @cached_property
    def head(self) -> str:
        """The first mebibyte of text."""
        if self.is_parquet:
            return ""
        if stream.magic(self.path) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise InputError(f"{self.path}: a workbook or zip file. Save it as CSV, or unpack it.")
        stream.require_size(self.path)
        head = next(stream.pieces(self.path, "replace"), "")
        if "\0" in head[:4] and head[:4].strip("\0"):
            raise InputError(f"{self.path}: not UTF-8 text. Save it with the UTF-8 encoding.")
        return head

    @cached_property
    def is_json(self) -> bool:
        """Whether it holds JSON records."""
        return records.is_json(self.head)

    @cached_property
    def _field_names(self) -> list[str]:
        if self.is_parquet:
            return self._parquet().schema_arrow.names
        first = next(filter(None, records.batches(self.path)), [])
        return sorted(records.field_names(first))

    def columns(self, expected: Iterable[str]) -> list[str]:
        """Every column, as the file spells it. In CSV, the header is found by the names `expected` in it."""
        if self.is_parquet or self.is_json:
            return self._field_names
        header = find_header(io.StringIO(self.head), {key(name) for name in expected})
        if header is None:
            return []
        return header.names

    def named(self, names: Iterable[str]) -> set[str]:
        """Those of `names` that are columns here, if the file is a table of any kind."""
        names = set(names)
        present = {key(name) for name in self.columns(names)}
        return {name for name in names if key(name) in present}

    def has(self, *names: str) -> bool:
        """Whether all of `names` are columns here."""
        return self.named(names) == set(names)

    def table(self, wanted: Iterable[str]) -> Table:
        """The wanted columns that the file has, be it CSV, JSON or Parquet."""
        if self.is_parquet:
            cells = join(self.path, self._parquet_parts({key(name) for name in wanted}))
            return Table(self.path, cells.set_axis(cells.index + 1), place="row")
        if self.is_json:
            return records.read_json(self.path, wanted)
        return read_csv(self.path, wanted)

    def _parquet(self) -> pq.ParquetFile:
        try:
            file = pq.ParquetFile(self.path)
        except (pa.ArrowException, OSError, UnicodeError):
            raise self._damaged() from None
        if file.metadata.num_rows > stream.MAX_ROWS:
            raise stream.too_large(self.path, f"{stream.MAX_ROWS:,} rows")
        return file

    def _parquet_parts(self, keys: set[str]) -> Iterator[dict[str, pa.Array]]:
        file = self._parquet()
        try:
            fields = [field for field in file.schema_arrow if not pa.types.is_nested(field.type)]
            for batch in file.iter_batches(
                columns=[field.name for field in fields if key(field.name) in keys]
            ):
                yield {key(name): _as_text(batch[i]) for i, name in enumerate(batch.schema.names)}
        except (pa.ArrowException, OSError, UnicodeError):
            raise self._damaged() from None

    def _damaged(self) -> InputError:
        return InputError(f"{self.path}: the Parquet data is damaged or cut short. Export it again.")


def _as_text(column: pa.Array) -> pa.Array:
    column.validate(full=True)
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))  # stored as UTC, whatever its zone
    if pa.types.is_duration(column.type):
        return pc.binary_join_element_wise(column.cast(pa.int64()).cast(pa.string()), column.type.unit, "")
    if column.type == pa.uuid():
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    return column.cast(pa.large_string())
