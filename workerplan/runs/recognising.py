"""Which format a file is in, by its content. For a file in none, what was seen and what was lacking."""

import csv
import re

from workerplan.errors import InputError
from workerplan.runs.formats import (
    active_job,
    bullmq,
    celery_events,
    celery_log,
    flower,
    job_table,
    locust_history,
    rq,
    series,
    sidekiq,
    spans,
)
from workerplan.runs.formats.base import Format
from workerplan.runs.reading.source import Source

# The particular before the general. A table goes before the logs, whose lines it may quote.
FORMATS = [
    *(module.FORMAT for module in (spans, locust_history, bullmq, flower, job_table)),
    *(module.FORMAT for module in (celery_events, sidekiq, active_job, celery_log, rq, series)),
]
PLAIN_NAME = re.compile(r"[A-Za-z_@][A-Za-z_ .-]{0,29}")
"""What a message may quote as a column's name. A first row of data has digits or other marks."""
MOST_NAMES = 12
LOGS = "Celery, Sidekiq, Active Job or RQ"


def group_by_format(sources: list[Source]) -> dict[Format, list[Source]]:
    """The files of each format. One in no format is refused, unless it can be a quiet part of a log."""
    groups: dict[Format, list[Source]] = {}
    unknown = []
    for source in sources:
        kind = next((kind for kind in FORMATS if kind.recognises(source)), None)
        if kind is None:
            unknown.append(source)
        else:
            groups.setdefault(kind, []).append(source)
    logs = [kind for kind in groups if kind.is_log]
    if unknown and not logs:
        raise InputError(f"{unknown[0].path}: {_why_not(unknown[0])}")
    if unknown:
        groups[logs[0]] = [source for source in sources if source in unknown or source in groups[logs[0]]]
    return groups


def _why_not(source: Source) -> str:
    if not (source.is_parquet or source.head.strip()):
        return "the file is empty."
    if not source.is_json and (late := re.search(r'(?m)^(?:\[\s*)?\{\s*"', source.head)):
        line = source.head.count("\n", 0, late.start()) + 1
        return f"JSON begins at line {line}, after other text. Remove that text."
    if re.search(r"(?m)^\s*(?:traceId: '|#<struct OpenTelemetry)", source.head):
        return "it holds spans as Node's or Ruby's console prints them, which is not JSON. Export them as OTLP JSON."
    if re.search(r'"status"\s*:\s*"error"', source.head[:200]):
        return "it holds an error from Prometheus, and no series. Fix the query, and fetch it again."
    if names := _column_names(source):
        return f"not recognised. {_as_a_table(source, names)}"
    lines = source.head.count("\n") or 1
    return (
        f"not recognised. It is text with no header, and none of its first {lines:,} lines says that a job of "
        f"{LOGS} started or ended. Log at level INFO, in the library's own wording."
    )


def _column_names(source: Source) -> list[str]:
    if source.is_json or source.is_parquet:
        return [name for name in source.columns(()) if PLAIN_NAME.fullmatch(name)]
    first_line = source.head.strip().partition("\n")[0][:10_000]
    rows = (next(csv.reader([first_line], delimiter=separator)) for separator in ",;\t")
    names = [name.strip() for name in max(rows, key=len)]
    if len(names) > 1 and all(PLAIN_NAME.fullmatch(name) for name in names if name):
        return names
    return []


def _as_a_table(source: Source, names: list[str]) -> str:
    listed = ", ".join(names[:MOST_NAMES]) + ", ..." * (len(names) > MOST_NAMES)
    words = {"started": "a start", "finished": "an end", "duration": "a duration"}
    timing = [
        f"only {words[ours.partition('_')[0]]}, '{theirs}'"
        for ours, theirs in job_table.timing_columns(source).items()
    ]
    return (
        f"It is a table of {listed}. No cell is a job's line from {LOGS}. A table of jobs needs two of a start, "
        f"an end and a duration, and it has {' '.join(timing) or 'none'}. {job_table.mapping_hint()}"
    )
