"""How jobs arrive: their rate, and how they bunch.

Bunching has two scales. Uneven gaps are `burstiness`. Busy and quiet stretches, which the same gaps in
another order would not give, are a `profile`; `burstiness` is then what remains on the profile's own clock.
Stated work is the user's question, so a run supplies only what the scenario leaves open.
"""

import math
from typing import Any

import numpy as np

from workerplan.fitting.distributions import rounded
from workerplan.fitting.evidence import Evidence, Notes
from workerplan.fitting.sample import uncertain
from workerplan.fitting.timeline import Array
from workerplan.scenario import Rate, Scenario, Seconds
from workerplan.scenario.work import Arrivals, Work

ENOUGH = 20
JOBS_PER_PART = 20
MAX_PARTS = 500
MAX_BURSTINESS = 2500
SHUFFLES = 30


def backlog_and_stream(evidence: Evidence) -> tuple[int, Array]:
    """The jobs that were waiting when work began, and the times at which the others came."""
    times = np.sort(evidence.jobs.enqueued.dropna().to_numpy())
    zero = evidence.run.info.time_zero
    later = times[times > (0.0 if zero is None else zero - evidence.origin)]
    if len(later) and np.ptp(later) < evidence.attempts.start.max() / 2:  # a backlog, enqueued as work began
        return len(times), later[:0]
    return len(times) - len(later), later


def fit_work(runs: list[Evidence], scenario: Scenario, rng: np.random.Generator, notes: Notes) -> Work:
    work, stated = scenario.work, scenario.work.arrivals
    evidence = max(runs, key=lambda e: (e.run.info.source == "production", len(backlog_and_stream(e)[1])))
    backlog, times = backlog_and_stream(evidence)
    times, source = times * evidence.speedup, evidence.run.info.source
    open_ended = not (work.backlog or work.keeps_coming)
    if len(times) < ENOUGH:
        if open_ended and backlog > 1:
            notes.say(f"The scenario states no work, so it takes the run's backlog of {backlog:,} jobs.")
            return work.but(backlog=backlog)
        if open_ended:
            notes.say("The run does not show when jobs were enqueued. State work.backlog or work.arrivals.")
        return work
    if open_ended:
        arrivals = fit_arrivals(times, rng, work.duration).but(source=source)
        notes.say(f"The scenario states no work, so it takes the run's arrivals: {_described(arrivals)}.")
        return work.but(arrivals=arrivals, **({"backlog": backlog} if backlog >= ENOUGH else {}))
    if (
        stated
        and stated.rate
        and source == "production"
        and not {"burstiness", "profile"} & stated.model_fields_set
    ):
        seen = fit_arrivals(times, rng, work.duration)
        shape = {key: getattr(seen, key) for key in seen.model_fields_set - {"rate", "uncertainty"}}
        notes.say(
            f"The run's arrivals were {_described(seen)}. Their shape is kept, at the stated {stated.rate}."
        )
        return work.but(arrivals=stated.but(**shape))
    return work


def fit_arrivals(times: Array, rng: np.random.Generator, duration_s: float | None = None) -> Arrivals:
    """A stream like these sorted times. It gets a profile only if `duration_s` has room for all of it."""
    if np.allclose(np.diff(times), np.diff(times).round(), atol=1e-6, rtol=0) and np.diff(times).min() == 0:
        times = np.sort(times + rng.random(len(times)))  # a clock of whole seconds only seems to bunch them
    gaps = np.diff(times)
    times, span = times - times[0], float(gaps.sum())
    parts = min(max(len(gaps) // JOBS_PER_PART, 2), MAX_PARTS)
    edges = np.linspace(0, span, parts + 1)
    counts = np.histogram(times, edges)[0]
    dispersion = counts.var(ddof=1) / counts.mean()
    burstiness = _scv(gaps)
    keys: dict[str, Any] = {}
    if parts >= 5 and _bunched(gaps, edges, rng):
        if duration_s is None or duration_s >= 0.95 * span:
            burstiness = _scv(np.diff(np.interp(times, edges, np.append(0, np.cumsum(counts)))))
            profile = _without_chance(counts / counts.mean(), burstiness / counts.mean())
            keys = {"profile": tuple(profile.round(2).tolist()), "period": Seconds(rounded(span))}
        else:
            burstiness = max(burstiness, dispersion)
    # The measure of a Poisson stream's burstiness has a standard error of 2 / sqrt(n).
    if abs(math.log(max(burstiness, 1e-9))) > 3 * 2 / math.sqrt(len(gaps)):
        keys["burstiness"] = min(round(rounded(burstiness, 3), 4), MAX_BURSTINESS)
    per_s = len(gaps) / span
    period_s = next((s for s in (1.0, 60.0, 3600.0) if per_s * s >= 1), 86_400.0)
    error = math.sqrt(max(burstiness, 0.0 if "profile" in keys else _scv(gaps)) / len(gaps))
    return Arrivals(rate=Rate(rounded(per_s * period_s), period_s), **keys, **uncertain(error))


def _without_chance(rates: Array, noise: float) -> Array:
    """Rates less the variance, `noise` each, that chance gave them and that the stream will add again.

    Each scale is shrunk by its own share of chance, so a slow tide survives while the ripples go.
    """
    result, finer, width = np.zeros(len(rates)), rates, 1
    while 8 * width <= len(rates):
        blocks = np.arange(len(rates)) // (2 * width)
        coarser = (np.bincount(blocks, rates) / np.bincount(blocks))[blocks]
        detail = finer - coarser
        result += detail * math.sqrt(max(1 - noise / (2 * width) / max(detail.var(), 1e-12), 0))
        finer, width = coarser, 2 * width
    return (result + finer).clip(0)


def _scv(gaps: Array) -> float:
    return float(gaps.var() / gaps.mean() ** 2)


def _bunched(gaps: Array, edges: Array, rng: np.random.Generator) -> bool:
    """Whether counts vary more, at a fine or a coarse scale, than they do with the gaps shuffled."""

    def spread(ordered: Array) -> Array:
        reached = np.searchsorted(np.cumsum(ordered), edges)
        scales = [step for step in (1, 4, 16) if len(edges) > 5 * step]
        return np.log([np.diff(reached[::step]).var() + 1 for step in scales])

    shuffled = np.array([spread(rng.permutation(gaps)) for _ in range(SHUFFLES)])
    return bool((spread(gaps) > shuffled.mean(axis=0) + np.maximum(3.3 * shuffled.std(axis=0), 0.2)).any())


def _described(arrivals: Arrivals) -> str:
    shape = "Poisson" if arrivals.burstiness == 1 else f"burstiness {arrivals.burstiness:g}"
    return f"{arrivals.rate}, {shape}{', in busy and quiet stretches' if arrivals.profile else ''}"
