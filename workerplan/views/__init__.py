"""Results for people: figures, tables, the what-if board, the report, and exported notebooks.

`pages` says how each kind of result looks, as a list of blocks: HTML, or a chart. Jupyter, the report and an
exported notebook all show those same blocks.

    blocks(cliff(plan))          # [Chart, Markup]
    report(plan, "report.html")
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
