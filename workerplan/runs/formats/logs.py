"""Logs: lines that say a job started or ended, among others that say anything at all.

A pattern picks out the few fields needed, so the rest of each line is never kept. Starts and ends from all
the files are then paired into attempts, which lets an attempt span a log rotation.
"""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from workerplan.runs import stream
from workerplan.runs.formats.base import Import
from workerplan.runs.source import Source
from workerplan.runs.table import TEXT, Table, join, key, transposed

ISO_TIME = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[-+]\d\d:?\d\d)?"
COLOUR = re.compile(r"(?:\x1b|\\u001b)\[[0-9;]*m")

# How log collectors say which instance wrote a line: Compose, Heroku, kubectl --prefix, journald.
INSTANCE_IN_PREFIX = re.compile(
    r"^([\w.-]+) +\| |\bapp\[([\w.-]+)\]: |^\[pod/([\w.-]+)/|:\d\d\S* ([\w.-]+) [\w.-]+\[\d+\]: "
)


def _plain_blocks(source: Source) -> Iterator[str]:
    for block in stream.blocks(source.path, "replace"):
        yield COLOUR.sub("", block) if "\x1b" in block or "\\u001b" in block else block


def mentions(source: Source, pattern: re.Pattern[str]) -> bool:
    return pattern.search(COLOUR.sub("", source.head)) is not None


def scan(task: Import, source: Source, pattern: re.Pattern[str]) -> Table:
    """A row for each line that matches, with a column for each of the pattern's groups, all of them named."""

    def parts() -> Iterator[dict[str, pa.Array]]:
        for block in _plain_blocks(source):
            found = pattern.findall(block)
            lines = block.count("\n") + (not block.endswith("\n"))
            task.skip(lines - len(found), "line", "not about a job's start or end")
            yield transposed(map(key, pattern.groupindex), found)

    cells = join(source.path, parts())
    return Table(source.path, cells.set_axis(cells.index + 1), place="job line")


def instances(prefixes: pd.Series) -> pd.Series:
    """The instance that each line's prefix names, if it names one."""
    if prefixes.isna().all():
        return prefixes
    codes, distinct = pd.factorize(prefixes.str.replace(r"(:[0-9]{2})[:.,0-9]+", ":00", regex=True))
    matches = map(INSTANCE_IN_PREFIX.search, distinct + " ")
    names = pd.array([match and match[match.lastindex or 0] for match in matches], dtype=TEXT)
    return pd.Series(names.take(codes, allow_fill=True), index=prefixes.index)


def make_room() -> None:
    """Arrow keeps the memory of text that is gone, where NumPy cannot use it."""
    pa.default_memory_pool().release_unused()


def pair(task: Import, events: pd.DataFrame) -> pd.DataFrame:
    """Attempts, from events with `job_id`, `job`, `instance`, `time`, `kind` and `elapsed_s`.

    `kind` is `start` or an outcome. An end's own `elapsed_s` is trusted over the time of its start line.
    """
    make_room()
    job, instance = pd.factorize(events.job_id)[0], pd.factorize(events.instance)[0]
    time, starts = events.time.to_numpy(), (events.kind == "start").to_numpy()
    order = np.lexsort((time, instance, job))  # stable, so lines of one millisecond keep their order
    keys = pd.DataFrame({"job": job, "instance": instance, "time": time, "starts": starts}).iloc[order]
    order = order[~keys.duplicated().to_numpy()]
    task.skip(len(events) - len(order), "line", "a repeat of another")

    job, instance, time, starts = job[order], instance[order], time[order], starts[order]
    closed = np.zeros(len(order), bool)
    closed[:-1] = starts[:-1] & ~starts[1:] & (job[:-1] == job[1:]) & (instance[:-1] == instance[1:])
    opened_at = np.where(np.roll(closed, 1), np.roll(time, 1), np.nan)
    by_elapsed = time - events.elapsed_s.to_numpy()[order]
    started_at = np.where(starts, time, np.where(np.isnan(by_elapsed), opened_at, by_elapsed))

    kept = events[["job_id", "job", "instance", "kind"]].iloc[order[~closed]]
    return kept.drop(columns="kind").assign(
        started_at=started_at[~closed],
        finished_at=np.where(starts, np.nan, time)[~closed],
        outcome=kept.kind.astype(TEXT).replace("start", "unfinished"),
    )


def gather_events(task: Import, table: Table, events: dict[str, pd.Series]) -> pd.DataFrame:
    """One file's events, without those that lack a time or an id."""
    frame = pd.DataFrame(events, copy=False)
    frame["elapsed_s"] = frame.elapsed_s.where(frame.elapsed_s >= 0)
    faulty = frame.kind.notna() & (frame.time.isna() | frame.job_id.isna())
    task.skip_rows(table, faulty, "no readable time, or no job id")
    good = frame.kind.notna() & ~faulty
    return frame if good.all() else frame[good]
