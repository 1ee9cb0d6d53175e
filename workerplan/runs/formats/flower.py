"""Flower's `/api/tasks`: one record per task, holding the latest time of each kind of event."""

import pandas as pd

from workerplan.runs import values
from workerplan.runs.formats.base import Format, Import
from workerplan.runs.source import Source

ENDS = {"SUCCESS": ("succeeded", "ok"), "FAILURE": ("failed", "failed"), "RETRY": ("retried", "retry")}
TIMES = ("sent", "started", "succeeded", "failed", "retried")


def _attempts(task: Import, source: Source) -> pd.DataFrame:
    table = task.table(source, ["uuid", "name", "state", "worker", "retries", "runtime", *TIMES])
    times = {name: values.times_s(table, name) for name in TIMES}
    retries, state = values.counts(table, "retries"), table["state"].str.upper()
    frame = pd.DataFrame({"job_id": table["uuid"], "job": table["name"], "instance": table["worker"]})
    frame = frame.assign(finished_at=float("nan"), outcome="unfinished", started_at=times["started"])
    for word, (column, outcome) in ENDS.items():
        frame["finished_at"] = frame.finished_at.mask(state == word, times[column])
        frame["outcome"] = frame.outcome.mask(state == word, outcome)
    # A retry is sent and received before it starts: that overwrites `sent`, and `retries` runs one ahead.
    frame["attempt"] = (retries + state.isin(["SUCCESS", "FAILURE", "STARTED"])).where(lambda n: n >= 1)
    frame["enqueued_at"] = times["sent"].mask(retries > 0)
    frame["started_at"] = frame.started_at.fillna(frame.finished_at - values.numbers(table, "runtime"))
    ran = state.isin([*ENDS, "STARTED"])
    task.skip_rows(table, ~ran, "its state is none of STARTED, SUCCESS, FAILURE and RETRY")
    return frame[ran & task.readable(table, times)]


FORMAT = Format(
    origin="Flower task list",
    runtime="celery",
    recognises=lambda source: source.has("uuid", "state", "received", "started"),
    read=lambda task: pd.concat([_attempts(task, source) for source in task.sources]),
    cannot_tell=(
        "Flower keeps only the last attempt of each task, and by default only the latest 100,000 tasks.",
        '"Received" is the prefetch time, not the enqueue time. That is known only where Flower has "sent" '
        "(set task_send_sent_event) and the task was not retried.",
    ),
)
