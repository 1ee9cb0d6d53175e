"""The tables of a run folder: their columns, in order, and the kind of value that each holds."""

from typing import Literal

OUTCOMES = ("ok", "retry", "failed", "interrupted", "unfinished")
STATUSES = ("ok", "throttled", "error")

Kind = Literal["text", "count", "number", "time"] | tuple[str, ...]
"""A tuple lists the only words allowed."""

SCHEMAS: dict[str, dict[str, Kind]] = {
    "attempts": {
        "job_id": "text",
        "job": "text",
        "attempt": "count",
        "instance": "text",
        "enqueued_at": "time",
        "started_at": "time",
        "finished_at": "time",
        "outcome": OUTCOMES,
        "cpu_s": "number",
        "parent_id": "text",
        "tenant": "text",
        "fleet": "text",
    },
    "calls": {
        "job_id": "text",
        "attempt": "count",
        "downstream": "text",
        "started_at": "time",
        "finished_at": "time",
        "status": STATUSES,
        "cost": "number",
        "waited_s": "number",
    },
    "resources": {"time": "time", "instance": "text", "cpu_s": "number", "rss_bytes": "number"},
    "points": {"concurrency": "number", "throughput_per_s": "number"},
    "counts": {
        "job": "text",
        "started_at": "time",
        "finished_at": "time",
        "enqueued": "number",
        "succeeded": "number",
        "retried": "number",
        "failed": "number",
        "timed": "number",
        "timed_s": "number",
    },
    "histogram": {"job": "text", "up_to_s": "number", "jobs": "number"},
}
REQUIRED = {
    "attempts": ("started_at", "finished_at"),
    "calls": ("started_at", "finished_at"),
    "resources": ("time",),
    "points": ("concurrency", "throughput_per_s"),
    "counts": ("started_at", "finished_at"),
    "histogram": ("up_to_s", "jobs"),
}

ATTEMPT_COLUMNS = tuple(SCHEMAS["attempts"])
CALL_COLUMNS = tuple(SCHEMAS["calls"])
RESOURCE_COLUMNS = tuple(SCHEMAS["resources"])
POINT_COLUMNS = tuple(SCHEMAS["points"])

# A spreadsheet runs a cell that starts with one of these. The apostrophe is listed so that escaping reverses.
NEEDS_ESCAPE = ("=", "+", "-", "@", "\t", "\r", "'")


def escape_cell(text: str) -> str:
    """`text` as a CSV cell that a spreadsheet shows and never runs. `load_run` undoes it."""
    return f"'{text}" if text.startswith(NEEDS_ESCAPE) else text
