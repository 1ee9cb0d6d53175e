"""Celery's task events: the text of `celery events --dump`, or the events themselves as JSON."""

import re

import pandas as pd

from workerplan.runs import values
from workerplan.runs.formats import logs
from workerplan.runs.formats.base import Format, Import
from workerplan.runs.source import Source
from workerplan.runs.table import TEXT

KINDS = {"started": "start", "succeeded": "ok", "failed": "failed", "retried": "retry"}
TYPES = {**KINDS, "sent": "sent", "received": "received"}

# The dump leaves out the name and id of a task whose "sent" or "received" it missed.
LINE = re.compile(
    rf"(?m)^(?P<hostname>\S{{1,200}}) \[(?P<timestamp>{logs.ISO_TIME})\] task (?P<type>{'|'.join(TYPES)}): "
    r"(?:(?P<name>[^\s(=]{1,300})\((?P<uuid>[^\s)]{1,200})\) args=)?.*"
)


def _is_table(source: Source) -> bool:
    return source.has("type", "timestamp", "hostname") and (source.has("uuid") or source.has("clock"))


def _events(task: Import, source: Source) -> pd.DataFrame:
    table = (
        task.table(source, [*LINE.groupindex, "runtime"])
        if _is_table(source)
        else logs.scan(task, source, LINE)
    )
    codes, types = pd.factorize(table["type"])
    kinds = pd.Categorical(types.str.lower().str.removeprefix("task-").map(TYPES), list(TYPES.values()))
    kind = pd.Series(kinds.take(codes, allow_fill=True), index=table.cells.index)
    task.skip(kind.isna().sum(), "event", "not about a job's start or end")
    events = {"job_id": table["uuid"], "job": table["name"], "instance": table["hostname"], "kind": kind}
    timing = {"time": values.times_s(table, "timestamp"), "elapsed_s": values.numbers(table, "runtime")}
    return logs.gather_events(task, table, events | timing)


def read(task: Import) -> pd.DataFrame:
    events = pd.concat([_events(task, source) for source in task.sources])
    events["job_id"], ids = pd.factorize(events.job_id)  # each id is on three or four lines
    events = events.astype({"job": "category", "instance": "category"})
    logs.make_room()
    names = events.groupby("job_id").job.first()
    sent_at = events[events.kind == "sent"].groupby("job_id").time.min()
    attempts = logs.pair(task, events[events.kind.isin(KINDS.values())])
    task.skip(len(names) - attempts.job_id.nunique(), "task", "sent or received, but not seen to start")
    if sent_at.empty:
        task.notes.append(
            'There are no "task-sent" events, and "received" is the prefetch time, so the arrival rate and '
            "the wait in the queue are unknown. Set task_send_sent_event where tasks are sent."
        )
    else:
        task.notes.append("A task's wait runs from when it was sent, so it includes any countdown or ETA.")
    return attempts.assign(
        job_id=ids.array.take(attempts.job_id),
        job=names.reindex(attempts.job_id).array,
        enqueued_at=sent_at.reindex(attempts.job_id).array,
    ).astype({"job": TEXT, "instance": TEXT})


FORMAT = Format(
    origin="Celery event dump",
    runtime="celery",
    recognises=lambda source: _is_table(source) or logs.mentions(source, LINE),
    read=read,
    is_log=True,
    cannot_tell=("Attempts are numbered from the first one in the dump.",),
)
