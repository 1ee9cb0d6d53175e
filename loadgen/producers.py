"""How Locust puts jobs on each kind of queue. A producer takes (id, name) pairs and returns the jobs' ids."""

import importlib
import itertools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from loadgen.workers.client import Client

Settings = dict[str, Any]
Jobs = list[tuple[str, str]]
Producer = Callable[[Jobs], list[str]]


def producer_for(settings: Settings) -> Producer:
    kinds = {"embedded": _embedded, "celery": _celery, "bullmq": _bullmq, "sidekiq": _sidekiq, "call": _call}
    return kinds[settings["kind"]](settings)


def _payloads(settings: Settings) -> Iterator[Any]:
    return itertools.cycle(settings.get("payloads") or [None])


def _arguments(payload: Any) -> list[Any]:
    return payload if isinstance(payload, list) else [] if payload is None else [payload]


def _embedded(settings: Settings) -> Producer:
    desk = Client(settings["desk"])

    def put(jobs: Jobs) -> list[str]:
        desk.post("put", jobs=jobs)
        return [job_id for job_id, _ in jobs]

    return put


def _celery(settings: Settings) -> Producer:
    """An object is the task's keyword arguments, and a list its positional ones."""
    from celery import Celery

    app, payloads = Celery(broker=settings["broker"]), _payloads(settings)
    app.conf.broker_transport_options = settings["transport"]
    app.producer_pool.acquire(block=True).release()

    def put(jobs: Jobs) -> list[str]:
        with app.producer_or_acquire() as producer:
            for (job_id, name), payload in zip(jobs, payloads, strict=False):
                args, kwargs = ([], payload) if isinstance(payload, dict) else (_arguments(payload), {})
                app.send_task(
                    args=args, kwargs=kwargs, task_id=job_id, producer=producer, **settings["routes"][name]
                )
        return [job_id for job_id, _ in jobs]

    return put


def _sidekiq(settings: Settings) -> Producer:
    """Writes Sidekiq's job format. A list is the job's arguments, and anything else its one argument."""
    import redis

    server, payloads = redis.Redis.from_url(settings["broker"]), _payloads(settings)

    def put(jobs: Jobs) -> list[str]:
        now = time.time()
        pipeline = server.pipeline(transaction=False)
        for (job_id, name), payload in zip(jobs, payloads, strict=False):
            job = settings["routes"][name] | {"jid": job_id, "args": _arguments(payload)}
            pipeline.lpush(f"queue:{job['queue']}", json.dumps(job | {"created_at": now, "enqueued_at": now}))
        pipeline.execute()
        return [job_id for job_id, _ in jobs]

    return put


def _bullmq(settings: Settings) -> Producer:
    """BullMQ adds jobs with Lua scripts of its own, so a small Node process does it."""
    environment = {**os.environ, "LOADGEN_SETTINGS": json.dumps(settings | {"payloads": None})}
    node = subprocess.Popen(settings["argv"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    payloads = _payloads(settings)

    def put(jobs: Jobs) -> list[str]:
        assert node.stdin and node.stdout
        bulk = [
            {"name": name, "data": payload or {}, "opts": settings["routes"][name] | {"jobId": job_id}}
            for (job_id, name), payload in zip(jobs, payloads, strict=False)
        ]
        node.stdin.write(json.dumps(bulk).encode() + b"\n")
        node.stdin.flush()
        if not node.stdout.readline():
            sys.exit(1)  # Node has printed the cause
        return [job_id for job_id, _ in jobs]

    put([])
    return put


def _call(settings: Settings) -> Producer:
    """The user's own function."""
    os.chdir(settings["directory"])
    sys.path.insert(0, settings["directory"])
    module, _, name = settings["function"].partition(":")
    enqueue, payloads = getattr(importlib.import_module(module), name), _payloads(settings)

    def put_one() -> str:
        result = enqueue(next(payloads))
        if not isinstance(job_id := getattr(result, "id", result), str | int):
            raise TypeError(f"app.enqueue: {name} must return the job's id, or an object with an id.")
        return str(job_id)

    return lambda jobs: [put_one() for _ in jobs]
