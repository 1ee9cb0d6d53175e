"""How a caller wants a deployment simulated."""

from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from typing import Literal

from workerplan.errors import InputError
from workerplan.prediction.budget import Budget
from workerplan.seeds import checked_seed

Effort = Literal["quick", "firm", "search", "full"]
"""`quick` suits a slider. `firm` and `search` stop as soon as the verdict is clear, and `search` spends more on a
close call. `full` spends most, and also gives steady intervals."""

MAX_REPLICATIONS = 100_000


@dataclass(frozen=True)
class SimulationOptions:
    """The keyword arguments of `predict` and `plan`."""

    seed: int = 0
    replications: int | None = None
    """Run exactly this many, and simulate every job in each. Default: as many as the verdict needs."""
    effort: Effort = "full"
    executor: Executor | None = None
    allowance: bool = True
    """Whether intervals allow for the model's own error."""
    stretch: float = 1.0
    """Makes an endless horizon this many times longer, to check that the verdict does not depend on it."""
    gives_up: bool = False
    """Whether a first long run may be stopped once it has plainly missed the goal. `confirm` always finishes it."""
    budget: Budget = field(default_factory=Budget, compare=False)

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        if self.replications is not None and not 1 <= self.replications <= MAX_REPLICATIONS:
            raise InputError(f"replications must be from 1 to {MAX_REPLICATIONS:,}.")

    def at(self, effort: Effort) -> "SimulationOptions":
        """The same options with another effort."""
        return replace(self, effort=effort)

    def within(self, budget: Budget) -> "SimulationOptions":
        """The same options with another budget."""
        return replace(self, budget=budget)

    def at_most(self, effort: Effort) -> Effort:
        """This effort, or the caller's if that is less."""
        order: list[Effort] = ["quick", "firm", "search", "full"]
        return min(effort, self.effort, key=order.index)
