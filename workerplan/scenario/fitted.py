"""What `fit` leaves in a scenario about its own work."""

from workerplan.scenario.table import Table
from workerplan.scenario.units import Count, Number


class Goodness(Table):
    """How well one distribution matches its data."""

    of: str
    """The key that was fitted."""
    family: str
    """The family chosen."""
    samples: Count
    """Observations behind it."""
    ks: Number
    """The Kolmogorov-Smirnov distance between the data and the fit."""


class FitRecord(Table):
    """Written by `fit`. It changes no prediction."""

    runs: tuple[str, ...] = ()
    """The run folders that were fitted, relative to the scenario file."""
    notes: tuple[str, ...] = ()
    """What the fit assumed."""
    goodness: tuple[Goodness, ...] = ()
    """One entry per fitted distribution."""
