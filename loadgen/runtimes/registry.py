"""Finds the folder that runs each fleet's runtime."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec

from loadgen import runtimes
from loadgen.caps import cap_keys
from loadgen.context import RunContext
from loadgen.runtimes.backend import Backend
from workerplan.errors import InputError

STAND_IN = f"{runtimes.__name__}.embedded"


def packages() -> dict[str, str]:
    """The package that runs each runtime."""
    modules = pkgutil.iter_modules(runtimes.__path__, f"{runtimes.__name__}.")
    names = [module.name for module in modules if module.ispkg]
    return {runtime: name for name in names for runtime in import_module(name).RUNTIMES}


def backends_for(run: RunContext) -> dict[str, Backend]:
    """The backend of each fleet, by the fleet's name. The user's own fleets share one."""
    if run.scenario.app:
        return dict.fromkeys(run.scenario.fleets, _app_backend(run))
    backends = {}
    for name, fleet in run.scenario.fleets.items():
        package = packages().get(fleet.worker.runtime, STAND_IN)
        if cap_keys(run.scenario, fleet):  # none of the libraries can block a job without holding a slot
            package = STAND_IN
        backends[name] = import_module(f"{package}.backend").BACKEND(run, fleet)
    if run.order.broker and not any(backend.uses_broker for backend in backends.values()):
        raise InputError("This scenario runs on the embedded queue. Leave out the broker.")
    return backends


def _app_backend(run: RunContext) -> Backend:
    scenario = run.scenario
    supported = {runtime: name for runtime, name in packages().items() if find_spec(f"{name}.app")}
    first, *_ = fleets = list(scenario.fleets.values())
    for fleet in fleets:
        key = fleet.key("worker.runtime")
        if fleet.worker.runtime not in supported:
            raise scenario.error(key, f"with [app], name your library: {', '.join(supported)}")
        if supported[fleet.worker.runtime] != supported[first.worker.runtime]:
            raise scenario.error(key, "with [app], every fleet uses one library. Measure each library apart")
        autoscale = fleet.worker.autoscale
        if len(fleets) > 1 and autoscale and autoscale.watches == "queue":
            problem = (
                "a run cannot tell which queues of your app this fleet reads. Measure it with fixed counts"
            )
            raise scenario.error(fleet.key("worker.autoscale"), problem)
    backend: Backend = import_module(f"{supported[first.worker.runtime]}.app").BACKEND(run, first)
    return backend
