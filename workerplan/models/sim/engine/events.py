"""A four-way heap, and the queue of future events that is built on it.

Nearly every event schedules another. So `pop` leaves the root hollow, and a `push` that follows fills it: one
pass down the heap where there would be one down and one up. Entries just past the end hold INF, so that
a parent's four children can always be compared without a branch.
"""

from workerplan.models.sim.engine.memory import FIRST, Record, compiled
from workerplan.models.sim.engine.state import INF

KIND_BITS = 5
PADDING = 4


@compiled
def _sink(heap: Record, key: float, tag: int) -> None:
    entries, size = heap.entries, heap.size
    place, first = 0, 1
    while first < size:
        a, b, c, d = (
            entries[first].key,
            entries[first + 1].key,
            entries[first + 2].key,
            entries[first + 3].key,
        )
        left, right = min(a, b), min(c, d)
        if min(left, right) >= key:
            break
        child = first + (2 + (d < c) if right < left else 0 + (b < a))
        entries[place].key, entries[place].tag = min(left, right), entries[child].tag
        place, first = child, 4 * child + 1
    entries[place].key, entries[place].tag = key, tag
    heap.hollow = False


@compiled
def push(heap: Record, key: float, tag: int) -> None:
    if heap.hollow:
        _sink(heap, key, tag)
        return
    entries, place = heap.entries, heap.size
    heap.size += 1
    entries[place + 1].key = entries[place + 2].key = entries[place + 3].key = INF
    while place > 0 and entries[(place - 1) >> 2].key > key:
        parent = (place - 1) >> 2
        entries[place].key, entries[place].tag = entries[parent].key, entries[parent].tag
        place = parent
    entries[place].key, entries[place].tag = key, tag


@compiled
def has_any(heap: Record) -> bool:
    """Whether the heap holds anything. After this, `least` is valid."""
    if heap.hollow:
        heap.size -= 1
        last = heap.entries[heap.size]
        key, last.key = last.key, INF
        _sink(heap, key, last.tag)
    return heap.size > 0


@compiled
def least(heap: Record) -> float:
    return heap.entries[FIRST].key


@compiled
def pop(heap: Record) -> int:
    heap.hollow = True
    return heap.entries[FIRST].tag


@compiled
def schedule(w: Record, at: float, kind: int, who: int) -> None:
    if w.events.size + PADDING < len(w.events.entries):
        push(w.events, at, who << KIND_BITS | kind)
    else:
        w.halted = True
