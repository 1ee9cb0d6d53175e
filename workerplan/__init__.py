"""How many worker instances, at what concurrency, given what the jobs call.

    import workerplan as wp

    scenario = wp.load("scenario.toml")
    wp.plan(scenario)
    wp.predict(scenario.set({"work.backlog": 200_000}), "2x8")

Names load on first use, so that the command line starts quickly.
"""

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
    },
)


def __dir__() -> list[str]:
    return __all__
