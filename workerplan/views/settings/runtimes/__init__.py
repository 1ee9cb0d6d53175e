"""A writer for each job library: its start command, its configuration, and what it cannot be set to do."""

from collections.abc import Callable, Iterator

from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.runtimes import bullmq, celery, dramatiq, lease, rq, sidekiq, vercel
from workerplan.views.settings.setting import Part

WRITERS: dict[str, Callable[[PlannedFleet], Iterator[Part]]] = {
    "bullmq": bullmq.write,
    "celery": celery.write,
    "dramatiq": dramatiq.write,
    "lease": lease.write,
    "rq": rq.write,
    "sidekiq": sidekiq.write,
    "vercel-queues": vercel.queues,
    "vercel-workflows": vercel.workflows,
}
