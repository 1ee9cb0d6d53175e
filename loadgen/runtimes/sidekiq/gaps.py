"""What open-source Sidekiq cannot honour."""

from collections.abc import Iterator

from loadgen.runtimes.gaps import NO_SUCH_SETTING, Gap, changed, of_classes, of_every_library, paces
from workerplan.scenario import FleetSpec, Scenario

_FIXED = ("prefetch", "ack", "visibility_timeout", "sweep_every", "max_redeliveries", "requeues_on_stop")


def gaps(scenario: Scenario, fleet: FleetSpec) -> Iterator[Gap]:
    """The gaps for one fleet."""
    yield from of_every_library(scenario, fleet)
    yield Gap(changed(fleet, *_FIXED), NO_SUCH_SETTING)
    if not fleet.runtime.poll_every:
        yield Gap([fleet.key("runtime.poll_every")], "it polls every 100 ms")
    yield Gap(paces(scenario, fleet), "open-source Sidekiq has no limiter")
    if len({scenario.job[name].priority for name in fleet.jobs}) > 1:
        instead = "Sidekiq's queues are either strictly ordered or weighted, so priority won"
        yield Gap(of_classes(scenario, fleet, "weight"), instead)
    retry = fleet.retry
    if retry.max_retries and retry.jitter != "added-seconds":
        yield Gap([fleet.key("retry.jitter")], "Sidekiq always adds its own jitter of whole seconds")
    if retry.max_retries and (retry.base % 1 or not retry.base):
        instead = "Sidekiq's delays are whole seconds, so they were rounded up, to at least one"
        yield Gap([fleet.key("retry.base")], instead)
