"""How many worker instances, at what concurrency, given what the jobs call.

    import workerplan as wp

    scenario = wp.load("scenario.toml")
    wp.plan(scenario)
    wp.predict(scenario.set({"work.backlog": 200_000}), "2x8")

Names load on first use, so that the command line starts quickly.
"""

import sys

from workerplan.lazy import lazy_names
from workerplan.version import __version__ as __version__

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "errors": "InputError RunError",
        "scenario": "Fleet Scenario load save",
        "runs": "Run import_run load_run load_runs",
        "fitting": "Fit fit",
        "planning": "Check Plan Prediction Verification check compare measure plan predict timeline verify",
        "planning.whatif": "Study advice alternatives cliff compare_models cost_curve drills estimate "
        "grid growth latency_sweep next_limits remedies replay sensitivity sketch time_spent verifications",
        "bundle": "example init",
        "views": "answer export_notebook figure live_progress report show sliders summary",
    },
)

if "IPython" in sys.modules:
    from workerplan.views.jupyter import register

    register()


def __dir__() -> list[str]:
    return __all__
