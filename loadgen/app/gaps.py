"""What a run of the user's own worker cannot honour: mostly what that worker decides for itself."""

from collections.abc import Iterator

from loadgen.caps import cap_keys
from loadgen.runtimes.gaps import Gap, of_every_run, of_real_overhead, of_unconfined_cores, stated
from workerplan.scenario import Runtime, Scenario

YOURS = "your worker's own code and settings decide"
_FOR_PLANNING_ONLY = ("memory_per_instance", "memory_per_slot", "max_concurrency")


def gaps(scenario: Scenario) -> Iterator[Gap]:
    """The gaps for every fleet."""
    runtime_keys = [f"runtime.{key}" for key in Runtime.model_fields if key not in _FOR_PLANNING_ONLY]
    yours = []
    for fleet in scenario.fleets.values():
        yield from of_every_run(fleet)
        yield from of_real_overhead(fleet)
        yield from of_unconfined_cores(fleet)
        yours += stated(fleet, *runtime_keys, "retry", "worker.pace")
        yours += cap_keys(scenario, fleet)
    for name, downstream in scenario.downstream.items():
        keys = ("retry", "timeout", "pool", "pool_timeout")
        yours += [f"downstream.{name}.{key}" for key in keys if getattr(downstream, key)]
    yield Gap(list(dict.fromkeys(yours)), YOURS)
    if scenario.tenants:
        yield Gap(["[tenants]"], "your payloads decide whose each job is")
    if scenario.job:
        yield Gap(["[job]"], "the jobs are your worker's own")
    if scenario.work.arrivals and scenario.work.arrivals.cost_columns:
        yield Gap(["work.arrivals.cost_columns"], "the mock cannot tell which job a call belongs to")
