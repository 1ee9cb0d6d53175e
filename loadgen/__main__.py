"""`python -m loadgen mock SCENARIO` serves the mock alone. `run` is for `workerplan.experiments.launch`."""

import argparse
import sys

from workerplan.errors import InputError, RunError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m loadgen")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run", help="carry out the order on standard input")
    mock = commands.add_parser("mock", help="serve a scenario's downstreams on loopback, until Ctrl-C")
    mock.add_argument("scenario")
    mock.add_argument("--port", type=int, default=0, help="of the first downstream; the others count up")
    arguments = parser.parse_args()
    if arguments.command == "run":
        from loadgen.supervisor import supervise

        return supervise()

    from loadgen.mock import serve_alone
    from workerplan.scenario import load

    try:
        serve_alone(load(arguments.scenario), arguments.port)
    except (InputError, RunError) as error:
        print(error, file=sys.stderr)
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
