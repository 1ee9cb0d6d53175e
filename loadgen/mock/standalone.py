"""The mock by itself, for `workerplan mock`."""

import asyncio
import contextlib
import gc
import signal

from loadgen.clock import Clock, run_precisely
from loadgen.mock.endpoint import Endpoint
from loadgen.mock.service import Service
from loadgen.processes import allow_many_files
from loadgen.recorder import Recorder
from workerplan.scenario import Scenario


def serve(scenario: Scenario, first_port: int = 0) -> None:
    """Print each downstream's name and address, and serve until Ctrl-C or SIGTERM."""
    if not scenario.downstream:
        raise scenario.error("downstream", "there is nothing to mock. Add a table such as [downstream.api]")
    allow_many_files()
    with contextlib.suppress(KeyboardInterrupt):
        run_precisely(_serve(scenario, first_port))


async def _serve(scenario: Scenario, first_port: int) -> None:
    clock = Clock()
    recorder = Recorder(clock)
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    addresses = []
    for index, name in enumerate(scenario.downstream):
        service = Service(scenario, name, clock, seed=0)
        service.start()
        endpoint = Endpoint(scenario, service, recorder, clock, seed=0)
        address = f"{name} {await endpoint.open(first_port and first_port + index)}"
        if not endpoint.knows_latency:
            address += " (no latency is stated: it answers at once)"
        if problem := endpoint.unmet_limit():
            address += f" (not every limit applies: {problem})"
        addresses.append(address)
    gc.freeze()  # a collection over all that was imported would stall the mock
    clock.start()
    print("\n".join(addresses), flush=True)
    try:
        await stop.wait()
    finally:
        print(f"{recorder.calls:,} calls, {recorder.throttled:,} throttled", flush=True)
