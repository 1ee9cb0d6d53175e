"""Results for people: figures, tables, sliders, the report, and exported notebooks.

`pages` says how each kind of result looks, as a list of blocks: HTML, or a Plotly figure. Jupyter,
the report and an exported notebook all show those same blocks.
"""

from workerplan.lazy import lazy_names

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "document": "report",
        "pull_request": "summary",
        "exporting": "export_notebook",
        "pages": "figure",
        "answers": "answer",
        "jupyter": "show",
        "widgets": "sliders live_progress",
    },
)
