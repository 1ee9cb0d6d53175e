import os
import subprocess
import sys
import tomllib
from contextlib import contextmanager

import pytest
import redis

from loadgen.network import free_port
from loadgen.runtimes.bullmq.backend import find_packages
from workerplan.errors import RunError
from workerplan.experiments.launch import launch
from workerplan.scenario import Scenario


@pytest.fixture(autouse=True)
def _bullmq_is_installed(request):
    if any("node" in mark.args for mark in request.node.iter_markers("needs")):
        try:
            find_packages()
        except RunError as error:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def pytest_generate_tests(metafunc):
    """`library` is each real library, `runtime` adds `lease`, and `every_runtime` adds Celery's pools."""
    programs = {"celery": (), "bullmq": ("node",), "sidekiq": ("sidekiq",)}
    real = [
        pytest.param(name, marks=pytest.mark.needs("redis-server", *more)) for name, more in programs.items()
    ]
    pools = [
        pytest.param(name, marks=pytest.mark.needs("redis-server"))
        for name in ("celery-threads", "celery-gevent")
    ]
    choices = {"library": real, "runtime": ["lease", *real], "every_runtime": ["lease", *real, *pools]}
    for argument, values in choices.items():
        if argument in metafunc.fixturenames:
            metafunc.parametrize(argument, values)


@pytest.fixture
def run(tmp_path):
    """Launch a scenario, given as itself or as TOML, in `tmp_path / "run"`."""

    def run(scenario, fleet="1x2", changes=None, limit_s=40, folder="run", **options):
        if isinstance(scenario, str):
            scenario = Scenario.from_dict(tomllib.loads(scenario))
        return launch(scenario.set(changes or {}), fleet, tmp_path / folder, limit_s=limit_s, **options)

    return run


@pytest.fixture
def broker(tmp_path):
    """Someone's Redis: its URL, with a password, and a client."""
    port = free_port()
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", "hunter2"]
    with subprocess.Popen(["redis-server", *options], cwd=tmp_path, stdout=subprocess.PIPE) as server:
        try:
            assert any(b"Ready to accept" in line for line in server.stdout)
            url = f"redis://:hunter2@127.0.0.1:{port}/3"
            yield url, redis.Redis.from_url(url, decode_responses=True)
        finally:
            server.kill()


@pytest.fixture
def mock(tmp_path):
    """Serve a scenario's mock alone, giving each downstream's URL."""

    @contextmanager
    def mock(text, *options):
        (path := tmp_path / "mock.toml").write_text(text)
        command = [sys.executable, "-m", "loadgen", "mock", path, *options]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield dict(server.stdout.readline().split()[:2] for _ in tomllib.loads(text)["downstream"])
            finally:
                server.terminate()
                server.communicate()

    return mock
