"""The pruned search against an exhaustive one, on random scenarios, and its pick against 200 new replications."""

from itertools import product
from typing import NamedTuple

import numpy as np

import workerplan as wp
from benchmarks.harness import hold

SCENARIOS = 150
MAX_INSTANCES, MAX_CONCURRENCY = 6, 12


class Result(NamedTuple):
    pick_cost: float | None
    exhaustive_cost: float | None
    passes_again: bool | None


def random_scenario(rng: np.random.Generator) -> wp.Scenario:
    """A load of a few to forty slots, with a limit, a pool or the CPU somewhere near it."""
    latency_s, calls, cpu_s = rng.uniform(0.05, 0.5), int(rng.integers(1, 4)), rng.uniform(0.002, 0.08)
    job_s = calls * latency_s + cpu_s + 0.04
    per_s = rng.uniform(3, 40) / job_s
    limit = {"rate": f"{per_s * calls * rng.uniform(1.0, 1.9):.0f}/s"}
    limit |= [{}, {"algorithm": "fixed-window"}, {"algorithm": "sliding-window"}, {"excess": "hold"}][
        rng.integers(4)
    ]
    api = {"limits": [limit]} | [{}, {"retry": {"jitter": "full"}}, {"coherency": 0.0005}][rng.integers(3)]
    jobs = int(rng.integers(500, 3000))
    if rng.random() < 0.5:
        work, goal = {"backlog": jobs}, {"drain_within": f"{jobs / per_s:.1f}s"}
    else:
        work = {
            "arrivals": {"rate": f"{0.7 * per_s:.2f}/s", "burstiness": rng.choice([1, 3])},
            "duration": f"{jobs / per_s:.0f}s",
        }
        goal = {"wait_p95": f"{job_s * rng.uniform(1, 6):.2f}s"}
    steps = [
        {"cpu": f"{cpu_s:.4f}s"},
        {
            "call": "api",
            "times": calls,
            "latency": {"mean": f"{latency_s:.3f}s", "cv": rng.uniform(0.2, 1.2)},
        },
        {"call": "db", "latency": {"mean": "40ms"}},
    ]
    return wp.Scenario.from_dict(
        {
            "work": work,
            "worker": {"runtime": rng.choice(["lease", "celery", "celery-threads", "bullmq", "sidekiq"])},
            "retry": {"max_retries": int(rng.integers(1, 6)), "backoff": "exponential", "base": "1s"},
            "downstream": {"api": api, "db": {"connections": int(per_s * 0.04 * rng.uniform(1, 3)) + 1}},
            "job": {"one": {"steps": steps}},
            "goal": goal
            | {"max_failed": rng.choice(["0%", "0.5%"]), "max_throttled": rng.choice(["1%", "5%"])},
            "search": {"max_instances": MAX_INSTANCES, "max_concurrency": MAX_CONCURRENCY},
        }
    )


def trial(seed: int) -> Result:
    scenario = random_scenario(np.random.default_rng(seed))
    pick = wp.plan(scenario).recommended
    exhaustive = None
    for fleet in product(range(1, MAX_INSTANCES + 1), range(1, MAX_CONCURRENCY + 1)):
        # Four runs that are all far past a goal settle it. Every other cell gets what `check` would give it.
        first = wp.predict(scenario, fleet, replications=4)
        if not _hopeless(first) and (found := wp.predict(scenario, fleet)).meets_goal:
            exhaustive = found.cost
            break
    again = pick and wp.predict(scenario, pick.fleet, seed=seed + 1000, replications=200).meets_goal
    return Result(pick and pick.cost, exhaustive, again)


def _hopeless(found: wp.Prediction) -> bool:
    goal = found.scenario.goal
    limits = {
        "drain_s": goal.drain_within,
        "wait_p95_s": goal.wait_p95,
        "throttled_share": goal.max_throttled,
    }
    return any(limit and found.mean(metric) > 1.5 * limit for metric, limit in limits.items())


def main() -> None:
    results = [trial(seed) for seed in range(100, 100 + SCENARIOS)]
    same = sum(result.pick_cost == result.exhaustive_cost for result in results)
    checks = [result.passes_again for result in results if result.passes_again is not None]
    hold(
        "The pick costs what an exhaustive search's does",
        f"{same} of {len(results)}",
        "all",
        same == len(results),
    )
    hold("It passes 200 new replications", f"{sum(checks)} of {len(checks)}", "all", all(checks))
    for seed, result in enumerate(results, start=100):
        if result.pick_cost != result.exhaustive_cost or result.passes_again is False:
            print(f"  scenario {seed}: {result}")
