"""`python -m loadgen mock SCENARIO` serves the mock alone. `run` is for `workerplan.experiments.launch`."""

import argparse
import sys
import traceback

from workerplan.cli import BAD_INPUT, CRASHED
from workerplan.errors import InputError, RunError


def main() -> int:
    """Run the command, and return its exit code."""
    parser = argparse.ArgumentParser(prog="python -m loadgen")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="carry out the order on standard input")
    mock = commands.add_parser("mock", help="serve a scenario's downstreams on loopback, until Ctrl-C")
    mock.add_argument("scenario")
    mock.add_argument("--port", type=int, default=0, help="of the first downstream; the others count up")
    arguments = parser.parse_args()
    if arguments.command == "run":
        from loadgen.child import carry_out_order

        return carry_out_order()

    from loadgen.mock.standalone import serve
    from workerplan.scenario import load

    try:
        serve(load(arguments.scenario), arguments.port)
    except (InputError, RunError) as error:
        print(f"workerplan: {error}", file=sys.stderr)
        return BAD_INPUT
    except Exception:
        traceback.print_exc()
        return CRASHED
    return 0


if __name__ == "__main__":
    sys.exit(main())
