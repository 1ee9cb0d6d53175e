"""Retries that a fleet at zero instances leaves behind.

Some libraries keep a delayed retry apart from the queue, and only a live worker moves it there. A scaler that
watches the queue never sees it, so it waits until some new job wakes the fleet. The simulator does not show this.
"""

from workerplan.models.backoff import mean_delays_s
from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.goals import FAMILY_METRICS, classes_behind, targets
from workerplan.scenario import Downstream, FleetSpec, Scenario


def retries_outlast_fleet(prepared: PreparedScenario, fleet: FleetSpec) -> bool:
    """Whether a job's retries can still be waiting when its scaler has removed the last instance."""
    autoscale = fleet.worker.autoscale
    if autoscale is None or autoscale.min > 0 or not fleet.runtime.worker_moves_retries:
        return False
    delays_s = mean_delays_s(fleet.retry)
    if not sum(delays_s):
        return False
    if prepared.scenario.work.arrivals:
        return True  # a fleet that keeps up has an empty queue, so it can go to zero at any moment
    runs_s = len(delays_s) * prepared.per_job_of(fleet.name).slot_s
    return sum(delays_s) + runs_s > autoscale.rule.scale_down_after_s


def is_woken(scenario: Scenario) -> bool:
    """Whether a new job always comes, sooner or later."""
    return scenario.work.endless and scenario.work.arrivals is not None


def strands_retries(prepared: PreparedScenario, fleet: FleetSpec) -> bool:
    """Whether that misses the goal: jobs do fail here, and no new job can be counted on to come in time."""
    scenario = prepared.scenario
    if not (retries_outlast_fleet(prepared, fleet) and _can_fail(scenario, fleet)):
        return False
    if not is_woken(scenario):
        return True
    timed = [target for target in targets(scenario) if target.metric in FAMILY_METRICS]
    return any(set(classes_behind(scenario, target)) & set(fleet.jobs) for target in timed)


def _can_fail(scenario: Scenario, fleet: FleetSpec) -> bool:
    called = {str(step.call) for job, step in scenario.calls() if job in fleet.jobs}
    has_bad_jobs = any(scenario.job[job].always_fails for job in fleet.jobs)
    return has_bad_jobs or any(_fails_calls(scenario.downstream[name]) for name in called)


def _fails_calls(downstream: Downstream) -> bool:
    rejects = any(limit.excess == "reject" or limit.max_hold is not None for limit in downstream.limits)
    times_out = downstream.timeout or downstream.pool_timeout
    return bool(rejects or times_out or downstream.error_rate or downstream.outages)
