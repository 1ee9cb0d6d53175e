"""Refusing a scenario from which any prediction would mislead."""

from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.goals import targets
from workerplan.scenario import Scenario, offers
from workerplan.scenario.work import MAX_JOBS


def prepare(scenario: Scenario) -> PreparedScenario:
    """The scenario's arithmetic, once it is known to have jobs, work and a goal that can apply."""
    if not scenario.job:
        problem = "there are no jobs. Add a [job.NAME] table with steps, or get them from `workerplan fit`"
        raise scenario.error("job", problem)
    scenario.refuse_uncalled_downstreams()
    offers.check(scenario)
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


def require_max(prepared: PreparedScenario) -> None:
    """Only `plan` can do without a scaler's maximum, since it chooses one."""
    for fleet in prepared.fleets.values():
        if fleet.worker.autoscale and fleet.worker.autoscale.max is None:
            problem = "the scaler has no max. State the most instances, or have `workerplan plan` choose it"
            raise prepared.scenario.error(fleet.key("worker.autoscale.max"), problem)
