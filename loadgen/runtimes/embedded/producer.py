"""Enqueues on the embedded queue, which lives in the supervisor."""

from loadgen.feed.producers import Jobs, Producer, Settings
from loadgen.jobs.client import Client


def connect(settings: Settings) -> Producer:
    """A producer that posts to the control server."""
    control = Client(settings["control"])

    def put(jobs: Jobs) -> list[str]:
        control.post(f"{settings['queue']}/put", jobs=jobs)
        return [job_id for job_id, _ in jobs]

    return put
