"""Logs: lines that say a job started or ended, among others that say anything at all.

A format's pattern picks out the few fields needed, so the rest of each line is never kept. Whatever stands
before them is the line's `prefix`, which may give its time and its instance. A line that a collector wrapped
in JSON or CSV is unwrapped first, and gets its wrapper's time and instance as a prefix.

Starts and ends from all the files are then paired into attempts, which lets an attempt span a log rotation.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from workerplan.errors import InputError
from workerplan.runs.formats.base import Import
from workerplan.runs.reading import stream, values
from workerplan.runs.reading.records import MESSAGE_FIELDS
from workerplan.runs.reading.source import Source
from workerplan.runs.reading.table import BATCH_ROWS, TEXT, Table, join, key, transposed

ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?"
COLOUR = re.compile(r"(?:\x1b|\\u001b)\[[0-9;]*m")
NOT_A_JOB_LINE = "not about a job's start or end"
ECHO_S = 5.0  # a second failure this soon after the first, with no start between, is the same one

# How log collectors say which instance wrote a line: Compose, Heroku, kubectl --prefix, journald.
INSTANCE_IN_PREFIX = re.compile(
    r"^([\w.-]+) +\| |\bapp\[([\w.-]+)\]: |^\[pod/([\w.-]+)/|:\d\d\S* ([\w.-]+) [\w.-]+\[\d+\]: "
)
# The fields of a wrapper, best first.
MESSAGES = (
    *MESSAGE_FIELDS,
    "jsonPayload.message",
    "attributes.message",
    "content.message",
    "_source.message",
)
TIMES = (
    *("timestamp", "time", "ts", "asctime", "datetime", "date", "created", "__REALTIME_TIMESTAMP"),
    *("record.time.timestamp", "attributes.timestamp", "content.timestamp", "_source.timestamp"),
)
INSTANCES = (
    *("pod", "pod_name", "kubernetes.pod_name", "kubernetes.pod.name", "resource.labels.pod_name"),
    *("container_name", "dyno", "logStreamName", "logStream", "hostname", "host", "host.name"),
)


def mentions(source: Source, mark: re.Pattern[str]) -> bool:
    """Whether the file's head has this mark of a format, wrapped or not."""
    return mark.search(COLOUR.sub("", source.head)) is not None


def scan(task: Import, source: Source, pattern: re.Pattern[str]) -> Table:
    """A row for each line that matches, with a column for each of the pattern's groups, all of them named."""
    cells = pd.DataFrame()
    lines = 0
    if source.named(name.partition(".")[0] for name in MESSAGES):
        cells, lines = _matches(source, _unwrapped(source), pattern)
    if cells.empty:
        cells, lines = _matches(source, stream.blocks(source.path, "replace"), pattern)
    task.skip(lines - len(cells), "line", NOT_A_JOB_LINE)
    return Table(source.path, cells.set_axis(cells.index + 1), place="job line")


def _matches(source: Source, blocks: Iterable[str], pattern: re.Pattern[str]) -> tuple[pd.DataFrame, int]:
    """The groups of each match, and the number of lines searched."""
    lines = 0

    def parts() -> Iterator[dict[str, pa.Array]]:
        nonlocal lines
        for block in blocks:
            if "\x1b" in block or "\\u001b" in block:
                block = COLOUR.sub("", block)
            block = block.replace("\u00a0", " ")  # as a log that was copied from a web page has
            lines += block.count("\n") + (not block.endswith("\n"))
            yield transposed(map(key, pattern.groupindex), pattern.findall(block))

    return join(source.path, parts()), lines


def _unwrapped(source: Source) -> Iterator[str]:
    table = source.table([*MESSAGES, *TIMES, *INSTANCES])
    microseconds = pa.array((first_time(table, TIMES) * 1e6).round(), from_pandas=True).cast(pa.int64())
    stamps = pd.Series(pd.array(microseconds.cast(pa.timestamp("us")).cast(pa.large_string()), TEXT))
    stamps.index = table.cells.index
    instance = first_of(table, INSTANCES).str.replace(r"[^\w.-]+", "-", regex=True)
    message = first_of(table, MESSAGES)
    for first in range(0, len(message), BATCH_ROWS):
        rows = slice(first, first + BATCH_ROWS)
        prefix = (instance.iloc[rows] + " | ").fillna("") + (stamps.iloc[rows] + " ").fillna("")
        yield "\n".join((prefix + message.iloc[rows].fillna("")).tolist()) + "\n"


def first_of(table: Table, names: Iterable[str]) -> pd.Series:
    """For each row, the cell of the first of these columns that has one."""
    cells = table[""]
    for name in names:
        if name in table:
            cells = cells.fillna(table[name])
    return cells


def first_time(table: Table, names: Iterable[str]) -> pd.Series:
    """For each row, the time in the first of these columns that has one."""
    times = pd.Series(np.nan, index=table.cells.index)
    for name in names:
        if name in table and times.isna().any():
            times = times.fillna(values.times_s(table, name))
    return times


def line_times(table: Table, fix: str | None) -> pd.Series:
    """Each line's own `time`, or else the last one in its prefix.

    A log with no times is refused, with `fix` as the advice, unless that is None.
    """
    if table["time"].isna().any():
        stamps = pc.extract_regex(pa.array(table["prefix"]), rf"^.*(?P<time>{ISO_TIME})")
        in_prefix = pd.Series(pd.array(pc.struct_field(stamps, "time"), TEXT), index=table.cells.index)
        table = Table(table.path, pd.DataFrame({"time": table["time"].fillna(in_prefix)}), table.place)
        if fix and table["time"].isna().all():
            raise InputError(f"{table.path}: its job lines have no times, such as 2027-01-31 14:05:00. {fix}")
    return values.times_s(table, "time")


def instances(prefixes: pd.Series) -> pd.Series:
    """The instance that each line's prefix names, if it names one."""
    if prefixes.isna().all():
        return prefixes
    codes, distinct = pd.factorize(prefixes.str.replace(r"(:[0-9]{2})[:.,0-9]+", ":00", regex=True))
    matches = map(INSTANCE_IN_PREFIX.search, distinct + " ")
    names = pd.array([match and match[match.lastindex or 0] for match in matches], dtype=TEXT)
    return pd.Series(names.take(codes, allow_fill=True), index=prefixes.index)


def release_memory() -> None:
    """Arrow keeps the memory of text that is gone, where NumPy cannot use it."""
    pa.default_memory_pool().release_unused()


def usable_events(task: Import, table: Table, events: dict[str, pd.Series]) -> pd.DataFrame:
    """One file's events, without those that lack a kind, a time or an id."""
    frame = pd.DataFrame(events, copy=False)
    frame["elapsed_s"] = frame.elapsed_s.where(frame.elapsed_s >= 0)
    faulty = frame.kind.notna() & (frame.time.isna() | frame.job_id.isna())
    task.skip_rows(table, faulty, "no readable time, or no job id")
    good = frame.kind.notna() & ~faulty
    if good.all():
        return frame
    return frame[good]


def pair(task: Import, events: pd.DataFrame) -> pd.DataFrame:
    """Attempts, from events with `job_id`, `job`, `instance`, `time`, `kind` and `elapsed_s`.

    `kind` is `start` or an outcome. An end's own `elapsed_s` is trusted over the time of its start line.
    Other columns are kept, as the attempt's last event has them.
    """
    release_memory()
    keys = pd.DataFrame(
        {
            "job": pd.factorize(events.job_id)[0].astype(np.int32),
            "instance": pd.factorize(events.instance)[0].astype(np.int32),
            "time": events.time.to_numpy(),
            "starts": (events.kind == "start").to_numpy(),
        }
    )
    # The sort is stable, so lines of one millisecond keep their order.
    keys = keys.iloc[np.lexsort((keys.time, keys.instance, keys.job))].drop_duplicates()
    bare_failure = ((events.kind == "failed") & events.elapsed_s.isna()).to_numpy()[keys.index]
    echo = _follows(keys) & bare_failure & np.roll(bare_failure, 1) & (keys.time.diff() < ECHO_S).to_numpy()
    keys = keys[~echo]
    task.skip(len(events) - len(keys), "line", "a repeat of another")

    time = keys.time.to_numpy()
    starts = keys.starts.to_numpy()
    closes = _follows(keys) & ~starts & np.roll(starts, 1)
    started_at = time - events.elapsed_s.to_numpy()[keys.index]
    started_at = np.where(np.isnan(started_at) & closes, np.roll(time, 1), started_at)
    started_at = np.where(starts, time, started_at)

    last = ~np.roll(closes, -1)
    attempts = events.drop(columns=["time", "elapsed_s"]).iloc[keys.index[last]]
    return attempts.drop(columns="kind").assign(
        started_at=started_at[last],
        finished_at=np.where(starts, np.nan, time)[last],
        outcome=attempts.kind.astype(TEXT).replace("start", "unfinished").array,
    )


def _follows(keys: pd.DataFrame) -> np.ndarray:
    """Which events are of the same job, on the same instance, as the one before."""
    return ((keys.job.diff() == 0) & (keys.instance.diff() == 0)).to_numpy()
