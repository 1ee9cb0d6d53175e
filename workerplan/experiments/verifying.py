"""A real run beside its prediction.

The prediction is a simulation of the very sample that ran, so that like is compared with like. A plan is
*confirmed* only by a clean, complete run that reached what binds the real work, and landed inside every interval.
"""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from workerplan import words
from workerplan.errors import InputError
from workerplan.experiments.measuring import Rig, Watcher, new_folder
from workerplan.experiments.sampling import DEFAULT_SECONDS
from workerplan.files import PathLike
from workerplan.planning.planner import plan
from workerplan.prediction import goals
from workerplan.prediction.intervals import Interval
from workerplan.prediction.predicting import predict
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.system import System
from workerplan.prediction.trial import SATURATED, drills
from workerplan.runs import Run, RunInfo, load_run
from workerplan.scenario import Fleet, FleetLike, Goal, Scenario, Seconds, load, shareable

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["confirmed", "contradicted", "not exercised"]
# Differences smaller than these say nothing about the model: a real clock and a real queue have jitter.
RESOLUTION_S = 0.05
RESOLUTION_SHARE = 0.002
EXIT_LAG_S = 2.0  # a real worker takes up to this long to exit, which a simulated one does at once


@dataclass(frozen=True)
class Comparison:
    metric: str
    predicted: Interval
    measured: float
    inside: bool

    @property
    def error(self) -> float:
        """The prediction less the measurement: relative for times and rates, absolute for shares."""
        gap = self.predicted.mean - self.measured
        return gap if self.metric.endswith("_share") or not self.measured else gap / self.measured


@dataclass(frozen=True, repr=False)
class Verification:
    fleet: Fleet
    """The fleet that the run stands for. `prediction.fleet` is the one that ran."""
    run: Run
    prediction: Prediction
    """Of the sample."""
    comparisons: list[Comparison]
    verdict: Verdict
    reason: str

    def __repr__(self) -> str:
        return f"{self.fleet}: {self.verdict}. {self.reason}"

    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        rows = {
            c.metric: asdict(c.predicted) | {"measured": c.measured, "inside": c.inside}
            for c in self.comparisons
        }
        return pd.DataFrame.from_dict(rows, orient="index")

    def to_dict(self) -> dict[str, Any]:
        return {
            "instances": self.fleet.instances,
            "concurrency": self.fleet.concurrency,
            "verdict": self.verdict,
            "reason": self.reason,
            "comparisons": [asdict(comparison) for comparison in self.comparisons],
            "run": str(self.run.path),
            "notes": self.run.info.notes,
        }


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
        if (pick := plan(scenario, seed=seed).pick) is None:
            raise scenario.error("goal", "no fleet meets it, so there is no pick to verify. Name a fleet")
        scenario, fleet = pick.scenario, pick.fleet
    fleet = Fleet.of(fleet)
    rig = Rig(seconds, full, seed, broker, on_progress=on_progress)
    # The drills go into the one run, a third and two thirds of the way through it.
    added = [drill.event[-1] for drill in drills(System.of(scenario), fleet).values()]
    length_s = predict(scenario, fleet, effort="quick").mean("drain_s") or System.of(scenario).work.duration_s
    timed = [event.but(at=Seconds(length_s * (n + 1) / 3)) for n, event in enumerate(added)]
    sample = rig.sample(scenario.but(event=(*scenario.event, *timed)), fleet)
    run = rig.run(sample, fleet, new_folder(output, f"verify-{fleet}"), verifies=fingerprint(scenario))
    return judge(scenario, run, seed)


def fingerprint(scenario: Scenario) -> str:
    """Names the system that a scenario describes, so that a run of one is never taken as proof of another."""
    tables = shareable(scenario).to_dict()
    for key in ("format", "name", "search", "fit"):
        tables.pop(key, None)
    for key in ("drain_within", "wait_p95", "wait_mean", "max_failed", "max_throttled", "max_busy"):
        tables.setdefault("goal", {}).pop(key, None)
    return hashlib.sha256(json.dumps(tables, sort_keys=True).encode()).hexdigest()[:16]


def judge(scenario: Scenario, run: Run | PathLike, seed: int = 0) -> Verification:
    """Hold a run that `verify` recorded against the prediction for its sample."""
    run = run if isinstance(run, Run) else load_run(run)
    if run.scenario_path is None or not run.info.instances or not run.info.concurrency:
        raise InputError(
            f"{run.path}: not a run that `measure` or `verify` made: it has no scenario or fleet."
        )
    ran = Fleet(run.info.instances, run.info.concurrency)
    fleet = Fleet.of(run.info.stands_for or ran)
    sample = load(run.scenario_path).but(goal=Goal(survive_rollout=False))
    sample = sample.but(job={name: job.but(goal=None) for name, job in sample.job.items()})
    if (arrivals := sample.work.arrivals) and arrivals.trace and scenario.work.arrivals:
        sample = sample.but(work=sample.work.but(arrivals=arrivals.but(trace=scenario.work.arrivals.trace)))
    had = run.info.cores or sample.cores
    prediction, measured = predict(sample.on_cores(had), ran, seed=seed), run.metrics()
    comparisons = [
        compared(metric, interval, value, prediction)
        for metric in _judged(sample)
        if (interval := prediction.metrics.get(metric))
        and (value := measured.get(_MEASURED_AS.get(metric, metric))) is not None
    ]
    verdict, reason = _verdict(scenario, fleet, run, prediction, comparisons)
    if (
        verdict == "confirmed"
        and had != sample.cores
        and _differs(predict(sample, ran, seed=seed), comparisons)
    ):
        verdict = "not exercised"
        reason = (
            f"Every measurement fell inside its interval, but an instance had {had:g} vCPU here and not "
            f"{sample.cores:g}, which changes the result."
        )
    return Verification(fleet, run, prediction, comparisons, verdict, reason)


_MEASURED_AS = {"jobs_lost": "lost"}


def _judged(sample: Scenario) -> list[str]:
    """One measure of each thing. Judging many that move together would only multiply false alarms."""
    times = ["drain_s"] if sample.work.backlog else []
    waits = ["wait_mean_s", "wait_p95_s"] if sample.work.keeps_coming else []
    return [
        *times,
        "throughput_per_s",
        *waits,
        "throttled_share",
        "failed_share",
        *(["jobs_lost"] if sample.event else []),
    ]


def compared(metric: str, predicted: Interval, measured: float, sample: Prediction) -> Comparison:
    """The interval is widened by what so short a run cannot resolve."""
    lag_s = EXIT_LAG_S if sample.scenario.event else 0.0
    if metric.endswith("_share"):
        slack = max(RESOLUTION_SHARE, 1 / (sample.mean("jobs") or 1)) if predicted.high else 0.0
    elif metric == "throughput_per_s":
        slack = lag_s * predicted.mean**2 / (sample.mean("jobs") or 1)
    else:
        slack = lag_s + RESOLUTION_S if metric.endswith("_s") else 0.0
    high = min(predicted.high + slack, 1.0 if metric.endswith("_share") else math.inf)
    wider = Interval(predicted.mean, max(0.0, predicted.low - slack), high)
    return Comparison(metric, wider, measured, wider.holds(measured))


def _differs(other: Prediction, comparisons: list[Comparison]) -> bool:
    """Whether another prediction expects something that the compared one rules out."""
    return any(
        (mean := other.mean(c.metric)) is not None and not c.predicted.holds(mean) for c in comparisons
    )


def _verdict(
    scenario: Scenario, fleet: Fleet, run: Run, sample: Prediction, comparisons: list[Comparison]
) -> tuple[Verdict, str]:
    if run.info.verifies not in (None, fingerprint(scenario)):
        return "not exercised", "The scenario has changed since this run. Verify it again."
    if run.info.saturated:
        return (
            "not exercised",
            "The machine was saturated, so the run measured the machine. Run it again on a quiet one.",
        )
    outside = [c for c in comparisons if not c.inside]
    if not run.info.complete:
        return "not exercised", "The run did not finish, so its end was not reached."
    if outside:
        missed = words.listed(
            f"{words.METRIC_LABELS[c.metric].lower()} was {words.metric(c.metric, c.measured)} (predicted "
            f"{words.metric(c.metric, c.predicted.low)} to {words.metric(c.metric, c.predicted.high)})"
            for c in outside
        )
        return "contradicted", f"Outside the interval: {missed}. {_likeliest_cause(run, sample)}"
    whole = predict(scenario, fleet, seed=sample.seed, effort="quick")
    if unreached := _unreached(whole, sample, run):
        return (
            "not exercised",
            f"Every measurement fell inside its interval, but the sample did not reach {words.listed(unreached)}.",
        )
    caveat = "" if whole.meets_goal else f" As predicted, this fleet misses the goal: {whole.why_not}."
    return "confirmed", f"Every measurement fell inside its interval.{caveat}"


def _unreached(whole: Prediction, sample: Prediction, run: Run) -> list[str]:
    missing = []
    for name, downstream in whole.scenario.downstream.items():
        keys = {
            f"{name}.limits.{n}": f"{name}'s limit of {limit}" for n, limit in enumerate(downstream.limits)
        }
        for key, label in (keys | {f"{name}.connections": f"{name}'s connections"}).items():
            if (
                whole.utilisation.get(key, 0.0) >= SATURATED
                and sample.utilisation.get(key, 0.0) < 0.85 * whole.utilisation[key]
            ):
                missing.append(label)
    if (whole.mean("throttled_share") or 0.0) > 0.01 and not run.metrics()["throttled_share"]:
        missing.append("the throttling of the full run")
    if (whole.scenario.event or goals.survives_rollout(whole.scenario)) and not run.info.events:
        missing.append("the deploy or crash")
    return missing


def _likeliest_cause(run: Run, sample: Prediction) -> str:
    """Compare the parts of a job's time, and name the one that differs most."""
    scenario, done = sample.scenario, run.attempts[run.attempts["outcome"] == "ok"]
    per_job, gaps = System.of(scenario).per_job, {}
    if run.calls is not None:
        answered = run.calls[run.calls["status"] == "ok"]
        took = answered["finished_at"] - answered["started_at"] - answered["waited_s"].fillna(0.0)
        for name, real_s in took.groupby(answered["downstream"]).mean().items():
            if calls := per_job.calls.get(name):
                stated_s = per_job.in_flight_s[name] / calls
                text = (
                    f"latency under load: calls to {name} took {words.duration(real_s)}, not "
                    f"{words.duration(stated_s)}"
                )
                gaps[text] = (real_s - stated_s) * calls
    if len(done) and not sample.mean("throttled_share"):
        real_s = float((done["finished_at"] - done["started_at"]).mean())
        extra_s = (
            real_s
            - (sample.mean("slot_s_per_job") or math.nan)
            + scenario.worker.overhead
            - sum(gaps.values())
        )
        gaps[
            (
                f"overhead: outside its calls, a job took {words.duration(abs(extra_s))} "
                f"{'more' if extra_s > 0 else 'less'} than modelled"
            )
        ] = extra_s
    worst = max(gaps, key=lambda text: abs(gaps[text]), default=None)
    if (run.info.machine_cpu or 0.0) > 0.7:
        return f"The likeliest cause is a busy machine: its CPU was {words.percent(run.info.machine_cpu or 0.0)} used."
    if worst and abs(gaps[worst]) > 0.015 * per_job.slot_s:
        return f"The likeliest cause is {worst}. Fit this run too, and plan again."
    return (
        "Jobs took as long as modelled, so the likeliest cause is chance (one run in ten falls outside) "
        "or the limit's or retries' rules."
    )


def recorded(scenarios: Iterable[Scenario], folder: PathLike, seed: int = 0) -> list[Verification]:
    """The verifications of any of these scenarios among the runs under `folder`, oldest first."""
    known = {fingerprint(scenario): scenario for scenario in scenarios}
    found = []
    for path in sorted(Path(folder).glob("verify-*/run.toml"), key=lambda path: path.stat().st_mtime):
        if scenario := known.get(RunInfo.read(path).verifies or ""):
            found.append(judge(scenario, path.parent, seed))
    return found
