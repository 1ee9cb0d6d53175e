"""The downstreams that matter most to a scenario."""

from workerplan.models.prepared import PreparedScenario
from workerplan.planning.search.needs import likely_share
from workerplan.prediction.goals import targets

MOST_DOWNSTREAMS = 3
NEAR = 1 / 3
"""Connections that the work fills less than this are not what makes a downstream critical."""


def main_downstreams(prepared: PreparedScenario, fleet: str | None = None) -> list[str]:
    """A few of those that a fleet, or any, calls: by how near their limits are, and then by the time spent in them."""
    per_job = prepared.per_job_of(fleet) if fleet else prepared.per_job
    goals = targets(prepared.scenario)
    shares = {ceiling: likely_share(prepared, goals, ceiling) for ceiling in prepared.reachable()}
    near = [ceiling for ceiling, share in shares.items() if ceiling.limit or share > NEAR]
    names = [ceiling.resource for ceiling in sorted(near, key=lambda ceiling: -shares[ceiling])]
    names += sorted(per_job.in_flight_s, key=lambda name: -per_job.in_flight_s[name])
    return [name for name in dict.fromkeys(names) if per_job.calls[name]][:MOST_DOWNSTREAMS]
