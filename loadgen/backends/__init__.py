"""What differs between runtimes: the queue, the worker's command, and how Locust enqueues."""

from importlib import import_module

from loadgen.backends.base import Backend, Stage
from workerplan.scenario.runtimes import CELERY_POOLS

_LIBRARY_OF = dict.fromkeys(CELERY_POOLS, "celery") | {"bullmq": "bullmq", "sidekiq": "sidekiq"}


def backend_for(stage: Stage) -> Backend:
    scenario = stage.order.scenario
    library = _LIBRARY_OF.get(scenario.worker.runtime, "embedded")
    if scenario.app and library == "embedded":
        raise scenario.error("worker.runtime", f"with [app], name your library: {', '.join(_LIBRARY_OF)}")
    module = import_module(f"loadgen.{'own' if scenario.app else 'backends'}.{library}")
    backend: Backend = module.BACKEND(stage)
    return backend
