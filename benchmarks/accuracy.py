"""Predictions against recorded runs of real workers. Prints the tables of docs/accuracy.md.

A workload is a folder of `data/accuracy`. Each row of its `measured.csv` is one figure of one real run: the
`options` of `predict` that describe the run, and the figure's path in that command's JSON.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd

import workerplan as wp
from benchmarks.harness import hold
from workerplan.metrics import METRICS
from workerplan.models.intervals import Interval
from workerplan.models.prepared import PreparedScenario
from workerplan.scenario.edits import read_settings

DATA = Path(__file__).parents[1] / "data" / "accuracy"
REPLICATIONS = 400
THROTTLED = 0.01
STORM_DRAIN = 0.12
STANDARD = {
    "drain_s": 0.04,
    "throttled_share": 0.08,
    "failed_share": 0.08,
    "wait_mean_s": 0.30,
    "wait_p95_s": 0.30,
    "instances_mean": 0.15,
}

Route = Literal["fitted blind", "fitted with steps", "as stated"]
"""How a workload's jobs are known. `fitted with steps` is the tutorial's and the demo's way: the scenario keeps
its steps, and the run says that the mock replayed them. `fitted blind` has neither, as with a log from production."""


@dataclass(frozen=True)
class Figure:
    """One figure of one fleet, over all its real runs."""

    metric: str
    job: str | None
    measured: list[float]
    predicted: Interval
    allowed: float

    @property
    def real(self) -> float:
        return sum(self.measured) / len(self.measured)

    @property
    def error(self) -> float:
        """Absolute for a share, and otherwise relative."""
        if METRICS[self.metric].unit == "share":
            return self.predicted.mean - self.real
        return self.predicted.mean / self.real - 1

    @property
    def missed(self) -> bool:
        return abs(self.error) > self.allowed


@dataclass(frozen=True)
class Case:
    """One fleet of one workload."""

    workload: str
    route: Route
    options: str
    figures: list[Figure]
    verdict_agrees: bool
    formula_error: float | None
    """For a backlog, the relative error of the drain time by the usual formula: jobs × job time ÷ slots."""

    @property
    def missed(self) -> bool:
        return not self.verdict_agrees or any(figure.missed for figure in self.figures)


def workloads() -> list[Path]:
    return sorted(path.parent for path in DATA.glob("*/measured.csv"))


def routes(folder: Path) -> list[Route]:
    """The ways in which a workload's jobs can be known."""
    if not (folder / "calibration").is_dir():
        return ["as stated"]
    if wp.load(folder / "scenario.toml").job:
        return ["fitted blind", "fitted with steps"]
    return ["fitted blind"]


def scenario_of(folder: Path, route: Route) -> wp.Scenario:
    # The runs record no busy share, so the verdict is on throttling and failures alone.
    scenario = wp.load(folder / "scenario.toml", {"goal.max_busy": "100%"})
    if route == "as stated":
        return scenario
    run = wp.load_run(folder / "calibration")
    if route == "fitted blind":
        run = replace(run, info=run.info.model_copy(update={"latency_replayed": False}), path=None)
        scenario = scenario.set({"job": None})
    return wp.fit(scenario, run, replay=False).scenario


def compare(folder: Path, route: Route, replications: int = REPLICATIONS) -> list[Case]:
    scenario = scenario_of(folder, route)
    cases = []
    for options, rows in pd.read_csv(folder / "measured.csv").groupby("options", sort=False):
        _, fleet, *settings = options.split()
        changed = scenario.set(read_settings(settings[1::2]))
        prediction = wp.predict(changed, fleet, replications=replications)
        runs = rows.pivot(index="repeat", columns="figure", values="value")
        throttled = runs["metrics.throttled_share"]
        really_met = (throttled <= THROTTLED) & (runs["metrics.failed_share"] == 0)
        figures = [_figure(path, runs[path], prediction, throttled.mean() > THROTTLED) for path in runs]
        agrees = prediction.meets_goal == really_met.all()
        formula_error = None
        if "metrics.drain_s" in runs:
            prepared = PreparedScenario(changed)
            formula_s = prepared.work.jobs * prepared.per_job.slot_s / prediction.deployment.slots
            formula_error = formula_s / runs["metrics.drain_s"].mean() - 1
        cases.append(Case(folder.name, route, options, list(filter(None, figures)), agrees, formula_error))
    return cases


def _figure(path: str, measured: pd.Series, prediction: wp.Prediction, throttled: bool) -> Figure | None:
    """None for a figure that the standard does not cover."""
    *table, metric = path.split(".")
    is_a_backlogs_wait = METRICS[metric].allowance == "wait" and not prediction.scenario.work.keeps_coming
    if metric not in STANDARD or is_a_backlogs_wait:
        return None
    allowed = STANDARD[metric]
    if metric == "drain_s" and throttled:
        allowed = STORM_DRAIN
    if table == ["metrics"]:
        return Figure(metric, None, measured.tolist(), prediction.metrics[metric], allowed)
    return Figure(metric, table[1], measured.tolist(), prediction.classes[table[1]][metric], allowed)


def _cell(case: Case, metric: str) -> str:
    cells = []
    for figure in sorted(case.figures, key=lambda figure: figure.job or ""):
        if figure.metric != metric:
            continue
        text = f"{METRICS[metric].format(figure.real)}, {figure.error:+.1%}"
        if METRICS[metric].unit == "share":
            text = f"{figure.real:.2f} / {figure.predicted.mean:.2f}"
        if figure.missed:
            text = f"**{text}**"
        cells.append(f"{figure.job or ''} {text}".strip())
    return "; ".join(cells)


def _print_table(cases: list[Case]) -> None:
    if not cases:
        return
    metrics = [metric for metric in STANDARD if any(_cell(case, metric) for case in cases)]
    print(f"\n| Workload | Fleet | {' | '.join(METRICS[metric].label for metric in metrics)} |")
    print("|---|---|" + "--:|" * len(metrics))
    for case in cases:
        fleet = case.options.removeprefix("--fleet ").replace(" --set worker.autoscale.", ", ")
        fleet += "" if case.verdict_agrees else " **(verdict)**"
        print(f"| {' | '.join([case.workload, fleet, *(_cell(case, metric) for metric in metrics)])} |")


def main() -> None:
    cases = [case for folder in workloads() for route in routes(folder) for case in compare(folder, route)]
    for route in dict.fromkeys(case.route for case in cases):
        own = [case for case in cases if case.route == route]
        print(f"\n### {route.capitalize()}")
        _print_table([case for case in own if _cell(case, "drain_s")])
        _print_table([case for case in own if not _cell(case, "drain_s")])
        figures = [figure for case in own for figure in case.figures if figure.real]
        inside = [figure.predicted.holds(value) for figure in figures for value in figure.measured]
        print(f"\nSingle measurements inside their 90% interval: {sum(inside)} of {len(inside)}.")
        errors = [case.formula_error for case in own if case.formula_error is not None]
        print(f"The slot formula's drain time is off by {min(errors):+.0%} to {max(errors):+.0%}.")
        met = sum(not case.missed for case in own)
        hold(f"Fleets predicted to the standard, {route}", f"{met} of {len(own)}", "all", met == len(own))
