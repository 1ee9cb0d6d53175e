"""RQ: a start command, and the options that each job is enqueued with."""

from collections.abc import Iterator
from textwrap import indent

from workerplan.views.settings import manual
from workerplan.views.settings.delays import PYTHON, delay_lines
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.runtimes import redis_pacer
from workerplan.views.settings.setting import Manual, Part
from workerplan.views.settings.syntax import python_dict, python_file, quoted, start_command, whole

_DELAY = """\
def delay_before(retries):
{body}
    return math.ceil(delay)  # RQ schedules in whole seconds"""
_ENQUEUE = """\
def enqueue(connection, function, *args, {tenant}**options):
{body}
    return queue.enqueue(function, *args, **options)"""
_PACED_WORKER = """\
class PacedWorker(Worker):
    def perform_job(self, job, *args, **kwargs):
        wait_for_turn(self.connection, job.func_name.rpartition(".")[2])
        return super().perform_job(job, *args, **kwargs)"""


def write(planned: PlannedFleet) -> Iterator[Part]:
    """The settings of a fleet on RQ."""
    words = ["rq", "worker-pool", *(queue.name for queue in planned.queues)]
    words.append(f"--num-workers={planned.fleet.concurrency}")
    if planned.pacers:
        words.append("--worker-class=paced_worker.PacedWorker")
    yield start_command(words)
    if planned.pacers:
        imports = ["from rq import Worker", *redis_pacer.python_imports(planned)]
        blocks = [redis_pacer.python_pacer(planned, "function"), _PACED_WORKER]
        yield python_file("paced_worker.py", "paced_worker.py", imports, blocks)
    yield from _enqueuing(planned)
    yield from manual.unset_behaviours(planned, "RQ's worker pool", ["job_timeout", "expires_after"])
    yield from manual.age_limit(planned)
    yield from manual.unset_weights(planned, "RQ's worker pool reads its queues in strict order")
    yield from redis_pacer.held_slots(planned, "the name of a job's function")
    if planned.class_caps:
        yield from manual.tenant_cap(planned, "An RQ job has one RateLimit, and a class's own cap takes it.")
    if planned.retry.max_retries and planned.retry.honour_retry_after:
        yield Manual(
            "retry.honour_retry_after", "On a 429, return rq.Retry with the header's value as its interval."
        )


def _enqueuing(planned: PlannedFleet) -> Iterator[Part]:
    retry = planned.retry.but(honour_retry_after=False)
    runtime = planned.runtime
    imports = ["from rq import Queue"]
    blocks = []
    body = []
    if planned.changed("job_timeout"):
        body.append(f'options["job_timeout"] = {whole(runtime.job_timeout or -1)}')
    if runtime.expires_after:
        body.append(f'options["ttl"] = {whole(runtime.expires_after)}')
    if retry.max_retries:
        imports += ["import math", "from rq import Retry"]
        if retry.jitter != "none":
            imports.append("import random")
        blocks.append(_DELAY.format(body=indent("\n".join(delay_lines(retry, PYTHON)), "    ")))
        intervals = f"[delay_before(retries) for retries in range({retry.max_retries})]"
        body.append(f'options["retry"] = Retry(max={retry.max_retries}, interval={intervals})')
    if planned.class_caps or planned.tenant_cap:
        imports.append("from rq.rate_limit import RateLimit  # needs RQ 3.1")
    tenant = ""
    if planned.tenant_cap and not planned.class_caps:
        tenant = "tenant, "
        body.append(f'options["rate_limit"] = RateLimit(f"tenant:{{tenant}}", {planned.tenant_cap})')
    if planned.class_caps or len(planned.queues) > 1:
        blocks.append(_classes(planned))
        body.append("name, cap = JOBS[function.__name__]")
        if planned.class_caps:
            body.append('options["rate_limit"] = cap and RateLimit(function.__name__, cap)')
        body.append("queue = Queue(name, connection)")
    elif body or not planned.is_alone:
        body.append(f"queue = Queue({quoted(planned.queues[0].name)}, connection)")
    if body:
        blocks.append(_ENQUEUE.format(tenant=tenant, body=indent("\n".join(body), "    ")))
        yield python_file("enqueuing.py, to enqueue every job with", "enqueuing.py", imports, blocks)


def _classes(planned: PlannedFleet) -> str:
    entries = {
        name: f"({quoted(queue.name)}, {planned.class_caps.get(name)})"
        for queue in planned.queues
        for name in queue.classes
    }
    return f"# The queue and the most that may run at once, by function.\nJOBS = {python_dict(entries)}"
