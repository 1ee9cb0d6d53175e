"""Active Job's lines in a Rails log, whatever the queue behind it.

    Enqueued Sync (Job ID: a1) to SolidQueue(default) at 2027-01-31 14:05:00 UTC
    [Sync] [a1] Performing Sync (Job ID: a1) from SolidQueue(default) enqueued at 2027-01-31T14:00:00Z
    [Sync] [a1] Retrying Sync (Job ID: a1) after 1 attempts in 3 seconds, due to a Timeout
    [Sync] [a1] Performed Sync (Job ID: a1) from SolidQueue(default) in 1000.0ms

A job whose error `retry_on` or `discard_on` handles is still "Performed", so the line before tells its outcome.
While a job runs, its id tags each line, which names the parent of a job that it enqueues.
"""

import re

import pandas as pd

from workerplan.runs.formats import logs
from workerplan.runs.formats.base import Format, Import, Tables, still_queued
from workerplan.runs.reading import values
from workerplan.runs.reading.source import Source

KINDS = {"Performing": "start", "Performed": "ok", "Error performing": "failed"}
HANDLED = {"Retrying": "retry", "Stopped retrying": "failed", "Discarded": "failed"}
VERBS = "|".join([*KINDS, *HANDLED, "Enqueued"])
LINE = re.compile(
    rf"(?m)^(?>(?P<prefix>.{{0,400}}?)(?:\[(?P<tag>[0-9a-f-]{{36}})\] )?(?P<verb>{VERBS}) )"
    r"(?P<job>[A-Z][\w:]{0,300})(?: \(Job ID: (?P<id>[\w-]{1,200})\))?"
    r"(?: (?:from|to) (?P<adapter>\w+)\([^)\n]{0,200}\))?"
    rf"(?: in (?P<ms>[\d.]+)ms| (?:enqueued )?at (?P<at>{logs.ISO_TIME}))?.*"
)
MARK = re.compile(r"Perform(?:ing|ed) [A-Z][\w:]* \(Job ID: ")
ADD_TIMES = (
    "Set config.log_formatter = Logger::Formatter.new, or export the log with the host's own timestamps."
)


def _events(task: Import, source: Source) -> pd.DataFrame:
    table = logs.scan(task, source, LINE)
    verb = table["verb"]
    prefix = table["prefix"]
    pid = prefix.where(prefix.str.contains(r" #\d+\] ")).str.replace(r"^.*? #(\d+)\] .*", r"\1", regex=True)
    if (table["adapter"] == "Sidekiq").any():
        task.runtime = "sidekiq"
    events = {
        "job_id": table["id"].fillna(table["tag"].where(verb.isin(HANDLED))),
        "job": table["job"],
        "instance": logs.instances(prefix).fillna(pid),
        "time": logs.line_times(table, ADD_TIMES),
        "kind": verb,
        "elapsed_s": values.numbers(table, "ms") / 1000,
        "stated_at": values.times_s(table, "at"),
        "tag": table["tag"],
    }
    return logs.usable_events(task, table, events)


def _origins(events: pd.DataFrame) -> pd.DataFrame:
    """Each job's class, parent, and time of being due, by id."""
    events = events.sort_values("time", kind="stable")
    first_start = events[events.kind == "Performing"].drop_duplicates("job_id").set_index("job_id")
    sent = events[events.kind == "Enqueued"].drop_duplicates("job_id").set_index("job_id")
    sent = sent[~(sent.tag == sent.index)]  # a retry enqueues its own job again
    # A start says when the job was enqueued. Only the line that enqueued it says when it was due.
    times = pd.DataFrame({"enqueued": first_start.stated_at, "sent": sent.time, "due": sent.stated_at})
    times["enqueued"] = times.enqueued.where(times.enqueued % 1 > 0, times.sent).fillna(times.enqueued)
    enqueued_at = times[["enqueued", "due"]].max(axis=1)
    return pd.DataFrame({"job": sent.job, "parent_id": sent.tag, "enqueued_at": enqueued_at})


def _with_handled_errors(attempts: pd.DataFrame, events: pd.DataFrame) -> pd.DataFrame:
    handled = events.loc[events.kind.isin(HANDLED), ["job_id", "time", "kind"]].sort_values("time")
    started = attempts.dropna(subset="started_at").sort_values("started_at").reset_index(names="row")
    started = started[["job_id", "started_at", "row"]]
    handled = pd.merge_asof(handled, started, left_on="time", right_on="started_at", by="job_id").dropna()
    outcome = handled.groupby(handled.row.astype(int)).kind.last().replace(HANDLED)
    return attempts.assign(outcome=outcome.reindex(attempts.index).fillna(attempts.outcome))


def _read(task: Import) -> Tables:
    events = pd.concat([_events(task, source) for source in task.sources])
    origins = _origins(events)
    runs = events[events.kind.isin(KINDS)].drop(columns=["stated_at", "tag"])
    attempts = logs.pair(task, runs.assign(kind=runs.kind.replace(KINDS))).reset_index(drop=True)
    attempts = _with_handled_errors(attempts, events).join(origins.drop(columns="job"), on="job_id")
    if attempts.enqueued_at.notna().any():
        inline = attempts.enqueued_at.isna() & attempts.job_id.isin(origins.index)
        task.skip(inline.sum(), "job", "run by perform_now, and never enqueued")
        attempts = attempts[~inline]
    unstarted = origins[~origins.index.isin(attempts.job_id)].rename_axis("job_id").reset_index()
    waiting = unstarted[still_queued(unstarted, attempts)]
    return {"attempts": pd.concat([attempts, waiting.assign(outcome="unfinished")])}


FORMAT = Format(
    origin="Rails log of Active Job",
    recognises=lambda source: logs.mentions(source, MARK),
    read=_read,
    is_log=True,
    cannot_tell=(
        'A scheduled job\'s wait starts when it is due only if the log has its "Enqueued" line. '
        "Attempts are numbered from the first one in the log.",
    ),
)
