"""The examples and notebooks that ship with workerplan, and a folder to start from."""

import os
import shutil
from pathlib import Path

from workerplan.errors import InputError, suggest
from workerplan.files import PathLike, write_text

PACKAGE = Path(__file__).resolve().parent
NOT_COPIED = {"__pycache__", "out", "accuracy"}

STARTER = """\
# Describe your system, then run `workerplan plan scenario.toml`. data/examples has more to borrow from.
name = "My export"

[work]
backlog = 50_000            # jobs waiting at time zero
# arrivals = "5/s"          # jobs that keep coming; for these, set wait_p95 under [goal]

[worker]
runtime = "lease"           # lease needs nothing installed; or celery, celery-threads, bullmq, sidekiq
# host = "render"           # the plan then holds through a deploy; or railway, ecs, docker, kubernetes
instances = 1               # today's fleet, for `check` and `measure`
concurrency = 8
cpus = 1                    # per instance
memory = "2GiB"
cost_per_month = 25

[retry]                     # by the queue: the job starts again from its first step
max_retries = 5
backoff = "exponential"
base = "1s"
cap = "8s"

[downstream.api]            # one table for each thing that the jobs call
limits = [{ rate = "100/s", burst = 50 }]
reject_latency = "120ms"    # the round trip of a 429

[downstream.db]
connections = 20            # shared by the fleet; callers wait their turn

[job.export]                # what one job does, in order; `workerplan fit` can write this from a log
steps = [
  { cpu = "15ms" },
  { call = "api", times = 3, latency = { median = "120ms", p95 = "270ms" } },
  { call = "db", latency = { mean = "30ms", distribution = "exponential" } },
]

[goal]
drain_within = "30min"
# wait_p95 = "10s"
max_failed = "0.1%"         # jobs that the fleet fails or loses
max_throttled = "1%"        # calls that are rejected
"""


def _root() -> Path:
    """A wheel keeps these files inside the package, and a checkout beside it."""
    if (PACKAGE / "bundled").is_dir():
        return PACKAGE / "bundled"
    return PACKAGE.parent


def data_dir() -> Path:
    """The folder of example scenarios and recorded runs."""
    return _root() / "data"


def notebooks_dir() -> Path:
    """The folder of notebooks."""
    return _root() / "notebooks"


def example(name: str) -> Path:
    """The file of a bundled scenario, such as `crm-sync` or `saas`."""
    examples = {path.stem: path for path in (data_dir() / "examples").glob("*.toml")}
    if (stem := name.lower().removesuffix(".toml")) not in examples:
        raise InputError(f"There is no example '{name}'. {suggest(stem, examples)}")
    return examples[stem]


def copy_examples(folder: PathLike) -> None:
    """Copy `data/` and `notebooks/` into a folder. Nothing is overwritten."""
    files = [
        path for tree in (data_dir(), notebooks_dir()) for path in sorted(tree.rglob("*")) if path.is_file()
    ]
    try:
        for file in files:
            name = file.relative_to(_root())
            copy = Path(folder) / name
            if os.path.lexists(copy) or any(
                part.startswith(".") or part in NOT_COPIED for part in name.parts
            ):
                continue
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy.with_name(f".{copy.name}.partial")).replace(copy)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}.") from None


def init(folder: PathLike) -> Path:
    """Write a starter `scenario.toml`, `data/` and `notebooks/`. Nothing is overwritten."""
    target = Path(folder)
    copy_examples(target)
    if not os.path.lexists(target / "scenario.toml"):
        write_text(target / "scenario.toml", STARTER)
    return target
