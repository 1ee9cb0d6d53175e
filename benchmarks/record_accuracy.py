"""Record the real runs behind docs/accuracy.md: `python -m benchmarks.record_accuracy NAME [MOST_RUNS]`.

Runs that data/accuracy/NAME already has are skipped. Exits 1 while some are left to record.
"""

import csv
import shutil
import sys
import tempfile
from itertools import product

import workerplan as wp
from benchmarks.accuracy import DATA

REPEATS = 3
TRIES = 10
MOST_STOLEN = 0.03
METRICS = (
    "jobs",
    "drain_s",
    "throttled_share",
    "failed_share",
    "attempts_per_job",
    "wait_mean_s",
    "wait_p95_s",
)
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
    folder = DATA / name
    safe, *others = FLEETS[name]
    scenario = wp.load(folder / "scenario.toml")
    table = folder / "measured.csv"
    if not table.exists():
        table.write_text("options,repeat,figure,value\n")
    recorded = {tuple(row[:2]) for row in csv.reader(table.read_text().splitlines())}
    with tempfile.TemporaryDirectory() as scratch:
        if not (folder / "calibration").exists():
            run = _run(scenario, safe, 1000, scratch)
            shutil.copytree(run.path, folder / "calibration", ignore=shutil.ignore_patterns("locust*"))
            return True
        for seed, (repeat, fleet) in enumerate(product(range(REPEATS), others)):
            key = (f"--fleet {fleet}", str(repeat))
            if key in recorded:
                continue
            metrics = _run(scenario, fleet, seed, scratch).metrics()
            rows = [[*key, f"metrics.{m}", round(metrics[m], 4)] for m in METRICS if metrics[m] is not None]
            with table.open("a", newline="") as file:
                csv.writer(file, lineterminator="\n").writerows(rows)
            return True
    return False


if __name__ == "__main__":
    sys.exit(all(record_next(sys.argv[1]) for _ in range(int(sys.argv[2]) if sys.argv[2:] else 1000)))
