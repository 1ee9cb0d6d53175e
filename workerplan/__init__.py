"""How many worker instances, at what concurrency, given what the jobs call.

import workerplan as wp

scenario = wp.load("scenario.toml")
wp.plan(scenario)
wp.predict(scenario.set({"work.backlog": 200_000}), "2x8")
"""

import sys

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "IPython" in sys.modules:
    from workerplan.views.jupyter import register

    register()
