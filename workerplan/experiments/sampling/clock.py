"""Long jobs, or rare ones, run on a faster clock."""

from workerplan.experiments.sampling.sample import Sample
from workerplan.scenario.miniatures import on_faster_clock

ROUNDS_OF_JOBS = 20
"""Each slot should get through this many jobs, so that the start and the end of a run are a small part of it."""
ROUNDS_OF_THE_LONGEST = 4
SHORTEST_JOB_S = 0.2
"""Jobs must stay long beside a real worker's overhead, which no clock can shrink."""


def speed_up(sample: Sample) -> Sample:
    """As fast as the slowest fleet needs, and no faster than the quickest one allows."""
    prepared = sample.prepared
    work = prepared.work
    busy_fleets = [name for name in prepared.fleets if work.mix @ prepared.fleet_mask(name)]
    mean_job_s = [prepared.per_job_of(name).slot_s for name in busy_fleets]
    jobs_per_s = [ceiling.jobs_per_s for ceiling in prepared.reachable(sample.deployment)]
    if work.rates.any() and not work.backlog:
        jobs_per_s.append(work.rates.sum())
    needed_s = max(
        ROUNDS_OF_JOBS * max(mean_job_s),
        ROUNDS_OF_JOBS / min(jobs_per_s, default=1e12),
        ROUNDS_OF_THE_LONGEST * prepared.slot_s[work.mix > 0].max(),
    )
    factor = float(round(min(needed_s / sample.seconds, min(mean_job_s) / SHORTEST_JOB_S)))
    if factor <= 1:
        return sample
    note = f"The clock ran {factor:g} times as fast: every duration was divided by that."
    return sample.changed(on_faster_clock(sample.scenario, factor), note, speedup=factor)
