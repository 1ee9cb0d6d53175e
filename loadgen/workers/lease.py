"""The embedded worker: a thread for each slot, sharing the cores that the scenario gives an instance."""

import hashlib
import math
import os
import signal
import threading
import time
import traceback
from collections import deque

from loadgen.workers.client import Client, settings
from loadgen.workers.steps import attempt

BLOCK = bytes(32_768)  # hashing this much releases the GIL, for some tens of microseconds


class Cores:
    """CPU steps take a core in turns, first come first served. 1.5 cores are two at three quarters speed."""

    def __init__(self, cores: float, slice_s: float | None) -> None:
        self._free = math.ceil(cores)
        self._speed = cores / self._free
        self._slice_s = slice_s or math.inf
        self._line: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    def burn(self, seconds: float) -> None:
        while seconds > 0:
            self._take()
            used_s = _hash_for(min(seconds, self._slice_s * self._speed))
            if self._speed < 1:
                time.sleep(used_s / self._speed - used_s)
            self._give()
            seconds -= used_s

    def _take(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            self._line.append(turn := threading.Event())
        turn.wait()

    def _give(self) -> None:
        with self._lock:
            if self._line:
                self._line.popleft().set()
            else:
                self._free += 1


def _hash_for(seconds: float) -> float:
    began, digest = time.thread_time(), hashlib.sha256()
    while (used_s := time.thread_time() - began) < seconds:
        digest.update(BLOCK)
    return used_s


def _slot(desk: Client, instance: str, cores: Cores) -> None:
    try:
        done = None
        while delivery := desk.post("next", instance=instance, done=done):
            verdict = attempt(desk, instance, delivery["job"], delivery["retries"], cores.burn)
            done = verdict | {"receipt": delivery["receipt"]}
    except Exception:
        traceback.print_exc()
        os._exit(1)


def main() -> None:
    given = settings()
    desk, cores = Client(given["desk"]), Cores(given["cores"], given["cpu_slice_s"])
    if given["drains"]:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    slots = [
        threading.Thread(target=_slot, args=(desk, given["instance"], cores), daemon=True)
        for _ in range(given["concurrency"])
    ]
    for slot in slots:
        slot.start()
    desk.post("ready", instance=given["instance"])
    if not given["drains"]:
        threading.Event().wait()
    signal.sigwait({signal.SIGTERM})
    desk.post("stop", instance=given["instance"])
    timeout_s = given["stop_timeout_s"]
    deadline = time.monotonic() + (86_400 if timeout_s is None else timeout_s)
    for slot in slots:
        slot.join(max(0.0, deadline - time.monotonic()))
    os._exit(0)


if __name__ == "__main__":
    main()
