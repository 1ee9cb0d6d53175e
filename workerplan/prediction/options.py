"""How a caller wants a deployment simulated."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Literal, get_args

from workerplan.errors import InputError
from workerplan.prediction.budget import Budget
from workerplan.prediction.correction import Correction
from workerplan.seeds import checked_seed

Effort = Literal["model", "quick", "firm", "thorough", "full"]
"""Only `full` gives a verdict. The others give estimates: from the fluid model alone, from as many runs as suit a
slider, or from as many as suit a search. Where that is not even two runs, they too use the fluid model, though
`thorough` first pays much more for those two."""
EFFORTS: tuple[Effort, ...] = get_args(Effort)

MAX_REPLICATIONS = 100_000


@dataclass(frozen=True)
class SimulationOptions:
    """The keyword arguments of `predict` and `plan`."""

    seed: int = 0
    replications: int | None = None
    """Make exactly this many runs. Default: as many as the verdict needs."""
    effort: Effort = "full"
    executor: Executor | None = None
    allowance: bool = True
    """Whether intervals allow for the model's own error."""
    stretch: float = 1.0
    """Makes an endless horizon this many times longer, to check that the verdict does not depend on it."""
    gives_up: bool = False
    """Whether a first long run may be stopped once it has plainly missed the goal."""
    exhaustive: bool = False
    """Whether a verdict gets the runs that its guarantee needs, whatever they cost."""
    correction: Correction = field(default_factory=Correction, compare=False)
    budget: Budget = field(default_factory=Budget, compare=False)

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        if self.replications is not None and not 1 <= self.replications <= MAX_REPLICATIONS:
            raise InputError(f"replications must be from 1 to {MAX_REPLICATIONS:,}.")

    def at_most(self, effort: Effort) -> Effort:
        """This effort, or the caller's if that is less."""
        return min(effort, self.effort, key=EFFORTS.index)
