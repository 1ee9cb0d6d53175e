"""The ways in which spans are exported: OTLP JSON and Tempo's form of it, the SDK's console form, Jaeger, Zipkin.

Each is declared as the few fields that are needed, and the parser skips the rest. A reader hands each span to
the collector in the same terms: ids in hex, times in epoch seconds, and attributes as a dictionary.
"""

import base64
import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from workerplan.errors import InputError
from workerplan.runs.formats.base import Import
from workerplan.runs.formats.spans.collecting import Attributes, Collector
from workerplan.runs.reading.documents import documents
from workerplan.runs.reading.source import Source

OTLP_KINDS = {1: "internal", 2: "server", 3: "client", 4: "producer", 5: "consumer"}
OTLP_ERRORS = (2, "2", "STATUS_CODE_ERROR", "ERROR", "Error")


@cache
def _kind(written: int | str | None) -> str:
    """From 5, "SPAN_KIND_CONSUMER", "SpanKind.CONSUMER" or "consumer"."""
    word = re.split(r"[._]", str(written))[-1].lower()
    if word.isdigit():
        return OTLP_KINDS.get(int(word), "internal")
    return word


@cache
def _decoder(kind: Any) -> Callable[[str | Raw], Any]:
    """Numbers may be written as text, as OTLP does with those of 64 bits."""
    return msgspec.json.Decoder(kind, strict=False).decode


# OTLP and Tempo


class _Otlp(Struct, rename="camel", gc=False):
    pass


class _Value(_Otlp, gc=False):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None


class _KeyValue(_Otlp, gc=False):
    key: str
    value: _Value | None = None


class _OtlpEvent(_Otlp, gc=False):
    name: str = ""
    time_unix_nano: int = 0


class _OtlpLink(_Otlp, gc=False):
    trace_id: str = ""
    span_id: str = ""


class _OtlpStatus(_Otlp, gc=False):
    code: int | str = 0


class _OtlpSpan(_Otlp, gc=False):
    trace_id: str
    span_id: str
    start_time_unix_nano: int = 0
    end_time_unix_nano: int = 0
    parent_span_id: str | None = None
    trace_state: str | None = None
    name: str | None = None
    kind: int | str = 0
    attributes: tuple[_KeyValue, ...] = ()
    events: tuple[_OtlpEvent, ...] = ()
    links: tuple[_OtlpLink, ...] = ()
    status: _OtlpStatus | None = None


class _Scope(_Otlp, gc=False):
    spans: tuple[_OtlpSpan, ...] = ()


class _Resource(_Otlp, gc=False):
    attributes: tuple[_KeyValue, ...] = ()


class _Batch(_Otlp, gc=False):
    resource: _Resource | None = None
    scope_spans: tuple[_Scope, ...] = ()
    instrumentation_library_spans: tuple[_Scope, ...] = ()


class _OtlpDocument(_Otlp, gc=False):
    """Batches stay undecoded until their turn, since a document can hold all the spans there are."""

    resource_spans: tuple[Raw, ...] = ()
    batches: tuple[Raw, ...] = ()
    trace: "_OtlpDocument | None" = None
    result: "_OtlpDocument | None" = None


def _otlp_attributes(pairs: tuple[_KeyValue, ...]) -> Attributes:
    return {
        pair.key: value.string_value or value.int_value or value.double_value
        for pair in pairs
        if (value := pair.value) is not None
    }


def _from_base64(written: str | None) -> str:
    return base64.b64decode(written or "").hex()


def _read_otlp(text: str, collector: Collector) -> None:
    for document in _one_or_many(text, _OtlpDocument):
        document = document.trace or document.result or document
        for raw in document.resource_spans or document.batches:
            batch = _decoder(_Batch)(raw)
            collector.enter(_otlp_attributes((batch.resource or _Resource()).attributes))
            for scope in batch.scope_spans or batch.instrumentation_library_spans:
                for span in scope.spans:
                    _add_otlp(span, collector)


def _add_otlp(span: _OtlpSpan, collector: Collector) -> None:
    events = {}
    for event in span.events:
        events[event.name] = event.time_unix_nano / 1e9
    link = None
    if span.links:
        link = (span.links[0].trace_id, span.links[0].span_id)
    if span.span_id.endswith("="):
        span.trace_id = _from_base64(span.trace_id)
        span.span_id = _from_base64(span.span_id)
        span.parent_span_id = _from_base64(span.parent_span_id)
        link = link and (_from_base64(link[0]), _from_base64(link[1]))
    collector.add(
        span.trace_id,
        span.span_id,
        span.parent_span_id,
        link,
        span.name or "",
        _kind(span.kind),
        span.start_time_unix_nano / 1e9,
        span.end_time_unix_nano / 1e9,
        span.status is not None and span.status.code in OTLP_ERRORS,
        _otlp_attributes(span.attributes),
        events,
        span.trace_state,
    )


@cache
def _alone_or_listed(kind: Any) -> Any:
    return kind | list[kind]


def _one_or_many(text: str | Raw, kind: Any) -> list[Any]:
    decoded = _decoder(_alone_or_listed(kind))(text)
    if isinstance(decoded, list):
        return decoded
    return [decoded]


# The Python SDK's console exporter


class _Context(Struct):
    trace_id: str
    span_id: str
    trace_state: str | None = None


class _ConsoleLink(Struct):
    context: _Context


class _ConsoleEvent(Struct):
    name: str
    timestamp: datetime


class _ConsoleSpan(Struct):
    context: _Context
    start_time: datetime
    end_time: datetime
    name: str = ""
    kind: str = ""
    parent_id: str | None = None
    status: Attributes = {}
    attributes: Attributes | None = None
    events: tuple[_ConsoleEvent, ...] = ()
    links: tuple[_ConsoleLink, ...] = ()
    resource: Attributes = {}


def _epoch_s(time: datetime) -> float:
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def _ids(context: _Context) -> tuple[str, str]:
    return context.trace_id.removeprefix("0x"), context.span_id.removeprefix("0x")


def _read_console(text: str, collector: Collector) -> None:
    for span in _one_or_many(text, _ConsoleSpan):
        collector.enter(span.resource.get("attributes", span.resource))
        collector.add(
            *_ids(span.context),
            (span.parent_id or "").removeprefix("0x"),
            next((_ids(link.context) for link in span.links), None),
            span.name,
            _kind(span.kind),
            _epoch_s(span.start_time),
            _epoch_s(span.end_time),
            span.status.get("status_code") == "ERROR",
            span.attributes or {},
            {event.name: _epoch_s(event.timestamp) for event in span.events},
            span.context.trace_state,
        )


# Jaeger

JAEGER_NAMES = {"trace_id": "traceID", "span_id": "spanID", "process_id": "processID", "kind": "refType"}
JAEGER_NAMES |= {"name": "operationName", "start_us": "startTime", "duration_us": "duration"}


class _Tag(Struct, gc=False):
    key: str
    value: Any = None


class _Reference(Struct, rename=JAEGER_NAMES, gc=False):
    kind: str
    trace_id: str
    span_id: str


class _Log(Struct, gc=False):
    timestamp: float
    fields: tuple[_Tag, ...] = ()


class _JaegerSpan(Struct, rename=JAEGER_NAMES, gc=False):
    trace_id: str
    span_id: str
    start_us: float
    duration_us: float
    name: str = ""
    process_id: str = ""
    references: tuple[_Reference, ...] | None = None
    tags: tuple[_Tag, ...] | None = None
    logs: tuple[_Log, ...] | None = None


class _JaegerProcess(Struct, rename="camel"):
    service_name: str = ""
    tags: tuple[_Tag, ...] | None = None


class _JaegerDocument(Struct):
    """A list of traces under `data`, or one trace."""

    data: tuple[Raw, ...] | None = None
    spans: tuple[_JaegerSpan, ...] = ()
    processes: dict[str, _JaegerProcess] = {}


def _tags(tags: tuple[_Tag, ...] | None) -> Attributes:
    return {tag.key: tag.value for tag in tags or ()}


def _read_jaeger(text: str | Raw, collector: Collector) -> None:
    for document in _one_or_many(text, _JaegerDocument):
        for trace in document.data or ():
            _read_jaeger(trace, collector)
        resources = {
            name: _tags(process.tags) | {"service.name": process.service_name}
            for name, process in document.processes.items()
        }
        for span in document.spans:
            collector.enter(resources.get(span.process_id, {}))
            _add_jaeger(span, collector)


def _add_jaeger(span: _JaegerSpan, collector: Collector) -> None:
    parent = None
    link = None
    for reference in span.references or ():
        if reference.kind == "CHILD_OF" and reference.trace_id == span.trace_id and parent is None:
            parent = reference.span_id
        else:
            link = link or (reference.trace_id, reference.span_id)
    tags = _tags(span.tags)
    collector.add(
        span.trace_id,
        span.span_id,
        parent,
        link,
        span.name,
        _kind(str(tags.get("span.kind"))),
        span.start_us / 1e6,
        (span.start_us + span.duration_us) / 1e6,
        tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
        tags,
        {str(_tags(log.fields).get("event")): log.timestamp / 1e6 for log in span.logs or ()},
        tags.get("w3c.tracestate"),
    )


# Zipkin


class _Endpoint(Struct, rename="camel", gc=False):
    service_name: str | None = None


class _Annotation(Struct, gc=False):
    timestamp: float
    value: str


class _ZipkinSpan(Struct, rename="camel", gc=False):
    trace_id: str
    id: str
    timestamp: float = 0
    duration: float = 0
    parent_id: str | None = None
    name: str = ""
    kind: str | None = None
    shared: bool = False
    local_endpoint: _Endpoint | None = None
    remote_endpoint: _Endpoint | None = None
    tags: Attributes = {}
    annotations: tuple[_Annotation, ...] = ()


def _read_zipkin(text: str, collector: Collector) -> None:
    items = [Raw(text)]
    if text.startswith("["):
        items = _decoder(list[Raw])(text)
    for item in items:
        for span in _one_or_many(item, _ZipkinSpan):
            _add_zipkin(span, collector)


def _event_name(annotation: str) -> str:
    """Exporters write an event with attributes as `{"name": {...}}`, `"name":{...}` or `name|{...}|0`."""
    return re.split(r'["|]', annotation.lstrip('{"'), maxsplit=1)[0]


def _add_zipkin(span: _ZipkinSpan, collector: Collector) -> None:
    tags = span.tags
    if span.remote_endpoint:
        tags.setdefault("peer.service", span.remote_endpoint.service_name)
    collector.enter(tags | {"service.name": (span.local_endpoint or _Endpoint()).service_name})
    if span.shared:  # a server's half of a span whose id is its client's
        span.parent_id = span.id
        span.id += "-server"
    collector.add(
        span.trace_id,
        span.id,
        span.parent_id,
        None,
        span.name,
        _kind(span.kind),
        span.timestamp / 1e6,
        (span.timestamp + span.duration) / 1e6,
        "error" in tags,
        tags,
        {_event_name(note.value): note.timestamp / 1e6 for note in span.annotations},
        tags.get("w3c.tracestate"),
    )


class Dialect(NamedTuple):
    """One way of exporting spans."""

    name: str
    keys: tuple[str, ...]
    """Patterns of keys, all of which its files have near their start."""
    read: Callable[[str, Collector], None]


DIALECTS = (
    Dialect("OTLP", ("resourceSpans|batches", "scopeSpans|instrumentationLibrarySpans"), _read_otlp),
    Dialect("Jaeger", ("spans", "traceID", "spanID", "operationName"), _read_jaeger),
    Dialect("console", ("context", "trace_id", "span_id", "start_time", "parent_id"), _read_console),
    Dialect("Zipkin", ("traceId", "id", "timestamp", "duration", "localEndpoint|kind"), _read_zipkin),
)


def dialect_of(source: Source) -> Dialect | None:
    """The dialect of a file of spans. None for any other file."""
    for dialect in DIALECTS:
        if all(re.search(rf'(?<!\\)"(?:{key})"\s*:', source.head) for key in dialect.keys):
            return dialect
    return None


def read_spans(task: Import, source: Source, collector: Collector) -> None:
    """Hand all of a file's spans to the collector. A document that cannot be read is counted as skipped."""
    dialect = dialect_of(source)
    assert dialect is not None
    read = 0
    for text in documents(source.path):
        try:
            dialect.read(text, collector)
            read += 1
        except InputError:
            raise
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError, AttributeError):
            task.skip(1, "JSON document", f"it is cut short, or is not {dialect.name} spans")
    if not read:
        raise InputError(
            f"{source.path}: it looks like {dialect.name} spans, but the JSON is damaged or cut short. "
            "Export it again."
        )
