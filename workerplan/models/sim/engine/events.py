"""A four-way heap, and the queue of future events that is built on it.

Nearly every event schedules another. So `pop` leaves the root hollow, and a `push` that follows fills it: one
pass down the heap where there would be one down and one up. Entries just past the end hold INF, so that
a parent's four children can always be compared without a branch.
"""

import numpy as np

from workerplan.models.sim.engine.compiling import compiled
from workerplan.models.sim.engine.memory import FIRST, Record
from workerplan.models.sim.engine.state import INF

KIND_BITS = 5
KIND_MASK = (1 << KIND_BITS) - 1
PADDING = 4


@compiled
def _rank(key: float) -> int:
    """No key is negative, so keys are in the order of their bits. Integers compare in half the time."""
    return int(np.float64(key).view(np.int64))


@compiled
def _sink(heap: Record, key: float, tag: int) -> None:
    entries = heap.entries
    size = heap.size
    place = 0
    first = 1  # the first of its four children
    while first < size:
        a = _rank(entries[first].key)
        b = _rank(entries[first + 1].key)
        c = _rank(entries[first + 2].key)
        d = _rank(entries[first + 3].key)
        left = min(a, b)
        right = min(c, d)
        if min(left, right) >= _rank(key):
            break
        child = first + (2 + (d < c) if right < left else 0 + (b < a))
        entries[place].key = entries[child].key
        entries[place].tag = entries[child].tag
        place = child
        first = 4 * child + 1
    entries[place].key = key
    entries[place].tag = tag
    heap.hollow = False


@compiled
def push(heap: Record, key: float, tag: int) -> None:
    """Add an entry."""
    if heap.hollow:
        _sink(heap, key, tag)
        return
    entries = heap.entries
    place = heap.size
    heap.size += 1
    entries[place + 1].key = entries[place + 2].key = entries[place + 3].key = INF
    while place > 0 and entries[(place - 1) >> 2].key > key:
        parent = (place - 1) >> 2
        entries[place].key = entries[parent].key
        entries[place].tag = entries[parent].tag
        place = parent
    entries[place].key = key
    entries[place].tag = tag


@compiled
def has_any(heap: Record) -> bool:
    """Whether the heap holds anything. After this, `least` is valid."""
    if heap.hollow:
        heap.size -= 1
        last = heap.entries[heap.size]
        key = last.key
        last.key = INF
        _sink(heap, key, last.tag)
    return heap.size > 0


@compiled
def least(heap: Record) -> float:
    """The smallest key."""
    return heap.entries[FIRST].key


@compiled
def pop(heap: Record) -> int:
    """Remove the entry with the smallest key, and return its tag."""
    heap.hollow = True
    return heap.entries[FIRST].tag


@compiled
def schedule(world: Record, at: float, kind: int, who: int) -> None:
    """Have the loop handle an event of this kind at `at`. `who` is the index of what it concerns."""
    if world.events.size + PADDING < len(world.events.entries):
        push(world.events, at, who << KIND_BITS | kind)
    else:
        world.halted = True
