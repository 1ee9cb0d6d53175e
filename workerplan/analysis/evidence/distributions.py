"""Each distribution in a fitted scenario, beside the data that it should describe."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from workerplan import words
from workerplan.analysis.evidence.replay import fitted_runs
from workerplan.analysis.result import Result
from workerplan.fitting import Fit
from workerplan.runs import Run
from workerplan.scenario import Distribution, Scenario
from workerplan.scenario.distributions import Floats

SHARES = np.linspace(0.002, 0.998, 250)


@dataclass(frozen=True)
class Shape:
    """One distribution, and its data."""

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
        if not self.model.scv:
            return None
        below = np.searchsorted(np.sort(self.data), self.model.quantile(SHARES)) / len(self.data)
        return float(np.abs(below - SHARES).max())


@dataclass(frozen=True, repr=False)
class Shapes(Result):
    """The longest comes first."""

    each: list[Shape]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"of": each.name, "samples": each.samples, "fitted": each.fitted, "ks": each.gap}
            for each in self.each
        ]


def shapes(fit: Fit) -> Shapes:
    """How near each fitted distribution, and each stated latency, is to what the runs recorded."""
    scenario = fit.scenario
    runs = fitted_runs(scenario)
    each = list(_fitted(fit))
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


def _fitted(fit: Fit) -> Iterator[Shape]:
    for name, job in fit.scenario.job.items():
        whose = f"{name}: " if len(fit.scenario.job) > 1 else ""
        for index, step in enumerate(job.steps):
            labels = {
                "cpu": "CPU",
                "wait": "other time",
                "latency": f"{step.call} latency",
                "cost": f"{step.call} tokens",
            }
            for kind, label in labels.items():
                own = fit.distributions.get(f"job.{name}.steps.{index}.{kind}")
                if own and own.data.any():
                    yield Shape(
                        whose + label, own.data, own.samples, own.chosen, True, is_cost=kind == "cost"
                    )


def _stated(scenario: Scenario, name: str, runs: list[Run]) -> Shape | None:
    steps = [step for _, step in scenario.calls(name)]
    if len({step.latency for step in steps}) != 1 or steps[0].source != "stated" or not steps[0].latency:
        return None
    took_s = [pd.Series(dtype=float)]
    for run in runs:
        if run.calls is not None:
            calls = run.calls[run.calls.downstream.isin([name]) & run.calls.status.isin(["ok"])]
            took_s.append(
                (calls.finished_at - calls.started_at - calls.waited_s.fillna(0)) * run.info.speedup
            )
    data = pd.concat(took_s).dropna().to_numpy()
    if not len(data):
        return None
    return Shape(f"{name} latency", data, len(data), steps[0].latency, fitted=False)
