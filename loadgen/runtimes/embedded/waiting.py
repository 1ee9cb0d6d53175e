"""The jobs that wait in the embedded broker, and which of them is next."""

import itertools
import random
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workerplan.scenario import FleetSpec, Scenario

FRONT, BACK, YIELDING = range(3)


@dataclass(frozen=True, slots=True)
class Entry:
    """One message of a job."""

    job: str
    name: str
    tenant: str | None = None
    enqueued_at: float = 0.0
    due_at: float = 0.0
    retries: int = 0
    recoveries: int = 0


class Waiting:
    """One fleet's queues. Classes of one priority share a queue, unless a weight gives one its own.

    Each class is stored apart, so that one that may not start is in no other's way.
    """

    def __init__(self, scenario: Scenario, fleet: FleetSpec, rng: random.Random) -> None:
        self._classes = scenario.job
        self._fresh_first = fleet.runtime.fresh_first
        self._rng = rng
        self._fifos: dict[tuple[int, str], deque[tuple[int, Entry]]] = defaultdict(deque)
        self._arrival_order = itertools.count()

    def __len__(self) -> int:
        return sum(map(len, self._fifos.values()))

    def __iter__(self) -> Iterator[Entry]:
        return (entry for fifo in self._fifos.values() for _, entry in fifo)

    def put(self, entry: Entry, front: bool = False) -> None:
        """Add a job at the back of its queue, or ahead of all that wait in the ordinary way."""
        section = BACK
        if front:
            section = FRONT
        elif self._fresh_first and entry.retries:
            section = YIELDING
        self._fifos[section, entry.name].append((next(self._arrival_order), entry))

    def take(self, may_start: Callable[[str], bool]) -> Entry | None:
        """Of the classes that may start: the highest priority; among those, a queue by weight; in it, the oldest."""
        ready = [(section, name) for (section, name), fifo in self._fifos.items() if fifo and may_start(name)]
        if not ready:
            return None
        highest = max(self._classes[name].priority for _, name in ready)
        queues: dict[str | None, list[tuple[int, str]]] = defaultdict(list)
        weights: dict[str | None, float] = {}
        for section, name in ready:
            job = self._classes[name]
            if job.priority == highest:
                queue = name if job.weight else None
                queues[queue].append((section, name))
                weights[queue] = job.weight or 1.0
        (chosen,) = self._rng.choices(list(queues.values()), list(weights.values()))
        oldest = min(chosen, key=lambda key: (key[0], self._fifos[key][0][0]))
        return self._fifos[oldest].popleft()[1]
