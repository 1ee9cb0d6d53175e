"""Real runs from end to end. A busy machine can only make things slower, so times are bounded from below."""

import contextlib
import json
from urllib.request import urlopen

import pandas as pd
import psutil
import pytest

from loadgen.network import free_port
from workerplan.errors import InputError, RunError
from workerplan.scenario import load

pytestmark = pytest.mark.real

MIXED = """
work = { backlog = 24, arrivals = { rate = "20/s", burstiness = 0 }, duration = "0.52s" }
retry = { max_retries = 0 }
downstream.api = {}
downstream.db = { connections = 1 }

[job.export]
share = 3
steps = [
  { cpu = "4ms" },
  { call = "api", times = 3, parallel = 2, latency = "20ms" },
  { call = "db", latency = "10ms" },
  { wait = "2ms" },
]

[job."=doomed"]
steps = [{ wait = "1ms" }]
always_fails = "100%"
"""
TINY = 'work.backlog = 6\njob.a.steps = [{ wait = "10ms" }]'


def test_every_job_is_accounted_for(run, every_runtime):
    runtime, reports = every_runtime, []
    result = run(MIXED, "2x2", {"worker.runtime": runtime}, on_progress=reports.append)
    attempts, calls, info = result.attempts, result.calls, result.info

    assert (info.complete, info.source, info.runtime, info.jobs) == (True, "mock", runtime, 34)
    assert attempts.job_id.nunique() == len(attempts) == 34
    exports = attempts[attempts.job == "export"]
    assert set(exports.outcome) == {"ok"}
    assert set(attempts[attempts.job == "=doomed"].outcome) == {"failed"}
    assert (attempts.started_at >= attempts.enqueued_at - 0.001).all()
    assert (attempts.enqueued_at == info.time_zero).sum() == 24
    assert exports.cpu_s.min() >= 0.004
    assert calls.downstream.value_counts().to_dict() == {"api": 3 * len(exports), "db": len(exports)}
    assert set(result.resources.instance) == {"w1", "w2"}

    failed = 34 - len(exports)
    assert reports[-1][:4] == (34, 34, failed, 0)
    locust = pd.read_csv(result.path / "locust_stats.csv").set_index("Name")
    assert locust.loc["Aggregated", ["Request Count", "Failure Count"]].tolist() == [34, failed]
    assert "'=doomed" in locust.index
    assert load(result.scenario_path).work.backlog == 24


def test_the_library_retries_after_the_delay(run, runtime):
    changes = {
        "worker.runtime": runtime,
        "runtime.poll_every": "100ms" if runtime == "sidekiq" else "0s",
        "retry": {"max_retries": 1, "backoff": "fixed", "base": "200ms", "jitter": "none"},
        "job.a.always_fails": "100%",
        "work.backlog": 1,
    }
    result = run(TINY, changes=changes)
    attempts = result.attempts
    assert attempts.outcome.tolist() == ["retry", "failed"]
    assert attempts.started_at[1] - attempts.finished_at[0] >= 0.195
    assert ("retry.jitter" in " ".join(result.info.notes)) == (runtime == "sidekiq")


@pytest.mark.needs("redis-server", "node")
@pytest.mark.parametrize("name", ["celery", "bullmq"])
def test_a_policy_that_the_library_has_no_setting_for_goes_through_its_hook(run, name):
    retry = {"max_retries": 9, "backoff": "polynomial", "base": "900ms", "give_up_after": "900ms"}
    changes = {"worker.runtime": name, "retry": retry, "job.a.always_fails": "100%", "work.backlog": 1}
    attempts = run(TINY, changes=changes).attempts
    assert attempts.outcome.tolist() == ["retry", "failed"]
    assert attempts.started_at[1] - attempts.finished_at[0] >= 0.895


def test_priority_and_pacing_are_the_librarys_own(run, runtime):
    changes = {
        "worker.runtime": runtime,
        "worker.pace": "1/100ms",
        "runtime.pace_by_class": False,  # paced apart, the two classes would take turns
        "job.urgent": {"steps": [{"wait": "10ms"}], "priority": 1},
    }
    result = run(TINY, "1x1", changes)
    attempts = result.attempts.sort_values("started_at")
    assert attempts.job.tolist() == ["urgent"] * 3 + ["a"] * 3
    if runtime == "sidekiq":
        assert any(note.startswith("Not honoured: worker.pace") for note in result.info.notes)
    else:
        assert attempts.started_at.max() - result.info.time_zero >= 0.49


def test_a_shared_broker_is_left_as_it_was(run, library, broker):
    url, client = broker
    theirs = {"celery", "queue:default", "bull:jobs:wait"}
    for key in theirs:
        client.rpush(key, "their job")
    result = run(TINY, changes={"worker.runtime": library, "work.backlog": 500}, broker=url, limit_s=0.5)

    assert result.info.reached_limit
    assert result.metrics()["succeeded"] + result.metrics()["unfinished"] == 500
    assert set(client.keys()) == theirs
    assert all(client.lrange(key, 0, -1) == ["their job"] for key in theirs)
    assert not any("hunter2" in file.read_text() for file in result.path.iterdir())


@pytest.mark.needs("redis-server", "sidekiq")
def test_sidekiq_will_not_share_a_retry_set(run, broker):
    url, client = broker
    client.zadd("retry", {"their job": 0})
    with pytest.raises(RunError, match="unused database"):
        run(TINY, changes={"worker.runtime": "sidekiq"}, broker=url)
    assert client.keys() == ["retry"]


@pytest.mark.needs("redis-server")
def test_a_wrong_broker_gets_a_message_without_its_password(run, broker, tmp_path):
    with pytest.raises(RunError, match="broker cannot be used") as caught:
        run(TINY, changes={"worker.runtime": "celery"}, broker=broker[0].replace("hunter2", "hunter3"))
    assert "hunter" not in str(caught.value)
    with pytest.raises(InputError, match="Redis URL"):
        run(TINY, changes={"worker.runtime": "celery"}, broker="localhost")
    assert not (tmp_path / "run").exists()


def test_a_missing_program_is_named_with_its_install_command(run, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(RunError, match="apt-get install redis-server"):
        run(TINY, changes={"worker.runtime": "celery"})


def test_a_run_is_never_overwritten(run):
    first = run(
        TINY, info={"speedup": 3, "notes": ["A sample."]}, changes={"worker.runtime": "vercel-queues"}
    )
    assert first.info.speedup == 3
    assert first.info.notes[0] == "A sample." and "stood in for vercel-queues" in " ".join(first.info.notes)
    with pytest.raises(InputError, match="never overwritten"):
        run(TINY)


@pytest.mark.parametrize(
    ("fleet", "changes", "message"),
    [
        ("65x1", {}, "64 instances"),
        ("1x1", {"work.backlog": 2_000_000}, "1,000,000"),
        ("1x1", {"job": {}}, "job"),
    ],
)
def test_what_is_too_large_or_empty_is_refused(run, fleet, changes, message):
    with pytest.raises(InputError, match=message):
        run(TINY, fleet, changes)


def test_half_a_core_runs_at_half_speed(run):
    result = run('work.backlog = 10\nworker.cpus = 0.5\njob.a.steps = [{ cpu = "30ms" }]', "1x4")
    assert result.metrics()["drain_s"] >= 0.6
    assert result.info.cores == 0.5


def test_a_fleet_that_wants_more_cores_than_the_machine_has_is_saturated(run):
    cores = 2 * psutil.cpu_count()
    changes = {"worker.cpus": cores, "work.backlog": 8 * cores}
    result = run('job.a.steps = [{ cpu = "100ms" }]', (1, cores), changes)
    assert result.info.saturated
    assert "saturated" in result.info.notes[0]


def test_distributed_locust_counts_every_job_and_serves_its_web_ui(run):
    port, seen, listening = free_port(), [], set()

    def look(progress):
        if not seen:
            with urlopen(f"http://127.0.0.1:{port}/stats/requests", timeout=20) as response:
                seen.append(json.load(response))
            for child in psutil.Process().children(recursive=True):
                listening.update(each.laddr.ip for each in child.net_connections() if each.status == "LISTEN")

    result = run(MIXED, "1x4", {"work.duration": "1.52s"}, processes=2, web_port=port, on_progress=look)
    assert len(seen[0]["workers"]) == 2
    assert listening == {"127.0.0.1"}
    locust = pd.read_csv(result.path / "locust_stats.csv").set_index("Name")
    assert locust.loc["Aggregated", "Request Count"] == result.info.jobs == 54


def test_the_stop_button_in_the_web_ui_ends_the_run(run):
    port = free_port()

    def press(progress):
        with contextlib.suppress(OSError):  # Locust exits before it answers
            urlopen(f"http://127.0.0.1:{port}/stop", data=b"", timeout=20)

    with pytest.raises(RunError, match="stopped in Locust's web UI"):
        run(TINY, changes={"work.backlog": 2000}, web_port=port, on_progress=press)
