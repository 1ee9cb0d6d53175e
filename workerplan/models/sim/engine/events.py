"""A binary heap, and the queue of future events that is built on it.

Nearly every event schedules another. So `pop` leaves the root hollow, and a `push` that follows fills it: one
pass down the heap where there would be one down and one up.
"""

from workerplan.models.sim.engine.memory import FIRST, Record, compiled

KIND_BITS = 4


@compiled
def _sink(heap: Record, key: float, tag: int) -> None:
    entries, size = heap.entries, heap.size
    place, child = 0, 1
    while child < size:
        child += entries[min(child + 1, size - 1)].key < entries[child].key
        if entries[child].key >= key:
            break
        entries[place].key, entries[place].tag = entries[child].key, entries[child].tag
        place, child = child, 2 * child + 1
    entries[place].key, entries[place].tag = key, tag
    heap.hollow = False


@compiled
def push(heap: Record, key: float, tag: int) -> None:
    if heap.hollow:
        _sink(heap, key, tag)
        return
    entries, place = heap.entries, heap.size
    heap.size += 1
    while place > 0 and entries[(place - 1) >> 1].key > key:
        parent = (place - 1) >> 1
        entries[place].key, entries[place].tag = entries[parent].key, entries[parent].tag
        place = parent
    entries[place].key, entries[place].tag = key, tag


@compiled
def has_any(heap: Record) -> bool:
    """Whether the heap holds anything. After this, `least` is valid."""
    if heap.hollow:
        heap.size -= 1
        _sink(heap, heap.entries[heap.size].key, heap.entries[heap.size].tag)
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
    if w.events.size < len(w.events.entries):
        push(w.events, at, who << KIND_BITS | kind)
    else:
        w.halted = True
