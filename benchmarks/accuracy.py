"""Predictions against recorded runs of real workers. Prints the tables of docs/accuracy.md.

Each workload is fitted on its calibration run alone, with the scenario's job steps removed.
"""

from dataclasses import replace
from pathlib import Path

import pandas as pd

import workerplan as wp
from benchmarks.harness import hold
from workerplan.prediction.system import System

DATA = Path(__file__).parents[1] / "data" / "accuracy"
CALM_DRAIN, STORM_DRAIN, SHARE, WAIT = 0.04, 0.12, 0.08, 0.30
METRICS = ("drain_s", "throttled_share", "failed_share", "wait_mean_s", "wait_p95_s")


def fitted(folder: Path) -> wp.Scenario:
    run = wp.load_run(folder / "calibration")
    unknown = replace(run, info=run.info.model_copy(update={"latency_replayed": False}), path=None)
    # The runs record no busy share, so the verdict is on throttling and failures alone.
    return wp.fit(wp.load(folder / "scenario.toml", {"job": None, "goal.max_busy": "100%"}), unknown).scenario


def compare(folder: Path) -> pd.DataFrame:
    """A row per fleet: measured means, predicted means, and how many real runs fell inside the intervals."""
    scenario, rows = fitted(folder), []
    system, arrives = System.of(scenario), scenario.work.keeps_coming
    for fleet, runs in pd.read_csv(folder / "measured.csv").groupby(["instances", "concurrency"]):
        found = wp.predict(scenario, fleet, replications=400)
        judged = (
            ["wait_mean_s", "wait_p95_s"]
            if arrives
            else ["drain_s", *(["throttled_share", "failed_share"] if runs["throttled_share"].any() else [])]
        )
        rows.append(
            {
                "workload": folder.name,
                "fleet": str(found.fleet),
                "slots": found.fleet.slots,
                "meets_goal": found.meets_goal,
            }
            | {metric: runs[metric].mean() for metric in METRICS}
            | {f"predicted_{metric}": found.mean(metric) for metric in METRICS}
            | {"formula_drain_s": scenario.work.backlog * system.per_job.slot_s / found.fleet.slots}
            | {
                "really_meets_goal": bool(
                    (runs["throttled_share"] <= 0.01).all() and not runs["failed_share"].any()
                )
            }
            | {
                "inside": sum(runs[metric].map(found.metrics[metric].holds).sum() for metric in judged),
                "judged": len(judged) * len(runs),
            }
        )
    return pd.DataFrame(rows).sort_values("slots")


def misses(row) -> list[str]:
    """The figures of one fleet that are outside the accuracy asked for."""
    errors = {
        "throttled": abs(row.predicted_throttled_share - row.throttled_share) / SHARE,
        "failed": abs(row.predicted_failed_share - row.failed_share) / SHARE,
    }
    if row.formula_drain_s:
        errors["drain"] = abs(row.predicted_drain_s / row.drain_s - 1) / (
            STORM_DRAIN if row.throttled_share else CALM_DRAIN
        )
    else:
        errors["mean wait"] = abs(row.predicted_wait_mean_s / row.wait_mean_s - 1) / WAIT
        errors["p95 wait"] = abs(row.predicted_wait_p95_s / row.wait_p95_s - 1) / WAIT
    return [name for name, error in errors.items() if error > 1] + ["verdict"] * (
        row.meets_goal != row.really_meets_goal
    )


def main() -> None:
    table = pd.concat(compare(path.parent) for path in sorted(DATA.glob("*/measured.csv")))
    print(
        "| Workload | Fleet | Real drain | Predicted | Slot formula | Throttled, real / predicted | "
        "Failed, real / predicted | Missed |"
    )
    print("|---|---|--:|--:|--:|--:|--:|---|")
    for r in table[table["formula_drain_s"] > 0].itertuples():
        print(
            f"| {r.workload} | {r.fleet} | {r.drain_s:.1f} s | "
            f"{r.predicted_drain_s / r.drain_s - 1:+.1%} | {r.formula_drain_s / r.drain_s - 1:+.0%} "
            f"| {r.throttled_share:.2f} / {r.predicted_throttled_share:.2f} | {r.failed_share:.2f} / "
            f"{r.predicted_failed_share:.2f} | {', '.join(misses(r))} |"
        )
    print(
        "\n| Workload | Fleet | Real mean wait | Predicted | Real p95 wait | Predicted | Missed "
        "|\n|---|---|--:|--:|--:|--:|---|"
    )
    for r in table[table["formula_drain_s"] == 0].itertuples():
        print(
            f"| {r.workload} | {r.fleet} | {r.wait_mean_s * 1000:.0f} ms | "
            f"{r.predicted_wait_mean_s / r.wait_mean_s - 1:+.0%} "
            f"| {r.wait_p95_s * 1000:.0f} ms | {r.predicted_wait_p95_s / r.wait_p95_s - 1:+.0%} | "
            f"{', '.join(misses(r))} |"
        )
    print(
        f"\nSingle measurements inside their 90% interval: {table['inside'].sum()} of {table['judged'].sum()}."
    )
    met = sum(not misses(row) for row in table.itertuples())
    hold("Fleets predicted to the standard", f"{met} of {len(table)}", "all", met == len(table))
