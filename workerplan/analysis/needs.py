"""The pace that a scenario's work asks for, by arithmetic, and the downstreams that come nearest to it."""

import numpy as np

from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import HOUR_S, Burst
from workerplan.planning.search.needs import likely_share
from workerplan.prediction.goals import targets
from workerplan.scenario.distributions import Floats

MOST_DOWNSTREAMS = 3
NEAR = 1 / 3
"""Connections that the work fills less than this are not what makes a downstream critical."""


def deadline_s(prepared: PreparedScenario, burst: Burst) -> float:
    """The time that the goal gives a backlog or a batch. Without a goal, a batch has until the next one."""
    is_backlog = prepared.work.backlog and burst is prepared.work.bursts[0]
    limits = [burst.every_s]
    for target in targets(prepared.scenario):
        applies = target.metric == "drain_s" or not (is_backlog and prepared.scenario.work.keeps_coming)
        if target.is_time and applies and (burst.job is None or target.job in (None, burst.job)):
            limits.append(target.limit)
    return max(min(limits), 1e-3)


def needed_rates(prepared: PreparedScenario) -> Floats:
    """Jobs per second of each class at its busiest: the peak of arrivals, or a backlog or a batch by its deadline."""
    work = prepared.work
    stream = work.stream_per_s * work.family(None)
    rates = [work.rates, work.peak_rates(prepared.scenario.goal.window or HOUR_S)]
    rates += [stream + burst.jobs / deadline_s(prepared, burst) for burst in work.bursts]
    return np.max(rates, axis=0)


def main_downstreams(prepared: PreparedScenario, fleet: str | None = None) -> list[str]:
    """A few of those that a fleet, or any, calls: by how near their limits are, and then by the time spent in them."""
    per_job = prepared.per_job_of(fleet) if fleet else prepared.per_job
    goals = targets(prepared.scenario)
    shares = {ceiling: likely_share(prepared, goals, ceiling) for ceiling in prepared.reachable()}
    near = [ceiling for ceiling, share in shares.items() if ceiling.limit or share > NEAR]
    names = [ceiling.resource for ceiling in sorted(near, key=lambda ceiling: -shares[ceiling])]
    names += sorted(per_job.in_flight_s, key=lambda name: -per_job.in_flight_s[name])
    return [name for name in dict.fromkeys(names) if per_job.calls[name]][:MOST_DOWNSTREAMS]
