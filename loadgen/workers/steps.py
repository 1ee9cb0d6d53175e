"""One attempt of a job, as the conductor directs it. `bullmq.cjs` and `sidekiq.rb` do the same."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from loadgen.workers.client import Client


def attempt(desk: Client, instance: str, job: str, retries: int, burn: Callable[[float], None]) -> Any:
    """Run the job's steps, and return the conductor's verdict."""
    cpu_before_s = time.thread_time()
    plan = desk.post("start", instance=instance, job=job, retries=retries, pid=os.getpid())
    for kind, *details in plan["steps"]:
        if kind == "cpu":
            burn(*details)
        elif kind == "wait":
            time.sleep(*details)
        elif _calls_fail(desk, plan["ticket"], *details):
            break
    return desk.post("end", ticket=plan["ticket"], cpu_s=time.thread_time() - cpu_before_s)


def _calls_fail(desk: Client, ticket: int, step: int, lanes: int) -> bool:
    def run_lane(lane: int) -> bool:
        while (advice := desk.post("call", ticket=ticket, step=step, lane=lane))["again"]:
            if advice["sleep_s"]:
                time.sleep(advice["sleep_s"])
        return bool(advice["failed"])

    if lanes == 1:
        return run_lane(0)
    with ThreadPoolExecutor(lanes) as threads:
        return any(list(threads.map(run_lane, range(lanes))))
