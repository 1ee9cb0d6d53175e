"""BullMQ's jobs, as the JSON of `queue.getJobs()`.

A job does not state its outcome, and `failedReason` stays after a retry succeeds. But each failed attempt
adds a stack trace, so a finished job failed if it has as many traces as attempts.
"""

import pandas as pd

from workerplan.errors import InputError
from workerplan.runs.formats.base import Format, Import, Tables
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source
from workerplan.runs.reading.table import TEXT, Table

TIMES = ("processedOn", "finishedOn")
COUNTS = ("attemptsStarted", "attemptsMade")
FIELDS = ("id", "name", "processedBy", "queueQualifiedName", "opts.delay", "opts.stackTraceLimit")
SIZES = ("#failedReason", "#stacktrace", "#returnvalue")


def _outcomes(table: Table, finished: pd.Series, started: pd.Series, made: pd.Series) -> pd.Series:
    has_reason, traces, has_result = (values.numbers(table, name).fillna(0) for name in SIZES)
    all_traced = (traces > 0) & (traces != values.numbers(table, "opts.stackTraceLimit"))
    return pd.Series(None, index=finished.index, dtype=TEXT).case_when(
        [
            (~finished & (made >= started), "retry"),
            (~finished, "unfinished"),
            ((has_reason + traces == 0) | (has_result > 0), "ok"),
            ((traces >= made) | ~(made > 1), "failed"),
            (all_traced & (traces == made - 1), "ok"),
        ]
    )


def _attempts(task: Import, source: Source) -> pd.DataFrame:
    tenant = task.options.tenant or ""
    table = task.table(source, [*FIELDS, *TIMES, *COUNTS, *SIZES, "timestamp", *filter(None, [tenant])])
    if tenant and tenant not in table:
        raise InputError(f"{source.path}: no job has the field '{tenant}'. Name it as in data.accountId.")
    times = {name: values.times_s(table, name) for name in TIMES}
    started, made = (values.counts(table, name, least=1) for name in COUNTS)
    added_at = task.optional(table, "timestamp", values.times_s(table, "timestamp"))
    frame = pd.DataFrame(
        {
            "queue": table["queueQualifiedName"],
            "job_id": table["id"],
            "job": table["name"],
            "attempt": started.fillna(made),
            "instance": table["processedBy"],
            "enqueued_at": added_at + values.numbers(table, "opts.delay").fillna(0) / 1000,
            "started_at": times["processedOn"],
            "finished_at": times["finishedOn"],
            "outcome": _outcomes(table, times["finishedOn"].notna(), started, made),
            "tenant": table[tenant],
        }
    )
    return frame[task.readable(table, times)]


def _read(task: Import) -> Tables:
    attempts = pd.concat([_attempts(task, source) for source in task.sources], ignore_index=True)
    if attempts.queue.nunique() > 1:  # each queue counts its ids from 1
        attempts["job_id"] = attempts.queue.fillna("") + ":" + attempts.job_id
    return {"attempts": attempts}


FORMAT = Format(
    origin="BullMQ job list",
    runtime="bullmq",
    recognises=lambda source: (
        source.is_json
        and source.has("timestamp")
        and bool(source.named(["processedOn", "finishedOn", "attemptsMade"]))
    ),
    read=_read,
    takes=("tenant",),
    cannot_tell=(
        "BullMQ keeps only the last attempt of each job, so a retried job's earlier durations and its wait "
        "are unknown. Jobs that were removed (removeOnComplete, removeOnFail) leave no record.",
    ),
)
