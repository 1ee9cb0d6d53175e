"""The simulator against real workers that are stopped and killed. Prints the table of docs/deploys.md.

Two instances of two slots work through jobs of two half-second calls. The event comes in the second call of a
job, and the libraries' timeouts are shortened so that hidden jobs come back within the run.
"""

import tempfile

import workerplan as wp
from workerplan.planning.intervals import Interval

FLEET = "2x2"
BASE = {
    "work": {"backlog": 36},
    "worker": {"cpus": 2},
    "host": {"boot": "1s", "grace": "10s"},
    "downstream": {"api": {}},
    "job": {"export": {"steps": [{"call": "api", "times": 2, "latency": "500ms"}]}},
    "goal": {"survive_rollout": False},
}
KILL, STOP = [{"kind": "kill", "at": "2.8s"}], [{"kind": "stop", "at": "2.8s"}]
ROLLOUT = [{"kind": "rollout", "at": "1.8s"}]
CELERY = {"worker.runtime": "celery", "runtime.visibility_timeout": "7s", "runtime.sweep_every": "1s"}
LATE = CELERY | {"runtime.ack": "late"}
BULLMQ = {"worker.runtime": "bullmq", "runtime.visibility_timeout": "3s", "runtime.sweep_every": "2s"}
SIDEKIQ = {"worker.runtime": "sidekiq"}
CASES = {
    "Celery, early ack: kill": CELERY | {"event": KILL},
    "Celery, early ack: stop": CELERY | {"event": STOP},
    "Celery, early ack: rollout, no grace": CELERY | {"event": ROLLOUT, "host.grace": "0s"},
    "Celery, late ack: kill": LATE | {"event": KILL},
    "Celery, late ack: rollout, no grace": LATE | {"event": ROLLOUT, "host.grace": "0s"},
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


def compare(case: str) -> dict[str, tuple[Interval | None, float | None]]:
    """The predicted interval and the real value of each figure."""
    scenario = wp.Scenario.from_dict(BASE).set(CASES[case])
    with tempfile.TemporaryDirectory() as scratch:
        run = wp.measure(scenario, FLEET, scratch, full=True)[0]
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
    predicted = wp.predict(scenario, FLEET, replications=200).metrics
    return {name: (predicted[name], value) for name, value in zip(COUNTS + DELAYS, values, strict=True)}


def main() -> None:
    print(
        "| Case | Interrupted | Lost | Run twice | Calls repeated | Runs again after | Drain "
        "|\n|---|--:|--:|--:|--:|--:|--:|"
    )
    for case in CASES:
        found = compare(case)
        counts = [f"{found[name][1]:g} / {found[name][0].mean:g}" for name in COUNTS]
        delays = [
            f"{real:.1f} s / {p.low:.1f} to {p.high:.1f} s" if p and real else ""
            for p, real in map(found.get, DELAYS)
        ]
        print(f"| {' | '.join([case, *counts, *delays])} |", flush=True)
