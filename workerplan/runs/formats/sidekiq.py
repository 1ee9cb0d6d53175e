"""Sidekiq's log, as text or as fields. The text has changed twice:

5      TIME 741 TID-x Export JID-a1 INFO: done: 0.2 sec
6, 7   TIME pid=741 tid=x class=Export jid=a1 elapsed=0.2 INFO: done
8      INFO TIME pid=741 tid=x jid=a1 class=Export elapsed=0.2: done

Fields come from Sidekiq's own JSON formatter, or from a job logger that writes `job_status`.
"""

import re

import pandas as pd

from workerplan.runs.formats import logs
from workerplan.runs.formats.base import Format, Import, Tables
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source
from workerplan.runs.reading.table import Table

KINDS = {"start": "start", "started": "start", "done": "ok", "fail": "failed"}
LINE = re.compile(
    # The group is atomic, so that a line quoted inside a job's own message is not taken for one.
    rf"(?m)^(?>(?:INFO +)?(?P<prefix>.{{0,200}}?)(?:(?P<time>{logs.ISO_TIME}) )?"
    r"(?:pid=)?(?P<pid>\d{1,9}) (?:tid=|TID-))"
    r"\w+ (?:(?:class=)?(?P<class>[^\s=]{1,300}) )?(?:jid=|JID-)(?P<jid>[\w-]{1,200})"
    r"(?: class=(?P<ctx_class>[^\s=]{1,300}))?"
    # Any other context may follow, and its values may hold spaces, but no word of it ends in a colon.
    r"(?: elapsed=(?P<elapsed>[\d.]+)| (?!elapsed=|INFO:)(?:[^\s:]|:(?=\S))++){0,60}(?: INFO)?"
    r": (?P<msg>start|done|fail)(?:: (?P<duration>[\d.]+) sec)?[ \t]*$"
)
MARK = re.compile(r"\d (?:tid=|TID-)\w+ (?:\S{1,300} )?(?:jid=|JID-)")
ADD_TIMES = "Sidekiq omits them when DYNO is set. Export the log with the host's own timestamps, as `heroku logs` does."
# Where each fact may stand, best first.
JOB_IDS = ("ctx.jid", "jid")
CLASSES = ("wrapped", "ctx.class", "class")
EVENTS = ("job_status", "msg", "message")
ELAPSED_S = ("ctx.elapsed", "elapsed", "duration_s", "duration")
ENQUEUED_AT = ("enqueued_at", "created_at")
FIELDS = (*JOB_IDS, *CLASSES, *EVENTS, *ELAPSED_S, *ENQUEUED_AT, *logs.TIMES, *logs.INSTANCES, "pid")


def _has_fields(source: Source) -> bool:
    if source.has("jid", "job_status"):
        return True
    names_jobs = source.has("pid", "tid") or source.has("jid")
    return names_jobs and bool(source.named(EVENTS)) and not logs.mentions(source, MARK)


def _recognises(source: Source) -> bool:
    has_job_lines = source.has("jid", "job_status") or re.search(r'\b(?:start|done|fail)["\n,;]', source.head)
    return logs.mentions(source, MARK) or (_has_fields(source) and bool(has_job_lines))


def _events(task: Import, source: Source) -> pd.DataFrame:
    if _has_fields(source):
        table = task.table(source, FIELDS)
        time = logs.first_time(table, logs.TIMES)
        instance = logs.first_of(table, logs.INSTANCES)
    else:
        table = logs.scan(task, source, LINE)
        time = logs.line_times(table, ADD_TIMES)
        instance = logs.instances(table["prefix"])
    words = logs.first_of(table, EVENTS)
    kind = words.where(words.isin(KINDS)).replace(KINDS)
    task.skip(kind.isna().sum(), "line", logs.NOT_A_JOB_LINE)
    events = {
        "job_id": logs.first_of(table, JOB_IDS),
        "job": logs.first_of(table, CLASSES),
        "instance": instance.fillna(table["pid"]),
        "time": time,
        "kind": kind,
        "elapsed_s": _elapsed_s(table),
    }
    if any(name in table for name in ENQUEUED_AT):
        events["enqueued_at"] = logs.first_time(table, ENQUEUED_AT)
    return logs.usable_events(task, table, events)


def _elapsed_s(table: Table) -> pd.Series:
    cells = pd.DataFrame({"elapsed": logs.first_of(table, ELAPSED_S)})
    return values.numbers(Table(table.path, cells, table.place), "elapsed")


def _read(task: Import) -> Tables:
    return {"attempts": logs.pair(task, pd.concat([_events(task, source) for source in task.sources]))}


FORMAT = Format(
    origin="Sidekiq log",
    runtime="sidekiq",
    recognises=_recognises,
    read=_read,
    is_log=True,
    cannot_tell=(
        'A "fail" counts as a retry if the job starts again in the log, and as a failure if not, '
        "although its retry may be due later. Attempts are numbered from the first one in the log.",
    ),
)
