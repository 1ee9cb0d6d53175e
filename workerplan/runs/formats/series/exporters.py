"""What the metrics of each exporter mean. To add an exporter, add a row."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

HISTOGRAM_PARTS = {"_bucket": "bucket", "_count": "timed", "_sum": "timed_s"}


@dataclass(frozen=True)
class Series:
    """One metric with one set of labels."""

    name: str | None
    """None for the result of a query, which has no name."""
    labels: Mapping[str, str]
    times: np.ndarray
    """Epoch seconds, in order. NaN for a scrape that states no time."""
    values: np.ndarray
    per_s: float | None = None
    """If the values are rates, the seconds that each is per. None for a counter."""


@dataclass(frozen=True)
class Exporter:
    """A program that publishes metrics of jobs."""

    title: str
    runtime: str
    class_label: str
    counters: Mapping[tuple[str, str | None], str]
    """The column of `counts` for each metric's name and `type` label."""
    histogram: str
    """Of run times, in seconds."""
    own_labels: tuple[str, ...] = ()
    """Where each copy of the exporter hears of all jobs, the labels that tell its series apart."""

    @property
    def metrics(self) -> list[str]:
        """The names of all those that are read."""
        names = [name for name, _ in self.counters] + [self.histogram + part for part in HISTOGRAM_PARTS]
        return list(dict.fromkeys(names))

    def meaning(self, series: Series) -> str | None:
        """The column of `counts` that the series adds to, or "bucket". None if it is not one of these."""
        for part, column in HISTOGRAM_PARTS.items():
            if series.name == self.histogram + part:
                return column
        return self.counters.get((series.name or "", series.labels.get("type")))


EXPORTERS = (
    Exporter(
        "celery-exporter",
        runtime="celery",
        class_label="name",
        counters={
            ("celery_task_sent_total", None): "enqueued",
            ("celery_task_succeeded_total", None): "succeeded",
            ("celery_task_retried_total", None): "retried",
            ("celery_task_failed_total", None): "failed",
        },
        histogram="celery_task_runtime",
        own_labels=("name", "hostname", "queue_name", "exception", "le"),
    ),
    Exporter(
        "Flower",
        runtime="celery",
        class_label="task",
        counters={
            ("flower_events_total", "task-sent"): "enqueued",
            ("flower_events_total", "task-succeeded"): "succeeded",
            ("flower_events_total", "task-retried"): "retried",
            ("flower_events_total", "task-failed"): "failed",
        },
        histogram="flower_task_runtime_seconds",
        own_labels=("task", "worker", "type", "le"),
    ),
    Exporter(
        "yabeda-sidekiq",
        runtime="sidekiq",
        class_label="worker",
        counters={
            ("sidekiq_jobs_enqueued_total", None): "enqueued",
            ("sidekiq_jobs_success_total", None): "succeeded",
            ("sidekiq_jobs_failed_total", None): "retried",  # it counts attempts, and Sidekiq retries them
        },
        histogram="sidekiq_job_runtime_seconds",
    ),
)
METRICS = tuple(name for exporter in EXPORTERS for name in exporter.metrics)
TITLES = "celery-exporter, Flower or yabeda-sidekiq"
