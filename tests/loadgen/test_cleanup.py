"""However a run ends, no process is left, and what was recorded is kept and marked incomplete."""

import contextlib
import signal
import subprocess
import sys
import time

import psutil
import pytest

from workerplan.runs import load_run

pytestmark = [pytest.mark.real, pytest.mark.needs("redis-server")]

PARENT = """
import signal, sys
from workerplan.experiments.launch import launch
from workerplan.scenario import Scenario

signal.signal(signal.SIGINT, signal.default_int_handler)
steps = [{"wait": "50ms"}]
tables = {"work": {"backlog": 800}, "worker": {"runtime": "celery"}, "job": {"a": {"steps": steps}}}
tell = lambda progress: print(progress.done, flush=True)
launch(Scenario.from_dict(tables), "1x2", sys.argv[1], limit_s=30, on_progress=tell)
"""


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(
    ("victim", "number", "message"),
    [
        ("parent", signal.SIGINT, "KeyboardInterrupt"),
        ("parent", signal.SIGKILL, ""),
        ("loadgen run", signal.SIGKILL, "RunError: The run's supervisor was killed by signal 9"),
        ("locustfile", signal.SIGKILL, "RunError: Locust was killed by signal 9"),
        ("celery.worker", signal.SIGKILL, "RunError: Worker w1 was killed by signal 9"),
        ("redis-server", signal.SIGKILL, "RunError: redis-server was killed by signal 9"),
    ],
    ids=["Ctrl-C", "parent", "supervisor", "Locust", "worker", "broker"],
)
def test_nothing_is_left_running(tmp_path, victim, number, message):
    command = [sys.executable, "-c", PARENT, tmp_path / "run"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        assert any(int(done) >= 25 for done in child.stdout)
        parent = psutil.Process(child.pid)
        family = sorted(parent.children(recursive=True), key=lambda process: len(process.parents()))
        assert len(family) >= 7  # supervisor, reaper, Redis, Locust, and Celery with its two children
        named = (process for process in family if victim in " ".join(process.cmdline()))
        (parent if victim == "parent" else next(named)).send_signal(number)
        assert message in child.communicate(timeout=20)[1]

    deadline = time.monotonic() + 10
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(filter(is_alive, family))
    kept = load_run(tmp_path / "run")
    assert not kept.info.complete
    assert kept.info.jobs == 800 and kept.metrics()["succeeded"] > 0
