"""What a source of proposals looks at."""

from dataclasses import dataclass

from workerplan.models.ceilings import Ceiling
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.advice.advisor import Proposal
from workerplan.planning.search.cheapest import Search
from workerplan.prediction.goals import Target
from workerplan.prediction.misses import Miss
from workerplan.prediction.prediction import Prediction
from workerplan.scenario import Scenario

Series = list[Proposal]


@dataclass(frozen=True)
class Situation:
    """A finished search."""

    search: Search
    pick: Prediction | None
    failing: Prediction
    """Without a pick, the closest deployment. With one, a cheaper one that only does harm, or else the pick."""

    @property
    def prepared(self) -> PreparedScenario:
        """The scenario's arithmetic."""
        return self.search.prepared

    @property
    def scenario(self) -> Scenario:
        """The scenario as it was given."""
        return self.search.prepared.scenario

    @property
    def targets(self) -> list[Target]:
        """Its goal."""
        return self.search.candidates.targets

    @property
    def forbidding(self) -> list[Ceiling]:
        """The ceilings that no deployment can get past."""
        return self.search.forbidding

    @property
    def loses_jobs(self) -> bool:
        """Whether the goal is missed by jobs that a deploy loses."""
        return self.search.loses_jobs or any(miss.cause == "lost" for miss in self.failing.misses)

    def seen(self, *causes: str) -> list[Miss]:
        """The misses of these causes, over every deployment that was simulated."""
        misses = [miss for evaluation in self.search.evaluations for miss in evaluation.simulated_misses]
        return [miss for miss in misses if miss.cause in causes]
