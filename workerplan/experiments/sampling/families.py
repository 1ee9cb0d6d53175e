"""A job that enqueues more than a run can finish becomes several jobs, each with a part of its family."""

import math

from workerplan import words
from workerplan.experiments.sampling.sample import Sample
from workerplan.scenario.miniatures import in_pieces

FAMILIES_IN_A_RUN = 8
"""A large family should take no more than this part of the run, so that the run sees several."""
LARGE = 0.95
"""The quantile of a random fan-out that counts as large."""
FEWEST_CHILDREN = 2


def divide(sample: Sample) -> Sample:
    """The load on every fleet and limit stays the same, in smaller bursts."""
    scenario = sample.scenario
    allowed_s = sample.seconds / FAMILIES_IN_A_RUN
    counts = [step.count for _, step in scenario.enqueues() if step.times]
    if not counts:
        return sample
    spread = max(float(count.quantile(LARGE)) / count.average for count in counts)
    takes_s = {name: spread * _family_s(sample, name) for name, _ in scenario.enqueues()}
    most = max(count.average for count in counts) / FEWEST_CHILDREN
    pieces = math.floor(min(most, max(takes_s.values()) / allowed_s))
    if pieces <= 1:
        return sample
    classes = [name for name, seconds in takes_s.items() if seconds > allowed_s]
    note = f"Each {words.listed(classes)} job ran as {pieces:,} smaller ones, which shared its work and its children."
    return sample.changed(in_pieces(scenario, classes, pieces), note, pieces=pieces)


def _family_s(sample: Sample, name: str) -> float:
    """How long one job's descendants occupy the scarcest resource. They all belong to one tenant."""
    prepared = sample.prepared
    jobs = prepared.work.family(name)
    takes_s = []
    for ceiling in prepared.ceilings(sample.deployment):
        per_tenant = ceiling.key == "tenants.max_running" or (ceiling.limit and ceiling.limit.per == "tenant")
        if per_tenant:
            takes_s.append(ceiling.earliest_s(jobs / prepared.largest_tenant_share))
        else:
            takes_s.append(ceiling.earliest_s(jobs))
    return max(takes_s)
