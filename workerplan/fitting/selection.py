"""Which of several runs to believe."""

from workerplan.errors import InputError
from workerplan.fitting.evidence import Evidence
from workerplan.fitting.notes import Notes
from workerplan.fitting.work.stream import ENOUGH
from workerplan.runs import Run

SATURATED_ERROR = 0.15


def is_timed(run: Run) -> bool:
    """Whether any attempt ran to its end, and has both its times."""
    rows = run.attempts
    ended = ~rows.outcome.isin(["interrupted", "unfinished"])
    return bool((rows.started_at.notna() & rows.finished_at.notna() & ended).any())


def usable_runs(runs: list[Run], notes: Notes) -> list[Run]:
    """The runs that show jobs or their arrivals, each once. A saturated one serves only if no other does."""
    distinct: dict[str, Run] = {}
    for run in runs:
        digest = run.digest()
        if run.info.pieces > 1:
            notes.say(
                f"{run.name} ran a scale model with smaller families than the real ones, so it is left out."
            )
        elif same := distinct.get(digest):
            notes.say(f"The same record is in {same.name} and {run.name}, so it counts once.")
        elif is_timed(run) or run.counts is not None or _only_shows_arrivals(run):
            distinct[digest] = run
    has_clean = any(is_timed(run) and not run.info.saturated for run in distinct.values())
    usable = []
    for run in distinct.values():
        if run.info.saturated and has_clean:
            notes.say(f"The machine was saturated during {run.name}, so that run is left out.")
            continue
        if run.info.saturated:
            notes.say(
                f"The machine was saturated during {run.name}, so its times are too long by an unknown amount. "
                f"Each gets {SATURATED_ERROR:.0%} more uncertainty. Measure again with a smaller fleet."
            )
        usable.append(run)
    return usable


def _only_shows_arrivals(run: Run) -> bool:
    return run.attempts.started_at.isna().all() and run.attempts.enqueued_at.count() >= ENOUGH


def nothing_to_fit(runs: list[Run]) -> InputError:
    """The error for runs of which none is usable."""
    if runs and all(run.info.pieces > 1 for run in runs):
        return InputError(
            f"{runs[0].name}: it is a scale model that `verify` made. Fit a run of `measure` instead."
        )
    if runs:
        return InputError(
            f"{runs[0].name}: no attempt has both a start and an end, so there is nothing to fit."
        )
    return InputError(
        "There is nothing to fit. Give a run folder, or points of concurrency against throughput."
    )


def in_tiers(records: list[Evidence]) -> list[list[Evidence]]:
    """Runs that tell as much, best first: real latencies before replayed ones, and recorded calls before none."""

    def rank(evidence: Evidence) -> tuple[bool, ...]:
        info = evidence.info
        return (
            not info.latency_replayed,
            info.source == "production",
            evidence.traced,
            len(evidence.calls) > 0,
        )

    ranks = sorted(set(map(rank, records)), reverse=True)
    return [[evidence for evidence in records if rank(evidence) == each] for each in ranks]
