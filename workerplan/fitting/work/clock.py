"""How a record's time becomes a scenario's, which repeats.

A record of a day or more keeps its time of day. It repeats after whole days, and the hours that it lacks are
filled in from its other days. A shorter one has its holes closed up, and repeats as soon as it ends.
"""

import math
from typing import NamedTuple

import numpy as np

from workerplan.fitting.distributions import rounded
from workerplan.fitting.intervals import Array
from workerplan.fitting.work.holes import DAY_S, NO_HOLES, Holes

NEARLY_A_DAY = 0.9
OVERRUN_S = 300.0  # a record that runs this little past its last whole day does not begin another


class Clock(NamedTuple):
    """A record from 0 to `span_s`."""

    span_s: float
    holes: Holes = NO_HOLES

    @property
    def recorded_s(self) -> float:
        """The time that the record covers."""
        return self.span_s - self.holes.total_s

    @property
    def days(self) -> int:
        """The days after which it repeats, or 0 if it is too short, or too full of holes, to have a time of day."""
        if self.recorded_s < max(NEARLY_A_DAY * DAY_S, self.span_s / 3):
            return 0
        return math.ceil((self.span_s - OVERRUN_S) / DAY_S)

    @property
    def period_s(self) -> float:
        """The time after which it repeats."""
        return self.days * DAY_S or rounded(self.recorded_s)

    def in_scenario(self, time_s: float) -> float:
        """A time of the record, on the scenario's clock."""
        if self.days:
            return time_s
        return float(self.holes.closed(np.array(time_s)))

    def edges(self, parts: int) -> Array:
        """Where equal parts of the period begin and end, in recorded time. A part that is not on record is empty."""
        if not self.days:
            return np.linspace(0, self.recorded_s, parts + 1)
        return self.holes.closed(np.linspace(0, self.period_s, parts + 1).clip(max=self.span_s))
