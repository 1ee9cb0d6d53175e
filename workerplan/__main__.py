"""`python -m workerplan` is the `workerplan` command."""

from workerplan.cli import main

main()
