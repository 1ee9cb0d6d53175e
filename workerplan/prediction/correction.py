"""What runs have shown of the fluid model's errors, so that its estimates for similar deployments are better."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from workerplan.models.intervals import Interval
from workerplan.prediction.goals import Target
from workerplan.prediction.misses import GoalRow, goal_of, worst_rows
from workerplan.scenario.distributions import Floats

NOTICEABLE = 0.02
"""Of a limit. Smaller figures say nothing of how the model errs near that limit."""
MOST_FACTOR = 10.0


class Correction:
    """For each goal, the mean and the high end that the latest runs gave, beside the model's own."""

    def __init__(self) -> None:
        self._latest: tuple[Sequence[GoalRow], Callable[[], list[GoalRow]]] | None = None
        self._figures: dict[Target, Floats] = {}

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
                figures = np.array([(each.mean, each.high) for each in (row.value, fluid)])
                self._figures[_key(row.target)] = figures.clip(NOTICEABLE * row.limit)

    def applied(self, target: Target, value: Interval) -> Interval:
        """An estimate, less the errors that the model was seen to make."""
        self._catch_up()
        if _key(target) not in self._figures:
            return value
        simulated, fluid = self._figures[_key(target)]
        figures = np.array([value.mean, value.high])
        # A far larger figure has another cause, such as a queue that is behind, so the error does not grow with it.
        figures += ((simulated / fluid).clip(max=MOST_FACTOR) - 1) * np.minimum(figures, fluid)
        mean, high = (
            np.maximum.accumulate(figures).clip(0, 1 if target.metric.endswith("share") else None).tolist()
        )
        return Interval(mean, mean * mean / high if high else 0.0, high)


def _key(target: Target) -> Target:
    return replace(goal_of(target), limit=0.0)
