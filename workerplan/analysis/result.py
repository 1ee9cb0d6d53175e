"""What every analysis returns."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import pandas as pd

from workerplan.scenario.changes import Changes, assumption


@dataclass(frozen=True, repr=False)
class Result:
    """The facts that an analysis found, as the fields of a subclass, and the words made from them."""

    finding: str
    """One sentence, which titles the figure."""
    detail: str
    """What else a reader should know."""
    assumes: Changes = field(default_factory=dict, kw_only=True)
    """How the system that it describes differs from the scenario as stated."""

    is_estimate: ClassVar[bool] = False
    """Whether its points come from too few runs for a verdict, or from the fluid model."""

    @property
    def caveat(self) -> str:
        """The mark of an estimate. Otherwise empty."""
        return "These figures are estimates." * self.is_estimate

    @property
    def answer(self) -> str:
        """The finding, its detail and what it assumes, as one paragraph."""
        return " ".join(filter(None, [self.finding, self.detail, self.caveat, assumption(self.assumes)]))

    def __repr__(self) -> str:
        return self.answer

    def rows(self) -> list[dict[str, Any]]:
        """The facts as the rows of a table."""
        raise NotImplementedError

    def frame(self) -> pd.DataFrame:
        """The facts as a DataFrame."""
        return pd.DataFrame(self.rows())
