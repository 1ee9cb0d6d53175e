"""The simulator against real workers that are stopped and killed. Prints the table of docs/deploys.md.

Four slots work through jobs of two half-second calls. The event comes in the second call of a job, and the
libraries' timeouts are shortened so that hidden jobs come back within the run.

Celery's cases leave one instance to take the jobs that come back. Between two, a race decides which prefetches
them, and runs of one case differ by three jobs' length.
"""

import tempfile
from typing import NamedTuple

import workerplan as wp
from workerplan.models.intervals import Interval
from workerplan.runs import Run

BASE = {
    "work": {"backlog": 36},
    "worker": {"instances": 2, "concurrency": 2, "cpus": 2},
    "host": {"boot": "1s", "grace": "10s"},
    "downstream": {"api": {}},
    "job": {"export": {"steps": [{"call": "api", "times": 2, "latency": "500ms"}]}},
    "goal": {"survive_rollout": False},
}
KILL, STOP = [{"kind": "kill", "at": "2.8s"}], [{"kind": "stop", "at": "2.8s"}]
ROLLOUT = [{"kind": "rollout", "at": "1.8s"}]
CELERY = {"worker.runtime": "celery", "runtime.visibility_timeout": "7s", "runtime.sweep_every": "1s"}
LATE = CELERY | {"runtime.ack": "late"}
ALONE = {"worker.instances": 1, "worker.concurrency": 4}
ONE_SURVIVES = {"event": [KILL[0] | {"restart": False}], "work.backlog": 24}
BULLMQ = {"worker.runtime": "bullmq", "runtime.visibility_timeout": "3s", "runtime.sweep_every": "2s"}
SIDEKIQ = {"worker.runtime": "sidekiq"}
CASES = {
    "Celery, early ack: kill": CELERY | ONE_SURVIVES,
    "Celery, early ack: stop": CELERY | ALONE | {"event": STOP},
    "Celery, early ack: rollout, no grace": CELERY | ALONE | {"event": ROLLOUT, "host.grace": "0s"},
    "Celery, late ack: kill": LATE | ONE_SURVIVES,
    "Celery, late ack: rollout, no grace": LATE | ALONE | {"event": ROLLOUT, "host.grace": "0s"},
    "BullMQ: kill": BULLMQ | {"event": KILL},
    "BullMQ, no handler: rollout": BULLMQ | {"event": ROLLOUT},
    "BullMQ, closing on SIGTERM: rollout": BULLMQ | {"event": ROLLOUT, "runtime.on_stop": "drain"},
    "Sidekiq: kill": SIDEKIQ | {"event": KILL},
    "Sidekiq: rollout": SIDEKIQ | {"event": ROLLOUT},
    "Sidekiq, jobs outlast its timeout: stop": SIDEKIQ
    | {"event": STOP, "runtime.stop_timeout": "1s", "work.backlog": 8, "job.export.steps.0.latency": "2.5s"},
}
COUNTS = ("jobs_interrupted", "jobs_lost", "jobs_run_twice", "calls_repeated")
DELAYS = ("rerun_delay_s", "drain_s")


class Comparison(NamedTuple):
    figures: dict[str, tuple[Interval | None, float | None]]
    """The predicted interval and the real value of each."""
    exit_s: float
    """How long a replacement waited for a worker with no job left to exit. The simulator leaves that out."""


def _exit_s(run: Run) -> float:
    last_job_at = run.attempts.groupby("instance")["finished_at"].max()
    stopped = [life for life in run.info.lives if life.exited_at and not life.sigkill_at]
    return max((life.exited_at - last_job_at[life.instance] for life in stopped), default=0.0)


def compare(case: str) -> Comparison:
    scenario = wp.Scenario.from_dict(BASE).set(CASES[case])
    fleet = f"{scenario.worker.instances}x{scenario.worker.concurrency}"
    with tempfile.TemporaryDirectory() as scratch:
        run = wp.measure(scenario, fleet, scratch, full=True)[0]
    real, attempts = run.metrics(), run.attempts
    cut = attempts[(attempts["outcome"] == "interrupted") & attempts.duplicated("job_id", keep=False)]
    repeated = len(run.calls.merge(cut[["job_id", "attempt"]]))
    values = (
        real["interrupted"],
        real["lost"],
        real["run_again"],
        repeated,
        real["rerun_delay_s"],
        real["drain_s"],
    )
    predicted = wp.predict(scenario, fleet, replications=200).metrics
    figures = {name: (predicted[name], value) for name, value in zip(COUNTS + DELAYS, values, strict=True)}
    replacement_waits = scenario.event[0].kind == "stop"
    return Comparison(figures, _exit_s(run) if replacement_waits else 0.0)


def main() -> None:
    print(
        "| Case | Interrupted | Lost | Run twice | Calls repeated | Runs again after | Drain | Exit "
        "|\n|---|--:|--:|--:|--:|--:|--:|--:|"
    )
    for case in CASES:
        figures, exit_s = compare(case)
        counts = [f"{figures[name][1]:g} / {figures[name][0].mean:g}" for name in COUNTS]
        delays = [
            f"{real:.1f} s / {p.low:.1f} to {p.high:.1f} s" if p and real else ""
            for p, real in map(figures.get, DELAYS)
        ]
        print(f"| {' | '.join([case, *counts, *delays, f'{exit_s:.1f} s' if exit_s else ''])} |", flush=True)
