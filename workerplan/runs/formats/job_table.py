"""Any table with a row per job or attempt, under common column names or the user's own."""

from collections.abc import Mapping

import pandas as pd

from workerplan.errors import InputError, suggest
from workerplan.runs import values
from workerplan.runs.columns import ATTEMPT_COLUMNS, OUTCOMES
from workerplan.runs.formats.base import Format, Import, counted
from workerplan.runs.source import Source
from workerplan.runs.table import Table, key

DURATIONS = ("duration", "runtime", "elapsed", "elapsed_time", "execution_time", "processing_time")
UNITS = {
    "s": ("s", "sec", "secs", "seconds"),
    "ms": ("ms", "millis", "milliseconds"),
    "min": ("min", "minutes"),
}

# What each column may be called, best first. Case and punctuation do not matter.
NAMES = {
    "job_id": ("job_id", "jid", "task_id", "uuid", "id"),
    "job": ("job", "job_name", "task_name", "job_class", "job_type", "task", "class", "name", "kind", "type"),
    "attempt": ("attempt", "attempt_number", "try_number"),
    "instance": ("instance", "hostname", "host", "worker_id"),
    "enqueued_at": ("enqueued_at", "enqueued", "enqueue_time", "queued_at", "created_at", "inserted_at"),
    "started_at": ("started_at", "started", "start", "start_time", "start_at", "start_date", "processed_on"),
    "finished_at": (
        *("finished_at", "finished", "finish_time", "finished_on", "finish"),
        *("ended_at", "ended", "end", "end_time", "end_at", "end_date", "completed_at"),
    ),
    "outcome": ("outcome", "status", "state"),
    "cpu_s": ("cpu_s", "cpu_seconds"),
    **{
        f"duration_{unit}": tuple(f"{word}_{spelling}" for word in DURATIONS for spelling in spellings)
        for unit, spellings in UNITS.items()
    },
    "duration": DURATIONS,  # the cells must give the unit
}
WORDS = {
    "ok": ("success", "succeeded", "successful", "done", "complete", "completed", "finished", "passed"),
    "retry": ("retried", "retrying", "retryable", "up_for_retry"),
    "failed": ("fail", "failure", "error", "errored", "dead", "discarded", "timeout", "timed_out"),
    "interrupted": ("killed", "lost", "stalled"),
    "unfinished": ("running", "active", "executing", "started", "pending", "queued", "waiting", "scheduled"),
}
OUTCOME_OF = {key(word): outcome for outcome in OUTCOMES for word in (outcome, *WORDS[outcome])}
MAP_HINT = "Name the columns, as in --column started_at=begin --column duration_s=took."


def check_mapping(columns: Mapping[str, str]) -> None:
    for ours, theirs in columns.items():
        if ours not in NAMES:
            mend = f"Write it as {theirs}={ours}." if theirs in NAMES else suggest(ours, NAMES)
            raise InputError(f"--column {ours}={theirs}: '{ours}' is not a column of a run. {mend}")


def _choose(source: Source, columns: Mapping[str, str]) -> dict[str, str]:
    """The file's name for each of our columns that it has."""
    present = source.named([*columns.values(), *(name for names in NAMES.values() for name in names)])
    free = present - {name for name in present if key(name) in map(key, columns.values())}
    chosen = {ours: found[0] for ours, names in NAMES.items() if (found := [n for n in names if n in free])}
    if any(ours.startswith("duration") for ours in columns):
        chosen = {ours: theirs for ours, theirs in chosen.items() if not ours.startswith("duration")}
    return chosen | dict(columns)


def _durations_s(table: Table, ours: str, theirs: str) -> pd.Series:
    if ours != "duration":
        return values.durations_s(table, theirs, values.SECONDS_IN[ours.removeprefix("duration_")])
    table.refuse(
        values.numbers(table, theirs).abs() > 0,
        f"'{theirs}' has no unit. Add --column duration_s={theirs} or --column duration_ms={theirs}.",
    )
    return values.durations_s(table, theirs)


def _read_columns(table: Table, chosen: dict[str, str]) -> dict[str, pd.Series]:
    """The columns that hold numbers and times, under our names."""
    read = {ours: values.times_s(table, theirs) for ours, theirs in chosen.items() if ours.endswith("_at")}
    if "attempt" in chosen:
        read["attempt"] = values.counts(table, chosen["attempt"])
    if "cpu_s" in chosen:
        read["cpu_s"] = values.durations_s(table, chosen["cpu_s"]).where(lambda seconds: seconds >= 0)
    lacks_an_end = any(name not in read or read[name].isna().all() for name in ("started_at", "finished_at"))
    for ours in chosen:
        if ours.startswith("duration") and (ours != "duration" or lacks_an_end):
            return read | {ours: _durations_s(table, ours, chosen[ours])}
    return read


def _attempts(task: Import, source: Source) -> pd.DataFrame:
    chosen = _choose(source, task.columns)
    table = task.table(source, list(chosen.values()))
    for ours, theirs in task.columns.items():
        if theirs not in table:
            raise InputError(f"{source.path}: no column '{theirs}' to read as {ours}. Check its spelling.")
    guessed = chosen.get("job", "job") != "job" and "job" not in task.columns
    if guessed and table[chosen["job"]].nunique() > max(len(table.cells) / 2, 20):
        task.notes.append(f"'{chosen.pop('job')}' was left out: it varies too much to be a kind of job.")
    read = _read_columns(table, chosen)
    duration = next((name for name in read if name.startswith("duration")), None)
    if len(read.keys() & {"started_at", "finished_at", duration}) < 2:
        raise InputError(f"{source.path}: needs two of a start time, an end time and a duration. {MAP_HINT}")

    text = {
        ours: values.texts(table, chosen.get(ours, ours)) for ours in ("job_id", "job", "instance", "outcome")
    }
    frame = pd.DataFrame(text | read, copy=False)
    frame = frame.reindex(columns=list(ATTEMPT_COLUMNS))
    if duration:
        frame["finished_at"] = frame.finished_at.fillna(frame.started_at + read[duration])
        frame["started_at"] = frame.started_at.fillna(frame.finished_at - read[duration])
    if ((frame.attempt == 0) & frame.started_at.notna()).any():
        task.notes.append("The table counts attempts from 0, so 1 was added to each.")
        frame["attempt"] += 1
    frame["attempt"] = frame.attempt.where(frame.attempt > 0)
    frame["outcome"] = _outcomes(task, frame)

    renamed = [f"'{chosen[ours]}' as {ours}" for ours in (*text, *read) if chosen.get(ours, ours) != ours]
    if renamed:
        task.notes.append(f"Took {', '.join(renamed)}.")
    return frame[task.readable(table, {chosen[ours]: column for ours, column in read.items()})]


def _outcomes(task: Import, frame: pd.DataFrame) -> pd.Series:
    words = frame.outcome.str.lower().str.replace("[^a-z]", "", regex=True)
    outcomes = words.map(OUTCOME_OF).astype(words.dtype)
    if unknown := values.unreadable(frame.outcome, outcomes).sum():
        task.notes.append(
            f"The outcome of {counted(unknown, 'row')} was left empty: it is none of "
            f"{', '.join(OUTCOMES)}, nor a common word for one."
        )
    return outcomes.mask(words.isna() & frame.finished_at.isna(), "unfinished")


def _recognises(source: Source) -> bool:
    timing = [ours for ours in _choose(source, {}) if ours.startswith(("started", "finished", "duration"))]
    return len(timing) >= 2


FORMAT = Format(
    origin="table of jobs",
    recognises=_recognises,
    read=lambda task: pd.concat([_attempts(task, source) for source in task.sources]),
)
