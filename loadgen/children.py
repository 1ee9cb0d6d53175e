"""The processes of a run. Each leads a process group of its own, and none outlives the supervisor."""

import asyncio
import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from loadgen import reaper
from workerplan.errors import RunError

OPEN_FILES = 10_240  # the most that macOS grants
LOG_TAIL_BYTES = 4096
_HARMLESS = ("PATH", "HOME", "LANG", "TMPDIR", "PYTHONPATH", "LD_LIBRARY_PATH", "GEM_HOME", "GEM_PATH")


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    directory: str | None = None
    on_line: Callable[[str], None] | None = None
    """Hears each line of output, in the event loop."""


def own_command(argv: Sequence[str], settings: Mapping[str, Any], **env: str) -> Command:
    """One of our own programs. It sees no variable, such as CELERY_BROKER_URL, that could redirect it."""
    kept = {name: os.environ[name] for name in _HARMLESS if name in os.environ}
    return Command(argv, kept | env | {"LOADGEN_SETTINGS": json.dumps(settings)})


def python(module: str) -> list[str]:
    return [sys.executable, "-P", "-m", module]


def program(name: str, install: str) -> str:
    if found := shutil.which(name):
        return found
    raise RunError(f"{name} is not installed, and this run needs it. Install it with: {install}")


class Child:
    def __init__(self, name: str, command: Command, scratch: Path) -> None:
        self.name = name
        self.may_exit = False
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = self._loop.create_future()
        self._tail = b""
        try:
            self._process = subprocess.Popen(
                command.argv,
                env=command.env,
                cwd=command.directory or scratch,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        except OSError as error:
            raise RunError(f"{name} could not start: {error.strerror}: {error.filename}.") from None
        self.pid = self._process.pid
        self._reader = threading.Thread(target=self._read, args=(command.on_line,), daemon=True)
        self._reader.start()
        threading.Thread(target=self._wait, daemon=True).start()

    def terminate(self) -> None:
        """SIGTERM for the first process alone, as a host sends it."""
        self.may_exit = True
        self._process.terminate()

    def kill(self) -> None:
        self.may_exit = True
        strays = self.family()  # some may have left the group
        self.signal_all(signal.SIGKILL)
        for process in strays:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def signal_all(self, number: int) -> None:
        if self._process.returncode is None:
            reaper.kill_group(self.pid, number)

    def family(self) -> list[psutil.Process]:
        with contextlib.suppress(psutil.Error):
            if self._process.returncode is None:
                leader = psutil.Process(self.pid)
                return [leader, *leader.children(recursive=True)]
        return []

    def join(self) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)

    def last_words(self, only_errors: bool = False) -> str:
        """The line of its output that best says what went wrong, without any password in a URL."""
        lines = [line.strip() for line in self._tail.decode(errors="replace").splitlines() if line.strip()]
        telling = [line for line in lines if re.search(r"Error\b|Exception\b", line)] or (
            [] if only_errors else lines
        )
        words = re.sub(r"://\S*@", "://", telling[-1])[:300] if telling else ""
        return f" It said: {words}" if words else ""

    def _read(self, on_line: Callable[[str], None] | None) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self._tail = (self._tail + line)[-LOG_TAIL_BYTES:]
            if on_line:
                self._tell(on_line, line.decode(errors="replace"))

    def _wait(self) -> None:
        code = self._process.wait()
        reaper.kill_group(self.pid)
        self._reader.join(0.2)
        self._tell(self.exited.set_result, code)

    def _tell(self, listener: Callable[[Any], None], news: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(listener, news)


class Children:
    def __init__(self, fail: Callable[[Exception], None]) -> None:
        self._fail = fail
        self._all: list[Child] = []
        self.scratch = Path(tempfile.mkdtemp(prefix="workerplan-"))
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, self.scratch],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        allow_many_files()

    def start(self, name: str, command: Command) -> Child:
        """Start a process. If it exits without `may_exit`, the run fails."""
        child = Child(name, command, self.scratch)
        self._all.append(child)
        self._tell_reaper(f"+{child.pid}")
        child.exited.add_done_callback(lambda _: self._exited(child))
        return child

    def kill(self, *, but: Child | None = None) -> None:
        doomed = [child for child in self._all if child is not but]
        for child in doomed:
            child.kill()
        for child in doomed:
            child.join()

    def close(self) -> None:
        self.kill()
        for child in self._all:
            self._tell_reaper(f"-{child.pid}")
        self._reaper.communicate()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _exited(self, child: Child) -> None:
        self._tell_reaper(f"-{child.pid}")
        if not child.may_exit:
            code = child.exited.result()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
            self._fail(RunError(f"{child.name} {how}.{child.last_words()}"))

    def _tell_reaper(self, line: str) -> None:
        assert self._reaper.stdin
        with contextlib.suppress(OSError, ValueError):  # closed
            self._reaper.stdin.write(f"{line}\n".encode())


def allow_many_files() -> None:
    """Each slot keeps a socket open, and macOS starts a process with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
