"""Work that runs beside the kernel, where only the latest request matters."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from workerplan import progress


class SupersededError(Exception):
    """A later request has made this work useless."""


class _Worker(threading.Thread):
    """A thread that `Background` started."""


class Background:
    """Runs each request in a thread. An earlier one is ended the next time that it announces progress."""

    def __init__(self, on_progress: Callable[[str], None]) -> None:
        self.on_progress = on_progress
        self.lock = threading.RLock()
        """Held while the latest request changes, and while work publishes its result."""
        self._latest: threading.Thread | None = None

    def start(self, work: Callable[[], None]) -> None:
        """Supersede any earlier work, and run this."""
        with self.lock:
            self._latest = _Worker(target=self._run, args=[work], daemon=True)
            self._latest.start()

    def cancel(self) -> None:
        """Supersede any earlier work."""
        with self.lock:
            self._latest = None

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Around showing a result. Work that has been superseded ends here instead."""
        with self.lock:
            thread = threading.current_thread()
            if isinstance(thread, _Worker) and thread is not self._latest:
                raise SupersededError
            yield

    def wait(self) -> None:
        """Return once the latest work, and any that it starts, has ended."""
        while (latest := self._latest) and latest.is_alive():
            latest.join()

    def _run(self, work: Callable[[], None]) -> None:
        own_thread = threading.current_thread()

        def hear(stage: str) -> None:
            if threading.current_thread() is own_thread:
                with self.publishing():
                    self.on_progress(stage)

        try:
            with progress.listening(hear):
                work()
        except SupersededError:
            return
