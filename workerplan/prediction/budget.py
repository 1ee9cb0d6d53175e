"""How much a plan may simulate. It is counted in engine steps, so that a plan is the same on every machine.

Work that may be left unfinished goes in a `limited` block, and keeps its best result so far outside that block.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager


class _OutOfStepsError(Exception):
    pass


class Budget:
    """Only a `limited` block is ever ended. What is simulated outside one is just counted."""

    def __init__(
        self, steps: float = math.inf, most_per_run: float = math.inf, whole: "Budget | None" = None
    ) -> None:
        self.left = steps
        self.most_per_run = most_per_run
        """No run counts for more, so that a very large system still gets enough runs to be planned."""
        self.ran_out = False
        """Whether a block has been ended."""
        self._whole = whole
        self._is_limited = False

    def part(self, share: float = 1.0, at_least: float = 0.0, at_most: float = math.inf) -> "Budget":
        """A budget for one task, which is taken from this one as it is spent. Without a limit, it too has none."""
        steps = math.inf if self.left == math.inf else min(max(at_least, share * self.left), at_most)
        return Budget(steps, self.most_per_run, self)

    def charge(self, runs: int, steps_each: float) -> None:
        """Count some replications."""
        self.left -= runs * min(steps_each, self.most_per_run)
        if self._whole:
            self._whole.charge(runs, steps_each)

    @contextmanager
    def limited(self) -> Iterator[None]:
        """The block is left at the first `check` that finds the budget spent."""
        was_limited = self._is_limited
        self._is_limited = True
        try:
            yield
        except _OutOfStepsError:
            self.ran_out = True
        finally:
            self._is_limited = was_limited

    def check(self) -> None:
        """This comes before the first run of a deployment. One that has been begun is always judged in full."""
        if self._is_limited and self.left <= 0:
            raise _OutOfStepsError

    def allows_more(self) -> bool:
        """For a loop that asks before each turn. If it does not, that counts as having run out."""
        self.ran_out |= self.left <= 0
        return self.left > 0
