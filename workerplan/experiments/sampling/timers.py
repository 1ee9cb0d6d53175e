"""Drills, and the timers that would keep a run waiting long after its work."""

from dataclasses import replace

from workerplan.experiments.sampling.sample import Sample
from workerplan.prediction.drills import with_instance_loss, with_rollout
from workerplan.prediction.goals import survives_rollout
from workerplan.scenario import FleetSpec, Seconds
from workerplan.scenario.miniatures import with_faster_timers, with_fleets

# Each of these is the most of a run that one wait may take.
SCALER_CYCLE = 1 / 3
ROLLOUT = 1 / 4
ABSENCE = 1 / 6
VISIBILITY = 1 / 4
RETRY_DELAY = 1 / 12

VISIBILITY_IN_JOBS = 4
"""A job must not come back while a live worker has it, so the timeout stays this many times as long as that."""
JUST_AFTER_ZERO_S = 0.001
MOST_RETRIES = 5
RETRIES_MAY_TAKE = 2
"""Retries are left as they are unless the run would take more than this many times as long as was asked."""


def start_batches_after_zero(sample: Sample) -> Sample:
    """A run takes jobs that are due at time zero for its backlog, and would leave their waits out."""
    work = sample.scenario.work
    if all(batch.at for batch in work.batches):
        return sample
    batches = tuple(batch.but(at=Seconds(batch.at or JUST_AFTER_ZERO_S)) for batch in work.batches)
    return sample.changed(sample.scenario.but(work=work.but(batches=batches)))


def add_drills(sample: Sample) -> Sample:
    """The rollout that the goal asks for comes a third of the way through the work, and the loss at two thirds."""
    scenario = sample.scenario
    rolled = [name for name, fleet in scenario.fleets.items() if survives_rollout(scenario, fleet)]
    if not rolled and not scenario.goal.survive_instance_loss:
        return sample
    length_s = sample.expected_s or sample.seconds
    if scenario.work.recurs:
        length_s = sample.prepared.work.duration_s

    def back_in_time(fleet: FleetSpec) -> FleetSpec:
        away_s = min(fleet.host.replace_after, ABSENCE * length_s)
        return replace(fleet, host=fleet.host.but(replace_after=Seconds(away_s)))

    if rolled:
        scenario = with_rollout(scenario, length_s / 3, rolled)
    if scenario.goal.survive_instance_loss:
        scenario = with_instance_loss(with_fleets(scenario, back_in_time), 2 * length_s / 3)
    return sample.changed(scenario)


def hurry_hosts(sample: Sample) -> Sample:
    """A scaler's timers and its fleet's boot shrink together, so that they keep their proportions."""
    largest = sample.prepared.at_most(sample.deployment)

    def hurry(fleet: FleetSpec) -> FleetSpec:
        host = fleet.host
        factor = 1.0
        if sample.scenario.event:
            waves = largest[fleet.name].instances if host.surge + host.unavailable < 1 else 1
            factor = max(factor, waves * (host.boot + host.overlap) / (ROLLOUT * sample.seconds))
        autoscale = fleet.worker.autoscale
        if autoscale:
            rule = autoscale.rule
            out_s = (rule.zero_poll_s or rule.every_s) + rule.scale_up_after_s + host.boot
            factor = max(factor, (out_s + rule.scale_down_after_s) / (SCALER_CYCLE * sample.seconds))
        if factor == 1:
            return fleet
        if autoscale:
            fleet = replace(fleet, worker=fleet.worker.but(autoscale=with_faster_timers(autoscale, factor)))
        host = host.but(boot=Seconds(host.boot / factor), overlap=Seconds(host.overlap / factor))
        return replace(fleet, host=host)

    scenario = with_fleets(sample.scenario, hurry)
    if scenario == sample.scenario:
        return sample
    note = "Boot and overlap times were cut to fit the run."
    if any(fleet.worker.autoscale for fleet in scenario.fleets.values()):
        note = "The autoscaler's timers, and the boot time, were cut to fit the run."
    return sample.changed(scenario, note)


def hurry_recovery(sample: Sample) -> Sample:
    """Where instances can end, the jobs that they took with them come back within the run."""
    prepared = sample.prepared

    def hurry(fleet: FleetSpec) -> FleetSpec:
        runtime = fleet.runtime
        if not sample.scenario.event and not fleet.worker.autoscale:
            return fleet
        held_s = (runtime.prefetch + 1) * (prepared.slot_s * prepared.fleet_mask(fleet.name)).max()
        timeout_s = max(VISIBILITY * sample.seconds, VISIBILITY_IN_JOBS * float(held_s))
        if max(runtime.visibility_timeout, runtime.sweep_every) <= timeout_s:
            return fleet
        runtime = runtime.but(
            visibility_timeout=Seconds(min(runtime.visibility_timeout, timeout_s)),
            sweep_every=Seconds(min(runtime.sweep_every, timeout_s)),
        )
        return replace(fleet, runtime=runtime)

    scenario = with_fleets(sample.scenario, hurry)
    if scenario == sample.scenario:
        return sample
    return sample.changed(scenario, "The visibility timeout was cut to fit the run.")


def hurry_retries(sample: Sample) -> Sample:
    """Retries that come minutes or days later are made fewer and sooner."""
    if (sample.expected_s or 0.0) <= RETRIES_MAY_TAKE * sample.seconds:
        return sample
    longest = Seconds(max(1, round(RETRY_DELAY * sample.seconds)))

    def hurry(fleet: FleetSpec) -> FleetSpec:
        retry = fleet.retry
        if not retry.max_retries:
            return fleet
        retry = retry.but(
            max_retries=min(retry.max_retries, MOST_RETRIES),
            base=min(retry.base, longest),
            cap=min(retry.cap or longest, longest),
        )
        if retry.jitter == "added-seconds":
            retry = retry.but(jitter="none")
        return replace(fleet, retry=retry)

    scenario = with_fleets(sample.scenario, hurry)
    if scenario == sample.scenario:
        return sample
    return sample.changed(
        scenario, f"Retries were cut to fit the run: at most {MOST_RETRIES}, with short delays."
    )
