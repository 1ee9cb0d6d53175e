"""The trial job: one job goes first, and shows whether the worker is safe to load, and how much work a job is."""

from collections import Counter
from typing import NamedTuple

from loadgen.app.backend import AppBackend
from loadgen.clock import wait_for
from loadgen.feed.feed import Feed, ScheduledJob

LOCUST_WITHIN_S = 60.0
QUIET_S = 0.1
"""How long nothing must happen for the trial to be over. A child on its way to a worker is briefly nowhere."""


class TrialResult(NamedTuple):
    """What one job took, together with all the jobs that it enqueued."""

    jobs: int
    slot_s: Counter[str | None]
    """By fleet, where the run has several and can tell them apart."""
    calls: dict[str, int]
    """By mocked downstream."""


async def run_trial(backend: AppBackend, feed: Feed, job: ScheduledJob) -> TrialResult:
    """Enqueue one job, and wait for it and its children. Raises a `RunError` unless all goes well."""
    recorder = backend.run.recorder
    clock = backend.run.clock
    calls_before = {name: endpoint.calls for name, endpoint in backend.endpoints.items()}
    busy_at = clock.now()

    def failed() -> bool:
        return any(each.last_outcome in ("failed", "retry") for each in recorder.jobs.values())

    def over() -> bool:
        nonlocal busy_at
        if feed.unsent or not recorder.all_done or any(backend.in_redis()):
            busy_at = clock.now()
        return clock.now() - busy_at > QUIET_S

    await wait_for(lambda: feed.ready, LOCUST_WITHIN_S)
    feed.send([job])
    ended = await wait_for(lambda: failed() or over(), backend.app.start_within)
    calls = {name: endpoint.calls - calls_before[name] for name, endpoint in backend.endpoints.items()}
    if problem := _problem(backend, calls, failed(), ended):
        raise backend.error(problem)
    return TrialResult(len(recorder.jobs), recorder.slot_s, calls)


def _problem(backend: AppBackend, calls: dict[str, int], failed: bool, ended: bool) -> str | None:
    recorder = backend.run.recorder
    within = f"within {backend.app.start_within:g} s"
    if not recorder.starts:
        return (
            f"The trial job was not seen to start {within}. Check app.queue and app.task, "
            f"and that {backend.seen_if}."
        )
    if calls and not any(calls.values()):
        variables = ", ".join(mock.variable for mock in backend.app.mock.values())
        return (
            "The mock saw no call from the trial job, so no more were sent: your worker may have "
            f"called the real service. Make it take the address from {variables}."
        )
    if failed:
        problem = "The trial job failed. Check app.payloads, and the body that the mock answers with."
        for name, endpoint in backend.endpoints.items():
            if endpoint.unrouted:
                problem += f" No route of app.mock.{name} matches {endpoint.unrouted}."
        return problem
    if not ended and recorder.done:
        return (
            f"The jobs that the trial job enqueued did not finish {within}. Check that the worker reads "
            "their queue. Then make the fan-out smaller, or raise app.start_within."
        )
    if not ended:
        return f"The trial job did not finish {within}. Raise app.start_within."
    return None
