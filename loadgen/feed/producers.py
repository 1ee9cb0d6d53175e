"""Producers: the code with which Locust puts jobs on a queue.

A producer is a module with a function `connect(settings)`. That returns a function which takes jobs as
(id, name) pairs, enqueues them, and returns the ids that they got. A backend names its module in its settings.
"""

import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

Settings = dict[str, Any]
Jobs = list[tuple[str, str]]
Producer = Callable[[Jobs], list[str]]


def producer_for(settings: Settings) -> Producer:
    """Connect the producer that the settings name."""
    producer: Producer = importlib.import_module(settings["module"]).connect(settings)
    return producer


def payloads_in_turn(settings: Settings) -> Iterator[Any]:
    """The user's sample payloads, over and over. None if there are none."""
    return itertools.cycle(settings.get("payloads") or [None])


def positional_arguments(payload: Any) -> list[Any]:
    """A list is a job's arguments, and anything else is its only one."""
    if payload is None:
        return []
    if isinstance(payload, list):
        return payload
    return [payload]
