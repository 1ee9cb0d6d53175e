"""One attempt of a job, as the runner directs it. The workers in other languages do the same."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from loadgen.jobs.client import Client


def run_attempt(control: Client, instance: str, job: str, retries: int, burn: Callable[[float], None]) -> Any:
    """Run the job's steps, and return the runner's verdict."""
    cpu_before_s = time.thread_time()
    plan = control.post("start", instance=instance, job=job, retries=retries, pid=os.getpid())
    for kind, *details in plan["steps"]:
        if kind == "cpu":
            burn(*details)
        elif kind == "wait":
            time.sleep(*details)
        elif _calls_fail(control, plan["ticket"], *details):
            break
    return control.post("end", ticket=plan["ticket"], cpu_s=time.thread_time() - cpu_before_s)


def _calls_fail(control: Client, ticket: int, step: int, lanes: int) -> bool:
    def run_lane(lane: int) -> bool:
        while (advice := control.post("call", ticket=ticket, step=step, lane=lane))["again"]:
            if advice["sleep_s"]:
                time.sleep(advice["sleep_s"])
        return bool(advice["failed"])

    if lanes == 1:
        return run_lane(0)
    with ThreadPoolExecutor(lanes) as threads:
        return any(list(threads.map(run_lane, range(lanes))))
