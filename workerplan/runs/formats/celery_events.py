"""Celery's task events: the text of `celery events --dump`, or the events themselves as JSON."""

import re

import pandas as pd

from workerplan.runs.formats import logs
from workerplan.runs.formats.base import Format, Import, Tables, still_queued
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source
from workerplan.runs.reading.table import TEXT

KINDS = {"started": "start", "succeeded": "ok", "failed": "failed", "retried": "retry"}
TYPES = {**KINDS, "sent": "sent", "received": "received"}

# The dump leaves out the name and id of a task whose "sent" or "received" it missed. After the arguments come
# the event's own fields, in alphabetical order.
LINE = re.compile(
    rf"(?m)^(?:\S{{1,200}} ){{0,5}}?(?P<hostname>\S{{1,200}}) \[(?P<timestamp>{logs.ISO_TIME})\] "
    rf"task (?P<type>{'|'.join(TYPES)}): "
    r"(?:(?P<name>[^\s(=]{1,300})\((?P<uuid>[^\s)]{1,200})\) args=)?"
    rf"(?:.* eta=(?P<eta>{logs.ISO_TIME}), ex)?(?:.* parent_id=(?P<parent_id>[\w-]{{1,200}}), pid=)?.*"
)
MARK = re.compile(rf"\[{logs.ISO_TIME}\] task (?:{'|'.join(TYPES)}): ")


def _is_table(source: Source) -> bool:
    return source.has("type", "timestamp", "hostname") and (source.has("uuid") or source.has("clock"))


def _events(task: Import, source: Source) -> pd.DataFrame:
    if _is_table(source):
        table = task.table(source, [*LINE.groupindex, "runtime"])
    else:
        table = logs.scan(task, source, LINE)
    codes, types = pd.factorize(table["type"])
    kinds = pd.Categorical(types.str.lower().str.removeprefix("task-").map(TYPES), list(TYPES.values()))
    kind = pd.Series(kinds.take(codes, allow_fill=True), index=table.cells.index)
    task.skip(kind.isna().sum(), "event", logs.NOT_A_JOB_LINE)
    events = {
        "job_id": table["uuid"],
        "job": table["name"].astype("category"),
        "instance": table["hostname"].astype("category"),
        "kind": kind,
        "time": values.times_s(table, "timestamp"),
        "elapsed_s": values.numbers(table, "runtime"),
        "due_at": values.times_s(table, "eta"),
        "parent_id": table["parent_id"].replace("None", None).astype("category"),
    }
    return logs.usable_events(task, table, events)


def _tasks(events: pd.DataFrame) -> pd.DataFrame:
    """Each task's name, parent, and time of being due, by the number of its id."""
    tasks = events.groupby("job_id")[["job", "parent_id"]].first()
    sent = events.loc[events.kind == "sent", ["job_id", "time", "due_at"]].sort_values("time")
    sent = sent.drop_duplicates("job_id").set_index("job_id")
    return tasks.assign(enqueued_at=sent[["time", "due_at"]].max(axis=1))


def _read(task: Import) -> Tables:
    events = pd.concat([_events(task, source) for source in task.sources])
    events["job_id"], ids = pd.factorize(events.job_id)  # each id is on three or four lines
    logs.release_memory()
    tasks = _tasks(events)
    events = events.drop(columns=["job", "parent_id", "due_at"])
    attempts = logs.pair(task, events[events.kind.isin(KINDS.values())]).join(tasks, on="job_id")
    unstarted = tasks.drop(attempts.job_id.unique()).reset_index()
    waiting = unstarted[still_queued(unstarted, attempts)]
    task.skip(len(unstarted) - len(waiting), "task", "sent or received, but not seen to start")
    if tasks.enqueued_at.isna().all():
        task.notes.append(
            'There are no "task-sent" events, and "received" is the prefetch time, so the arrival rate and '
            "the wait in the queue are unknown. Set task_send_sent_event where tasks are sent."
        )
    if len(waiting):
        attempts = pd.concat([attempts, waiting.assign(outcome="unfinished")])
    attempts = attempts.assign(job_id=ids.array.take(attempts.job_id))
    return {"attempts": attempts.astype(dict.fromkeys(["job", "instance", "parent_id"], TEXT))}


FORMAT = Format(
    origin="Celery event dump",
    runtime="celery",
    recognises=lambda source: _is_table(source) or logs.mentions(source, MARK),
    read=_read,
    is_log=True,
    cannot_tell=("Attempts are numbered from the first one in the dump.",),
)
