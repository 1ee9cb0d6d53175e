"""Enqueues with the user's own function, `app.enqueue`."""

import importlib
import os
import sys

from loadgen.feed.producers import Producer, Settings, payloads_in_turn


def connect(settings: Settings) -> Producer:
    """Import the function from the app's folder."""
    os.chdir(settings["directory"])
    sys.path.insert(0, settings["directory"])
    module, _, name = settings["function"].partition(":")
    enqueue = getattr(importlib.import_module(module), name)
    payloads = payloads_in_turn(settings)

    def put_one() -> str:
        result = enqueue(next(payloads))
        job_id = getattr(result, "id", result)
        if not isinstance(job_id, str | int):
            raise TypeError(f"app.enqueue: {name} must return the job's id, or an object with an id.")
        return str(job_id)

    return lambda jobs: [put_one() for _ in jobs]
