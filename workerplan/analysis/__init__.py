"""Questions around a plan, answered as data.

Each function takes a *subject*: a plan, the prediction of any fleet, or a scenario to plan. It simulates the
subject's neighbours with the same seed, and returns a `Result`: typed facts, and a finding made from them.

    room = growth(plan)
    room.holds        # (0.6, 1.35): the multiples of the load at which the goal is met
    room.finding      # "1x14 can take 35% more load."
    room.assumes      # {"host.grace": "21s"}, if the pick needs a setting changed

Nothing here draws or prints; `workerplan.views` does.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
