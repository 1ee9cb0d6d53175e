"""Celery's worker log at level INFO. It has no line for a start: a success gives its end and its run time."""

import re

import pandas as pd

from workerplan.runs import values
from workerplan.runs.formats import logs
from workerplan.runs.formats.base import Format, Import
from workerplan.runs.source import Source

_TASK = r"[^\s\[]{1,300}\[[^\s\]]{1,200}\]"
LINE = re.compile(
    # The group is atomic, so that a line quoted inside a task's own message is not taken for one.
    rf"(?m)^(?>(?P<prefix>.{{0,200}}?)\[(?P<time>{logs.ISO_TIME}): [A-Z]+/[^\]\n]{{0,80}}\] )"
    r"(?:Task|(?P<killed>H)ard time limit \([\d.]+s\) exceeded for) "
    r"(?P<job>[^\s\[]{1,300})\[(?P<id>[^\s\]]{1,200})\]"
    r"(?(killed)|(?: succeeded in (?P<elapsed>[\d.e-]+)s| (?P<kind>retry|raised|INTERNAL ERROR))).*"
)
RECEIVED = re.compile(rf"/MainProcess\] (?:Received task: {_TASK}|Task {_TASK} received)")


def _events(task: Import, source: Source) -> pd.DataFrame:
    table = logs.scan(task, source, LINE)
    elapsed_s = values.numbers(table, "elapsed")
    kind = table["kind"].where(table["kind"] == "retry", "failed").mask(table["elapsed"].notna(), "ok")
    events = {"job_id": table["id"], "job": table["job"], "instance": logs.instances(table["prefix"])}
    return logs.gather_events(
        task, table, events | {"time": values.times_s(table, "time"), "kind": kind, "elapsed_s": elapsed_s}
    )


def read(task: Import) -> pd.DataFrame:
    return logs.pair(task, pd.concat([_events(task, source) for source in task.sources]))


FORMAT = Format(
    origin="Celery worker log",
    runtime="celery",
    recognises=lambda source: logs.mentions(source, RECEIVED) or logs.mentions(source, LINE),
    read=read,
    is_log=True,
    cannot_tell=(
        'Celery\'s "received" is when the worker prefetched a task, not when it was enqueued, '
        "so this log says nothing about the arrival rate or the wait in the queue.",
        "Only successes give a duration. Retries and failures have an end but no start, "
        "and a task that was received but had not ended is left out.",
        "Attempts are numbered from the first one in the log.",
    ),
)
