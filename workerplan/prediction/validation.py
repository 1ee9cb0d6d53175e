"""Refusing a scenario from which any prediction would mislead."""

from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.goals import has_time_goal, targets
from workerplan.scenario import Scenario, host_caps
from workerplan.scenario.work import MAX_JOBS


def prepare(scenario: Scenario) -> PreparedScenario:
    """The scenario's arithmetic, once it is known to have jobs, work and a goal that can apply."""
    if not scenario.job:
        problem = "there are no jobs. Add a [job.NAME] table with steps, or get them from `workerplan fit`"
        raise scenario.error("job", problem)
    scenario.refuse_uncalled_downstreams()
    host_caps.check(scenario)
    prepared = PreparedScenario(scenario)
    work = prepared.work
    if not (work.one_off_jobs.any() or work.rates.any()):
        raise scenario.error("work", "there is nothing to do. Set work.backlog or work.arrivals")
    if (per_day := work.rates.sum() * 86_400) > MAX_JOBS and work.endless:
        raise scenario.error("work", f"{per_day:,.0f} jobs a day is past the limit of {MAX_JOBS:,}")
    for target in targets(scenario):
        if target.metric == "drain_s" and not (work.backlog or work.batches):
            raise scenario.error(target.key, "there is no backlog to drain. For arrivals, set wait_p95")
    return prepared


def plannable(scenario: Scenario) -> PreparedScenario:
    """The prepared scenario, unless a plan for it would mean nothing."""
    prepared = prepare(scenario)
    if not scenario.work.recurs and not has_time_goal(scenario):
        raise scenario.error("goal", 'a backlog needs a deadline. Set one, as in drain_within = "30min"')
    for name, job in scenario.job.items():
        if job.goal and not prepared.shares[name]:
            problem = (
                "it has a goal but no jobs. Give it a share or a batch, have a step enqueue it, or remove it"
            )
            raise scenario.error(f"job.{name}", problem)
    for name, downstream in scenario.downstream.items():
        if (downstream.limits or downstream.connections or downstream.pool) and not prepared.per_job.calls[
            name
        ]:
            raise scenario.error(
                f"downstream.{name}",
                "it has limits but no job calls it, so a plan would ignore them. Logs without calls cannot show "
                f'them: add a step such as {{ call = "{name}", latency = "100ms" }} before fitting, or remove it',
            )
    return prepared


def require_max(prepared: PreparedScenario) -> None:
    """Only `plan` can do without a scaler's maximum, since it chooses one."""
    for fleet in prepared.fleets.values():
        if fleet.worker.autoscale and fleet.worker.autoscale.max is None:
            problem = "the scaler has no max. State the most instances, or have `workerplan plan` choose it"
            raise prepared.scenario.error(fleet.key("worker.autoscale.max"), problem)
