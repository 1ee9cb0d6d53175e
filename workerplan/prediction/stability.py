"""Whether the runs show a queue that never catches up, where arithmetic alone did not."""

import math

import numpy as np

from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.prediction.goals import classes_behind, targets
from workerplan.prediction.intervals import FEW_RUNS, TIME_ALLOWANCE
from workerplan.prediction.misses import Miss, during
from workerplan.prediction.verdict import ONE_RUN_IN_TWENTY, TOO_CLOSE, Verdict
from workerplan.scenario import FleetSpec, Scenario
from workerplan.scenario.distributions import Floats

NO_SPARE_SLOTS = 0.995
"""Slots that a resource holds up are always busy, so their measured load is 1 less noise, never more."""
SAFE_LOAD = 0.98
"""A pick leaves the model's allowance on times between its load and what its slots and cores can serve."""
NEARLY_FULL = 0.7
FLARE_UP = 0.05
"""Copies for each job. If a run has this many where most have none, another could fail to recover."""
NEARLY_TOO_LONG = 0.75
"""Waits have an exponential tail. If this part of a wait comes in one run of 200, the whole comes in one of 1,000."""
OWN_RESOURCES = {"slots": "slots", "cpu": "cores", "pace": "pace"}

Loads = dict[tuple[str, str], Floats]
"""By fleet and resource, with a value for each run."""


def judge_stability(reader: Reader, outcomes: Outcomes, drill: str | None, verdict: Verdict) -> None:
    """Add to the verdict a miss if the queue is unstable, and a doubt if it nearly is."""
    prepared = reader.layout.prepared
    miss = None
    if not outcomes.finished.all():
        text = "the run never ends: jobs deadlock on held connections, retry without end, or pile up"
        miss = Miss("stuck", during(drill) + text, drill, fleets=tuple(prepared.fleets))
    elif prepared.scenario.work.recurs and not drill and not prepared.overloaded(reader.layout.deployment):
        loads = _measured_loads(reader, outcomes)
        _doubt_peaks(reader, outcomes, verdict)
        miss = (
            _overload(reader, loads, verdict)
            or _collapse(reader, outcomes, verdict)
            or _growth(outcomes, loads)
        )
    if miss:
        verdict.stable = False
        verdict.add(miss, -math.inf)


def _overload(reader: Reader, loads: Loads, verdict: Verdict) -> Miss | None:
    for (name, resource), by_run in loads.items():
        load = float(by_run.mean())
        text = f"the queue never catches up, since the work keeps the {OWN_RESOURCES[resource]} full"
        miss = Miss("unstable", text, fleets=(name,), resource=resource, value=load, limit=1.0)
        # Where a few long jobs are much of the work, their luck in a few runs can look like overload.
        by_chance = TOO_CLOSE * float(by_run.std()) / math.sqrt(max(1, len(by_run) - 1))
        if load - max(0.0, by_chance - TIME_ALLOWANCE) >= NO_SPARE_SLOTS:
            return miss
        if load > SAFE_LOAD and resource != "pace":
            verdict.doubts.append(miss)
        verdict.wants_more_runs |= load >= NO_SPARE_SLOTS
        verdict.wants_more_runs |= load > NEARLY_FULL and len(by_run) < FEW_RUNS and reader.layout.is_lumpy
    return None


def _collapse(reader: Reader, outcomes: Outcomes, verdict: Verdict) -> Miss | None:
    """Jobs that wait past the visibility timeout run twice, and so make others wait. Once is then for ever."""
    copies_per_job = outcomes.metrics["jobs_run_twice"] / np.maximum(1.0, outcomes.metrics["jobs"])
    for ceiling in reader.ceilings:
        if ceiling.kind != "slots" or not reader.layout.horizon.endless:
            continue
        used, offered = (outcomes.running_totals[each, ceiling.key] for each in ("used", "offered"))
        is_full = used[:, -1] - used[:, 0] >= NO_SPARE_SLOTS * (offered[:, -1] - offered[:, 0])
        text = "sooner or later, jobs that are delivered twice fill the slots, and the queue never catches up"
        miss = Miss("unstable", text, fleets=(str(ceiling.fleet),), resource="slots")
        if (is_full & (copies_per_job > 1)).any():
            return miss
        has_flared = copies_per_job.max() > FLARE_UP or _nearly_outwaits(reader, outcomes, str(ceiling.fleet))
        if np.median(copies_per_job) == 0 and has_flared:
            verdict.doubts.append(miss)
    return None


def _nearly_outwaits(reader: Reader, outcomes: Outcomes, name: str) -> bool:
    """Whether a job has waited for much of the visibility timeout, where a full prefetch would outlast that."""
    prepared = reader.layout.prepared
    runtime = prepared.fleets[name].runtime
    if runtime.renews or runtime.prefetch * prepared.per_job_of(name).slot_s < runtime.visibility_timeout:
        return False
    longest_s = float(np.nan_to_num(outcomes.fleets[name]["wait_max_s"]).max())
    return longest_s > NEARLY_TOO_LONG * runtime.visibility_timeout


def _growth(outcomes: Outcomes, loads: Loads) -> Miss | None:
    if outcomes.cut_short.mean() <= ONE_RUN_IN_TWENTY:
        return None
    text = "the queue grows without end: some jobs are still waiting long after the horizon"
    fullest = max(loads, key=lambda key: loads[key].mean(), default=None)
    return Miss("unstable", text, fleets=fullest[:1] if fullest else tuple(outcomes.fleets))


def _doubt_peaks(reader: Reader, outcomes: Outcomes, verdict: Verdict) -> None:
    """A stream's peak may fill a fleet if its jobs can wait. If not, it must leave the model's allowance on times."""
    prepared = reader.layout.prepared
    if prepared.work.is_flat:
        return
    window_s = reader.layout.horizon.window_s
    for ceiling in reader.ceilings:
        if ceiling.kind not in ("slots", "cpu") or ceiling.fleet is None:
            continue
        # What each job used is measured. The rate is the scenario's own, since a few runs have more or less by chance.
        used = float(np.diff(outcomes.running_totals["used", ceiling.key]).sum())
        per_job = used / max(1.0, float(outcomes.fleets[ceiling.fleet]["jobs"].sum()))
        peak_per_s = float(prepared.work.peak_rates(window_s) @ prepared.fleet_mask(ceiling.fleet))
        load = per_job * peak_per_s / ceiling.per_s
        behind_s = (load / SAFE_LOAD - 1) * window_s
        if load <= 1 and behind_s > _patience_s(prepared.scenario, prepared.fleets[ceiling.fleet]):
            text = f"the peak keeps the {OWN_RESOURCES[ceiling.resource]} so full that jobs 2% slower would pile up"
            verdict.doubts.append(Miss("busy", text, fleets=(ceiling.fleet,), resource=ceiling.resource))


def _patience_s(scenario: Scenario, fleet: FleetSpec) -> float:
    """The longest that any class of a fleet may wait."""
    timed = [target for target in targets(scenario) if target.is_time]
    return max(
        min((target.limit for target in timed if job in classes_behind(scenario, target)), default=math.inf)
        for job in fleet.jobs
    )


def _measured_loads(reader: Reader, outcomes: Outcomes) -> Loads:
    """What recurring work needs of each fleet's slots, cores and pace, with retries and contention."""
    rates = reader.layout.prepared.work.rates
    loads: Loads = {}
    for ceiling in reader.ceilings:
        if ceiling.fleet is None:
            continue
        per_job = np.tile(ceiling.per_job, (len(outcomes), 1))
        if ceiling.kind == "slots":
            per_job = _by_class(outcomes, "slot_s_per_job") * (ceiling.per_job > 0)
        elif ceiling.kind == "pace":
            per_job *= _by_class(outcomes, "attempts_per_job")
        key = (ceiling.fleet, ceiling.resource)
        loads[key] = np.maximum(loads.get(key, 0.0), per_job @ rates / ceiling.per_s)
    return loads


def _by_class(outcomes: Outcomes, metric: str) -> Floats:
    """A row for each run. A class that had no job in one has the mean of the others there."""
    values = np.array([figures[metric] for figures in outcomes.classes.values()]).T
    is_known = np.isfinite(values)
    means = np.nansum(values, axis=0) / np.maximum(1, is_known.sum(axis=0))
    return np.where(is_known, values, means)
