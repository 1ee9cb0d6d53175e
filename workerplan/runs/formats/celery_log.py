"""Celery's worker log at level INFO. It has no line for a start: a success gives its end and its run time."""

import re

import pandas as pd

from workerplan.runs.formats import logs
from workerplan.runs.formats.base import Format, Import, Tables
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source

HEADER = rf"\[(?:(?P<time>{logs.ISO_TIME}): )?[A-Z]+/[^\]\n]{{0,80}}\] "
LINE = re.compile(
    # The group is atomic, so that a line quoted inside a task's own message is not taken for one.
    rf"(?m)^(?>(?P<prefix>.{{0,300}}?)(?:{HEADER}|(?=Task |Hard time )))"
    r"(?:Task|(?P<killed>H)ard time limit \([\d.]+s\) exceeded for) "
    r"(?P<job>[^\s\[]{1,300})\[(?P<id>[^\s\]]{1,200})\]"
    r"(?(killed)|(?: succeeded in (?P<elapsed>[\d.e-]+)s| (?P<kind>retry|raised|INTERNAL ERROR))).*"
)
TASK = r"[^\s\[]{1,300}\[[^\s\]]{1,200}\]"
MARK = re.compile(
    rf"Received task: {TASK}|Task {TASK} (?:received|succeeded|retry|raised)|exceeded for {TASK}"
)
ADD_TIMES = "Put %(asctime)s in worker_log_format, or export the log with the host's own timestamps."


def _events(task: Import, source: Source) -> pd.DataFrame:
    table = logs.scan(task, source, LINE)
    kind = table["kind"].where(table["kind"] == "retry", "failed")
    events = {
        "job_id": table["id"],
        "job": table["job"],
        "instance": logs.instances(table["prefix"]),
        "time": logs.line_times(table, ADD_TIMES),
        "kind": kind.mask(table["elapsed"].notna(), "ok"),
        "elapsed_s": values.numbers(table, "elapsed"),
    }
    return logs.usable_events(task, table, events)


def _read(task: Import) -> Tables:
    return {"attempts": logs.pair(task, pd.concat([_events(task, source) for source in task.sources]))}


FORMAT = Format(
    origin="Celery worker log",
    runtime="celery",
    recognises=lambda source: logs.mentions(source, MARK),
    read=_read,
    is_log=True,
    cannot_tell=(
        'Celery\'s "received" is when the worker prefetched a task, not when it was enqueued, '
        "so this log says nothing about the arrival rate or the wait in the queue.",
        "Only successes give a duration. Retries and failures have an end but no start, "
        "and a task that was received but had not ended is left out.",
        "Attempts are numbered from the first one in the log.",
    ),
)
