"""Retries that a fleet at zero instances leaves behind.

Some libraries keep a delayed retry apart from the queue, and only a live worker moves it there. A scaler that
watches the queue never sees it, so it waits until some new job wakes the fleet. The simulator does not show this.
"""

from workerplan.models.backoff import mean_delays_s
from workerplan.prediction.goals import FAMILY_METRICS, classes_behind, targets
from workerplan.scenario import Downstream, FleetSpec, Scenario


def retries_outlast_fleet(fleet: FleetSpec) -> bool:
    """Whether a job's retries can still be waiting when its scaler has removed the last instance."""
    autoscale = fleet.worker.autoscale
    if autoscale is None or autoscale.min > 0 or not fleet.runtime.worker_moves_retries:
        return False
    return sum(mean_delays_s(fleet.retry)) > autoscale.rule.scale_down_after_s


def strands_retries(scenario: Scenario, fleet: FleetSpec) -> bool:
    """Whether that misses the goal: jobs do fail here, and no new job can be counted on to come in time."""
    if not (retries_outlast_fleet(fleet) and _can_fail(scenario, fleet)):
        return False
    is_woken = scenario.work.endless and scenario.work.arrivals is not None
    timed = [target for target in targets(scenario) if target.metric in FAMILY_METRICS]
    return not is_woken or any(set(classes_behind(scenario, target)) & set(fleet.jobs) for target in timed)


def _can_fail(scenario: Scenario, fleet: FleetSpec) -> bool:
    called = {str(step.call) for job, step in scenario.calls() if job in fleet.jobs}
    has_bad_jobs = any(scenario.job[job].always_fails for job in fleet.jobs)
    return has_bad_jobs or any(_fails_calls(scenario.downstream[name]) for name in called)


def _fails_calls(downstream: Downstream) -> bool:
    rejects = any(limit.excess == "reject" or limit.max_hold is not None for limit in downstream.limits)
    times_out = downstream.timeout or downstream.pool_timeout
    return bool(rejects or times_out or downstream.error_rate or downstream.outages)
