"""The pace to set: the job starts that the downstream limits allow, split among those who pace."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import HOUR_S
from workerplan.prediction.overlap import peak_fetching
from workerplan.scenario import Deployment, FleetSpec, Rate
from workerplan.scenario.rounding import round_down

WINDOW_PART_OF_BURST = 0.25
"""Two windows' starts can come together, and a job's calls bunch, so a window gets this part of the burst."""


class Pacing(NamedTuple):
    """How one fleet's paces are set."""

    multiple: float = 1.0
    """Of what the limits allow while instances overlap in a deploy. It never passes what they allow at rest."""
    keeps_slower: bool = False
    """Whether a stated pace that is slower than that is left as it is."""


USUAL = Pacing()
AS_STATED = Pacing(math.inf)
"""Every pace is left as it is."""


class PaceGroup(NamedTuple):
    """The classes that one key of the scenario paces."""

    key: str
    fleet: FleetSpec
    classes: tuple[str, ...]
    per: str
    rate: Rate = Rate(1, 1.0)
    """As the scenario states it, if it does."""

    def set_to(self, rate: Rate) -> dict[str, str]:
        """A fleet's own pace replaces the shared one whole, so it must say again whom it applies to."""
        changes = {self.key: str(rate)}
        if self.fleet.table and self.per != self.fleet.runtime.pace_per:
            changes[self.key.removesuffix("rate") + "per"] = self.per
        return changes


def pace_groups(prepared: PreparedScenario) -> list[PaceGroup]:
    """One for each pace that the scenario states."""
    groups: dict[str, PaceGroup] = {}
    for name, pacers in prepared.pacers.items():
        for pacer in pacers:
            earlier = groups[pacer.key].classes if pacer.key in groups else ()
            groups[pacer.key] = PaceGroup(
                pacer.key, prepared.fleets[name], earlier + pacer.classes, pacer.per, pacer.rate
            )
    return list(groups.values())


def guarding_paces(prepared: PreparedScenario) -> list[PaceGroup]:
    """The stated paces whose classes call a rate limit."""
    return [group for group in pace_groups(prepared) if paced_limits(prepared, group.classes)]


def unpaced_groups(prepared: PreparedScenario, fleet: FleetSpec, shares_a_pace: bool) -> list[PaceGroup]:
    """The paces that a fleet lacks: one for all its classes, or one for each that has none."""
    unpaced = [job for job in fleet.jobs if not (fleet.worker.pace or prepared.scenario.job[job].pace)]
    if len(unpaced) == len(fleet.jobs) and (shares_a_pace or len(unpaced) == 1):
        return [PaceGroup(fleet.key("worker.pace.rate"), fleet, fleet.jobs, fleet.runtime.pace_per)]
    return [PaceGroup(f"job.{job}.pace.rate", fleet, (job,), fleet.runtime.pace_per) for job in unpaced]


def paced_limits(prepared: PreparedScenario, classes: Sequence[str]) -> list[Ceiling]:
    """The rate limits that these classes call, lowest first."""
    own = prepared.mask(classes)
    limits = [
        each for each in prepared.reachable() if each.kind == "limit" and each.limit and each.limit.rate
    ]
    called = [each for each in limits if each.per_job @ own and not _is_ample_quota(prepared, each)]
    return sorted(called, key=lambda ceiling: allowed_per_s(prepared, ceiling))


def allowed_per_s(prepared: PreparedScenario, ceiling: Ceiling) -> float:
    """The jobs of the scenario's mix that a limit lets start each second, while the queue is full."""
    return ceiling.jobs_per_s / prepared.tenant_factor(ceiling)


def _is_ample_quota(prepared: PreparedScenario, ceiling: Ceiling) -> bool:
    """Whether a limit is a long one that the work cannot use up, however fast it is done."""
    if ceiling.period_s <= HOUR_S:
        return False
    work = prepared.work
    jobs = work.one_off_jobs + work.peak_rates(ceiling.period_s) * ceiling.period_s
    for burst in work.bursts:
        jobs = jobs + burst.jobs * math.ceil(ceiling.period_s / burst.every_s)
    return float(ceiling.per_job @ jobs) < ceiling.at_once


def safe_pace(
    prepared: PreparedScenario, group: PaceGroup, pacers: int, headroom: float = 1.0
) -> Rate | None:
    """The rate to set for a group, if it calls anything that has a rate limit. `pacers` instances pace at once.

    Where other classes call the same limit, each has its usual part of it. A backlog or a batch has instead what
    the classes that only arrive leave at their peak.
    """
    limits = paced_limits(prepared, group.classes)
    share = float(prepared.work.mix @ prepared.mask(group.classes))
    if not (limits and share):
        return None
    sharing = pacers if group.per == "instance" else 1
    allowed = _left_by_arrivals(prepared, group, limits) or allowed_per_s(prepared, limits[0])
    per_s = allowed * share * headroom / sharing
    if group.fleet.runtime.pace_window:
        at_once = (
            min(each.head_start / prepared.tenant_factor(each) for each in limits)
            * share
            * WINDOW_PART_OF_BURST
            / sharing
        )
        count = max(1, math.floor(min(at_once, per_s)))
        return Rate(count, math.ceil(count / per_s * 1000 - 1e-9) / 1000)
    period_s = next((period for period in (1.0, 60.0) if per_s * period >= 1), 3600.0)
    return Rate(round_down(per_s * period_s), period_s)


def _left_by_arrivals(prepared: PreparedScenario, group: PaceGroup, limits: list[Ceiling]) -> float:
    """As `allowed_per_s`, for a group with a backlog or a batch. It is 0 for any other, or if nothing is left."""
    work = prepared.work
    own = prepared.mask(group.classes) > 0
    if not (work.in_bursts & own).any():
        return 0.0
    only_arrive = ~(work.in_bursts | own)
    peak = work.peak_rates(HOUR_S) * only_arrive
    # While one batch fills the queue, the whole pace goes to its jobs.
    full_queues = [
        burst.jobs * own * (work.mix @ own) / (burst.jobs @ own) for burst in work.bursts if burst.jobs @ own
    ]
    allowed = [
        (1 - each.load(peak)) / load / prepared.tenant_factor(each)
        for each in limits
        for mix in (work.mix * ~only_arrive, *full_queues)
        if (load := each.load(mix))
    ]
    return max(0.0, min(allowed, default=0.0))


def overlap(prepared: PreparedScenario, group: PaceGroup, instances: int) -> float:
    """How many times faster a group's jobs start in a deploy than at rest."""
    if group.per != "instance":
        return 1.0
    return peak_fetching(prepared.scenario, group.fleet, instances) / instances


def pace_changes(
    prepared: PreparedScenario, deployment: Deployment, by_fleet: Mapping[str, Pacing] | None = None
) -> dict[str, Any]:
    """The value for each of the scenario's paces that guards a rate limit, with every scaler at its maximum."""
    changes: dict[str, Any] = {}
    at_most = prepared.at_most(deployment)
    for group in pace_groups(prepared):
        pacing = (by_fleet or {}).get(group.fleet.name, USUAL)
        instances = at_most[group.fleet.name].instances
        headroom = min(1.0, pacing.multiple / overlap(prepared, group, instances))
        rate = None if pacing == AS_STATED else safe_pace(prepared, group, instances, headroom)
        if rate and not (pacing.keeps_slower and group.rate.per_s <= rate.per_s):
            changes |= group.set_to(rate)
    return changes
