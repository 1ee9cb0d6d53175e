"""The discrete-event simulator.

`layout` turns a scenario and a fleet into the records of `engine.state`; a `world` is one replication's copy
of them; `running` drives the compiled `engine` over it; `outcome` and `history` read the result.
"""

from workerplan.lazy import lazy_names

__getattr__, __all__ = lazy_names(__name__, {"running": "simulate", "history": "record timeline"})
