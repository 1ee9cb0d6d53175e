"""How one case does, and how sure that is. A score is the standard errors by which a figure is inside its limit."""

import math
from dataclasses import dataclass, field

from workerplan.prediction.misses import GoalRow, Miss

ONE_RUN_IN_TWENTY = 0.05
TOO_CLOSE = 2.0
"""Within this many standard errors of a limit, another seed could well give the other verdict."""
SAFE = 3.0
"""A pick must be this many standard errors inside every limit, so that it passes at any seed."""


@dataclass
class Verdict:
    """How one case does: the scenario as it is, or one drill."""

    rows: list[GoalRow] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)
    scores: list[tuple[float, tuple[str, ...]]] = field(default_factory=list)
    """For each thing that could miss: by how many standard errors it passes, and the fleets that bear on it."""
    doubts: list[Miss] = field(default_factory=list)
    """What is met, but without the margin that a pick needs."""
    wants_more_runs: bool = False
    tails_in: set[str] = field(default_factory=set)
    """The fleets behind a figure that may hide a tail. Then it can steer a search, but is no answer."""
    stable: bool = True

    def add(self, miss: Miss, score: float) -> None:
        """Record something that would be this miss if its score were negative."""
        self.scores.append((score, miss.fleets))
        if score < 0:
            self.misses.append(miss)
        elif score < SAFE:
            self.doubts.append(miss)

    def score(self, fleet: str | None = None) -> float:
        """The least of the scores, or of those that one fleet bears on."""
        return min((score for score, fleets in self.scores if fleet in (None, *fleets)), default=math.inf)

    def is_clear(self, replications: int, fleet: str | None = None) -> bool:
        """Whether more replications would leave it as it is."""
        needed = clear_from(replications)
        score = self.score(fleet)
        return score < -needed or (score > needed and not self.wants_more_runs)

    def is_no_pick(self, replications: int, affordable: float, fleet: str | None = None) -> bool:
        """Whether it is off course for a pick's margin, even after all the runs that can be afforded.

        A score grows with the root of the runs. It is given the benefit of one standard error, or more if they are few.
        """
        on_course = SAFE * math.sqrt(replications / max(replications, affordable))
        return self.score(fleet) < on_course - (1 + clear_from(replications) - SAFE)

    def unsettled(self, replications: int) -> set[str]:
        """The fleets that bear on whatever more replications could change."""
        needed = math.inf if self.wants_more_runs else clear_from(replications)
        return self.tails_in.union(*(fleets for score, fleets in self.scores if abs(score) <= needed))


def clear_from(replications: int) -> float:
    """The score past which a verdict is clear. Few runs give a poor standard error, and need more."""
    return SAFE + 2 * SAFE / replications
