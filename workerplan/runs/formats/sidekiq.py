"""Sidekiq's log, as text or JSON. The text has changed twice:

5      TIME 741 TID-x Export JID-a1 INFO: done: 0.2 sec
6, 7   TIME pid=741 tid=x class=Export jid=a1 elapsed=0.2 INFO: done
8      INFO TIME pid=741 tid=x jid=a1 class=Export elapsed=0.2: done
"""

import re

import pandas as pd

from workerplan.errors import InputError
from workerplan.runs import values
from workerplan.runs.formats import logs
from workerplan.runs.formats.base import Format, Import
from workerplan.runs.source import Source
from workerplan.runs.table import Table

KINDS = {"start": "start", "done": "ok", "fail": "failed"}
LINE = re.compile(
    # The group is atomic, so that a line quoted inside a job's own message is not taken for one.
    rf"(?m)^(?>(?:INFO +)?(?P<prefix>.{{0,200}}?)(?:(?P<ts>{logs.ISO_TIME}) )?"
    r"(?:pid=)?(?P<pid>\d{1,9}) (?:tid=|TID-))"
    r"\w+ (?:(?:class=)?(?P<ctx_class>[^\s=]{1,300}) )?(?:jid=|JID-)(?P<ctx_jid>[\w-]{1,200})"
    r"(?: class=(?P<later_class>[^\s=]{1,300}))?"
    r"(?: elapsed=(?P<ctx_elapsed>[\d.]+)| (?!elapsed=)\w+[=-]\S*){0,20}(?: INFO)?"
    r": (?P<msg>start|done|fail)(?:: (?P<seconds>[\d.]+) sec)?[ \t]*$"
)
FIELDS = ("ts", "pid", "msg", "ctx.class", "ctx.jid", "ctx.elapsed")


def _is_table(source: Source) -> bool:
    return source.has("ts", "pid", "tid", "msg")


def _with_times(table: Table) -> Table:
    """On Heroku, Sidekiq leaves the time to the log collector, which puts it in front."""
    if table["ts"].isna().any():
        stamped = table["prefix"].where(table["prefix"].str.contains(logs.ISO_TIME))
        table.cells["ts"] = table["ts"].fillna(
            stamped.str.replace(f"^.*?({logs.ISO_TIME}).*", r"\1", regex=True)
        )
        if table["ts"].isna().all():
            raise InputError(
                f"{table.path}: these Sidekiq lines have no times, which it omits when DYNO is set. "
                "Export the log with the host's own timestamps, as `heroku logs` does."
            )
    return table


def _events(task: Import, source: Source) -> pd.DataFrame:
    table = task.table(source, FIELDS) if _is_table(source) else _with_times(logs.scan(task, source, LINE))
    kind = table["msg"].where(table["msg"].isin(KINDS)).replace(KINDS)
    task.skip(kind.isna().sum(), "line", "not about a job's start or end")
    events = {
        "job_id": table["ctx.jid"],
        "job": table["ctx.class"].fillna(table["later_class"]),
        "instance": logs.instances(table["prefix"]).fillna(table["pid"]),
        "time": values.times_s(table, "ts"),
        "kind": kind,
        "elapsed_s": values.numbers(table, "ctx.elapsed").fillna(values.numbers(table, "seconds")),
    }
    return logs.gather_events(task, table, events)


def read(task: Import) -> pd.DataFrame:
    return logs.pair(task, pd.concat([_events(task, source) for source in task.sources]))


FORMAT = Format(
    origin="Sidekiq log",
    runtime="sidekiq",
    recognises=lambda source: _is_table(source) or logs.mentions(source, LINE),
    read=read,
    is_log=True,
    cannot_tell=(
        "Sidekiq logs no enqueue time, so the arrival rate and the wait in the queue are unknown.",
        'A "fail" counts as a retry if the job starts again in the log, and as a failure if not, '
        "although its retry may be due later. Attempts are numbered from the first one in the log.",
    ),
)
