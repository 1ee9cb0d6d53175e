"""Runs: what a fleet really did, as a folder of plain files, and importers that make one from logs.

Names load on first use, so that a worker process can write a run without importing pandas.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
