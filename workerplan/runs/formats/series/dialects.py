"""The ways in which metrics are saved: Prometheus's text, the JSON of its API, and Grafana's CSV."""

import io
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
from prometheus_client.parser import text_string_to_metric_families

from workerplan.errors import InputError
from workerplan.runs.formats.base import Import
from workerplan.runs.formats.series.exporters import METRICS, Series
from workerplan.runs.reading import stream, values
from workerplan.runs.reading.documents import documents
from workerplan.runs.reading.source import Source
from workerplan.runs.reading.table import Table, find_header, key, read_all_columns

SAMPLE_LINE = re.compile(r"(?m)^(?:# TYPE \w+ (?:counter|gauge|histogram)\s*$|\w+\{\w+=\".*\} \S)")
WANTED_LINE = re.compile(rf"(?m)^(?:{'|'.join(METRICS)})[{{ ].*")
TIME_COLUMNS = {"time", "timestamp", "ts", "date", "datetime"}
SECONDS_PER = {"s": 1.0, "sec": 1.0, "m": 60.0, "min": 60.0, "h": 3600.0, "d": 86_400.0}
SCALES = {"": 1.0, "K": 1e3, "k": 1e3, "Mil": 1e6}
FORMATTED = r"^(?P<number>[0-9][0-9.,]*) ?(?P<scale>K|k|Mil)?(?: ?[a-z]*/(?P<per>s|sec|min|m|h))?$"
QUERY = re.compile(
    r"(?:sum(?: ?by ?\([\w, ]*\))? ?\()?(?:(?P<function>i?rate|increase)\()?"
    rf"(?P<name>{'|'.join(METRICS)})(?:\{{.*\}})?(?:\[(?:(?P<window>\d+)(?P<unit>[smhd])|\$\w+)\])?"
    r"\)*(?: ?by ?\([\w, ]*\))?"
)
"""A column's title, where that is a metric or a plain query of one."""
LABEL = re.compile(r'(\w+)="([^"]*)"')
LEGEND = "legend"

Reader = Callable[[Import, Source], list[Series]]


def reader_of(source: Source) -> Reader | None:
    """What reads a file of metrics. None for any other file."""
    if re.search(r'"resultType"\s*:\s*"(?:matrix|vector)"', source.head):
        return _read_json
    if source.is_json or source.is_parquet:
        return None
    if SAMPLE_LINE.search(source.head):
        return _read_text
    header = find_header(io.StringIO(source.head), TIME_COLUMNS)
    if header and len(header.names) > 1 and key(header.names[0]) in TIME_COLUMNS:
        first_row = source.head.split("\n", header.position + 2)[header.position + 1 :][:1]
        if not re.search(r"[A-Za-z]{4}", "".join(first_row).replace("null", "").replace("jobs", "")):
            return _read_csv
    return None


def _read_text(task: Import, source: Source) -> list[Series]:
    samples = defaultdict(list)
    for block in stream.blocks(source.path):
        for line in WANTED_LINE.findall(block):
            try:
                [family] = text_string_to_metric_families(line)
            except (ValueError, IndexError):
                task.skip(1, "line", "it is not a sample as Prometheus writes one")
                continue
            [sample] = family.samples
            time = float(sample.timestamp or np.nan)
            # OpenMetrics stamps in seconds, and the parser took milliseconds.
            if time < values.EARLIEST_EPOCH_S:
                time *= 1000
            samples[sample.name, tuple(sorted(sample.labels.items()))].append((time, sample.value))
    return [Series(name, dict(labels), *np.array(rows).T) for (name, labels), rows in samples.items()]


class _Result(msgspec.Struct):
    metric: dict[str, str]
    values: list[tuple[float, float]] = []
    value: tuple[float, float] | None = None


class _Data(msgspec.Struct):
    result: list[msgspec.Raw]


class _Answer(msgspec.Struct):
    data: _Data


def series_in_answer(answer: str | bytes, where: str) -> list[Series]:
    """The series in an answer of Prometheus's API."""
    series = []
    try:
        for raw in msgspec.json.decode(answer, type=_Answer).data.result:
            result = msgspec.json.decode(raw, type=_Result, strict=False)
            samples = np.array(result.values or [result.value or (np.nan, np.nan)])
            series.append(Series(result.metric.pop("__name__", None), result.metric, *samples.T))
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        raise InputError(
            f"{where}: this is no whole answer of Prometheus's query_range. Fetch it again."
        ) from None
    return series


def _read_json(task: Import, source: Source) -> list[Series]:
    answers = list(documents(source.path)) or [""]
    return [series for answer in answers for series in series_in_answer(answer, str(source.path))]


def _read_csv(task: Import, source: Source) -> list[Series]:
    titles, table = read_all_columns(source.path, TIME_COLUMNS)
    named = replace(table, cells=pd.DataFrame({key(titles[0]): table["0"]}))
    times = values.times_s(named, titles[0], values.unit_in_name(titles[0]))
    readable = task.readable(named, {titles[0]: times}) & times.notna()
    if not values.on_a_grid(times) and not any(map(QUERY.fullmatch, titles)):
        raise InputError(
            f"{source.path}: it has a time column, '{titles[0]}', but no end or duration, and its times are not "
            "evenly spaced as a metric's are. If each row is a job's arrival, name the file in work.arrivals.trace."
        )
    if values.need_a_unit(times):
        raise InputError(f"{source.path}: '{titles[0]}' holds whole numbers with no unit. Write dates there.")
    series = []
    for number, title in enumerate(titles[1:], start=1):
        numbers, per_s = _formatted(task, table, str(number), title)
        if numbers.notna().any():
            unnamed = Series(None, {}, times[readable].to_numpy(), numbers[readable].to_numpy(), per_s)
            series.append(_named(unnamed, title))
    return series


def _formatted(task: Import, table: Table, column: str, title: str) -> tuple[pd.Series, float | None]:
    """A column such as "1.2K ops/s" as numbers, and the seconds that they are per, if they say."""
    parts = table[column].str.extract(FORMATTED)
    cells = pd.DataFrame({key(title) or "value": parts.number.fillna(table[column])})
    numbers = values.numbers(replace(table, cells=cells), key(title) or "value")
    numbers *= parts.scale.fillna("").map(SCALES).astype(float)
    task.skip_rows(table, values.unreadable(table[column], numbers), "it is no number or rate", "cell")
    if parts.per.isna().all():
        return numbers, None
    return numbers / parts.per.map(SECONDS_PER).astype(float).ffill().bfill(), 1.0


def _named(series: Series, title: str) -> Series:
    """Grafana titles a column with its query, or its labels, or a legend that someone chose."""
    labels = dict(LABEL.findall(title))
    query = QUERY.fullmatch(title)
    if query is None or (query["function"] == "increase" and not query["window"]):
        return replace(series, labels=labels or {LEGEND: title})
    per_s = series.per_s
    if query["function"] == "increase":
        per_s = int(query["window"]) * SECONDS_PER[query["unit"]]
    elif query["function"]:
        per_s = 1.0
    return replace(series, name=query["name"], labels=labels, per_s=per_s)
