"""First-in, first-out lines of jobs, slots, lanes or instances, linked through each row's `next`."""

from workerplan.models.sim.engine.memory import NONE, Record, compiled


@compiled
def join(table: Record, line: Record, index: int) -> None:
    table[index].next = NONE
    if line.head == NONE:
        line.head = index
    else:
        table[line.tail].next = index
    line.tail = index


@compiled
def leave(table: Record, line: Record) -> int:
    index = line.head
    line.head = table[index].next
    return index
