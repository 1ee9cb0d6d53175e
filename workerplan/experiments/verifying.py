"""Run a deployment for real, and judge its prediction by the run.

The prediction is a simulation of the very sample that ran, so that like is compared with like. The sample is then
held against the whole scenario, to see that it reached whatever limits that.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from workerplan import words
from workerplan.errors import InputError
from workerplan.experiments.causes import likeliest_cause
from workerplan.experiments.comparing import (
    Comparison,
    compare_run,
    deployment_of,
    on_the_cores_of,
    predict_run,
)
from workerplan.experiments.measuring import RunOptions, Watcher, new_folder, run_sample
from workerplan.experiments.sampling import DEFAULT_SECONDS, sample_of
from workerplan.experiments.verification import NotExercised, Verification
from workerplan.files import PathLike
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.validation import prepare
from workerplan.runs import Run, RunInfo, load_run
from workerplan.scenario import FleetLike, Scenario, load, shareable
from workerplan.spelling import option

FULL = 0.9
"""A resource that the whole work uses this much of is one that a sample has to reach."""
REACHED = 0.85
"""A sample reaches a resource if it uses this part of what the whole work does."""
THROTTLED = 0.01
FEWEST_JOBS = 20
_NOT_THE_SYSTEM = ("format", "name", "search", "fit")
_THRESHOLDS = (
    "drain_within",
    "wait_p95",
    "wait_mean",
    "finish_p95",
    "max_failed",
    "max_throttled",
    "max_busy",
)


def verify(
    scenario: Scenario,
    fleet: FleetLike | None = None,
    output: PathLike = "runs",
    *,
    seconds: float = DEFAULT_SECONDS,
    full: bool = False,
    seed: int = 0,
    broker: str | None = None,
    on_progress: Watcher | None = None,
) -> Verification:
    """Run a fleet (default: the plan's pick) for real, with the rollout or loss that it must survive."""
    if fleet is None:
        from workerplan.planning.planner import plan

        pick = plan(scenario, seed=seed).pick
        if pick is None:
            raise scenario.error("goal", "no fleet meets it, so there is no pick to verify. Name a fleet")
        scenario = pick.scenario
        fleet = pick.deployment
    prepare(scenario)  # what cannot be predicted is refused before it is run
    deployment = scenario.deployment(fleet)
    sample = sample_of(scenario, deployment, seconds, full, to_verify=True)
    if sample.expected_s and sample.expected_s > sample.limit_s:
        raise InputError(
            f"A sample of {deployment} would take about {words.duration(sample.expected_s)}: some of its jobs are "
            "too long for the clock that the quickest ones need, or never end. "
            f"Raise {option('seconds')}, or verify one class or fleet with {option('only')}."
        )
    folder = new_folder(output, f"verify-{deployment}")
    options = RunOptions(full=full, seed=seed, broker=broker, on_progress=on_progress)
    run = run_sample(sample, deployment, folder, options, verifies=fingerprint(scenario))
    return judge(scenario, run, seed)


def fingerprint(scenario: Scenario) -> str:
    """Names the system that a scenario describes, so that a run of one is never taken as proof of another."""
    tables = shareable(scenario).to_dict()
    goal = {key: value for key, value in tables.get("goal", {}).items() if key not in _THRESHOLDS}
    system = {key: value for key, value in tables.items() if key not in _NOT_THE_SYSTEM} | {"goal": goal}
    return hashlib.sha256(json.dumps(system, sort_keys=True).encode()).hexdigest()[:16]


def judge(scenario: Scenario, run: Run | PathLike, seed: int = 0) -> Verification:
    """Hold a run that `verify` recorded against the prediction for its sample."""
    if not isinstance(run, Run):
        run = load_run(run)
    sample = _sample_of_run(scenario, run)
    prediction, comparisons = compare_run(sample, run, seed, jointly=True)
    deployment = sample.deployment(run.info.stands_for or prediction.deployment)
    verification = Verification(deployment, run, prediction, comparisons)
    if not_exercised := _fault_of_the_run(scenario, run):
        return replace(verification, not_exercised=not_exercised)
    if not all(each.inside for each in comparisons):
        return replace(verification, cause=likeliest_cause(run, prediction))
    whole = predict(scenario, deployment, seed=seed)
    verification = replace(verification, whole=whole)
    if (run.metrics()["jobs"] or 0) < FEWEST_JOBS and sample.work != scenario.work:
        return replace(verification, not_exercised="few jobs")
    if unreached := tuple(_unreached(whole, prediction, run)):
        return replace(verification, not_exercised="unreached", unreached=unreached)
    if on_the_cores_of(run, sample) != sample and _differs(predict_run(sample, run, seed), comparisons):
        return replace(verification, not_exercised="cores")
    return verification


def recorded(scenarios: Iterable[Scenario], folder: PathLike, seed: int = 0) -> list[Verification]:
    """The verifications of any of these scenarios among the runs under `folder`, oldest first."""
    known = {fingerprint(scenario): scenario for scenario in scenarios}
    verifications = []
    for path in sorted(Path(folder).glob("verify-*/run.toml"), key=lambda path: path.stat().st_mtime):
        if scenario := known.get(RunInfo.read(path).verifies or ""):
            verifications.append(judge(scenario, path.parent, seed))
    return verifications


def _sample_of_run(scenario: Scenario, run: Run) -> Scenario:
    """The scenario that is saved with the run. It names no path, so a trace is taken from the whole scenario."""
    sample = run.scenario_path and load(run.scenario_path)
    if not sample or not deployment_of(sample, run):
        raise InputError(
            f"{run.path}: not a run that `measure` or `verify` made: it has no scenario or fleet."
        )
    arrivals = sample.work.arrivals
    if arrivals and arrivals.trace and scenario.work.arrivals:
        arrivals = arrivals.but(trace=scenario.work.arrivals.trace)
        return sample.but(work=sample.work.but(arrivals=arrivals))
    return sample


def _fault_of_the_run(scenario: Scenario, run: Run) -> NotExercised | None:
    info = run.info
    if info.verifies not in (None, fingerprint(scenario)):
        return "changed"
    if info.saturated:
        return "saturated"
    if not info.complete:
        return "incomplete"
    if info.reached_limit:
        return "time limit"
    return None


def _unreached(whole: Prediction, sample: Prediction, run: Run) -> Iterator[str]:
    """What the whole work meets, and the sample did not."""
    for use in whole.uses:
        ceiling = use.ceiling
        is_shared = ceiling.fleet is None
        if (
            is_shared
            and use.share >= FULL
            and sample.utilisation.get(ceiling.key, 0.0) < REACHED * min(use.share, 1.0)
        ):
            yield ceiling.label
    if (whole.mean("throttled_share") or 0.0) > THROTTLED and not run.metrics()["throttled_share"]:
        yield "the throttling of the full run"
    if (whole.scenario.event or whole.drills) and not run.info.events:
        yield "the deploy or crash"
    for name, fleet in whole.fleets.items():
        peak = fleet.metrics.get("instances_peak")
        grows = fleet.autoscale and peak and peak.low > max(fleet.instances, fleet.autoscale.min)
        counts = {each.count for each in run.info.replica_counts if each.fleet in (None, name)}
        if grows and len(counts) < 2:
            yield "a decision of the autoscaler"


def _differs(other: Prediction, comparisons: list[Comparison]) -> bool:
    """Whether another prediction expects something that the compared one rules out."""
    for comparison in comparisons:
        figures = other.classes[comparison.job] if comparison.job else other.metrics
        expected = figures.get(comparison.metric)
        if expected and not comparison.predicted.holds(expected.mean):
            return True
    return False
