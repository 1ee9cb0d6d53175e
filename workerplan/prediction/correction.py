"""What runs have shown of the fluid model's errors, so that its estimates for similar deployments are better."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from workerplan.prediction.goals import Target
from workerplan.prediction.intervals import Interval
from workerplan.prediction.misses import GoalRow, goal_of, worst_rows

NOTICEABLE = 0.02
"""Of a limit. Smaller figures say nothing of how the model errs near that limit."""
MOST_FACTOR = 10.0


class Correction:
    """For each goal, how many times the model's mean and high end the latest runs gave."""

    def __init__(self) -> None:
        self._latest: tuple[Sequence[GoalRow], Callable[[], list[GoalRow]]] | None = None
        self._factors: dict[Target, Sequence[float]] = {}

    def learn(self, simulated: Sequence[GoalRow], estimate: Callable[[], list[GoalRow]]) -> None:
        """Take in one deployment's rows. The model's own rows for it are worked out only if they are needed."""
        self._latest = simulated, estimate

    def _catch_up(self) -> None:
        if self._latest is None:
            return
        (simulated, estimate), self._latest = self._latest, None
        estimated = {row.target: row.value for row in worst_rows(estimate())}
        for row in worst_rows(list(simulated)):
            if row.value and row.limit and (fluid := estimated.get(row.target)):
                figures = np.array([(each.mean, each.high) for each in (row.value, fluid)]).clip(
                    NOTICEABLE * row.limit
                )
                self._factors[_key(row.target)] = (
                    (figures[0] / figures[1]).clip(1 / MOST_FACTOR, MOST_FACTOR).tolist()
                )

    def applied(self, target: Target, value: Interval) -> Interval:
        """An estimate, less the errors that the model was seen to make."""
        self._catch_up()
        of_mean, of_high = self._factors.get(_key(target), (1.0, 1.0))
        most = 1.0 if target.metric.endswith("share") else np.inf
        mean = min(most, value.mean * of_mean)
        high = min(most, max(mean, value.high * of_high))
        return Interval(mean, mean * mean / high if high else 0.0, high)


def _key(target: Target) -> Target:
    return replace(goal_of(target), limit=0.0)
