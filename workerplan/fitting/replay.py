"""The last stage: does the fitted scenario reproduce the runs that it came from?

Each run is simulated several times, on its own fleet and under the work that was fitted to it. A figure agrees if
it is within the tolerance that `verify` uses too.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from workerplan import words
from workerplan.errors import InputError
from workerplan.fitting.distributions import rounded
from workerplan.fitting.evidence import Evidence
from workerplan.fitting.fleets import with_fleet_keys
from workerplan.fitting.intervals import open_at
from workerplan.fitting.parts import whole_name
from workerplan.fitting.simulation import as_run, simulate
from workerplan.fitting.work import RecordedWork
from workerplan.models.intervals import ModelError, interval_of, tolerance
from workerplan.runs import Run
from workerplan.runs.families import job_numbers
from workerplan.scenario import Scenario, Seconds, load
from workerplan.scenario.fitted import Figure, Replay, Replayed
from workerplan.scenario.scaling import faster
from workerplan.scenario.work import Work

MOST_RUNS = 4
MOST_REPLICATIONS = 10
ROWS = 600_000  # attempts and calls, over a run's replications
MOST_ROWS = 4_000_000  # in one replication. Of a longer run, only the beginning is replayed
NEAR_THE_P95 = (0.93, 0.97)
SMALL_SHARE = 0.01
SMALL_WAIT = 0.1  # of the mean job time: two waits that differ by less make no difference to a plan
ENOUGH_FOR_A_CLASS = 200
MOST_CLASSES = 4
SHARES = ("throttled_share", "failed_share")
NOT_SUCCESSES = ("retry", "failed", "interrupted", "unfinished")
QUEUEING: tuple[Replayed, ...] = ("wait_p95_s", "wait_mean_s", "drain_s")

Figures = dict[tuple[Replayed, str | None], float]
"""By metric and class."""


@dataclass(frozen=True)
class _Window:
    """What is compared, in the run and in its simulations alike."""

    until_s: float
    """Jobs that start later than this are not seen."""
    waits: bool
    drain: bool
    classes: tuple[str, ...]
    """Those whose waits are compared apart."""


def replay(scenario: Scenario, records: list[tuple[Evidence, RecordedWork]], seed: int) -> Replay:
    """Hold the scenario against each run, whose own work is given beside it."""
    figures: list[Figure] = []
    advice: list[str] = []
    for evidence, work in sorted(records, key=lambda pair: -len(pair[0].attempts))[:MOST_RUNS]:
        try:
            own = _compared(scenario, evidence, work, seed)
        except InputError:
            advice.append(f"A simulation of {evidence.run.name} is past the limits. Fit a shorter period.")
            continue
        figures += own
        advice += [_advice(figure, evidence) for figure in own if not figure.agrees]
    if not all(figure.agrees for figure in figures):
        return Replay(verdict="differs", advice=tuple(dict.fromkeys(advice)), figures=tuple(figures))
    if any(figure.metric in QUEUEING for figure in figures):
        return Replay(verdict="reproduces", figures=tuple(figures))
    advice = advice or ["Fit traces, or a table of jobs with enqueue times. Or run `workerplan verify`."]
    return Replay(verdict="unchecked", advice=tuple(advice), figures=tuple(figures))


def _compared(scenario: Scenario, evidence: Evidence, recorded: RecordedWork, seed: int) -> list[Figure]:
    info = evidence.info
    mix = recorded.unbatched[[name for workers in evidence.fleets.values() for name in workers.classes]]
    mix = mix[mix.index.isin(scenario.job)]
    knows_slots = (
        all(workers.size_is_stated for workers in evidence.fleets.values()) or not evidence.is_sample
    )
    if mix.empty or not knows_slots:
        return []
    if not mix.sum():
        mix += 1.0
    rows = (len(evidence.attempts) + len(evidence.calls)) * evidence.jobs.rows.weight.mean()
    part = min(MOST_ROWS / rows, 1.0)
    work = _work(recorded, part)
    scenario, deployment = as_run(_on_the_runs_terms(scenario, evidence), evidence, work, mix.to_dict())

    undisturbed = recorded.shown_by == "enqueues" and not info.events
    all_ended = info.complete and not evidence.run.attempts.outcome.eq("unfinished").any()
    counts = evidence.attempts.job_class.value_counts()
    classes = tuple(counts.index[counts >= ENOUGH_FOR_A_CLASS][:MOST_CLASSES])
    window = _Window(
        until_s=evidence.attempts.start.max() * evidence.speedup * part if work.duration else np.inf,
        waits=undisturbed and work.duration is not None,
        drain=undisturbed and work.duration is None and all_ended and part == 1,
        classes=classes * (len(counts) > 1),
    )
    measured = _figures(evidence.run, window, evidence.speedup)
    if window.waits:
        measured["busy_slots", None] *= evidence.jobs.rows.weight.mean() * recorded.lasts_s / recorded.span_s
    replications = int(np.clip(ROWS / (rows * part), 1, MOST_REPLICATIONS))
    runs = [simulate(scenario, deployment, seed + number) for number in range(replications)]
    simulated = [_figures(run, window, 1.0) for run in runs]
    # Where a p95 falls at the edge of a burst, a few jobs more or fewer move it a long way.
    below, above = (_figures(runs[0], window, 1.0, tail) for tail in NEAR_THE_P95)
    error = ModelError(measured.get(("throttled_share", None), 0.0), 0.0, arriving=bool(work.duration))
    figures = []
    for (metric, job), value in measured.items():
        values = np.array([each[metric, job] for each in simulated if (metric, job) in each])
        if not len(values) or (metric in SHARES and not (value or values.any())):
            continue
        # A record that samples the jobs varies more by chance than the simulations do.
        as_sampled = values.mean() + (values - values.mean()) * np.sqrt(evidence.jobs.rows.weight.mean())
        interval = interval_of(metric, as_sampled, error)
        assert interval
        agrees = tolerance(metric, interval, len(measured), _resolution(metric, measured, evidence)).holds(
            value
        )
        if metric == "wait_p95_s":
            agrees |= below.get((metric, job), np.inf) <= value <= above.get((metric, job), 0.0)
        elif metric == "busy_slots":  # uneven batches are fitted larger than their mean, on purpose
            agrees |= bool(work.batches) and value < values.mean()
        figure = Figure(
            run=evidence.run.name,
            metric=metric,
            measured=rounded(value, 3),
            predicted=rounded(values.mean(), 3),
            agrees=bool(agrees),
        )
        figures.append(figure.but(job=job) if job else figure)
    return figures


def _work(recorded: RecordedWork, part: float) -> Work:
    if not recorded.span_s:
        return Work(backlog=max(round((recorded.backlog or recorded.jobs.sum()) * part), 1))
    duration_s = recorded.lasts_s * part
    return Work().but(
        backlog=recorded.backlog,
        arrivals=recorded.arrivals and recorded.arrivals.but(uncertainty=0.0),
        batches=tuple(batch for batch in recorded.batches if batch.at <= duration_s),
        duration=Seconds(duration_s),
    )


def _on_the_runs_terms(scenario: Scenario, evidence: Evidence) -> Scenario:
    """A measured run may be a scale model, with limits and pacing of its own. Its overhead was not sped up."""
    if evidence.run.scenario_path is None:
        return scenario
    ran = faster(load(evidence.run.scenario_path), 1 / evidence.speedup)
    jobs = dict(scenario.job)
    for name, job in scenario.job.items():
        if stated := ran.job.get(whole_name(name, ran.job)):
            jobs[name] = job.but(pace=stated.pace, max_running=stated.max_running)
    downstreams = {
        name: each.overlaid(ran.downstream.get(name)) for name, each in scenario.downstream.items()
    }
    scenario = scenario.but(job=jobs, downstream=downstreams, tenants=ran.tenants or scenario.tenants)
    for name, fleet in scenario.fleets.items():
        worker = ran.fleets.get(name, fleet).worker
        scenario = with_fleet_keys(
            scenario,
            fleet,
            pace=worker.pace,
            autoscale=worker.autoscale,
            overhead=Seconds(fleet.worker.overhead * evidence.speedup),
            pickup=Seconds(fleet.worker.pickup * evidence.speedup),
        )
    return scenario


def _figures(run: Run, window: _Window, speedup: float, tail: float = 0.95) -> Figures:
    rows = run.attempts
    began = rows.started_at.min()
    started_s = (rows.started_at.fillna(rows.finished_at) - began) * speedup
    seen = started_s <= window.until_s
    took_s = ((rows.finished_at - rows.started_at) * speedup)[
        seen & ~rows.outcome.isin(NOT_SUCCESSES)
    ].dropna()
    figures: Figures = {("job_mean_s", None): took_s.mean(), ("job_p95_s", None): took_s.quantile(0.95)}
    jobs = pd.Series(job_numbers(rows.job_id))
    if window.drain:
        figures["drain_s", None] = (rows.finished_at.max() - began) * speedup
    if window.waits:
        is_first = ~jobs.iloc[np.argsort(started_s.to_numpy(), kind="stable")].duplicated().sort_index()
        counted = seen & is_first & (rows.attempt.fillna(1) == 1).astype(bool) & (rows.enqueued_at > began)
        waits_s = ((rows.started_at - rows.enqueued_at) * speedup)[counted].clip(lower=0)
        busy_s = (rows.finished_at - rows.started_at)[seen].sum() * speedup
        figures["busy_slots", None] = busy_s / max(window.until_s, 1e-9)
        figures["wait_mean_s", None] = waits_s.mean()
        figures["wait_p95_s", None] = waits_s.quantile(tail)
        for name in window.classes:
            parts = [part for part in rows.job.unique() if whole_name(part, window.classes) == name]
            figures["wait_p95_s", name] = waits_s[rows.job[counted].isin(parts)].quantile(tail)
    if run.calls is not None and len(run.calls):
        figures["throttled_share", None] = (run.calls.status == "throttled").mean()
    figures["failed_share", None] = (seen & (rows.outcome == "failed")).sum() / max(jobs[seen].nunique(), 1)
    return {key: float(value) for key, value in figures.items() if np.isfinite(value)}


def _resolution(metric: Replayed, measured: Figures, evidence: Evidence) -> float:
    """The least difference that the record can show, and that could matter to a plan."""
    if metric in SHARES:
        return SMALL_SHARE
    if metric == "busy_slots":
        return 0.0
    least_s = max(0.002 * evidence.speedup, evidence.clock_s * (metric != "job_mean_s"))
    return least_s + SMALL_WAIT * measured.get(("job_mean_s", None), 0.0) * metric.startswith("wait")


def _advice(figure: Figure, evidence: Evidence) -> str:
    """The likeliest fix for a figure that differs."""
    name = evidence.run.name
    if figure.metric == "throttled_share":
        return (
            "State each limit as its provider does, with `used_by_others` if other clients share it. State the "
            "queue's [retry] too, since it sets how soon a throttled job calls again. Then fit again."
        )
    if figure.metric == "busy_slots":
        return (
            f"The model does not do as much work as {name} did. Check that each job has an id of its own, "
            "that no class was left out, and that [retry] is as the queue's."
        )
    if figure.metric == "failed_share":
        return "State the queue's [retry] and each client's own retry as they are set, and fit again."
    if figure.metric not in QUEUEING:
        return (
            f"State the `cpus`, `runtime`, `connections` and `pool` that {name} really had, and fit again. "
            "They decide how much of a job's time was waiting."
        )
    if any(workers.instances_varied for workers in evidence.fleets.values()):
        return f"The instance count changed during {name}. State `autoscale`, or fit a stretch in which it did not."
    sizes = words.listed(str(workers.size) for workers in evidence.fleets.values())
    too_slow = figure.predicted > figure.measured
    if too_slow and not all(workers.size_is_stated for workers in evidence.fleets.values()):
        return f"The fleet of {name} was taken to be {sizes}. Import it again with its real fleet."
    if any(workers.busiest_lane > workers.slots_per_lane for workers in evidence.fleets.values()):
        return f"More jobs ran at once in {name} than {sizes} can run. Import it again with its real fleet."
    if not too_slow and _waited_beside_free_slots(evidence):
        return (
            f"In {name}, jobs waited while slots of {sizes} were free. Check that fleet, and that the record has "
            "every job. Then state any `pace`, `max_running` or prefetch that held them back."
        )
    if figure.job:
        return (
            "Classes wait differently in the model. State their `priority` or `weight`, or their own fleets."
        )
    if figure.metric == "drain_s":
        return "State the queue's [retry] and its prefetch as they are set, and fit again."
    return (
        "Jobs bunch in a way that a rate and a profile do not capture. Replay the real arrivals in their place: "
        "set work.arrivals to a `trace` that names the run's folder."
    )


def _waited_beside_free_slots(evidence: Evidence) -> bool:
    """Whether most of the waiting was done while its fleet had room."""
    beside_free_s = 0.0
    total_s = 0.0
    for name, attempts in evidence.attempts.groupby("fleet"):
        waited = attempts[~(attempts.attempt > 1) & (attempts.start > attempts.enqueued.clip(lower=0))]
        waits_s = (waited.start - waited.enqueued.clip(lower=0)).to_numpy()
        running = open_at(
            attempts.start.to_numpy(), attempts.end.to_numpy(), waited.start.to_numpy() - waits_s / 2
        )
        beside_free_s += waits_s[running < 0.9 * evidence.fleets[str(name)].size.slots].sum()
        total_s += waits_s.sum()
    return beside_free_s > total_s / 2 and not evidence.is_sample
