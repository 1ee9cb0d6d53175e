"""The discrete-event simulator.

`layout` turns a scenario and a fleet into the records of `engine.state`; a `world` is one replication's copy
of them; `running` drives the compiled `engine` over it; `outcome` and `history` read the result.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
