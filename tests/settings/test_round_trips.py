"""Plan, save the settings unchanged beside an app that knows nothing of workerplan, and run it against the mock."""

import itertools
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import redis

import workerplan as wp
from loadgen.network import free_port
from loadgen.runtimes.bullmq.backend import find_packages

pytestmark = [pytest.mark.real, pytest.mark.needs("redis-server")]

MOCK = """
downstream = { quick = {}, slow = {}, down = { error_rate = "100%" } }
job.any.steps = [
  { call = "quick", latency = "1ms" }, { call = "slow", latency = "600ms" }, { call = "down", latency = "1ms" },
]
"""
SCENARIO = """
work.backlog = 30
downstream.slow = {}
job.Routine.steps = [{ call = "slow", latency = "600ms" }]
goal.drain_within = "8s"
search = { max_instances = 1, max_concurrency = 3 }
"""
NODE = pytest.mark.needs("node")
RUBY = pytest.mark.needs("sidekiq")
PYTHON_APPS = {"celery": "celery_app", "rq": "rq_app", "dramatiq": "dramatiq_app"}


@contextmanager
def running(argv, **options):
    """A process that leads a group of its own, all of which ends with the block."""
    with subprocess.Popen(argv, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def urls(tmp_path_factory):
    file = tmp_path_factory.mktemp("mock") / "mock.toml"
    file.write_text(MOCK)
    with running(
        [sys.executable, "-m", "workerplan", "mock", file], stdout=subprocess.PIPE, text=True
    ) as mock:
        yield dict(mock.stdout.readline().split()[:2] for _ in range(3))


@pytest.fixture
def redis_url(tmp_path):
    port = str(free_port())
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""]
    with running(argv, cwd=tmp_path, stdout=subprocess.PIPE) as server:
        assert any(b"Ready to accept" in line for line in server.stdout)
        yield f"redis://127.0.0.1:{port}/0"


class App:
    """One of `apps`, in a folder with the saved settings."""

    def __init__(self, runtime, found, folder, redis_url):
        self.library = runtime.partition("-")[0]
        self.folder = shutil.copytree(Path(__file__).parent / "apps", folder / "app")
        wp.write_settings(found, self.folder)
        self.redis = redis.Redis.from_url(redis_url)
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": str(self.folder),
            "REDIS_URL": redis_url,
            "RQ_REDIS_URL": redis_url,
        }
        if self.library == "bullmq":
            self.env["NODE_PATH"] = str(find_packages() / "node_modules")

    def enqueue(self, jobs):
        scripts = {"bullmq": ["node", "bullmq_app.cjs"], "sidekiq": ["ruby", "sidekiq_app.rb"]}
        argv = scripts.get(self.library, [sys.executable, f"{self.library}_app.py"])
        subprocess.run([*argv, json.dumps(jobs)], cwd=self.folder, env=self.env, check=True, timeout=60)

    def worker(self, **options):
        if self.library == "bullmq":
            argv = ["node", "bullmq_app.cjs"]
        elif self.library == "sidekiq":
            argv = ["sidekiq", "-r", "./sidekiq_app.rb", "-C", "sidekiq.yml"]
        else:
            command = (self.folder / "start.sh").read_text()
            argv = shlex.split(command.replace("YOUR_APP", PYTHON_APPS[self.library]))
        return running(argv, cwd=self.folder, env=self.env, **options)

    def log(self):
        return sorted(map(json.loads, self.redis.lrange("log", 0, -1)), key=lambda entry: entry[2])

    def times(self, event, name):
        return [at for each, job, at in self.log() if each == event and job.startswith(name)]

    def most_at_once(self):
        return max(itertools.accumulate(1 if event == "start" else -1 for event, _, _ in self.log()))


def wait_until(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def hurry_sidekiq_retries(app, count):
    """Sidekiq adds up to 10 s to a delay, and polls slowly. Move each retry to its queue, and return the delays."""
    delays_s = []
    for _ in range(count):
        wait_until(lambda: app.redis.zcard("retry"))
        ((job, due_at),) = app.redis.zpopmin("retry")
        delays_s.append(due_at - app.times("end", "failing")[-1])
        app.redis.rpush("queue:default", job)
    return delays_s


@pytest.mark.parametrize(
    ("runtime", "retry", "least_delays_s"),
    [
        ("celery", {"max_retries": 1, "backoff": "exponential", "jitter": "none"}, [1]),
        ("celery-threads", {"base": "700ms"}, [0.7, 0.7]),
        ("celery-gevent", {"backoff": "exponential", "base": "400ms", "jitter": "none"}, [0.4, 0.8]),
        pytest.param("bullmq", {"backoff": "exponential", "base": "500ms"}, [0.5, 1], marks=NODE),
        pytest.param("sidekiq", {"backoff": "exponential", "base": "100s"}, [100, 200], marks=RUBY),
        ("rq", {"max_retries": 1}, [0]),
        ("dramatiq", {"max_retries": 1, "base": "300ms"}, [0.3]),
    ],
)
def test_a_real_worker_does_what_was_planned(make, urls, redis_url, tmp_path, runtime, retry, least_delays_s):
    changes = {"worker.runtime": runtime, "worker.pace": "1/100ms", "runtime.on_stop": "drain"}
    plan = wp.plan(make(SCENARIO, changes | {"retry": {"max_retries": 2} | retry}), replications=4)
    app = App(runtime, wp.plan_settings(plan), tmp_path, redis_url)
    attempts = 1 + len(least_delays_s)
    jobs = [("failing", "down"), *[("quick", "quick")] * 7, *[("slow", "slow")] * 4]
    app.enqueue([("Routine", name, urls[downstream]) for name, downstream in jobs])
    with app.worker() as worker:
        if runtime == "sidekiq":
            delays_s = hurry_sidekiq_retries(app, len(least_delays_s))
        wait_until(
            lambda: len(app.times("end", "failing")) == attempts and len(app.times("end", "slow")) == 4
        )
        app.enqueue([("Routine", "last", urls["slow"])])
        wait_until(lambda: app.times("start", "last"))
        worker.terminate()
        stopped_at = time.time()
        wait_until(lambda: app.times("end", "last") or worker.poll() is not None)
        assert app.times("end", "last")[0] > stopped_at, "the running job finishes after SIGTERM"
        if (
            runtime != "rq"
        ):  # an idle worker of RQ 3.1 sometimes hangs as it exits, after it has stopped fetching
            assert worker.wait(timeout=30) == 0

    assert app.most_at_once() == plan.pick.fleet.concurrency == 3
    starts = app.times("start", "")
    # Eight starts take 0.7 s at this pace, and a few milliseconds without it.
    assert 0.55 < min(later - first for first, later in zip(starts, starts[7:], strict=False)) < 1.4
    assert len(app.times("start", "failing")) == attempts
    if runtime != "sidekiq":
        delays_s = [
            b - a
            for a, b in zip(app.times("end", "failing"), app.times("start", "failing")[1:], strict=False)
        ]
    else:
        assert not app.redis.zcard("retry") and app.redis.zcard("dead") == 1
    slack_s = 20 if runtime == "sidekiq" else 5
    for delay_s, least_s in zip(delays_s, least_delays_s, strict=True):
        assert least_s - 0.05 < delay_s < least_s + slack_s


@pytest.mark.parametrize(
    "runtime", ["celery-threads", pytest.param("bullmq", marks=NODE), pytest.param("sidekiq", marks=RUBY)]
)
def test_an_urgent_job_goes_first(make, urls, redis_url, tmp_path, runtime):
    urgent = {"priority": 1, "steps": [{"wait": "1ms"}]}
    scenario = make(SCENARIO, {"worker.runtime": runtime, "job.Urgent": urgent})
    app = App(runtime, wp.settings(scenario, "1x1"), tmp_path, redis_url)
    app.enqueue([(job, job, urls["quick"]) for job in ["Routine"] * 3 + ["Urgent"] * 3])
    with app.worker():
        wait_until(lambda: len(app.times("start", "")) == 6)
    assert max(app.times("start", "Urgent")) < min(app.times("start", "Routine"))


def test_celery_does_not_start_with_a_pace_that_it_would_ignore(make, redis_url, tmp_path):
    digest = {"pace": "1/min", "steps": [{"wait": "1ms"}]}
    scenario = make(SCENARIO, {"worker.runtime": "celery-threads", "job.digest": digest})
    app = App("celery", wp.settings(scenario, "1x1"), tmp_path, redis_url)
    with app.worker(stderr=subprocess.PIPE, text=True) as worker:
        _, errors = worker.communicate(timeout=40)
    assert worker.returncode != 0
    assert "registered name in place of ['digest']" in errors
