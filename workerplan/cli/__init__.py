"""The command line: arguments in, views out. Each command imports what it needs, so that all start quickly."""

import gc
import io
import os
import sys
import traceback
from importlib import import_module

import typer

from workerplan.errors import InputError, RunError
from workerplan.spelling import as_command_line
from workerplan.version import __version__

BAD_INPUT = 2
RUN_FAILED = 3
CRASHED = 70
"""Not Python's own 1, which CI would read as a missed goal."""

app = typer.Typer(
    help="How many worker instances, at what concurrency, given what the jobs call.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
COMMANDS = (
    "demo",
    "init",
    "measure",
    "import_",
    "fit",
    "predict",
    "plan",
    "check",
    "verify",
    "report",
    "notebook",
    "mock",
)
"""Each is a module here, with a function of the same name."""
for _name in COMMANDS:
    app.command(_name.rstrip("_"))(getattr(import_module(f"{__name__}.{_name}"), _name))


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: bool = typer.Option(False, "--version", help="Print the version.")
) -> None:
    context.with_resource(as_command_line())
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    """Run the command. A missed goal exits with 1, Ctrl-C with 130, and the rest as named above."""
    # No command does linear algebra large enough for threads, and starting them costs CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing makes many objects that all stay, and by default each few hundred start a collection.
    gc.set_threshold(10_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="workerplan")
    except (InputError, RunError) as error:
        print(f"workerplan: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT if isinstance(error, InputError) else RUN_FAILED)
    except Exception:
        traceback.print_exc()
        print(
            "workerplan: it crashed, so there is no verdict. Please report the lines above.", file=sys.stderr
        )
        sys.exit(CRASHED)
