"""`workerplan init`."""

from pathlib import Path
from typing import Annotated

import typer


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """A starter scenario, the example data and the notebooks, ready to open."""
    from workerplan import bundle

    bundle.init(folder)
    print(
        f"Ready in {folder}. Edit scenario.toml there, then run `workerplan plan scenario.toml` or "
        "`jupyter lab`."
    )
