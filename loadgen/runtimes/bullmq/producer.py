"""Enqueues on BullMQ. It adds jobs with Lua scripts of its own, so a small Node process does the work."""

import json
import os
import subprocess
import sys

from loadgen.feed.producers import Jobs, Producer, Settings, payloads_in_turn


def connect(settings: Settings) -> Producer:
    """A payload is the job's `data`."""
    environment = {**os.environ, "LOADGEN_SETTINGS": json.dumps(settings | {"payloads": None})}
    node = subprocess.Popen(settings["argv"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
    payloads = payloads_in_turn(settings)

    def put(jobs: Jobs) -> list[str]:
        assert node.stdin and node.stdout
        bulk = [
            {"name": name, "data": next(payloads) or {}, "opts": settings["routes"][name] | {"jobId": job_id}}
            for job_id, name in jobs
        ]
        node.stdin.write(json.dumps(bulk).encode() + b"\n")
        node.stdin.flush()
        if not node.stdout.readline():
            sys.exit(1)  # Node has printed the cause
        return [job_id for job_id, _ in jobs]

    put([])
    return put
