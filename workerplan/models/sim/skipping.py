"""What the engine must be told in order to skip steady stretches. See `engine.sampling`."""

import math
from typing import Any

import numpy as np

from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.timescales import Timescales, may_bind
from workerplan.models.workload import HOUR_S, common_period_s
from workerplan.scenario import Deployment
from workerplan.scenario.distributions import Floats

SAMPLE_SETTLINGS = 8
"""A sample lasts at least this many times as long as the system takes to settle."""
SAMPLE_JOBS_PER_SLOT = 20
"""A sample turns every slot over this many times."""
RARE_CLASS_JOBS = 100
"""A sample holds at least this many jobs of each class that has a goal or much of the work."""
MUCH_OF_THE_WORK = 0.02
USUAL_VARIABILITY = 3.0
"""A sample needs more jobs in proportion as its work varies more than this."""
QUICK_LIMIT_S = 120.0
"""A sample covers several periods of a limit this quick. A slower one is carried through a skip by arithmetic."""
ROUTINE_S = HOUR_S / SAMPLE_SETTLINGS
"""Batches that come this often are part of the steady load, and a sample covers whole rounds of them."""


def sampling_of(times: Timescales, deployment: Deployment, sample_jobs: float | None) -> dict[str, Any]:
    """The fields of the world that say how to sample these fleets. Without `sample_jobs`, nothing is skipped."""
    prepared = times.prepared
    work = prepared.work
    rounds_s = [batch.every for batch in work.batches if batch.every and batch.every <= ROUTINE_S]
    rhythm_s = common_period_s([*rounds_s])
    is_regular = all(abs(rhythm_s / each - round(rhythm_s / each)) < 1e-9 for each in rounds_s)
    if sample_jobs is None or not is_regular or len(work.trace):
        return {
            "sample_jobs": math.inf,
        }
    at_most = prepared.at_most(deployment)
    slots = sum(at_most[fleet.name].slots for fleet in times.fleets)
    limit_s = _longest_sampled_limit_s(times)
    sample_s = _sample_s(times, limit_s)
    return {
        "sample_jobs": max(
            sample_jobs * max(1.0, times.variability / USUAL_VARIABILITY), SAMPLE_JOBS_PER_SLOT * slots
        ),
        "settle_s": max(times.jobs_settle_s, limit_s) + times.background_retries_s,
        "sample_s": sample_s,
        "scaling_settle_s": max(times.settle_s, limit_s) + times.background_retries_s,
        "scaling_sample_s": max(sample_s, SAMPLE_SETTLINGS * times.settle_s),
        "rhythm_s": rhythm_s,
        "variability": times.variability,
    }


def _longest_sampled_limit_s(times: Timescales) -> float:
    """A skip cannot carry each tenant's own limit forward, so a sample must cover that however slow it is."""
    periods_s = [0.0]
    for ceiling in times.prepared.shared_ceilings:
        if ceiling.limit and ceiling.per_job @ times.mask:
            is_own = ceiling.limit.per == "tenant" and may_bind(times.prepared, ceiling)
            if is_own or ceiling.period_s <= QUICK_LIMIT_S:
                periods_s.append(ceiling.period_s)
    return max(periods_s)


def _sample_s(times: Timescales, limit_s: float) -> float:
    prepared = times.prepared
    pacers = [pacer for fleet in times.fleets for pacer in prepared.pacers[fleet.name]]
    periods_s = [limit_s, *(min(pacer.rate.period_s, QUICK_LIMIT_S) for pacer in pacers)]
    periods_s += [fleet.worker.autoscale.rule.every_s for fleet in times.fleets if fleet.worker.autoscale]
    sample_s = SAMPLE_SETTLINGS * max(times.jobs_settle_s, max(periods_s) / 2)
    work_shares = times.mix * prepared.slot_s / max(float(times.mix @ prepared.slot_s), 1e-300)
    rates = prepared.work.rates * times.mask
    for job, per_s, part in zip(prepared.scenario.job.values(), rates.tolist(), work_shares, strict=True):
        if job.share and per_s and (job.goal or part > MUCH_OF_THE_WORK):
            sample_s = max(sample_s, RARE_CLASS_JOBS / per_s)
    return sample_s


def breakpoints(prepared: PreparedScenario, start_s: float, end_s: float) -> Floats:
    """Each moment at which the load, or what is left of a limit, changes."""
    work = prepared.work
    batches = work.batch_rows(start_s, end_s)
    moments = [
        batches["at"][batches["every_s"] > ROUTINE_S],
        np.array([batch.at for batch in work.batches if batch.every and batch.at >= batch.every]),
    ]
    for downstream in prepared.scenario.downstream.values():
        moments += [np.array([outage.at, outage.at + outage.lasts]) for outage in downstream.outages]
        moments += [np.zeros(1) for limit in downstream.limits if limit.spent]
    if not work.is_flat and not len(work.trace):
        rates = np.diff(work.profile)
        changes = np.flatnonzero(~np.isclose(rates, np.roll(rates, 1), rtol=1e-9, atol=0)) / len(rates)
        periods = np.arange(math.floor(start_s / work.period_s), math.ceil(end_s / work.period_s))
        if len(periods) * len(changes) > 2_000_000:
            raise prepared.scenario.error("work.arrivals.period", "the profile changes too often to simulate")
        moments.append(((periods[:, None] + changes) * work.period_s).ravel())
    return np.unique(np.concatenate(moments))
