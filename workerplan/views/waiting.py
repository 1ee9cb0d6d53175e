"""Progress in a notebook. It is plain output and no widget, so a saved notebook opens clean."""

import threading
import time
from typing import TYPE_CHECKING, Any

from IPython.display import DisplayHandle, display
from markupsafe import Markup

from workerplan import progress

if TYPE_CHECKING:
    from workerplan.experiments.launch import Progress
    from workerplan.experiments.measuring import Watcher

REDRAW_S = 0.25


class Line:
    """One line of output, which is replaced each time that it is shown."""

    def __init__(self) -> None:
        self.handle: DisplayHandle | None = None

    def show(self, html: str, text: str) -> None:
        """Show the line, or replace it."""
        data = {"text/html": html, "text/plain": text}
        if self.handle is None:
            self.handle = display(data, raw=True, display_id=True)
        else:
            self.handle.update(data, raw=True)


class CellProgress:
    """Shows what a cell is doing once it has run for a while, and clears that when the cell ends."""

    def __init__(self) -> None:
        self.start()

    def attach(self, shell: Any) -> None:
        """Listen for as long as this IPython shell lives."""
        shell.events.register("pre_run_cell", self.start)
        shell.events.register("post_run_cell", self.finish)
        progress.listeners.append(self.hear)
        progress.estimate_listeners.append(self.hear_estimate)

    def start(self, _cell: object = None) -> None:
        """A cell begins."""
        self.line = Line()
        self.estimate = ""
        self.thread: threading.Thread | None = threading.current_thread()
        self.started_at = time.monotonic()
        self.due_at = self.started_at + progress.QUIET_S

    def hear(self, stage: str) -> None:
        """The work has reached a stage. Work in other threads is not the cell's."""
        now = time.monotonic()
        if threading.current_thread() is self.thread and now >= self.due_at:
            self.due_at = now + REDRAW_S
            text = f"{self.estimate}{stage} ({now - self.started_at:.0f} s)"
            self.line.show(Markup("<progress></progress> {}").format(text), text)

    def hear_estimate(self, sentence: str) -> None:
        """A first answer is shown at once, and stays beside the progress."""
        if threading.current_thread() is self.thread:
            self.estimate = f"Estimate, not yet confirmed: {sentence} "
            self.due_at = 0.0
            self.hear("Working")

    def finish(self, _result: object = None) -> None:
        """The cell has ended."""
        self.thread = None
        if self.line.handle:
            self.line.show("", "")


def live_progress() -> "Watcher":
    """An `on_progress` for `measure` and `verify` that shows a bar for each fleet."""
    lines: dict[str, Line] = {}

    def watch(fleet: object, now: "Progress") -> None:
        done = f"{fleet}: {now.done:,} of {now.total:,} jobs done"
        text = f"{done}, {now.throttled:,} calls throttled, {now.failed:,} jobs failed"
        bar = Markup('<progress value="{}" max="{}"></progress> {}').format(now.done, max(1, now.total), text)
        lines.setdefault(str(fleet), Line()).show(bar, text)

    return watch
