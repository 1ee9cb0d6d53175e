"""The discrete-event simulator.

`horizon` says how long to simulate. `layout` turns a scenario and a deployment into the records of `engine.state`,
and a `world` is one replication's copy of them. `running` drives the compiled `engine` over it. `reading` turns
the records into `outcomes`, and `history` into a timeline or a run.

    outcomes = simulate(scenario, "2x8", seed=0, replications=range(20))
    print(outcomes.metrics["drain_s"].mean())
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
