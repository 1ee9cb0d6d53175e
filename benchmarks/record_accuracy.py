"""Record the real runs behind docs/accuracy.md: `python -m benchmarks.record_accuracy NAME [MOST_RUNS]`.

Runs that data/accuracy/NAME already has are skipped. Exits 1 while some are left to record.
"""

import csv
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path

import workerplan as wp
from benchmarks.accuracy import DATA

REPEATS = 3
TRIES, MOST_STOLEN = 10, 0.03
METRICS = ("drain_s", "throttled_share", "failed_share", "attempts_per_job", "wait_mean_s", "wait_p95_s")
# The fleet to fit from, then those to predict.
FLEETS = {
    "celery-bucket": ("1x4", "2x3", "2x5", "3x6"),
    "threads-window": ("1x4", "2x3", "2x5", "2x10"),
    "bullmq-tokens": ("1x6", "2x5", "2x9", "3x12"),
    "sidekiq-bucket": ("1x5", "1x7", "2x6", "2x12"),
    "sidekiq-pool": ("1x4", "1x7", "2x5", "2x12"),
    "threads-cpu": ("1x2", "1x3", "1x6", "1x16"),
    "bullmq-cpu": ("1x2", "1x4", "1x7", "1x20"),
    "celery-mixed": ("1x10", "1x6", "2x3", "1x7"),
    "threads-parse": ("1x4", "1x3", "1x7", "1x16"),
    "celery-pool": ("1x4", "1x5", "2x4", "2x8"),
    "sidekiq-cpu": ("1x4", "1x3", "1x7", "1x20"),
    "bullmq-mixed": ("1x14", "1x8", "2x4", "1x9"),
}


def _run(scenario: wp.Scenario, fleet: str, seed: int, scratch: str) -> wp.Run:
    """A run that the machine did not disturb. That is judged without looking at its results."""
    for _ in range(TRIES):
        run = wp.measure(scenario, fleet, scratch, full=True, seed=seed)[0]
        if run.info.complete and not run.info.saturated and run.info.stolen <= MOST_STOLEN:
            return run
        print(
            f"{fleet}: discarded, with {run.info.stolen:.1%} stolen. {' '.join(run.info.notes)}", flush=True
        )
    sys.exit(f"{fleet} gave no clean run in {TRIES} tries.")


def record_next(name: str) -> bool:
    """Record one more run. Returns False if there was none left."""
    folder, (safe, *others) = DATA / name, FLEETS[name]
    scenario, table = wp.load(folder / "scenario.toml"), folder / "measured.csv"
    rows = (
        list(csv.reader(table.read_text().splitlines()))
        if table.exists()
        else [["instances", "concurrency", "repeat", "jobs", *METRICS]]
    )
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder / "calibration").exists():
            shutil.copytree(
                _run(scenario, safe, 1000, scratch).path,
                folder / "calibration",
                ignore=shutil.ignore_patterns("locust*"),
            )
            return True
        for seed, (repeat, fleet) in enumerate(product(range(REPEATS), others)):
            if (key := [*fleet.split("x"), str(repeat)]) not in [row[:3] for row in rows]:
                metrics = _run(scenario, fleet, seed, scratch).metrics()
                rows.append(
                    [
                        *key,
                        str(metrics["jobs"]),
                        *("" if metrics[m] is None else f"{metrics[m]:.4f}" for m in METRICS),
                    ]
                )
                Path(table).write_text("".join(",".join(row) + "\n" for row in rows))
                return True
    return False


if __name__ == "__main__":
    sys.exit(all(record_next(sys.argv[1]) for _ in range(int(sys.argv[2]) if sys.argv[2:] else 1000)))
