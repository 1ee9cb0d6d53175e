"""First-in, first-out queues of jobs, slots, lanes or instances, linked through each row's `next`."""

from workerplan.models.sim.engine.compiling import compiled
from workerplan.models.sim.engine.memory import NONE, Record


@compiled
def append(table: Record, fifo: Record, index: int) -> None:
    """Put a row of `table` at the back."""
    table[index].next = NONE
    if fifo.head == NONE:
        fifo.head = index
    else:
        table[fifo.tail].next = index
    fifo.tail = index


@compiled
def popleft(table: Record, fifo: Record) -> int:
    """Take the row at the front. The queue must not be empty."""
    index = fifo.head
    fifo.head = table[index].next
    return index
