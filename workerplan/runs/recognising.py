"""Which format a file is in, by its content. For a file in none, what was seen and what was lacking."""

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
    sidekiq,
)
from workerplan.runs.formats.base import Format
from workerplan.runs.reading.source import Source

# The particular before the general. A table goes before the logs, whose lines it may quote.
FORMATS = [
    module.FORMAT
    for module in (
        locust_history,
        bullmq,
        flower,
        job_table,
        celery_events,
        sidekiq,
        active_job,
        celery_log,
        rq,
    )
]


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
        raise _unrecognised(unknown[0])
    if unknown:
        groups[logs[0]] = [source for source in sources if source in unknown or source in groups[logs[0]]]
    return groups


def _unrecognised(source: Source) -> InputError:
    if not (source.is_parquet or source.head.strip()):
        return InputError(f"{source.path}: the file is empty.")
    if not source.is_json and (late := re.search(r'(?m)^(?:\[\s*)?\{\s*"', source.head)):
        line = source.head.count("\n", 0, late.start()) + 1
        return InputError(f"{source.path}: JSON begins at line {line}, after other text. Remove that text.")
    return InputError(f"{source.path}: not recognised. {job_table.MAP_HINT}")
