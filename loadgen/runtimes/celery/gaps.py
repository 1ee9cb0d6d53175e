"""What Celery cannot honour."""

from collections.abc import Iterator

from loadgen.runtimes.gaps import NO_SUCH_SETTING, Gap, changed, of_classes, of_every_library, paces
from workerplan.scenario import FleetSpec, Scenario


def gaps(scenario: Scenario, fleet: FleetSpec) -> Iterator[Gap]:
    """The gaps for one fleet."""
    yield from of_every_library(scenario, fleet)
    fixed = changed(fleet, "max_redeliveries", "poll_every", "pace_window", "requeues_on_stop")
    yield Gap(fixed, NO_SUCH_SETTING)
    shared_paces = paces(scenario, fleet, per="fleet")
    yield Gap(shared_paces, "Celery's rate_limit is per instance, so each got an equal part of the rate")
    if fleet.worker.runtime == "celery-threads" and fleet.runtime.stop_timeout is not None:
        instead = "Celery cannot cancel a task in a thread, so running jobs finish"
        yield Gap([fleet.key("runtime.stop_timeout")], instead)
    yield Gap(of_classes(scenario, fleet, "weight"), "classes of one priority share one queue")
