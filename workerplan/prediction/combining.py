"""The figures of a whole system, from those of parts that were simulated apart."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from workerplan.metrics import DISRUPTION
from workerplan.models.sim.engine.state import FINISHES, WAITS
from workerplan.models.sim.outcomes import Figures, Outcomes
from workerplan.models.sim.reading import Reader, quantile_of, ratio
from workerplan.models.sim.records import Array

LARGEST = ("drain_s", "wait_max_s", "recovery_s", "rerun_delay_s")
PERCENTILES = {"wait_p95_s": WAITS, "finish_p95_s": FINISHES}


class PartRuns(NamedTuple):
    """The runs of one part, without a drill or in one."""

    reader: Reader
    outcomes: Outcomes


def combined(cases: list[PartRuns]) -> Outcomes:
    """Its `metrics`, `tenants` and `downstreams` are the whole system's, in as many runs as every part has."""
    parts = [case.outcomes for case in cases]
    if len(parts) == 1:
        return parts[0]
    runs = min(map(len, parts))
    ended_s = np.array([part.ended_s[:runs] for part in parts])
    repeats = ended_s.max(axis=0) / ended_s
    calls = np.array(
        [
            sum((each["calls_per_s"][:runs] for each in part.downstreams.values()), np.zeros(runs))
            for part in parts
        ]
    )

    def of_jobs(figures: list[Figures], account: int) -> Figures:
        jobs = np.array([each["jobs"][:runs] for each in figures]) * repeats
        whole = _merged(figures, runs, jobs, calls) | {"jobs": jobs.sum(axis=0)}
        for metric, measure in PERCENTILES.items():
            histograms = [
                part.histograms[:runs, measure, account] * times[:, None]
                for part, times in zip(parts, repeats, strict=True)
                if measure < part.histograms.shape[1]
            ]
            if histograms:
                whole[metric] = quantile_of(np.sum(histograms, axis=0))
        return whole | {"slot_time_share": np.ones(runs)} if account == 0 else whole

    def of_calls(name: str) -> Figures:
        figures = [part.downstreams[name] for part in parts]
        own = np.array([each["calls_per_s"][:runs] for each in figures])
        return _merged(figures, runs, own, own)

    return replace(
        parts[0],
        metrics=of_jobs([part.metrics for part in parts], 0),
        tenants={
            name: of_jobs([part.tenants[name] for part in parts], 1 + place)
            for place, name in enumerate(parts[0].tenants)
        },
        downstreams={name: of_calls(name) for name in parts[0].downstreams},
    )


def _merged(parts: list[Figures], runs: int, jobs: Array, calls: Array) -> Figures:
    """Counts and rates add up. A share or a mean is weighted by the jobs, or the calls, that it is of."""
    whole = {}
    for metric in parts[0].keys() & parts[-1].keys() - PERCENTILES.keys():
        values = np.array([each[metric][:runs] for each in parts])
        if metric in LARGEST:
            whole[metric] = np.fmax.reduce(values)
        elif (
            metric in DISRUPTION
            or metric.endswith(("_per_s", "_per_h"))
            or metric.startswith(("instances", "peak"))
        ):
            whole[metric] = np.nansum(values, axis=0)
        else:
            weights = (calls if metric == "throttled_share" else jobs) * np.isfinite(values)
            whole[metric] = ratio(np.nansum(values * weights, axis=0), weights.sum(axis=0), 0.0)
    return {metric: whole.get(metric, np.full(runs, np.nan)) for metric in parts[0]}
