"""Run a scenario for real, exactly as given, in a child process.

The child is `python -m loadgen run`. It gets its order on standard input, which stays open as a lifeline:
when this process closes it, or dies, the child ends the run and every process in it.
"""

import contextlib
import json
import logging
import math
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from workerplan.errors import InputError, RunError
from workerplan.experiments.guard import refuse_if_forbidden
from workerplan.experiments.order import Order, Progress, instances_to_boot
from workerplan.files import PathLike
from workerplan.models.workload import workload
from workerplan.runs.folder import load_run
from workerplan.runs.run import Run, require_vacant
from workerplan.scenario import Deployment, FleetLike, Scenario

MAX_RUN_JOBS = 1_000_000
MAX_RUN_INSTANCES = 64
MAX_RUN_SLOTS = 4096
MAX_PROCESSES = 32
STOP_WITHIN_S = 0.7


def launch(
    scenario: Scenario,
    fleet: FleetLike,
    folder: PathLike,
    *,
    seed: int = 0,
    limit_s: float,
    aim_s: float | None = None,
    broker: str | None = None,
    info: dict[str, Any] | None = None,
    on_progress: Callable[[Progress], None] | None = None,
    web_port: int | None = None,
    processes: int = 1,
) -> Run:
    """Run `scenario` on `fleet` until its jobs are over, or for `limit_s` from time zero, and record it.

    With `aim_s`, the user's own worker is sent only as many jobs as its trial job says will fit that time.
    `info` is merged into `run.toml`. `processes` is the number of Locust workers, and `web_port` serves
    Locust's web UI. After a RunError or Ctrl-C, what was recorded stays in `folder`, marked incomplete.
    """
    deployment = scenario.deployment(fleet)
    _check(scenario, deployment, limit_s, processes)
    require_vacant(folder)
    refuse_if_forbidden()
    order = Order(
        scenario=scenario,
        deployment=deployment,
        folder=Path(os.path.abspath(folder)),
        seed=seed,
        limit_s=limit_s,
        aim_s=aim_s,
        broker=broker,
        info=info or {},
        web_port=web_port,
        processes=processes,
    )
    with tempfile.TemporaryFile() as log:
        last_report, code = _run(pickle.dumps(order), log, on_progress)
        if code == 0:
            return load_run(folder)
        log.seek(0)
        last_words = "".join(log.read().decode(errors="replace").strip().splitlines()[-1:])
    if last_report.get("bad_input"):
        raise InputError(last_report["error"])
    how = f"crashed: {last_words.rstrip('.')}"
    if code < 0:
        how = f"was killed by signal {-code}"
    message = last_report.get("error", f"The run's supervisor {how}.")
    if Path(folder, "run.toml").exists():
        message += f" What was recorded is in {folder}."
    raise RunError(message)


def _check(scenario: Scenario, deployment: Deployment, limit_s: float, processes: int) -> None:
    if not scenario.job and not scenario.app:
        raise scenario.error("job", "there is nothing to run. Add a [job.NAME], or your own worker as [app]")
    if scenario.work.endless:
        raise scenario.error("work.duration", "a real run needs an end. Say how long jobs keep coming")
    if not 0 < (jobs := workload(scenario).jobs) <= MAX_RUN_JOBS:
        raise scenario.error(
            "work", f"a real run takes from 1 to {MAX_RUN_JOBS:,} jobs, and this has {jobs:,.0f}"
        )
    if not 0 < limit_s < math.inf:
        raise InputError("A real run's time limit must be above zero.")
    if not 1 <= processes <= MAX_PROCESSES:
        raise InputError(f"Locust can run in 1 to {MAX_PROCESSES} processes, not {processes}.")
    instances = 0
    slots = 0
    for name, fleet in deployment.items():
        lives = instances_to_boot(scenario, scenario.fleets[name], fleet.instances, limit_s)
        instances += lives
        slots += lives * fleet.concurrency
    if instances > MAX_RUN_INSTANCES or slots > MAX_RUN_SLOTS:
        raise InputError(
            f"{deployment} is past a real run's limit of {MAX_RUN_INSTANCES} instances or {MAX_RUN_SLOTS:,} slots, "
            "counting replacements and a scaler's max. Measure a smaller fleet."
        )


def _run(
    order: bytes, log: IO[bytes], on_progress: Callable[[Progress], None] | None
) -> tuple[dict[str, Any], int]:
    """The child's last report, and its exit code."""
    beside_us = str(Path(__file__).resolve().parents[2])
    search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), beside_us]))
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "loadgen", "run"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
        env=os.environ | {"PYTHONPATH": search_path},
        start_new_session=True,
    )
    assert child.stdin and child.stdout
    report: dict[str, Any] = {}
    try:
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(order)
            child.stdin.flush()
        for line in child.stdout:
            report = json.loads(line)
            if "warning" in report:
                logging.getLogger("workerplan").warning(report["warning"])
            if on_progress and "progress" in report:
                on_progress(Progress(*report["progress"]))
        return report, child.wait()
    finally:
        with contextlib.suppress(BrokenPipeError):
            child.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(STOP_WITHIN_S)
        child.kill()  # its reaper then ends the rest
        child.wait()
        child.stdout.close()
