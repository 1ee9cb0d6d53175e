"""Metrics: series of counters, rates and histogram buckets. They show no single job, but may cover weeks.

    celery_task_sent_total{name="sync"}                 how many jobs came in each interval
    celery_task_runtime_bucket{name="sync", le="2.5"}   how many took at most 2.5 s

`dialects` reads Prometheus's text, its `query_range` JSON and Grafana's CSV as series. `exporters` says what each
metric means, and `tables` makes a run's `counts` and `histogram`. `server` asks a Prometheus for the same series.
"""

from workerplan.runs.formats.base import Format, Import, Tables
from workerplan.runs.formats.series.dialects import reader_of
from workerplan.runs.formats.series.tables import tables


def _read(task: Import) -> Tables:
    series = []
    for source in task.sources:
        read = reader_of(source)
        assert read is not None
        series += read(task, source)
    return tables(task, series, where=str(task.sources[0].path))


FORMAT = Format(
    origin="set of metrics",
    recognises=lambda source: reader_of(source) is not None,
    read=_read,
    cannot_tell=("Metrics show no single job, so waits, and bursts shorter than their step, are unknown.",),
    takes=("unit",),
)
