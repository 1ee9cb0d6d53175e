"""What every format shares: its description, and the account of what was read and skipped."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from workerplan.runs import values
from workerplan.runs.source import Source
from workerplan.runs.table import Table


@dataclass
class Import:
    """One import under way. What it says never quotes the content of a file."""

    sources: Sequence[Source]
    columns: Mapping[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _skipped: Counter[tuple[str, str]] = field(default_factory=Counter)
    _first: dict[tuple[str, str], str] = field(default_factory=dict)

    def skip(self, count: int, unit: str, why: str) -> None:
        if count:
            self._skipped[unit, why] += int(count)

    def skip_rows(self, table: Table, rows: pd.Series, why: str) -> None:
        if rows.any():
            self.skip(rows.sum(), table.place, why)
            self._first.setdefault((table.place, why), f"{table.path.name}, {table.place} {rows.idxmax()}")

    def table(self, source: Source, wanted: Sequence[str]) -> Table:
        table = source.table(wanted)
        self.skip(table.passed_over, "entry", "not a JSON record of this format")
        return table

    def readable(self, table: Table, read: Mapping[str, pd.Series]) -> pd.Series:
        """The rows in which these columns could be read. The others are counted as skipped."""
        good = pd.Series(True, index=table.cells.index)
        for name, column in read.items():
            faulty = good & values.unreadable(table[name], column)
            self.skip_rows(table, faulty, f"'{name}' cannot be read")
            good &= ~faulty
        return good

    def skipped(self) -> list[str]:
        return [
            f"Skipped {counted(count, unit)}: {why}"
            + (f" (first at {first})." if (first := self._first.get((unit, why))) else ".")
            for (unit, why), count in self._skipped.items()
        ]


@dataclass(frozen=True)
class Format:
    origin: str
    recognises: Callable[[Source], bool]
    read: Callable[[Import], pd.DataFrame]
    cannot_tell: tuple[str, ...] = ()
    runtime: str | None = None
    is_log: bool = False
    gives: str = "attempts"  # the table of the run that `read` returns


def counted(count: int, noun: str) -> str:
    plural = noun[:-1] + "ies" if noun.endswith("y") else noun + "s"
    return f"{count:,} {noun if count == 1 else plural}"
