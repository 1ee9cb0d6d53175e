"""A setting that will hurt, with its numbers and the value to set."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from workerplan.models.demand import durations
from workerplan.prediction import goals
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.scenario import Fleet, Scenario
from workerplan.scenario.distributions import Floats


@dataclass(frozen=True)
class Finding:
    key: str
    severity: Literal["fault", "risk", "note"]
    """A `fault` does harm as things stand, a `risk` does when something slips, and a `note` explains."""
    text: str
    """What is wrong, with its numbers."""
    advice: str = ""
    """What to set."""
    changes: dict[str, Any] = field(default_factory=dict)
    """The advice as `Scenario.set` takes it."""
    numbers: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """What each check looks at."""

    system: System
    prediction: Prediction

    @property
    def scenario(self) -> Scenario:
        return self.system.scenario

    @property
    def fleet(self) -> Fleet:
        return self.prediction.fleet

    @cached_property
    def job_times(self) -> Floats:
        """A sample of job durations, stretched by the waiting that this fleet adds to them."""
        unhindered = durations(self.scenario)
        slot_s, attempts = self.prediction.mean("slot_s_per_job"), self.prediction.mean("attempts_per_job")
        stretch = (
            slot_s / attempts / self.system.per_job.slot_s
            if slot_s and attempts and unhindered.any()
            else 1.0
        )
        return unhindered * (stretch if stretch > 1.1 else 1.0)

    @property
    def longest_job_s(self) -> float:
        return float(np.quantile(self.job_times, 0.9995))

    @property
    def is_stopped(self) -> bool:
        """Whether instances get SIGTERM in this scenario."""
        return goals.survives_rollout(self.scenario) or any(e.kind != "kill" for e in self.scenario.event)

    @property
    def is_killed(self) -> bool:
        return self.scenario.goal.survive_instance_loss or any(e.kind == "kill" for e in self.scenario.event)
