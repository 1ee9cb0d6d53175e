"""Running a notebook on a scenario, and saving it as a page that opens offline.

The cell tagged `parameters` is followed by one that overrides it, as in papermill. Neither is shown, so no
local path reaches the page.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import nbformat
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from markupsafe import Markup
from nbclient import NotebookClient
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbconvert.filters import markdown2html_mistune

from workerplan.bundle import notebooks_dir
from workerplan.errors import InputError, RunError, suggest
from workerplan.experiments.guard import NO_REAL_RUNS
from workerplan.files import PathLike, check_output, read_text
from workerplan.progress import announce
from workerplan.scenario import load
from workerplan.version import __version__
from workerplan.views.html import tag
from workerplan.views.jupyter import PLOTLY
from workerplan.views.offline import embedded, write_page

MAX_BYTES = 64 * 2**20
WIDGET = "application/vnd.jupyter.widget-view+json"
LOCAL_LINK = re.compile(r'(?s)<a href="(?!https?:|mailto:|#)[^"]*"[^>]*>(.*?)</a>')
"""A link to a file, which is not there beside the exported page."""
NO_SIDE_EFFECTS: dict[str, Any] = {"MEASURE": [], "VERIFY": False, "REPORT": None, "SAVE_AS": None}
KERNEL_ENVIRONMENT = {NO_REAL_RUNS: "1", "PLOTLY_RENDERER": "plotly_mimetype"}


def export_notebook(
    notebook: int | PathLike,
    scenario: PathLike | None,
    output: PathLike,
    runs: Iterable[PathLike] = (),
    changes: Mapping[str, Any] | None = None,
) -> Path:
    """Run a notebook, named by its number, name or path. Without a scenario, it keeps its own."""
    path = find_notebook(notebook, scenario)
    inputs = [path]
    given = {"RUNS": [os.path.abspath(run) for run in runs], "CHANGES": dict(changes or {})}
    if scenario is None:
        parameters = {name: value for name, value in given.items() if value}
    else:
        inputs += load(scenario, changes).input_files
        parameters = {**given, "SCENARIO": os.path.abspath(scenario), "LOGS": []}
    check_output(output, inputs)
    if Path(output).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output}: a notebook is exported as HTML. Name a file that ends in .html.")
    executed = execute(path, parameters | NO_SIDE_EFFECTS, must_apply=bool(parameters))
    body = [block for cell in executed.cells for block in _cell(cell)]
    footer = tag("p.soft", f"Exported by workerplan {__version__}.")
    return write_page(output, path.stem, [*body, footer], inputs)


def find_notebook(name: int | PathLike, scenario: PathLike | None = None) -> Path:
    """The user's own copy, here or beside the scenario, comes before the bundled one."""
    if isinstance(name, str | os.PathLike) and Path(name).is_file():
        return Path(name)
    folders = [Path("."), Path("notebooks")]
    if scenario is not None:
        folders.append(Path(scenario).parent / "notebooks")
    known: dict[str, Path] = {}
    for bundled in sorted(notebooks_dir().glob("*.ipynb")):
        copies = (folder / bundled.name for folder in folders)
        known[bundled.stem] = next((copy for copy in copies if copy.is_file()), bundled)
    wanted = str(name).lower().strip().removesuffix(".ipynb").replace(" ", "-").replace("_", "-").lstrip("0")
    for stem, path in known.items():
        if wanted in (stem, *stem.split("-", 1)):
            return path
    raise InputError(f"There is no notebook '{name}'. {suggest(wanted, known)}")


def execute(path: Path, parameters: Mapping[str, Any], must_apply: bool = True) -> nbformat.NotebookNode:
    """The notebook with its outputs, from a fresh kernel of this Python in which no real run can start."""
    text = read_text(path, MAX_BYTES)
    try:
        notebook = nbformat.reads(text, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise InputError(f"{path}: not a Jupyter notebook.") from None
    tagged = [n for n, cell in enumerate(notebook.cells) if "parameters" in cell.metadata.get("tags", ())]
    if must_apply and not tagged:
        raise InputError(f"{path}: no cell is tagged 'parameters'. Tag the one that sets SCENARIO.")
    overrides = "\n".join(f"{name} = {value!r}" for name, value in parameters.items())
    if tagged:
        notebook.cells.insert(tagged[0] + 1, nbformat.v4.new_code_cell(overrides))
    kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))

    def announce_cell(cell: nbformat.NotebookNode, cell_index: int) -> None:
        announce(f"Running cell {cell_index + 1} of {len(notebook.cells)} of {path.name}")

    resources = {"metadata": {"path": str(path.parent)}}
    client = NotebookClient(notebook, kernel, resources=resources, on_cell_execute=announce_cell)
    try:
        return client.execute(cleanup_kc=True, stderr=subprocess.DEVNULL, env=os.environ | KERNEL_ENVIRONMENT)
    except CellExecutionError as error:
        # A fault in showing a result is named only in the cell's output.
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
        fault = next((output for output in outputs if output.output_type == "error"), error)
        if fault.ename == "InputError":
            raise InputError(fault.evalue) from None
        raise RunError(f"{path.name}: a cell failed with {fault.ename}: {fault.evalue}") from error
    except AssertionError:
        # nbclient takes Ctrl-C for itself, stops the kernel, and then trips over its absence.
        if client.km is not None:
            raise
        raise KeyboardInterrupt from None
    except DeadKernelError:
        raise RunError(f"{path.name}: the kernel died.") from None


def _cell(cell: nbformat.NotebookNode) -> Iterator[Markup]:
    """Prose and results. The page is for reading, so code and the cells tagged `interactive` are left out."""
    if "interactive" in cell.metadata.get("tags", ()):
        return
    if cell.cell_type == "markdown":
        yield Markup(LOCAL_LINK.sub(r"\1", markdown2html_mistune(cell.source)))
    for output in cell.get("outputs", ()):
        data = output.get("data", {})
        if WIDGET in data:
            continue
        if PLOTLY in data:
            yield embedded(data[PLOTLY])
        elif "text/html" in data:
            yield Markup(data["text/html"])
        elif "text/markdown" in data:
            yield Markup(markdown2html_mistune(data["text/markdown"]))
        elif "image/png" in data:
            yield tag("img", src=f"data:image/png;base64,{data['image/png']}", alt="A figure")
        elif text := data.get("text/plain") or (output.get("name") == "stdout" and output.text):
            yield tag("pre.code", text)
