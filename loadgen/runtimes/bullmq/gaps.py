"""What BullMQ cannot honour."""

from collections.abc import Iterator

from loadgen.runtimes.gaps import NO_SUCH_SETTING, Gap, changed, of_classes, of_every_library
from workerplan.scenario import FleetSpec, Scenario


def gaps(scenario: Scenario, fleet: FleetSpec) -> Iterator[Gap]:
    """The gaps for one fleet."""
    yield from of_every_library(scenario, fleet)
    fixed = changed(fleet, "prefetch", "ack", "poll_every", "stop_timeout", "requeues_on_stop")
    yield Gap(fixed, NO_SUCH_SETTING)
    if not fleet.runtime.sweep_every:
        yield Gap([fleet.key("runtime.sweep_every")], "it sweeps every 100 ms")
    yield Gap(of_classes(scenario, fleet, "weight"), "classes of one priority share one queue")
    own_paces = of_classes(scenario, fleet, "pace")
    yield Gap(own_paces, "BullMQ has one limiter for the whole queue, set from worker.pace")
    pace = fleet.worker.pace
    if pace and (pace.per or fleet.runtime.pace_per) != "fleet":
        instead = "BullMQ's limiter is for the fleet, so it got the rate times the instances"
        yield Gap([fleet.key("worker.pace")], instead)
