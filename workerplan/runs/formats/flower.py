"""Flower's `/api/tasks`: one record per task, holding the latest time of each kind of event."""

import numpy as np
import pandas as pd

from workerplan.runs.formats.base import Format, Import, Tables
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source

ENDS = {"SUCCESS": ("succeeded", "ok"), "FAILURE": ("failed", "failed"), "RETRY": ("retried", "retry")}
TIMES = ("started", "succeeded", "failed", "retried")
FIELDS = ("uuid", "name", "state", "worker", "retries", "runtime", "parent_id", "sent", "eta")


def _attempts(task: Import, source: Source) -> pd.DataFrame:
    table = task.table(source, [*FIELDS, *TIMES])
    times = {name: values.times_s(table, name) for name in TIMES}
    retries = values.counts(table, "retries")
    state = table["state"].str.upper()
    sent_at = task.optional(table, "sent", values.times_s(table, "sent"))
    due_at = np.fmax(sent_at, values.times_s(table, "eta")).where(sent_at.notna())
    frame = pd.DataFrame(
        {
            "job_id": table["uuid"],
            "job": table["name"],
            "instance": table["worker"],
            "parent_id": table["parent_id"],
            # A retry is sent and received before it starts: that overwrites `sent`, and `retries` runs one ahead.
            "attempt": (retries + state.isin(["SUCCESS", "FAILURE", "STARTED"])).where(lambda n: n >= 1),
            "enqueued_at": due_at.mask(retries > 0),
            "finished_at": np.nan,
            "outcome": "unfinished",
        }
    )
    for word, (column, outcome) in ENDS.items():
        frame["finished_at"] = frame.finished_at.mask(state == word, times[column])
        frame["outcome"] = frame.outcome.mask(state == word, outcome)
    frame["started_at"] = times["started"].fillna(frame.finished_at - values.numbers(table, "runtime"))
    ran = state.isin([*ENDS, "STARTED"])
    task.skip_rows(table, ~ran, "its state is none of STARTED, SUCCESS, FAILURE and RETRY")
    return frame[ran & task.readable(table, times)]


def _read(task: Import) -> Tables:
    return {"attempts": pd.concat([_attempts(task, source) for source in task.sources])}


FORMAT = Format(
    origin="Flower task list",
    runtime="celery",
    recognises=lambda source: source.has("uuid", "state", "received", "started"),
    read=_read,
    cannot_tell=(
        "Flower keeps only the last attempt of each task, and by default only the latest 100,000 tasks.",
        '"Received" is the prefetch time, not the enqueue time. That is known only where Flower has "sent" '
        "(set task_send_sent_event) and the task was not retried.",
    ),
)
