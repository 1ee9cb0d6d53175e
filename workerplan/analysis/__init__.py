"""Questions around a plan. Each function gives a `Result`: a finding in words, and the figures behind it.

Most take a plan, or the prediction of any fleet, and simulate its neighbours quickly, with its seed.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
