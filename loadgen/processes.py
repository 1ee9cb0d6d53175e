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
_HARMLESS_VARIABLES = (
    "PATH",
    "HOME",
    "LANG",
    "TMPDIR",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "GEM_HOME",
    "GEM_PATH",
)


@dataclass(frozen=True)
class Command:
    """How to start a process. `env` is its whole environment."""

    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    directory: str | None = None
    on_line: Callable[[str], None] | None = None
    """Hears each line of output, in the event loop."""


def own_command(argv: Sequence[str], settings: Mapping[str, Any], **env: str) -> Command:
    """One of our own programs. It sees no variable, such as CELERY_BROKER_URL, that could redirect it."""
    kept = {name: os.environ[name] for name in _HARMLESS_VARIABLES if name in os.environ}
    return Command(argv, kept | env | {"LOADGEN_SETTINGS": json.dumps(settings)})


def python(module: str) -> list[str]:
    """The arguments that run a module in this Python."""
    return [sys.executable, "-P", "-m", module]


def find_program(name: str, install: str) -> str:
    """The path of a program, or an error that gives the command to `install` it."""
    if path := shutil.which(name):
        return path
    raise RunError(f"{name} is not installed, and this run needs it. Install it with: {install}")


class Child:
    """One process, with all that it starts."""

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
        """SIGKILL for every one of its processes."""
        self.may_exit = True
        strays = self.family()  # some may have left the group
        self.signal_all(signal.SIGKILL)
        for process in strays:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def signal_all(self, number: int) -> None:
        """Send a signal to its process group."""
        if self._process.returncode is None:
            reaper.kill_group(self.pid, number)

    def family(self) -> list[psutil.Process]:
        """Its first process and all descendants. Empty once it has exited."""
        with contextlib.suppress(psutil.Error):
            if self._process.returncode is None:
                leader = psutil.Process(self.pid)
                return [leader, *leader.children(recursive=True)]
        return []

    def join(self) -> None:
        """Wait a moment for it to exit."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)

    def last_words(self, only_errors: bool = False) -> str:
        """The line of its output that best says what went wrong, without any password in a URL."""
        lines = [line.strip() for line in self._tail.decode(errors="replace").splitlines() if line.strip()]
        errors = [line for line in lines if re.search(r"Error\b|Exception\b", line)]
        if errors or only_errors:
            lines = errors
        if not lines:
            return ""
        without_passwords = re.sub(r"://\S*@", "://", lines[-1])
        return f" It said: {without_passwords[:300]}"

    def _read(self, on_line: Callable[[str], None] | None) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self._tail = (self._tail + line)[-LOG_TAIL_BYTES:]
            if on_line:
                self._notify(on_line, line.decode(errors="replace"))

    def _wait(self) -> None:
        code = self._process.wait()
        reaper.kill_group(self.pid)
        self._reader.join(0.2)
        self._notify(self.exited.set_result, code)

    def _notify(self, listener: Callable[[Any], None], value: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(listener, value)


class Processes:
    """Every child of a run, and the scratch folder in which they start."""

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

    def kill(self) -> None:
        """Kill every child, and wait until they have gone."""
        for child in self._all:
            child.kill()
        for child in self._all:
            child.join()

    def close(self) -> None:
        """Kill every child, and remove the scratch folder."""
        self.kill()
        for child in self._all:
            self._tell_reaper(f"-{child.pid}")
        self._reaper.communicate()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _exited(self, child: Child) -> None:
        self._tell_reaper(f"-{child.pid}")
        if not child.may_exit:
            code = child.exited.result()
            how = f"exited with code {code}"
            if code < 0:
                how = f"was killed by signal {-code}"
            self._fail(RunError(f"{child.name} {how}.{child.last_words()}"))

    def _tell_reaper(self, line: str) -> None:
        assert self._reaper.stdin
        with contextlib.suppress(OSError, ValueError):  # closed
            self._reaper.stdin.write(f"{line}\n".encode())


def allow_many_files() -> None:
    """Each slot keeps a socket open, and macOS starts a process with room for 256."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
