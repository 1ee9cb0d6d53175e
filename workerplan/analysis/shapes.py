"""Each distribution in a fitted scenario, beside the data that it should describe."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workerplan import words
from workerplan.analysis.evidence import fitted_runs, speedup_of
from workerplan.analysis.result import Result
from workerplan.fitting import Fit
from workerplan.runs import Run
from workerplan.scenario import Distribution, Scenario
from workerplan.scenario.distributions import Floats

SHARES = np.linspace(0.002, 0.998, 250)


@dataclass(frozen=True)
class Shape:
    name: str
    data: Floats
    samples: int
    model: Distribution
    fitted: bool
    """False for a stated latency, which the fit left alone."""
    is_cost: bool = False

    @property
    def gap(self) -> float | None:
        """The Kolmogorov-Smirnov distance. It says nothing of a constant."""
        below = np.searchsorted(np.sort(self.data), self.model.quantile(SHARES)) / len(self.data)
        return float(np.abs(below - SHARES).max()) if self.model.scv else None


@dataclass(frozen=True, repr=False)
class Shapes(Result):
    each: list[Shape]

    def rows(self) -> list[dict[str, Any]]:
        return [{"of": s.name, "samples": s.samples, "fitted": s.fitted, "ks": s.gap} for s in self.each]


def shapes(fit: Fit) -> Shapes:
    """Longest first."""
    scenario, runs, each = fit.scenario, fitted_runs(fit.scenario), []
    for name, job in scenario.job.items():
        whose = f"{name}: " if len(scenario.job) > 1 else ""
        for index, step in enumerate(job.steps):
            for kind in ("cpu", "wait", "latency", "cost"):
                label = whose + ("CPU" if kind == "cpu" else f"{step.call or ''} {kind}".strip())
                if (own := fit.distributions.get(f"job.{name}.steps.{index}.{kind}")) and own.data.any():
                    each.append(
                        Shape(label, own.data, own.samples, own.chosen, fitted=True, is_cost=kind == "cost")
                    )
    each += [shape for name in scenario.downstream if (shape := _stated(scenario, name, runs))]
    each.sort(key=lambda shape: -shape.model.average)
    loosest = max(each, key=lambda shape: shape.gap or 0.0, default=None)
    if loosest is None:
        finding = fit.usl.advice if fit.usl else "The runs gave no distribution to fit."
    elif loosest.gap is None:
        finding = "Every fitted step takes a constant time."
    else:
        gap = f"{words.number(100 * loosest.gap, 2)} percentile points"
        finding = f"Each step that varies is within {gap} of its data; the loosest is {loosest.name}."
    return Shapes(finding, "", each)


def _stated(scenario: Scenario, name: str, runs: list[Run]) -> Shape | None:
    steps = [step for _, step in scenario.calls(name)]
    if len({step.latency for step in steps}) != 1 or steps[0].source != "stated" or not steps[0].latency:
        return None
    took = []
    for run in runs:
        if run.calls is not None:
            calls = run.calls[run.calls.downstream.isin([name]) & run.calls.status.isin(["ok"])]
            took.append((calls.finished_at - calls.started_at - calls.waited_s.fillna(0)) * speedup_of(run))
    data = pd.concat(took).dropna().to_numpy() if took else np.empty(0)
    return Shape(f"{name} latency", data, len(data), steps[0].latency, fitted=False) if len(data) else None
