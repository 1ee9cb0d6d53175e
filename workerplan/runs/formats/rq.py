"""RQ's worker log. Its times are whole seconds with no date, but a success gives its exact run time.

    09:00:00 Worker 3f2a: default: shop.sync(7) (a1)
    09:00:01 Successfully completed shop.sync(7) job in 0:00:01.000000s on worker 3f2a
    09:00:01 Worker 3f2a: default: Job OK (a1)

Older releases leave out "Worker 3f2a: ". A worker runs one job at a time, so it is a slot and not an instance.
"""

import re

import numpy as np
import pandas as pd

from workerplan.runs.formats import logs
from workerplan.runs.formats.base import Format, Import, Tables
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source
from workerplan.runs.reading.table import Table

DAY_S = 86_400
UNKNOWN_DAY_S = 946_684_800  # 2000-01-01
ID = r"[\w:-]{1,200}"
LINE = re.compile(
    r"(?m)^(?P<prefix>.{0,200}?\d\d:\d\d:\d\d\S* (?:\S+ ){0,4}?)(?:Worker (?P<worker>\S{1,200}): )?(?:"
    r"Successfully completed .* in (?P<took>[\d:.]+)s on worker (?P<took_on>\S+)"
    rf"|\[?[Jj]ob (?P<failed>{ID}?)\]?: exception raised while executing.*"
    rf"|[\w.:-]+: Job OK \((?P<succeeded>{ID})\)"
    rf"|[\w.:-]+: (?P<job>[A-Za-z_][\w.]{{0,300}})\(.*\) \((?P<started>{ID})\)"
    r")[ \t]*$"
)
MARK = re.compile(r": Job OK \(|: exception raised while executing \(")


def _times(task: Import, table: Table) -> pd.Series:
    dated = logs.line_times(table, fix=None)
    if dated.notna().any() or dated.empty:
        return dated
    task.notes.append(
        "The log gives no date, so it is placed on 2000-01-01, and a new day begins at midnight."
    )
    clock = table["prefix"].str.replace(r"^.*(\d\d:\d\d:\d\d).*", r"\1", regex=True)
    seconds = pd.to_timedelta(clock, errors="coerce").dt.total_seconds()
    days = (seconds.diff() < -DAY_S / 2).cumsum()
    return UNKNOWN_DAY_S + days * DAY_S + seconds


def _events(task: Import, source: Source) -> pd.DataFrame:
    table = logs.scan(task, source, LINE)
    instance = logs.instances(table["prefix"])
    worker = table["worker"].fillna(table["took_on"])
    kind = table[""]
    for group, name in (("started", "start"), ("succeeded", "ok"), ("failed", "failed")):
        kind = kind.mask(table[group].notna(), name)
    # The run time is on a line of its own, with no id, just before that worker's "Job OK".
    writer = instance.fillna("")
    if table["worker"].notna().any():
        writer = worker.fillna("")
    ending = table["took"].notna() | table["succeeded"].notna()
    elapsed_s = values.durations_s(table, "took")[ending].groupby(writer[ending]).shift()
    events = {
        "job_id": logs.first_of(table, ["started", "succeeded", "failed"]),
        "job": table["job"],
        "instance": instance,
        "time": _times(task, table),
        "kind": kind,
        "elapsed_s": elapsed_s.reindex(table.cells.index),
        "worker": table["worker"],
    }
    return logs.usable_events(task, table, events)


def _workers_at_once(events: pd.DataFrame) -> int | None:
    lives = events.groupby("worker").time.agg(["min", "max"])
    if lives.empty:
        return None
    began = np.sort(lives["min"])
    ended = np.sort(lives["max"])
    return int((np.searchsorted(began, began, "right") - np.searchsorted(ended, began, "left")).max())


def _read(task: Import) -> Tables:
    events = pd.concat([_events(task, source) for source in task.sources])
    task.slots = _workers_at_once(events)
    if (events.time % 1 == 0).all():
        task.clock_s = 1.0
    names = events.groupby("job_id").job.first()
    return {"attempts": logs.pair(task, events.drop(columns="job")).join(names, on="job_id")}


FORMAT = Format(
    origin="worker log of RQ",
    runtime="rq",
    recognises=lambda source: logs.mentions(source, MARK),
    read=_read,
    is_log=True,
    cannot_tell=("Attempts are numbered from the first one in the log.",),
)
