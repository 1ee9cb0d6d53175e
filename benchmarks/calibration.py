"""Whether the intervals mean what they say.

Each random scenario is the truth. A short run of it is recorded, without `waited_s`, and fitted with the job
steps removed. The fit then predicts another fleet, and plans; both are held against fresh runs of the truth.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import hold
from workerplan import planning, prediction
from workerplan.fitting import fit
from workerplan.models.sim import record
from workerplan.scenario import Fleet, FleetLike, Scenario
from workerplan.scenario.deployment import ONLY_FLEET

COVERAGE, MEETS_GOAL = (0.85, 0.95), 0.95
METRICS = (
    *("drain_s", "throughput_per_s", "wait_mean_s", "wait_p95_s"),
    *("throttled_share", "failed_share", "attempts_per_job"),
)
SCENARIOS, SHORT_RUN_JOBS = 300, 300
TRUE_RUNS = 4
ENOUGH_TO_JUDGE = 10  # scenarios


class Case(NamedTuple):
    truth: Scenario
    shape: str
    recorded_at: Fleet
    asked_about: Fleet


def random_time(rng: np.random.Generator, low_s: float, high_s: float) -> Any:
    mean_s = math.exp(rng.uniform(math.log(low_s), math.log(high_s)))
    mean = f"{mean_s:.4f}s"
    return [
        {"mean": mean, "sigma": rng.uniform(0.2, 0.9)},
        {"mean": mean, "distribution": "exponential"},
        {"mean": mean, "distribution": "gamma", "cv": rng.uniform(0.2, 0.8)},
        {"min": f"{mean_s / 2:.4f}s", "max": f"{mean_s * 1.5:.4f}s"},
        {"quantiles": [f"{mean_s / 2:.4f}s"] * 9 + [f"{mean_s * 5.5:.4f}s"]},
    ][rng.integers(5)]


def random_job(rng: np.random.Generator, binds: str) -> dict[str, Any]:
    steps = [
        {"cpu": random_time(rng, *((0.02, 0.08) if binds == "cpu" else (0.001, 0.01)))},
        {"call": "api", "latency": random_time(rng, 0.05, 0.4), "times": rng.choice([1, 1, 2, 2.5, 4])},
    ]
    if binds == "pool" or rng.random() < 0.3:
        steps.append({"call": "db", "latency": random_time(rng, 0.03, 0.2)})
    if rng.random() < 0.3:
        steps.append({"wait": random_time(rng, 0.02, 0.3)})
    return {"share": rng.uniform(0.1, 1), "steps": [steps[i] for i in rng.permutation(len(steps))]}


def random_case(seed: int) -> Case:
    rng = np.random.default_rng(seed)
    binds = str(rng.choice(["slots", "pool", "cpu", "limit"]))
    runtime = str(rng.choice(["lease", "celery", "celery-threads", "bullmq", "sidekiq"]))
    truth = Scenario.from_dict(
        {
            "worker": {
                "runtime": runtime,
                "cpus": 2,
                "memory": "16GiB",
                "overhead": f"{rng.uniform(0, 3):.2f}ms",
            },
            "retry": {"max_retries": 3, "backoff": "exponential", "base": "1s"},
            "downstream": {"api": {"error_rate": float(rng.choice([0, 0, 0, 0.03]))}, "db": {}},
            "job": {f"kind{number}": random_job(rng, binds) for number in range(rng.integers(1, 4))},
            "search": {"max_instances": 6, "max_concurrency": 16},
        }
    )

    def per_job(of: Any) -> float:
        return sum(truth.shares[name] * of(step) for name, job in truth.job.items() for step in job.steps)

    job_s = per_job(lambda step: step.times * step.time.average)
    fleet = Fleet(int(rng.integers(1, 4)), int(rng.integers(3, 9)))
    cores = truth.fleets[ONLY_FLEET].cores
    per_s = min(
        fleet.slots / job_s, fleet.instances * cores / per_job(lambda s: s.cpu.average if s.cpu else 0)
    )
    changes: dict[str, Any] = {}
    if binds == "pool":
        db_s = per_job(lambda step: step.latency.average if step.call == "db" else 0)
        changes["downstream.db.connections"] = max(1, round(per_s * db_s * rng.uniform(0.6, 1.2)))
        per_s = min(per_s, changes["downstream.db.connections"] / db_s)
    elif binds == "limit":
        calls, room = per_job(lambda step: step.times * (step.call == "api")), rng.uniform(0.75, 1.3)
        changes["downstream.api.limits"] = [f"{per_s * calls * room:.3f}/s"]
        per_s *= min(room, 1)
    if arriving := rng.random() < 0.4:
        per_s *= rng.uniform(0.5, 0.8)
        changes["work"] = {"arrivals": f"{per_s:.3f}/s", "duration": f"{1000 / per_s:.0f}s"}
        changes["goal"] = {"wait_p95": f"{job_s * rng.uniform(0.5, 4):.3f}s"}
    else:
        backlog = int(rng.integers(300, 1200))
        changes["work"] = {"backlog": backlog}
        changes["goal"] = {"drain_within": f"{backlog / per_s * rng.uniform(1.15, 2):.1f}s"}
    small = Fleet(1, int(rng.integers(1, min(fleet.slots // 2, 4) + 1)))
    return Case(truth.set(changes), f"{binds}, {'arrivals' if arriving else 'backlog'}", small, fleet)


def fitted_from_a_short_run(case: Case, seed: int) -> Scenario:
    run = record(case.truth.set({"work": {"backlog": SHORT_RUN_JOBS}}), case.recorded_at, seed)
    assert run.calls is not None
    unknown = case.truth.set({"job": None, "worker.overhead": None, "downstream.api.error_rate": None})
    return fit(
        unknown, replace(run, calls=run.calls.drop(columns="waited_s")), seed=seed, replay=False
    ).scenario


def true_runs(case: Case, fleet: FleetLike, seed: int) -> list[prediction.Prediction]:
    seeds = range(10**6 + seed * TRUE_RUNS, 10**6 + (seed + 1) * TRUE_RUNS)
    return [prediction.predict(case.truth, fleet, seed=s, replications=1, allowance=False) for s in seeds]


def judge(seed: int) -> list[dict[str, Any]]:
    """A row for each metric that varies, and one for the plan: the share of true runs that bore it out."""
    case = random_case(seed)
    fitted = fitted_from_a_short_run(case, seed)
    predicted = prediction.predict(fitted, case.asked_about, seed=seed, allowance=False).metrics
    runs = true_runs(case, case.asked_about, seed)
    held = {}
    for metric in METRICS:
        interval, values = predicted.get(metric), [run.mean(metric) for run in runs]
        if interval and None not in values and len(set(values)) > TRUE_RUNS / 2:
            held[metric] = np.mean([interval.holds(value) for value in values])
    if pick := planning.plan(fitted, seed=seed).recommended:
        held["plan"] = np.mean([run.meets_goal for run in true_runs(case, pick.deployment, seed)])
    return [{"seed": seed, "shape": case.shape, "of": of, "held": share} for of, share in held.items()]


def main() -> None:
    rows = pd.DataFrame([row for seed in range(SCENARIOS) for row in judge(seed)])
    for of in (*METRICS, "plan"):
        held = rows.held[rows.of == of]
        low, high = (MEETS_GOAL, 1.0) if of == "plan" else COVERAGE
        what = "The pick meets its goal" if of == "plan" else f"{of} is covered"
        figure = f"{held.mean():.1%} ± {held.sem():.1%} of {len(held)} scenarios"
        if len(held) < ENOUGH_TO_JUDGE:
            print(f"       {what}: {figure}, too few to judge")
        else:
            hold(what, figure, f"{low:.0%} to {high:.0%}", low <= held.mean() <= high)
    print("\nCoverage by what binds, and the kind of work:")
    print(rows[rows.of != "plan"].groupby("shape").held.mean().map("{:.0%}".format).to_string(header=False))
