"""What tables of jobs call their columns: any table, and those of well-known queues.

Names are listed best first, and their case and punctuation do not matter. Besides the columns of a run, a
table may have `due_at` (when a scheduled job may first run), `retries` (the attempt, from 0), `error` (filled
only on failure) and a duration.
"""

from dataclasses import dataclass

Names = dict[str, tuple[str, ...]]

DURATIONS = ("duration", "runtime", "elapsed", "elapsed_time", "execution_time", "processing_time")
UNITS = {
    "s": ("s", "sec", "secs", "seconds"),
    "ms": ("ms", "millis", "milliseconds"),
    "min": ("min", "minutes"),
}


def with_units(*names: str) -> tuple[str, ...]:
    """Names of times, also as they are spelled with a unit."""
    return (*names, *(f"{name}_{unit}" for name in names for unit in ("ms", "s")))


ANY_TABLE: Names = {
    "job_id": ("job_id", "jid", "task_id", "uuid", "id"),
    "job": (
        *("job", "job_name", "task_name", "job_class", "class_name", "job_type"),
        *("task", "class", "name", "kind", "type"),
    ),
    "attempt": ("attempt", "attempt_number", "try_number"),
    "retries": (),
    "instance": ("instance", "hostname", "host", "worker_id"),
    "enqueued_at": with_units(
        "enqueued_at", "enqueued", "enqueue_time", "queued_at", "created_at", "inserted_at"
    ),
    "due_at": ("due_at", "scheduled_at", "run_at", "start_after", "available_at", "eta"),
    "started_at": with_units(
        "started_at", "started", "start", "start_time", "start_at", "start_date", "started_on", "processed_on"
    ),
    "finished_at": with_units(
        *("finished_at", "finished", "finish_time", "finished_on", "finish"),
        *("ended_at", "ended", "end", "end_time", "end_at", "end_date", "completed_at", "completed_on"),
    ),
    "outcome": ("outcome", "status", "state"),
    "error": (),
    "cpu_s": ("cpu_s", "cpu_seconds"),
    "parent_id": ("parent_id", "parent_job_id"),
    "tenant": ("tenant", "tenant_id"),
    "fleet": ("fleet",),
    **{
        f"duration_{unit}": tuple(f"{word}_{spelling}" for word in DURATIONS for spelling in spellings)
        for unit, spellings in UNITS.items()
    },
    "duration": DURATIONS,  # the cells must give the unit
}


@dataclass(frozen=True)
class Layout:
    """A known table."""

    title: str
    marks: tuple[str, ...]
    """The columns that tell it from any other."""
    names: Names
    """Where it differs from `ANY_TABLE`."""
    note: str = ""
    runtime: str | None = None
    other_ends: tuple[str, ...] = ()
    """Where a job that did not succeed has its end."""
    has_durations: bool = True


LAST_ATTEMPT_ONLY = "It keeps only the last attempt of each job, and jobs that were pruned leave no record."
LAYOUTS = (
    Layout(
        "django-celery-results",
        marks=("date_done",),
        # The row is created when the task first reports a state, which is never when it was enqueued.
        names={
            "instance": ("worker",),
            "enqueued_at": (),
            "started_at": ("date_started", "date_created"),
            "finished_at": ("date_done",),
        },
        note="It has a task's start only where task_track_started is set, and only its last attempt.",
        runtime="celery",
    ),
    Layout(
        "Oban",
        marks=("worker", "attempted_at"),
        names={"job": ("worker",), "started_at": ("attempted_at",), "finished_at": ("completed_at",)},
        other_ends=("discarded_at", "cancelled_at"),
        note=LAST_ATTEMPT_ONLY,
    ),
    Layout(
        "GoodJob's good_jobs",
        marks=("performed_at", "finished_at"),
        names={
            "job_id": ("active_job_id", "id"),
            "attempt": ("executions_count",),
            "started_at": ("performed_at",),
            "error": ("error",),
        },
        note=f"{LAST_ATTEMPT_ONLY} good_job_executions has every attempt.",
    ),
    Layout(
        "GoodJob's good_job_executions",
        marks=("active_job_id", "job_class", "created_at", "finished_at"),
        names={
            "job_id": ("active_job_id",),
            "instance": ("process_id",),
            "enqueued_at": (),
            "started_at": ("started_at", "created_at"),
            "error": ("error",),
        },
    ),
    Layout(
        "Solid Queue",
        marks=("class_name", "queue_name", "finished_at"),
        names={
            "job_id": ("active_job_id", "id"),
            "started_at": ("started_at", "claimed_at"),
            "error": ("error",),
        },
        note="It keeps no start times, so it shows when jobs arrive but not how long they take. "
        "Import the workers' Rails log too, and fit both runs.",
        has_durations=False,
    ),
    Layout(
        "pg-boss",
        marks=("created_on", "started_on", "completed_on"),
        names={"enqueued_at": ("created_on",), "retries": ("retry_count",)},
        note=LAST_ATTEMPT_ONLY,
    ),
)
OTHER = Layout("", marks=(), names={})

OUTCOME_WORDS = {
    "ok": ("success", "succeeded", "successful", "done", "complete", "completed", "finished", "passed"),
    "retry": ("retried", "retrying", "retryable", "up_for_retry"),
    "failed": ("fail", "failure", "error", "errored", "dead", "discarded", "timeout", "timed_out", "expired"),
    "interrupted": ("killed", "lost", "stalled"),
    "unfinished": (
        *("running", "active", "executing", "started", "received"),
        *("pending", "queued", "waiting", "scheduled", "available", "created"),
    ),
}
WITHDRAWN_WORDS = ("cancelled", "canceled", "revoked")
"""A job that ends so before it starts was never work."""
