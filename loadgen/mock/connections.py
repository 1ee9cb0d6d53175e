"""A downstream's connections: one pool for everyone, or one for each instance under the server's cap."""

import asyncio
import math
from collections import Counter

from workerplan.scenario import Downstream


class Connections:
    """Who has a connection, and who waits for one.

    A caller on no known instance (None) has a pool of its own making, so it meets only the server's cap.
    """

    def __init__(self, downstream: Downstream) -> None:
        self._downstream = downstream
        self._pools: dict[str | None, asyncio.Semaphore] = {}
        self._open: Counter[str] = Counter()
        self._busy: Counter[str] = Counter()

    def pool(self, instance: str | None) -> asyncio.Semaphore | None:
        """The queue in which this instance's calls wait their turn. None if there is no cap."""
        owner = None
        size = self._downstream.usable_connections
        if instance and self._downstream.pool:
            owner = instance
            size = self._downstream.pool
        if size and owner not in self._pools:
            self._pools[owner] = asyncio.Semaphore(size)
        return self._pools.get(owner)

    def take(self, instance: str | None) -> bool:
        """Once its turn has come, give a caller an idle connection or a new one. False if the server refuses."""
        if not (instance and self._downstream.pool):
            return True
        if self._busy[instance] >= self._open[instance]:
            if self._open.total() >= (self._downstream.usable_connections or math.inf):
                self._pools[instance].release()
                return False
            self._open[instance] += 1
        self._busy[instance] += 1
        return True

    def release(self, instance: str | None) -> None:
        """Give a connection back."""
        if instance and self._downstream.pool:
            self._busy[instance] -= 1
        if pool := self.pool(instance):
            pool.release()

    def close(self, instance: str) -> None:
        """An instance has gone, and its connections with it."""
        self._open.pop(instance, None)
