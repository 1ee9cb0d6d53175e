"""How much a plan may simulate. It is counted in engine steps, so that a plan is the same on every machine."""

import math
from dataclasses import dataclass

OVERDRAFT = 1.2e9
"""Some 20 s on two cores. It is for checking the estimates behind one proposal for a plan's answer."""


@dataclass
class Budget:
    """Once it is spent, the fluid model steers where runs did, and optional work is left out."""

    left: float = math.inf
    overdraft: float = OVERDRAFT

    @property
    def is_spent(self) -> bool:
        """Whether no steps are left."""
        return self.left <= 0

    @property
    def is_overdrawn(self) -> bool:
        """Whether even the overdraft is spent."""
        return self.left <= -self.overdraft

    def renew(self, overdraft: float = OVERDRAFT) -> None:
        """Allow this much more from now on."""
        self.overdraft = overdraft + max(0.0, -self.left)
