"""Traces: the one source that shows what jobs call.

    apply_async/sync   producer    when the job was enqueued, and by which other job
      run/sync         consumer    one attempt
        GET            client      one call, to the host that its attributes name

`dialects` reads each way of exporting spans. `collecting` keeps the few attributes that matter, so that no URL
path, query, SQL or argument goes further. `tree` finds the attempt that each span belongs to, and `tables` makes
the run's attempts and calls.
"""

from workerplan.errors import InputError
from workerplan.runs.formats.base import Format, Import, Tables
from workerplan.runs.formats.spans.collecting import Collector
from workerplan.runs.formats.spans.dialects import dialect_of, read_spans
from workerplan.runs.formats.spans.tables import tables


def _read(task: Import) -> Tables:
    collector = Collector(task.options.tenant)
    for source in task.sources:
        read_spans(task, source, collector)
    spans = collector.finish()
    if spans.consumers.empty:
        raise InputError(
            f"{task.sources[0].path}: none of its {len(spans.tree):,} spans is of kind consumer, so it shows no "
            "job. Instrument the workers (Celery, BullMQ, Sidekiq or Active Job), and export their traces."
        )
    return tables(task, spans)


FORMAT = Format(
    origin="set of traces",
    recognises=lambda source: dialect_of(source) is not None,
    read=_read,
    cannot_tell=("Traces hold no CPU time, and a job that was killed leaves no span.",),
    takes=("tenant",),
)
