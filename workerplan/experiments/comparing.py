"""Predicted against measured: a run beside a simulation of the very conditions that it ran in.

prediction, comparisons = compare_run(load(run.scenario_path), run)
[each.label for each in comparisons if not each.inside]
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from workerplan.metrics import METRICS
from workerplan.models.intervals import RESOLUTION_S, Interval, Intervals, tolerance
from workerplan.models.workload import workload
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.runs import Run
from workerplan.runs.metrics import Metrics
from workerplan.scenario import Deployment, Fleet, FleetSpec, Goal, Scenario, Seconds
from workerplan.scenario.miniatures import on_cores, with_fleets

RESOLUTION_SHARE = 0.002
EXIT_LAG_S = 2.0
"""A real worker takes up to this long to exit, which a simulated one does at once."""

JOBS_TO_SIMULATE = 1_000_000
FEWEST_REPLICATIONS = 8
MOST_REPLICATIONS = 200
WINDOWS_IN_A_RUN = 6
"""The prediction's `utilisation` is that of the busiest such part of the run."""
FEWEST_CLASS_JOBS = 20
"""A class with fewer jobs than this has no p95 worth comparing."""


@dataclass(frozen=True)
class Comparison:
    """One measurement, and the interval in which it was expected."""

    metric: str
    predicted: Interval
    measured: float
    job: str | None = None
    """Its class, or None for the whole run."""

    @property
    def inside(self) -> bool:
        """Whether the measurement fell where it was expected."""
        return self.predicted.holds(self.measured)

    @property
    def label(self) -> str:
        """The metric's label, with the class if there is one."""
        label = METRICS[self.metric].label
        if self.job is None:
            return label
        return f"{label} ({self.job})"

    @property
    def error(self) -> float:
        """The prediction less the measurement: relative for times and rates, absolute for shares."""
        gap = self.predicted.mean - self.measured
        if METRICS[self.metric].unit == "share" or not self.measured:
            return gap
        return gap / self.measured


def deployment_of(scenario: Scenario, run: Run) -> Deployment | None:
    """The scenario's fleets at the sizes that they had in the run. None if the run does not give them all."""
    fleets = {}
    for name in scenario.fleets:
        info = run.info.fleet(name)
        if not info.concurrency:
            return None
        fleets[name] = Fleet(info.instances or 1, info.concurrency)
    return Deployment(fleets)


def on_the_cores_of(run: Run, scenario: Scenario) -> Scenario:
    """The scenario with the cores that each instance really had."""

    def change(fleet: FleetSpec) -> FleetSpec:
        cores = run.info.fleet(fleet.name).cores
        if not cores or cores == fleet.cores or not fleet.has_instances:
            return fleet
        return on_cores(fleet, cores)

    return with_fleets(scenario, change)


def without_goals(scenario: Scenario) -> Scenario:
    """The scenario with no goal, and so no drill. A goal is for the stated work, and may not apply to another."""
    jobs = {name: job.but(goal=None) for name, job in scenario.job.items()}
    return scenario.but(job=jobs, goal=Goal(survive_rollout=False))


def predict_run(scenario: Scenario, run: Run, seed: int = 0) -> Prediction:
    """Simulate the run's fleets on a scenario whose work is the run's. Its goal is left out, and with it any drill."""
    work = workload(scenario)
    span_s = max(1.0, run.attempts.finished_at.max() - run.attempts.started_at.min())
    replications = round(JOBS_TO_SIMULATE / max(1.0, work.jobs))
    replications = min(MOST_REPLICATIONS, max(FEWEST_REPLICATIONS, replications))
    plain = without_goals(scenario)
    plain = plain.but(goal=plain.goal.but(window=Seconds(span_s / WINDOWS_IN_A_RUN)))
    return predict(plain, deployment_of(scenario, run), seed=seed, replications=replications)


def compare_run(
    scenario: Scenario, run: Run, seed: int = 0, *, jointly: bool = False
) -> tuple[Prediction, list[Comparison]]:
    """The prediction for a run, on the cores that it had, and each measurement beside it.

    Each interval holds nine runs of ten. With `jointly` they are wider, so that nine of ten are inside them all.
    """
    prediction = predict_run(on_the_cores_of(run, scenario), run, seed)
    comparisons = list(_comparisons(scenario, prediction, run))
    among = sum(each.predicted.low < each.predicted.high for each in comparisons) if jointly else 1
    return prediction, [
        replace(each, predicted=tolerance(each.metric, each.predicted, among, _resolution(each, prediction)))
        for each in comparisons
    ]


def _comparisons(scenario: Scenario, prediction: Prediction, run: Run) -> Iterator[Comparison]:
    yield from _paired(_metrics_of_a_run(scenario, run), prediction.metrics, run.metrics(), None)
    by_class = run.class_metrics()
    for name in _telling_classes(scenario, run, by_class):
        yield from _paired(_metrics_of_a_class(scenario), prediction.classes[name], by_class[name], name)


def _paired(
    metrics: list[str], predicted: Intervals, measured: Metrics, job: str | None
) -> Iterator[Comparison]:
    for metric in metrics:
        interval = predicted.get(metric)
        value = measured.get(metric)
        if interval and value is not None:
            yield Comparison(metric, interval, value, job)


def _knows_every_wait(run: Run) -> bool:
    """The jobs that the user's own jobs enqueue are recorded with no time of enqueue."""
    first = run.attempts.drop_duplicates("job_id")
    return bool(first.enqueued_at.notna().all())


def _metrics_of_a_run(scenario: Scenario, run: Run) -> list[str]:
    """One measure of each thing. To judge many that move together would only widen every interval."""
    work = scenario.work
    waits = work.keeps_coming and _knows_every_wait(run)
    applies = {
        "drain_s": work.backlog,
        "throughput_per_s": not work.keeps_coming,  # otherwise it only says how many jobs happened to come
        "wait_mean_s": waits,
        "wait_p95_s": waits,
        "finish_p95_s": work.keeps_coming and run.attempts.parent_id.notna().any(),
        "throttled_share": True,
        "failed_share": True,
        "instances_mean": any(fleet.worker.autoscale for fleet in scenario.fleets.values()),
    }
    return [metric for metric, wanted in applies.items() if wanted]


def _metrics_of_a_class(scenario: Scenario) -> list[str]:
    if scenario.work.keeps_coming:
        return ["wait_p95_s", "failed_share"]
    return ["drain_s", "failed_share"]


def _telling_classes(scenario: Scenario, run: Run, measured: dict[str, Metrics]) -> list[str]:
    """The whole run's figures can hide a class that has a goal of its own, or a whole fleet, or be unknown."""
    if len(scenario.job) == 1:
        return []
    jobs = {name: measured.get(name, {}).get("jobs") or 0 for name in scenario.job}
    classes = {name for name, job in scenario.job.items() if job.goal}
    if not _knows_every_wait(run):
        classes.add(max(scenario.shares, key=scenario.shares.__getitem__))
    if len(scenario.fleets) > 1:
        classes |= {max(fleet.jobs, key=jobs.__getitem__) for fleet in scenario.fleets.values()}
    return [name for name in scenario.job if name in classes and jobs[name] >= FEWEST_CLASS_JOBS]


def _resolution(comparison: Comparison, prediction: Prediction) -> float:
    unit = METRICS[comparison.metric].unit
    jobs = prediction.mean("jobs") or 1.0
    lag_s = EXIT_LAG_S * bool(prediction.scenario.event)
    if unit == "seconds":
        return lag_s + RESOLUTION_S
    if unit == "per second":
        return (lag_s + RESOLUTION_S) * comparison.predicted.mean**2 / jobs
    if unit == "share" and comparison.predicted.high:
        own_jobs = prediction.classes.get(comparison.job or "", prediction.metrics).get("jobs")
        return max(RESOLUTION_SHARE, 1 / max(1.0, own_jobs.mean if own_jobs else jobs))
    return 0.0
