"""The chance of a miss that no run happened to show.

A goal of no failures can pass in thirty runs and fail in the next. So the chance of one is also worked out from what
was seen: how near the limits came, how often a retry failed again, and the tails of the jobs.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workerplan import words
from workerplan.models.backoff import mean_delays_s
from workerplan.models.demand import overrun, share_above
from workerplan.models.lifecycle import events_of
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sequential import ALLOWED, BAD, LEAST_RUNS
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.models.workload import HOUR_S
from workerplan.prediction.goals import FAILURES, Target, classes_behind, survives_rollout
from workerplan.prediction.misses import Cause
from workerplan.scenario import Event, FleetSpec, Retry
from workerplan.scenario.distributions import Floats

DAY_S = 86_400.0
TOO_LIKELY = 0.01
"""A goal of no failures is missed if the scenario alone makes one this likely in a run, a deploy or a day."""
NEGLIGIBLE = TOO_LIKELY / 10
"""An estimate from a few runs can be several times too low, so a pick needs one that is this small."""
WOULD_HAVE_SHOWN = 3.0
"""If this many failures were expected in the runs and none came, the estimate is wrong (95% sure)."""
GUMBEL_SCALE = math.sqrt(6) / math.pi
EULER = 0.5772


@dataclass(frozen=True)
class Risk:
    """The chance that a target is missed in one way."""

    target: Target
    cause: Cause
    clause: str
    chance: float
    fleets: tuple[str, ...]
    resource: str | None
    is_estimate: bool

    @property
    def allowed(self) -> float:
        """The chance above which the target is missed. An estimate is held to the rule for misses that are seen."""
        return ALLOWED if self.is_estimate else TOO_LIKELY


class _Expected(NamedTuple):
    """The mean number of times that something happens in a run, a deploy or a day."""

    what: str
    times: float
    fleets: tuple[str, ...]
    resource: str | None = None
    cause: Cause = "failed"
    is_estimate: bool = True
    """False if it follows from the scenario alone, so that it is the same at every seed."""


def risks(reader: Reader, outcomes: Outcomes, target: Target) -> Iterator[Risk]:
    """The risks to one target that are worth a thought, likeliest first."""
    scenario = reader.layout.prepared.scenario
    classes = classes_behind(scenario, target)
    sources = []
    if target.allows_no_failure:
        sources = [_seen, _near_limits, _spent_retries, _timeouts, _cut_offs]
    every = [each for source in sources for each in source(reader, outcomes, classes)]
    if target.metric == "drain_s" and len(outcomes) < LEAST_RUNS:
        every += _late_jobs(reader, outcomes, classes, target.limit)
    span = "a day" if _runs_in_a_day(reader) > 1 else "each run"
    for each in sorted(every, key=lambda each: -each.times):
        chance = _chance(each.times)
        odds = (
            "it is almost certain" if chance > 1 - ALLOWED else f"there is a {words.percent(chance)} chance"
        )
        goal = f" ({target.called}: no failures)" * target.allows_no_failure
        clause = f"{odds} in {span} that {each.what}{goal}"
        if chance > NEGLIGIBLE:
            yield Risk(target, each.cause, clause, chance, each.fleets, each.resource, each.is_estimate)


def _chance(expected: float) -> float:
    return -math.expm1(-expected)


def _runs_in_a_day(reader: Reader) -> float:
    """A steady load is judged over a day, so that the verdict does not depend on the horizon."""
    if not reader.horizon.repeats or reader.drill or reader.layout.prepared.scenario.event:
        return 1.0
    return max(1.0, DAY_S / reader.horizon.end_s)


def _retries(policy: Retry | None) -> int:
    return len(mean_delays_s(policy))


def _seen(reader: Reader, outcomes: Outcomes, classes: list[str]) -> Iterator[_Expected]:
    """A failure in one hour of a hundred is one in most weeks."""
    prepared = reader.layout.prepared
    failing = {name: np.nan_to_num(outcomes.classes[name][FAILURES]) > 0 for name in classes}
    fleets = tuple(dict.fromkeys(prepared.fleet_names[name] for name, runs in failing.items() if runs.any()))
    if _runs_in_a_day(reader) > 1:
        count = float(np.any(list(failing.values()), axis=0).mean()) * _runs_in_a_day(reader)
        yield _Expected("some job fails, as one did in the runs", count, fleets)


def _near_limits(reader: Reader, outcomes: Outcomes, classes: list[str]) -> Iterator[_Expected]:
    """The fullest that a limit gets in a run is a maximum. On a scale where its tail is exponential, it is Gumbel's.

    A bucket's depth has such a tail. A count of calls has it on the scale of the Poisson rate function.
    """
    prepared = reader.layout.prepared
    scenario = prepared.scenario
    for ceiling in reader.ceilings:
        limit = ceiling.limit
        if limit is None or not ceiling.rejects or len(outcomes) < 2:
            continue
        callers = {prepared.fleet_names[job] for job, _ in scenario.calls(ceiling.resource) if job in classes}
        has_retries = all(prepared.fleets[name].retry.max_retries for name in callers)
        if has_retries or _retries(scenario.downstream[ceiling.resource].retry):
            continue
        if _cannot_pass(reader, ceiling.resource, limit.in_flight) or ceiling.period_s > reader.horizon.end_s:
            continue
        # It takes a whole call more to pass it.
        full = 1 + (not limit.meters) * 0.5 / max(1.0, ceiling.at_once or ceiling.per_s)
        levels = np.append(outcomes.limit_peaks[ceiling.key], full)
        if limit.is_window or limit.in_flight:
            used = np.diff(outcomes.running_totals["used", ceiling.key].mean(axis=0))
            usual = np.max(used / np.diff(reader.horizon.edges).clip(1e-9)) / ceiling.per_s
            usual = max(1e-9, min(usual, levels.min()))
            levels = levels * np.log(levels.clip(1e-9) / usual) - levels
        peaks, full = levels[:-1], levels[-1]
        # Few runs understate the spread as often as they overstate it, and only one of those does harm.
        scale = GUMBEL_SCALE * float(peaks.std(ddof=1)) * (1 + 1 / len(peaks))
        if scale > 1e-9:
            count = math.exp(-max(0.0, full - peaks.mean()) / scale - EULER) * _runs_in_a_day(reader)
            what = f"a burst of calls passes {ceiling.resource}'s limit and, with no retry, a job fails"
            yield _Expected(what, count, prepared.fleets_using(ceiling), ceiling.resource)


def _events(reader: Reader, fleet: FleetSpec) -> list[Event]:
    scenario = reader.layout.prepared.scenario
    drill = reader.layout.drills[reader.drill - 1] if reader.drill else ()
    return events_of(scenario.but(event=(*scenario.event, *drill)), fleet)


def _cannot_pass(reader: Reader, downstream: str, in_flight: int | None) -> bool:
    """Whether there are too few slots, or caps too low, to have more calls in flight than are allowed."""
    prepared = reader.layout.prepared
    scenario = prepared.scenario
    if in_flight is None:
        return False
    most = 0
    for name, fleet in prepared.at_most(reader.layout.deployment).items():
        slots = fleet.slots * (1 + bool(_events(reader, prepared.fleets[name])))
        steps = [(job, step) for job, step in scenario.calls(downstream) if prepared.fleet_names[job] == name]
        by_class = sum(scenario.job[job].max_running or slots for job in {job for job, _ in steps})
        most += min(slots, by_class) * max((step.parallel for _, step in steps), default=0)
    return most <= in_flight


def _spent_retries(reader: Reader, outcomes: Outcomes, classes: list[str]) -> Iterator[_Expected]:
    """Each retry is taken to fail as often as the retries that were seen."""
    prepared = reader.layout.prepared
    scenario = prepared.scenario
    faults = {name: values.sum(axis=0) for name, values in outcomes.faults.items()}
    for place, (name, fleet) in enumerate(prepared.fleets.items()):
        own = prepared.fleet_mask(name) * prepared.mask(classes)
        jobs = sum(np.nansum(outcomes.classes[job]["jobs"]) for job in fleet.jobs if job in classes)
        first_faults = float(faults["first_faults"] @ own)
        if not jobs:
            continue
        if not first_faults:
            for index, (resource, downstream) in enumerate(scenario.downstream.items()):
                calls = float(
                    np.nansum(outcomes.calls_by_fleet[resource][name]["calls_per_s"] * outcomes.ended_s)
                )
                first, retries, again = (
                    float(faults[f"call_{key}"][place, index])
                    for key in ("first_faults", "retries", "retry_faults")
                )
                first_faults += first * _fails_again(first, calls, retries, again) ** _retries(
                    downstream.retry
                )
        if not first_faults:
            continue
        again = _fails_again(
            first_faults, jobs, float(faults["retries"] @ own), float(faults["retry_faults"] @ own)
        )
        expected = first_faults * again ** _retries(fleet.retry)
        if expected <= WOULD_HAVE_SHOWN:
            count = expected / len(outcomes) * _runs_in_a_day(reader)
            yield _Expected("some job fails on every retry", count, (name,))


def _fails_again(first_faults: float, tries: float, retries: float, retry_faults: float) -> float:
    return min(1.0, max(first_faults / max(tries, 1.0), retry_faults / max(retries, 1.0)))


def _timeouts(reader: Reader, outcomes: Outcomes, classes: list[str]) -> Iterator[_Expected]:
    prepared = reader.layout.prepared
    scenario = prepared.scenario
    for place, (name, job) in enumerate(scenario.job.items()):
        fleet = prepared.fleets[prepared.fleet_names[name]]
        shares: dict[str | None, float] = {}
        for step in job.steps:
            downstream = scenario.downstream.get(str(step.call))
            if downstream and downstream.timeout and step.latency:
                share = share_above(step.latency, downstream.timeout) ** (1 + _retries(downstream.retry))
                shares[step.call] = shares.get(step.call, 0.0) + step.times * share
        if fleet.runtime.job_timeout:
            shares[None] = overrun(
                prepared.timed_jobs[name], prepared.class_durations[place], fleet.runtime.job_timeout
            )[0]
        if name in classes and shares:
            jobs = float(np.nan_to_num(outcomes.classes[name]["jobs"]).mean()) * _runs_in_a_day(reader)
            expected = jobs * min(1.0, sum(shares.values())) ** (1 + _retries(fleet.retry))
            resource = max(shares, key=shares.__getitem__)
            yield _Expected(
                "some job times out on every try", expected, (fleet.name,), resource, is_estimate=False
            )


def loses_what_is_cut_off(fleet: FleetSpec) -> bool:
    """Whether a job that is still running at the end of the grace period is never run again."""
    runtime = fleet.runtime
    exits_first = runtime.stop_timeout is not None and runtime.stop_timeout < fleet.host.grace
    gives_back = exits_first and runtime.on_stop == "drain" and not runtime.abandons_on_stop
    if runtime.ack == "early":
        return not (gives_back and runtime.requeues_on_stop)
    if gives_back:
        return False
    return runtime.max_redeliveries == 0 or (runtime.recovery_spends_retry and not fleet.retry.max_retries)


def _cut_offs(reader: Reader, outcomes: Outcomes, classes: list[str]) -> Iterator[_Expected]:
    for name, fleet in reader.layout.prepared.fleets.items():
        stops = [event for event in _events(reader, fleet) if event.kind in ("rollout", "move")]
        if stops and loses_what_is_cut_off(fleet):
            count = _cut_off_at_the_peak(reader, fleet, classes) * len(stops)
            yield _Expected(
                "a job outlasts the grace period and is lost", count, (name,), None, "lost", False
            )


def _cut_off_at_the_peak(reader: Reader, fleet: FleetSpec, classes: list[str]) -> float:
    prepared = reader.layout.prepared
    rates = prepared.work.peak_rates(reader.layout.horizon.window_s)
    mix = prepared.work.mix * prepared.fleet_mask(fleet.name)
    if prepared.has_bursts(fleet.name):
        slowest = max((ceiling.load(mix) for ceiling in reader.ceilings), default=1.0)
        rates = mix / max(slowest, 1e-300)
    return _cut_off_by_one_stop(prepared, fleet, rates * prepared.mask(classes))


def _late_jobs(
    reader: Reader, outcomes: Outcomes, classes: list[str], deadline_s: float
) -> Iterator[_Expected]:
    """A few runs cannot show the longest job. A class's jobs start evenly until its longest wait, so those that are
    running at the deadline are their rate of starts times the mean time by which they outlast what is then left.
    """
    prepared = reader.layout.prepared
    for name in classes:
        place = prepared.work.class_names.index(name)
        jobs = max((float(burst.jobs[place]) for burst in prepared.work.bursts), default=0.0)
        figures = outcomes.classes[name]
        last_start_s = float(np.nan_to_num(np.minimum(figures["wait_max_s"], figures["drain_s"])).mean())
        fleet = prepared.fleets[prepared.fleet_names[name]]
        if jobs and last_start_s > 0 and deadline_s - last_start_s < (fleet.runtime.job_timeout or math.inf):
            of_last, of_first = (
                overrun(prepared.timed_jobs[name], prepared.class_durations[place], left_s)[1]
                for left_s in (deadline_s - last_start_s, deadline_s)
            )
            count = jobs / last_start_s * (of_last - of_first)
            if _chance(count) > TOO_LIKELY:
                yield _Expected("one long job ends too late", count, (fleet.name,), cause="slow")


def loses_jobs_at_any_size(prepared: PreparedScenario, targets: list[Target], most: dict[str, int]) -> bool:
    """Whether a drill misses a goal of no failures on any deployment of up to the `most` instances in each fleet."""
    scenario = prepared.scenario
    guarded = prepared.mask(
        job for each in targets if each.allows_no_failure for job in classes_behind(scenario, each)
    )
    running = prepared.work.peak_rates(scenario.goal.window or HOUR_S) * prepared.slot_s * guarded
    for name, fleet in prepared.fleets.items():
        is_rolled = survives_rollout(scenario, fleet) and loses_what_is_cut_off(fleet)
        if (
            is_rolled
            and _chance(_cut_off_by_one_stop(prepared, fleet, prepared.work.rates * guarded)) > TOO_LIKELY
        ):
            return True
        is_killed = (
            scenario.goal.survive_instance_loss and fleet.has_instances and fleet.runtime.ack == "early"
        )
        if is_killed and _chance(float(running @ prepared.fleet_mask(name)) / most[name]) > BAD:
            return True
    return False


def _cut_off_by_one_stop(prepared: PreparedScenario, fleet: FleetSpec, rates: Floats) -> float:
    """At any moment, the jobs that will outlast a grace are their rate times the mean time by which they do."""
    grace_s = 0.0 if fleet.runtime.on_stop == "exit" else fleet.time_to_stop_s
    return sum(
        float(rates[place]) * overrun(job, prepared.class_durations[place], grace_s)[1]
        for place, (name, job) in enumerate(prepared.timed_jobs.items())
        if name in fleet.jobs and rates[place]
    )
