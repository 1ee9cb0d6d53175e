"""What the embedded queue and worker cannot honour."""

from collections.abc import Iterator

from loadgen.runtimes.gaps import Gap, of_every_run
from workerplan.scenario import FleetSpec, Scenario


def gaps(scenario: Scenario, fleet: FleetSpec) -> Iterator[Gap]:
    """The gaps for one fleet."""
    yield from of_every_run(fleet)
    if fleet.runtime.retries_wait_in == "worker":
        yield Gap([fleet.key("runtime.retries_wait_in")], "a retry waits in the queue")
    if fleet.runtime.pushed:
        yield Gap([fleet.key("runtime.pushed")], "slots fetch, and have no cold start")
