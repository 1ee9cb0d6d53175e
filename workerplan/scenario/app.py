"""The user's own worker: how `measure` starts it, feeds it, and points it at the mock."""

from workerplan.scenario.table import Table


class App(Table):
    """Your own worker. Nothing in this table is copied into a run folder or a report."""

    command: str
    """Its start command."""
    directory: str = "."
    """Where it starts, relative to the scenario file."""
