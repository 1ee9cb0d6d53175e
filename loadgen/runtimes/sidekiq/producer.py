"""Enqueues on Sidekiq, by writing its job format to Redis."""

import json
import time

import redis

from loadgen.feed.producers import Jobs, Producer, Settings, payloads_in_turn, positional_arguments


def connect(settings: Settings) -> Producer:
    """A payload that is a list is the job's arguments, and anything else its one argument."""
    server = redis.Redis.from_url(settings["broker"])
    payloads = payloads_in_turn(settings)

    def put(jobs: Jobs) -> list[str]:
        now = time.time()
        pipeline = server.pipeline(transaction=False)
        for job_id, name in jobs:
            job = settings["routes"][name] | {
                "jid": job_id,
                "args": positional_arguments(next(payloads)),
                "created_at": now,
                "enqueued_at": now,
            }
            pipeline.lpush(f"queue:{job['queue']}", json.dumps(job))
        pipeline.execute()
        return [job_id for job_id, _ in jobs]

    return put
