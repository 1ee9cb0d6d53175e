"""The command line: arguments in, views out. Each command imports what it needs, so that all start quickly."""

import io
import os
import sys

import typer

from workerplan.cli import calculate, gather, publish
from workerplan.errors import InputError, RunError
from workerplan.version import __version__

app = typer.Typer(
    help="How many worker instances, at what concurrency, given what the jobs call.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in (
    publish.demo, publish.init, gather.measure, gather.import_, gather.fit, calculate.predict, calculate.plan,
    calculate.check, gather.verify, publish.report, publish.notebook, gather.mock,
):  # fmt: skip
    app.command(_command.__name__.rstrip("_"))(_command)


@app.callback(invoke_without_command=True)
def _root(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    """Exits with 1 for a missed goal, 2 for bad input, 3 for a real run that broke, and 130 for Ctrl-C."""
    # No command does linear algebra large enough for threads, and starting them costs CPU.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        app(prog_name="workerplan")
    except (InputError, RunError) as error:
        print(f"workerplan: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 3)
