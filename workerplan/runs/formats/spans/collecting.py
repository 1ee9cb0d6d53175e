"""What is kept of each span. Attribute names are listed best first, the stable ones before the old.

To add an instrumentation, add a row to `INSTRUMENTATIONS` and its names to `JOB_IDS`.
"""

import math
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from workerplan.errors import InputError
from workerplan.runs.reading.table import BATCH_ROWS, TEXT

Attributes = dict[str, Any]
MAX_SPANS = 10_000_000

NODE = dict.fromkeys(["trace", "id", "parent", "link"], "q")
NODE |= {"started_at": "d", "finished_at": "d", "role": "i", "process": "i"}
"""What is kept of every span, with the type of each field."""
_pack_node = struct.Struct("=" + "".join(NODE.values())).pack

# A span's role in the tree
INTERNAL, SERVER, CLIENT, PRODUCER, CONSUMER, WILL_RETRY, GAVE_UP = range(7)

INSTRUMENTATIONS = {
    "celery.task_name": "celery",
    "bullmq.job.name": "bullmq",
    "bullmq.queue.name": "bullmq",
    "messaging.sidekiq.job_class": "sidekiq",
}
"""The attribute that names a job's class, and the library that writes it."""
ACTIVE_JOB = "active_job"
JOB_IDS = ("messaging.message.id", "messaging.message_id", "bullmq.job.id")
QUEUES = ("messaging.destination.name", "messaging.destination")
OPERATIONS = ("messaging.operation.type", "messaging.operation")
NOT_PROCESSING = ("receive", "settle")
INSTANCES = (
    "k8s.pod.name",
    "aws.ecs.task.id",
    "container.id",
    "heroku.dyno.id",
    "faas.instance",
    "host.name",
)
DATABASES = ("db.system.name", "db.system")
URLS = ("url.full", "http.url")
HOSTS = ("server.address", "net.peer.name", "http.host", "peer.service", "rpc.service", "gen_ai.system")
HTTP_STATUSES = ("http.response.status_code", "http.status_code")
GRPC_EXHAUSTED = 8
CONNECTING = ("connect", "pg.connect", "pg-pool.connect", "redis-connect", "dns.lookup", "HTTP CONNECT")
"""Client spans that are part of a call, and not one themselves."""
VERDICTS = {
    "retry": WILL_RETRY,
    "delay": WILL_RETRY,
    "enqueue_retry": WILL_RETRY,
    "retry_stopped": GAVE_UP,
    "discard": GAVE_UP,
}
"""Operations by which BullMQ and Active Job say, in a span of its own, what becomes of a failed attempt."""
HOST = re.compile(
    r"(?:\w+://(?:[^/?#]*@)?)?([\w.-]{1,253}|\[[\da-fA-F:]+\])(?::(?:80|443)|(:\d{1,5}))?(?:[/?#]|$)"
)


class Process(NamedTuple):
    """What wrote a span."""

    service: str | None
    instance: str | None
    id: str | None


class JobSpan(NamedTuple):
    """A consumer or a producer span."""

    span: int
    """Its row in the tree."""
    library: str | None
    job: str | None
    job_id: str | None
    worker: str | None
    tenant: str | None
    outcome: str
    attempt: float
    enqueued_at: float
    due_at: float


@dataclass(frozen=True)
class Spans:
    """All that was kept."""

    tree: pd.DataFrame
    """Every span: hashes of its `trace`, `id`, `parent` and `link` (0 for none), `role`, `process` and times."""
    consumers: pd.DataFrame
    producers: pd.DataFrame
    clients: pd.DataFrame
    """`span`, `downstream`, `status` and `cost`."""
    processes: pd.DataFrame
    weights: dict[int, float]
    """For each trace that states its sampling, how many it stands for."""


class _Rows:
    """Rows that move into Arrow a batch at a time, where text takes a third of the memory."""

    def __init__(self, **types: pa.DataType) -> None:
        self.schema = pa.schema(types)
        self.pending: list[tuple[Any, ...]] = []
        self.batches: list[pa.RecordBatch] = []

    def flush(self) -> None:
        if self.pending:
            self.batches.append(pa.record_batch(list(zip(*self.pending, strict=True)), self.schema))
            self.pending.clear()

    def frame(self) -> pd.DataFrame:
        self.flush()
        table = pa.Table.from_batches(self.batches, self.schema)
        self.batches = []
        return table.to_pandas(types_mapper={pa.large_string(): TEXT}.get)


def _job_rows() -> _Rows:
    types = dict.fromkeys(JobSpan._fields, pa.large_string())
    types |= dict.fromkeys(["attempt", "enqueued_at", "due_at"], pa.float64())
    return _Rows(**types | {"span": pa.int64()})


class Collector:
    """Takes spans one at a time. `tenant` is the attribute that names a job's tenant."""

    def __init__(self, tenant: str | None) -> None:
        self._tenant = tenant or ""
        self._tree = bytearray()
        self._consumers = _job_rows()
        self._producers = _job_rows()
        text = pa.large_string()
        self._clients = _Rows(span=pa.int64(), downstream=text, status=text, cost=pa.float64())
        self._processes: dict[Process, int] = {}
        self._process = 0
        self._resource: Attributes = {}
        self._weights: dict[int, float] = {}
        self._count = 0

    def enter(self, resource: Attributes) -> None:
        """Say which process wrote the spans that follow."""
        if resource == self._resource and self._processes:
            return
        self._resource = resource
        process = Process(
            _text(resource.get("service.name")),
            _text(_first(resource, INSTANCES)),
            _text(resource.get("service.instance.id")),
        )
        self._process = self._processes.setdefault(process, len(self._processes))

    def add(
        self,
        trace_id: str,
        span_id: str,
        parent_id: str | None,
        link: tuple[str, str] | None,
        name: str,
        kind: str,
        started_at: float,
        finished_at: float,
        is_error: bool,
        attributes: Attributes,
        events: Mapping[str, float],
        trace_state: str | None,
    ) -> None:
        """Keep one span. `events` gives the time of each, by name."""
        role = INTERNAL
        if kind == "client" and name not in CONNECTING:
            role = CLIENT
            self._clients.pending.append((self._count, *_call(attributes, is_error)))
        elif kind == "consumer" and _first(attributes, OPERATIONS) not in NOT_PROCESSING:
            role = CONSUMER
            self._consumers.pending.append(self._job(started_at, is_error, attributes, events))
        elif kind == "producer":
            role = PRODUCER
            self._producers.pending.append(self._job(started_at, is_error, attributes, events))
        elif kind == "server":
            role = SERVER
        elif "bullmq.queue.name" in attributes:
            role = VERDICTS.get(name.partition(" ")[0], INTERNAL)
        elif attributes.get("messaging.system") == ACTIVE_JOB:
            role = VERDICTS.get(name.rpartition(" ")[2].removesuffix(".active_job"), INTERNAL)

        trace = hash(trace_id)
        parent = 0
        if parent_id and parent_id.strip("0"):
            parent = hash((trace_id, parent_id))
        own = hash((trace_id, span_id))
        linked = hash(link) if link else 0
        self._tree += _pack_node(trace, own, parent, linked, started_at, finished_at, role, self._process)
        if (trace_state or "sampler.type" in attributes) and (weight := _weight(trace_state, attributes)):
            self._weights[trace] = weight
        self._count += 1
        if self._count % BATCH_ROWS == 0:
            self._flush()

    def _flush(self) -> None:
        if self._count > MAX_SPANS:
            raise InputError(f"The traces are over the limit of {MAX_SPANS:,} spans. Use a shorter period.")
        for rows in (self._consumers, self._producers, self._clients):
            rows.flush()

    def _job(
        self, started_at: float, is_error: bool, attributes: Attributes, events: Mapping[str, float]
    ) -> JobSpan:
        library, job = _class_of(attributes)
        job_id = _text(_first(attributes, JOB_IDS))
        attempt = math.nan
        due_at = math.nan
        worker = None
        if library == "celery":
            attempt = _number(attributes.get("celery.retries") or 0) + 1
            due_at = _date_s(attributes.get("celery.eta"))
            if "celery.countdown" in attributes:
                due_at = started_at + _number(attributes["celery.countdown"])
            worker = _text(attributes.get("celery.hostname"))
        elif library == "bullmq":
            attempt = _number(attributes.get("bullmq.job.attempts.made"))
            job_id = job_id and f"{_text(attributes.get('bullmq.queue.name'))}:{job_id}"  # ids are per queue
            worker = _text(attributes.get("bullmq.worker.id"))
        tenant = _text(attributes.get(self._tenant) or self._resource.get(self._tenant))
        outcome = _outcome(library, is_error, attributes, events)
        enqueued_at = events.get("enqueued_at", math.nan)
        return JobSpan(
            self._count, library, job, job_id, worker, tenant, outcome, attempt, enqueued_at, due_at
        )

    def finish(self) -> Spans:
        """What was collected, as tables."""
        nodes = np.frombuffer(self._tree, list(NODE.items()))
        return Spans(
            tree=pd.DataFrame({name: nodes[name] for name in NODE}, copy=False),
            consumers=self._consumers.frame(),
            producers=self._producers.frame(),
            clients=self._clients.frame(),
            processes=pd.DataFrame(list(self._processes), columns=Process._fields, dtype=TEXT),
            weights=self._weights,
        )


def _first(attributes: Attributes, names: tuple[str, ...]) -> Any:
    for name in names:
        if name in attributes and (value := attributes[name]):
            return value
    return None


def _text(value: Any) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        return value[:300] or None
    if isinstance(value, int | float):
        return str(value)
    return None


def _number(value: Any) -> float:
    if value is None:
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan


def _date_s(value: Any) -> float:
    if isinstance(value, str):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(value)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
    return math.nan


def _class_of(attributes: Attributes) -> tuple[str | None, str | None]:
    """The library that wrote a job's span, and the job's class. Any other library's class is its queue."""
    for name, library in INSTRUMENTATIONS.items():
        if name in attributes:
            return library, _text(attributes[name])
    if attributes.get("messaging.system") == ACTIVE_JOB:
        return ACTIVE_JOB, _text(attributes.get("code.namespace"))
    queue = _text(_first(attributes, QUEUES))
    if queue and ("://" in queue or queue.startswith(("arn:", "projects/"))):  # the rest names an account
        queue = re.split("[/:]", re.split("[?#]", queue)[0].rstrip("/"))[-1]
    return None, queue


def _outcome(library: str | None, is_error: bool, attributes: Attributes, events: Mapping[str, float]) -> str:
    """A span's status misses Celery's retries, and all of BullMQ's failures."""
    state = attributes.get("celery.state")
    if state == "RETRY" or "celery.retry.reason" in attributes:
        return "retry"
    if is_error or state == "FAILURE" or "job failed" in events:
        return "failed"
    if library == "bullmq" and "job completed" not in events and "exception" in events:
        return "failed"
    return "ok"


def _call(attributes: Attributes, is_error: bool) -> tuple[str | None, str, float]:
    """A client span's downstream, status and cost in tokens."""
    address = _first(attributes, DATABASES) or _first(attributes, URLS)
    downstream = _host(address) or _host(_first(attributes, HOSTS))
    code = _number(_first(attributes, HTTP_STATUSES) or 0)
    status = "ok"
    if code == 429 or (is_error and _number(attributes.get("rpc.grpc.status_code")) == GRPC_EXHAUSTED):
        status = "throttled"
    elif code >= 500 or code == 408 or (is_error and not code >= 100):  # a 404 is an answer, and no fault
        status = "error"
    cost = math.nan
    if "gen_ai.usage.input_tokens" in attributes:
        cost = sum(_number(attributes.get(f"gen_ai.usage.{way}_tokens") or 0) for way in ("input", "output"))
    return downstream, status, cost


def _host(address: Any) -> str | None:
    """The host of a URL, with any port but the usual ones. Nothing else of it."""
    if isinstance(address, str) and (match := HOST.match(address)):
        return match[1].lower() + (match[2] or "")
    return None


def _weight(trace_state: Any, attributes: Attributes) -> float | None:
    if isinstance(trace_state, str):
        return _weight_by_threshold(trace_state)
    if attributes.get("sampler.type") == "probabilistic":
        share = _number(attributes.get("sampler.param"))
        if 0 < share <= 1:
            return 1 / share
    return None


@lru_cache(maxsize=256)
def _weight_by_threshold(trace_state: str) -> float | None:
    """`ot=th:c` says that the sampler rejected 0xc000... of 2^56 traces, so each one kept stands for 4."""
    match = re.search(r"\bot\W(?:[^,]*?\W)?th:([0-9a-f]{1,14})\b", trace_state)
    if match is None:
        return None
    return 2**56 / (2**56 - int(match[1].ljust(14, "0"), 16))
