"""Any table with a row per job or attempt, under common column names or the user's own."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from workerplan.errors import InputError, suggest
from workerplan.runs.columns import ATTEMPT_COLUMNS, OUTCOMES
from workerplan.runs.formats.base import Format, Import, Tables, counted
from workerplan.runs.formats.table_layouts import (
    ANY_TABLE,
    LAYOUTS,
    OTHER,
    OUTCOME_WORDS,
    WITHDRAWN_WORDS,
    Layout,
)
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source
from workerplan.runs.reading.table import Table, key
from workerplan.spelling import option

OUTCOME_OF = {key(word): outcome for outcome in OUTCOMES for word in (outcome, *OUTCOME_WORDS[outcome])}
KNOWN_NAMES = {
    *(name for names in ANY_TABLE.values() for name in names),
    *(name for layout in LAYOUTS for names in layout.names.values() for name in names),
    *(name for layout in LAYOUTS for name in (*layout.marks, *layout.other_ends)),
}
SPAN_COLUMNS = ("span_id", "trace.span_id", "parent_span_id", "span_kind", "SpanContext", "subsegments")
TEXTS = ("job_id", "job", "instance", "outcome", "parent_id", "tenant", "fleet")
TIMES = ("enqueued_at", "due_at", "started_at", "finished_at")
ROUNDED_ID = r"[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+"
SHORTEST_JOB_S = 0.001  # no queue hands over a job and records its end sooner

Chosen = dict[str, str]
"""The file's name for each of our columns that it has."""


def mapping_hint() -> str:
    """What to do about columns that were not recognised."""
    return f"Name the columns, as in {option('columns', {'started_at': 'begin', 'duration_s': 'took'})}."


def check_mapping(columns: Mapping[str, str]) -> None:
    """Refuse a mapping to a column that a run does not have."""
    for ours, theirs in columns.items():
        if ours in ANY_TABLE:
            continue
        fix = suggest(ours, ANY_TABLE)
        if theirs in ANY_TABLE:
            fix = f"Write it as {option('columns', {theirs: ours})}."
        raise InputError(f"{option('columns', {ours: theirs})}: '{ours}' is not a column of a run. {fix}")


def timing_columns(source: Source) -> Chosen:
    """Which of a start, an end and a duration the file has."""
    candidates = _candidates(source, _layout(source), {})
    timing = ("started", "finished", "duration")
    return {ours: names[0] for ours, names in candidates.items() if ours.startswith(timing)}


def _layout(source: Source) -> Layout:
    present = source.named(KNOWN_NAMES)
    return next((layout for layout in LAYOUTS if present.issuperset(layout.marks)), OTHER)


def _candidates(source: Source, layout: Layout, mapping: Mapping[str, str]) -> dict[str, list[str]]:
    """For each of our columns, those of the file that may hold it, best first."""
    mapped = {key(name) for name in mapping.values()}
    free = {name for name in source.named([*mapping.values(), *KNOWN_NAMES]) if key(name) not in mapped}
    candidates = {}
    for ours, names in (ANY_TABLE | layout.names).items():
        replaced = ours.startswith("duration") and any(name.startswith("duration") for name in mapping)
        if not replaced and free.intersection(names):
            candidates[ours] = [name for name in names if name in free]
    return candidates | {ours: [theirs] for ours, theirs in mapping.items()}


def _refuse_spans(source: Source) -> None:
    has_spans = not source.named([*SPAN_COLUMNS, *KNOWN_NAMES]).isdisjoint(SPAN_COLUMNS)
    has_spans = has_spans or source.has("trace_id", "parent_id")
    if has_spans and not source.named(["job_id", "jid", "task_id"]):
        raise InputError(
            f"{source.path}: it holds spans, and most spans are not jobs. Export the traces as OTLP JSON, or as "
            "Jaeger's, Tempo's or Zipkin's. "
            f"If each row is one job, name its id with {option('columns', {'job_id': 'NAME'})}."
        )


def _choose(
    task: Import, table: Table, candidates: dict[str, list[str]], mapping: Mapping[str, str]
) -> Chosen:
    for ours, theirs in mapping.items():
        if theirs not in table:
            raise InputError(f"{table.path}: no column '{theirs}' to read as {ours}. Check its spelling.")
    chosen = {}
    for ours, names in candidates.items():
        filled = (name for name in names if table[name].notna().any())
        chosen[ours] = next(filled, names[0])
    guessed = chosen.get("job", "job") != "job" and "job" not in mapping
    if guessed and table[chosen["job"]].nunique() > max(len(table.cells) / 2, 20):
        task.notes.append(f"'{chosen.pop('job')}' was left out: it varies too much to be a kind of job.")
    has_both_ends = all(table[chosen.get(ours, "")].notna().any() for ours in ("started_at", "finished_at"))
    if has_both_ends:
        chosen.pop("duration", None)
    for spare in [ours for ours in chosen if ours.startswith("duration")][1:]:
        del chosen[spare]
    return chosen


def _times(task: Import, table: Table, chosen: Chosen) -> dict[str, pd.Series]:
    unit = task.options.unit
    if unit not in values.SECONDS_IN:
        unit = None
    times = {}
    bare = []
    for ours in (ours for ours in TIMES if ours in chosen):
        own_unit = unit or values.unit_in_name(chosen[ours])
        times[ours] = values.times_s(table, chosen[ours], own_unit)
        if own_unit is None:
            bare.append(times[ours])
    if bare and values.need_a_unit(pd.concat(bare)):
        raise InputError(
            f"{table.path}: its times are whole numbers, which could be seconds or milliseconds. "
            f"Give their unit, as in {option('unit', 'ms')}."
        )
    return times


def _durations_s(table: Table, ours: str, theirs: str) -> pd.Series:
    if ours != "duration":
        return values.durations_s(table, theirs, values.SECONDS_IN[ours.removeprefix("duration_")])
    table.refuse(
        values.numbers(table, theirs).abs() > 0,
        f"'{theirs}' has no unit. Add {option('columns', {'duration_s': theirs})} "
        f"or {option('columns', {'duration_ms': theirs})}.",
    )
    return values.durations_s(table, theirs)


def _attempt_numbers(task: Import, table: Table, chosen: Chosen, started: pd.Series) -> pd.Series:
    name = chosen.get("attempt") or chosen.get("retries", "")
    numbers = task.optional(table, name, values.counts(table, name))
    if "attempt" not in chosen:
        return (numbers + 1).where(started)
    if ((numbers == 0) & started).any():
        task.notes.append("The table counts attempts from 0, so 1 was added to each.")
        numbers += 1
    return numbers.where(numbers > 0)


def _outcomes(task: Import, table: Table, chosen: Chosen, layout: Layout, frame: pd.DataFrame) -> pd.Series:
    words = frame.outcome.str.lower().str.replace("[^a-z]", "", regex=True)
    outcomes = words.map(OUTCOME_OF).astype(words.dtype)
    if unknown := (values.unreadable(frame.outcome, outcomes) & ~words.isin(WITHDRAWN_WORDS)).sum():
        task.notes.append(
            f"The outcome of {counted(unknown, 'row')} was left empty: it is none of "
            f"{', '.join(OUTCOMES)}, nor a common word for one."
        )
    if "error" in chosen or "error" in layout.names:
        has_error = values.unreadable(table[chosen.get("error", "")], pd.Series(np.nan, frame.index))
        outcomes = outcomes.mask(words.isna(), "ok").mask(words.isna() & has_error, "failed")
    return outcomes.mask(words.isna() & frame.finished_at.isna(), "unfinished")


def _without_instants(task: Import, frame: pd.DataFrame, table: Table, layout: Layout) -> pd.DataFrame:
    """Takes the start from each class whose jobs all end within an instant of it, since it is no start."""
    took_s = frame.finished_at - frame.started_at
    lasts = (took_s.abs() >= SHORTEST_JOB_S).where(took_s.notna()).astype(float)
    instant = lasts.groupby(frame.job, dropna=False).transform("mean") < 0.05
    if took_s.notna().any() and instant[took_s.notna()].all():
        raise InputError(
            f"{table.path}: it holds no durations, since its jobs end within a millisecond of their start. "
            + (layout.note or "Check the unit of its durations, and which column is the start.")
        )
    task.skip_rows(
        table, instant, "its class always ends within a millisecond, so it is no start", "start time"
    )
    return frame.assign(started_at=frame.started_at.mask(instant))


def _attempts(task: Import, source: Source) -> pd.DataFrame:
    mapping = dict(task.options.columns)
    if task.options.tenant:
        mapping["tenant"] = task.options.tenant
    if "job_id" not in mapping:
        _refuse_spans(source)
    layout = _layout(source)
    candidates = _candidates(source, layout, mapping)
    table = task.table(
        source, [*layout.other_ends, *(name for names in candidates.values() for name in names)]
    )
    chosen = _choose(task, table, candidates, mapping)
    duration = next((ours for ours in chosen if ours.startswith("duration")), None)
    if layout.has_durations and len(chosen.keys() & {"started_at", "finished_at", duration}) < 2:
        raise InputError(
            f"{source.path}: needs two of a start time, an end time and a duration. {mapping_hint()}"
        )

    times = _times(task, table, chosen)
    required = {chosen[ours]: times[ours] for ours in ("started_at", "finished_at") if ours in times}
    for ours in times.keys() & {"enqueued_at", "due_at"}:
        task.optional(table, chosen[ours], times[ours])
    texts = {ours: values.texts(table, chosen[ours]) for ours in TEXTS if ours in chosen}
    for ours in texts.keys() & {"job_id", "parent_id"}:
        rounded = texts[ours].str.fullmatch(ROUNDED_ID)
        task.skip_rows(table, rounded, "a spreadsheet has rounded it", "id")
        texts[ours] = texts[ours].mask(rounded)
    frame = pd.DataFrame({"job": table[""], "outcome": table[""]} | texts | times, copy=False)
    for ours in set(TIMES) - times.keys():
        frame[ours] = np.nan
    for name in layout.other_ends:
        frame["finished_at"] = frame.finished_at.fillna(values.times_s(table, name))
    if duration:
        took_s = _durations_s(table, duration, chosen[duration])
        frame["finished_at"] = frame.finished_at.fillna(frame.started_at + took_s)
        frame["started_at"] = frame.started_at.fillna(frame.finished_at - took_s)
        required[chosen[duration]] = took_s
    if "cpu_s" in chosen:
        cpu_s = values.durations_s(table, chosen["cpu_s"])
        frame["cpu_s"] = task.optional(table, chosen["cpu_s"], cpu_s.where(cpu_s >= 0))
    frame["attempt"] = _attempt_numbers(task, table, chosen, frame.started_at.notna())
    # A scheduled job waits from when it is due. A retry has overwritten that time with its own.
    due_at = frame.due_at.mask((frame.attempt > 1) & frame.enqueued_at.notna())
    frame["enqueued_at"] = np.fmax(frame.enqueued_at, due_at)
    withdrawn = frame.outcome.str.lower().isin(WITHDRAWN_WORDS) & frame.started_at.isna()
    task.skip_rows(table, withdrawn, "the job was cancelled before it started")
    frame["outcome"] = _outcomes(task, table, chosen, layout, frame)
    frame = _without_instants(task, frame, table, layout)

    # A row with both of its ends needs no more.
    has_both_ends = frame.started_at.notna() & frame.finished_at.notna()
    required = {name: column.mask(has_both_ends, 0.0) for name, column in required.items()}
    _account(task, source, layout, chosen)
    return frame.loc[task.readable(table, required) & ~withdrawn, frame.columns.intersection(ATTEMPT_COLUMNS)]


def _account(task: Import, source: Source, layout: Layout, chosen: Chosen) -> None:
    """Record which columns were taken, as the file spells them, and which were not."""
    spelling = {key(name): name for name in source.columns(chosen.values())}
    taken = {ours: spelling.get(key(theirs), theirs) for ours, theirs in chosen.items()}
    used = {key(name) for name in (*chosen.values(), *layout.other_ends)}
    task.columns |= taken
    task.ignored_columns += [name for name in spelling.values() if name and key(name) not in used]
    task.runtime = task.runtime or layout.runtime
    if layout.title:
        task.notes.append(f"It is the table of {layout.title}. {layout.note}".strip())
    if renamed := [f"'{theirs}' as {ours}" for ours, theirs in taken.items() if theirs != ours]:
        task.notes.append(f"Took {', '.join(renamed)}.")


def _read(task: Import) -> Tables:
    frames = [_attempts(task, source) for source in task.sources]
    if len(frames) == 1:
        return {"attempts": frames[0]}
    # Rows may have no id. Two alike in one file are two jobs, and two alike in two files are one.
    numbered = [
        frame.assign(copy=frame.groupby(["started_at", "finished_at"], dropna=False).cumcount())
        for frame in frames
    ]
    rows = pd.concat(numbered, ignore_index=True)
    repeated = rows.duplicated()
    task.skip(repeated.sum(), "row", "a repeat of another")
    return {"attempts": rows[~repeated]}


def _recognises(source: Source) -> bool:
    return len(timing_columns(source)) >= 2 or not _layout(source).has_durations


FORMAT = Format(origin="table of jobs", recognises=_recognises, read=_read, takes=("unit", "tenant"))
