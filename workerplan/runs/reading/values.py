"""Cells of text as numbers, durations and times.

A spelling is decided for a whole column, so that one clear cell (`0,25`, `31/01/2027`) settles its unclear
neighbours. A column that stays ambiguous is refused. A cell that cannot be read becomes NaN; `unreadable`
finds those, and the caller skips or refuses them. Messages quote a cell only when it is plainly a number or
a date, since a shifted row could put job arguments in any column.
"""

import re
import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

from workerplan.runs.columns import NEEDS_ESCAPE
from workerplan.runs.reading.table import Table, key

UNKNOWN = ("na", "n/a", "#n/a", "nan", "nat", "null", "none", "nil", "-", "–", "\\n")
PLAIN = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
POINT_GROUPED = r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{2})*(?:,[0-9]{3})+(?:\.[0-9]*)?"
COMMA_DECIMAL = r"[-+]?(?:[1-9][0-9]{0,2}(?:\.[0-9]{3})+|[0-9]+)(?:,[0-9]+)?(?:[eE][-+]?[0-9]{1,3})?"
NUMERIC_DATE = r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4}|[0-9]{2})\b,?"
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "sec": 1.0, "min": 60.0, "h": 3600.0}
LATEST_EPOCH_S = 1e11  # the year 5138; as milliseconds, 1973
EARLIEST_EPOCH_S = 3e8  # 1979. Smaller numbers are offsets from the start of a log
LONGEST_RECORD_S = 1e9  # about 30 years
SURELY_SECONDS = 100  # as milliseconds, a log of smaller offsets would be over in a blink
MAX_DATE_SPELLINGS = 8
REGULAR = 0.9  # the share of steps that must be alike in a series, which may have holes
UNIT_IN_NAME = re.compile(r"[\W_](ns|us|ms|s|sec|min)\W*$|[a-z](Ns|Us|Ms)$")


def unreadable(cells: pd.Series, values: pd.Series) -> pd.Series:
    """Where a cell says something, other than "unknown", that did not become a value."""
    return _known(cells[values.isna()]).notna().reindex(cells.index, fill_value=False)


def numbers(table: Table, name: str) -> pd.Series:
    """A column as numbers, with either decimal mark and any separator of thousands."""
    return _numbers(table, name, table[name])


def durations_s(table: Table, name: str, unit_s: float = 1.0) -> pd.Series:
    """Bare numbers are in `unit_s`; `250ms` and `0:01:30.5` say their own unit."""
    cells = table[name]
    values = numbers(table, name) * unit_s
    rest = cells[values.isna()].dropna().str.lower()
    for unit, seconds in SECONDS_IN.items():
        marked = rest[rest.str.fullmatch(rf"[0-9.,]+ ?{unit}")]
        values = values.fillna(_numbers(table, name, marked.str.removesuffix(unit)) * seconds)
    clock = rest[rest.str.fullmatch(r"(?:[0-9]{1,4} days? )?[0-9]{1,4}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,9})?")]
    return values.fillna(pd.to_timedelta(clock.str.replace(",", "."), errors="coerce").dt.total_seconds())


def times_s(table: Table, name: str, unit: str | None = None) -> pd.Series:
    """Epoch seconds, from dates (UTC unless zoned) or from numbers.

    Numbers are in `unit`. Without one, their size says whether they are seconds, or anything down to nanoseconds.
    Among real dates, a placeholder such as 1970-01-01 is no time.
    """
    times = _times_s(table, name, unit)
    if times.count() and times.median() > EARLIEST_EPOCH_S:
        return times.where(times.between(EARLIEST_EPOCH_S, times.median() + LONGEST_RECORD_S))
    return times


def _times_s(table: Table, name: str, unit: str | None) -> pd.Series:
    cells = table[name]
    if (uniform := _uniform_iso(cells)) is not None:
        return uniform
    values = numbers(table, name)
    if values.notna().any():
        rounded = cells.str.fullmatch(r"1(?:[.,][0-9]{1,6})?[eE]\+?(?:09|9|12|15|18)")
        table.refuse(
            rounded & (2 * rounded.sum() > values.count()),
            f"a spreadsheet has rounded the times in '{name}' to a few digits. Use the original file.",
        )
        if unit is not None and values.min() < EARLIEST_EPOCH_S:
            values = values * SECONDS_IN[unit]
        else:
            values = _epoch_s(table, name, values)
        values = values.where(values.abs() < LATEST_EPOCH_S)
    dates = _known(cells[values.isna()]).dropna()
    if dates.empty:
        return values
    return values.fillna(_dates(table, name, dates))


def _epoch_s(table: Table, name: str, values: pd.Series) -> pd.Series:
    table.refuse(
        values.notna() & values.dropna().between(40_000, 55_000).all(),
        f"the times in '{name}' could be seconds or a spreadsheet's day numbers. "
        "Write them as dates (2027-01-31 14:05:00.250) or epoch seconds.",
    )
    for _ in ("ms", "us", "ns"):
        values = values.where(values.abs() < LATEST_EPOCH_S, values / 1000)
    return values


def unit_in_name(name: str) -> str | None:
    """The unit that a name such as `offset_ms`, `offsetMs` or `Time (s)` gives."""
    match = UNIT_IN_NAME.search(name) or UNIT_IN_NAME.search(name.lower())
    if match is None:
        return None
    return (match[1] or match[2]).lower()


def need_a_unit(times: pd.Series) -> bool:
    """Whether times that were read with no unit are whole-number offsets, which could be in any."""
    known = times.dropna()
    are_offsets = known.median() < EARLIEST_EPOCH_S and known.max() >= SURELY_SECONDS
    return bool(are_offsets and (known % 1 == 0).all())


def on_a_grid(times: pd.Series) -> bool:
    """Whether the times are evenly spaced, with as many rows at each, as a metric's samples are."""
    distinct, rows = np.unique(times.dropna(), return_counts=True)
    if len(distinct) < 3:
        return False
    gaps = np.diff(distinct)
    even = np.isclose(gaps, np.median(gaps), rtol=0.01)
    return bool(even.mean() >= REGULAR and (rows == np.median(rows)).mean() >= REGULAR)


def counts(table: Table, name: str, least: int = 0) -> pd.Series:
    """Whole numbers, in which `1,021` and `1.021` can only be a thousand and twenty-one."""
    cells = table[name]
    grouped = cells.str.fullmatch(r"[1-9][0-9]{0,2}(?:[.,][0-9]{3})+")
    if (grouped & ~cells.str.endswith("000")).any():  # 2.000 alone is a spreadsheet's way to show 2
        cells = cells.mask(grouped, cells.str.replace("[.,]", "", regex=True))
    values = _numbers(table, name, cells)
    return values.where(values.between(least, 10**15) & (values % 1 == 0))


def texts(table: Table, name: str) -> pd.Series:
    """Names and ids as they were before `escape_cell`, or before a data frame turned id 7 into 7.0."""
    cells = table[name]
    if key(name).endswith("id") and (cells.isna() | cells.str.fullmatch(r"[0-9]+\.0")).all():
        return cells.str.removesuffix(".0")
    escaped = cells.str.startswith(tuple(f"'{first}" for first in NEEDS_ESCAPE))
    return cells.mask(escaped, cells.str.slice(1)) if escaped.any() else cells


def _known(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.str.lower().isin(UNKNOWN))


def _floats(cells: pd.Series) -> pd.Series:
    plain = pa.array(cells.where(cells.str.fullmatch(PLAIN)))
    values = pd.Series(plain.cast(pa.float64()).to_numpy(zero_copy_only=False), index=cells.index)
    return values.where(values.abs() < 1e30)


def _numbers(table: Table, name: str, cells: pd.Series) -> pd.Series:
    if cells.isna().all():
        return pd.Series(np.nan, index=cells.index)
    values = _floats(cells)
    if table.semicolons and not table.decimal_comma:
        _refuse_grouping_points(table, name, cells)
    if not (table.decimal_comma or cells[values.isna()].str.fullmatch("[-+0-9.,eE '’\u00a0\u202f]+").any()):
        return values
    cells = cells.str.replace("[ '’\u00a0\u202f]([0-9]{3})", r"\1", regex=True).str.strip(" '")
    point = _floats(cells.mask(cells.str.fullmatch(POINT_GROUPED), cells.str.replace(",", "")))
    comma = _floats(
        cells.where(cells.str.fullmatch(COMMA_DECIMAL)).str.replace(".", "").str.replace(",", ".")
    )
    only_point = point.notna() & comma.isna()
    only_comma = comma.notna() & point.isna()
    if only_point.any() == only_comma.any():
        unclear = point.notna() & comma.notna() & (point != comma)
        if unclear.any() and table.decimal_comma and not only_point.any():
            return comma.fillna(point)
        if unclear.any():
            table.refuse(
                unclear,
                f"'{cells[unclear].iloc[0]}' in '{name}' could have a decimal mark or a thousands separator. "
                "Write numbers with a decimal point and no separator.",
            )
    return comma.fillna(point) if only_comma.any() else point.fillna(comma)


def _refuse_grouping_points(table: Table, name: str, cells: pd.Series) -> None:
    """29.465 is a whole number to a German spreadsheet. The signs are that no point in its column is anything else."""
    pointed = cells.str.contains(".", regex=False)
    grouped = cells.str.fullmatch(r"[1-9][0-9]{0,2}(?:\.[0-9]{3})+")
    looks_whole = cells.str.fullmatch("[1-9][0-9]{0,2}").any() or unit_in_name(name) in ("ms", "us", "ns")
    if grouped.any() and (grouped == pointed).all() and looks_whole:
        table.refuse(
            grouped,
            f"'{cells[grouped].iloc[0]}' in '{name}' could have a decimal mark or a thousands separator. "
            "Write numbers with no separator, and export with commas between the cells.",
        )


def _parse(cells: pd.Series, spelling: str) -> pd.Series:
    stamps = pd.to_datetime(cells, format=spelling, utc=True, errors="coerce", cache=False)
    return (stamps.dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")).dt.total_seconds()


def _uniform_iso(cells: pd.Series) -> pd.Series | None:
    """The usual case, which Arrow reads many times faster than pandas: ISO times, all with a zone or none."""
    text = pa.array(cells.str.replace(",", ".") if cells.head(100).str.contains(",").any() else cells)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            # A failing cast is slow, so one cell is tried first.
            text.drop_null()[:1].cast(pa.timestamp("ns", zone))
            stamps = text.cast(pa.timestamp("ns", zone)).cast(pa.timestamp("us", zone), safe=False)
            return pd.Series(stamps.cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6, index=cells.index)
    return None


def _dates(table: Table, name: str, cells: pd.Series) -> pd.Series:
    cells = cells[cells.str.len() < 64].str.replace(r"(:[0-9]{2}),([0-9])", r"\1.\2", regex=True)
    cells = _year_first(table, name, cells.str.replace(r" ?(UTC|GMT)$", "+00:00", regex=True))
    cells = cells[cells.str.contains("[0-9]{4}|[0-9]-[A-Za-z]{3}-[0-9]")]  # a time of day alone has no date
    values = _parse(cells, "ISO8601")
    untried = cells[values.isna()]
    for _ in range(MAX_DATE_SPELLINGS):
        if untried.empty:
            break
        if spelling := _spelling(untried.iloc[0]):
            values = values.fillna(_parse(untried, spelling))
        untried = untried.iloc[1:][values[untried.index[1:]].isna()]
    return values


def _spelling(date: str) -> str | None:
    """A `strptime` format for the date. pandas guesses better from a morning hour."""
    morning = re.sub(r"(?i)\b\d{1,2}(:\d\d[\d:.]* ?)[ap]m\b", r"10\1AM", date)
    with warnings.catch_warnings(action="ignore"):
        try:
            spelling = guess_datetime_format(morning)
        except (ValueError, ArithmeticError, re.error):
            return None
    fields = re.findall("%.", spelling or "")
    return spelling if {"%Y", "%d"} <= set(fields) and len(set(fields)) == len(fields) else None


def _year_first(table: Table, name: str, cells: pd.Series) -> pd.Series:
    """Rewrite 31/01/2027 or 1/31/27 as 2027-01-31. A day above 12 anywhere in the table gives the order."""
    numeric = cells.str.contains(NUMERIC_DATE.replace("([", "(?:["))
    if not numeric.any():
        return cells
    above_12 = "(?:1[3-9]|[23][0-9])"
    day_first, month_first = (
        any(table.cells[column].str.contains(pattern).any() for column in table.cells)
        for pattern in (
            rf"^(?:{above_12}[-/][0-9]{{1,2}}[-/]|[0-9]{{1,2}}\.[0-9]{{1,2}}\.)[0-9]{{2,4}}(?:[ ,T]|$)",
            rf"^[0-9]{{1,2}}[-/]{above_12}[-/][0-9]{{2,4}}(?:[ ,T]|$)",
        )
    )
    as_day, as_month = (cells.str.replace(NUMERIC_DATE, to, regex=True) for to in (r"\3-\2-\1", r"\3-\1-\2"))
    if day_first == month_first:
        unpadded = [dates.str.replace("-0", "-") for dates in (as_day, as_month)]
        if (unclear := unpadded[0] != unpadded[1]).any():
            date = re.findall(r"^[\d./-]+", cells[unclear].iloc[0])[0]
            table.refuse(
                unclear,
                f"'{date}' in '{name}' could be day first or month first. Write dates as 2027-01-31.",
            )
    ordered = as_day if day_first else as_month
    return ordered.mask(numeric, ordered.str.replace("^([0-9]{2}-)", r"20\1", regex=True))
