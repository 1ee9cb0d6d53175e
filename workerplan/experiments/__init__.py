"""Real runs: scale a scenario down to this machine, have `loadgen` run it, and compare the result.

    runs = measure(scenario, "1x4", "runs")
    verification = verify(scenario, "fast=1x3,bulk=2x6", "runs")

`sampling` makes the scale model, `launch` runs it in a child process, and `comparing` holds the run against a
simulation of that model. `verifying` draws the verdict.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
