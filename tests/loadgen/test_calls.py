"""What a call meets, and what the client does about it, on the embedded worker."""

import pytest

pytestmark = pytest.mark.real

BASE = """
work.backlog = 1
retry = { max_retries = 0, backoff = "fixed", base = "0s" }
downstream.api.reject_latency = "10ms"
job.a.steps = [{ call = "api", times = 4, latency = "10ms" }]
"""
TWO_CALLS = {"downstream.api.limits": [{"rate": "2/h", "algorithm": "fixed-window"}]}


def test_the_client_honours_retry_after(run):
    changes = {
        "downstream.api.limits": [{"rate": "3/s", "algorithm": "anchored-window"}],
        "downstream.api.retry": {"base": "1ms", "honour_retry_after": True},
    }
    calls = run(BASE, changes=changes).calls
    assert calls.status.tolist() == ["ok", "ok", "ok", "throttled", "ok"]
    assert calls.started_at[4] - calls.finished_at[3] >= 1


def test_after_a_call_fails_for_good_no_new_ones_start(run):
    steps = [{"call": "api", "times": 9, "parallel": 3, "latency": "500ms"}]
    result = run(BASE, changes=TWO_CALLS | {"job.a.steps": steps})
    assert result.calls.status.tolist() == ["throttled", "ok", "ok"]
    assert result.attempts.outcome.tolist() == ["failed"]
    assert result.attempts.finished_at[0] >= result.calls.finished_at.max()


def test_a_resumed_job_makes_only_the_calls_that_it_has_left(run):
    changes = {
        "downstream.api.limits": [{"rate": "3/s", "algorithm": "anchored-window"}],
        "retry": {"max_retries": 1, "base": "1s", "jitter": "none", "resume": True},
    }
    result = run(BASE, changes=changes)
    assert result.attempts.outcome.tolist() == ["retry", "ok"]
    assert result.calls.attempt.tolist() == [1, 1, 1, 1, 2]


def test_a_held_connection_keeps_others_waiting_until_it_is_released(run):
    call = {"call": "api", "latency": "1ms"}
    steps = [call | {"hold": True}, {"wait": "400ms"}, call, {"release": "api"}, {"wait": "1s"}]
    result = run(BASE, changes={"work.backlog": 2, "downstream.api.connections": 1, "job.a.steps": steps})
    first, again, other, _ = result.calls.itertuples()
    assert first.job_id == again.job_id != other.job_id
    assert again.waited_s == 0 and other.waited_s > 0.2
    assert other.finished_at < result.attempts.finished_at.min()


def test_pools_past_the_servers_cap_are_refused(run):
    changes = {
        "work.backlog": 4,
        "downstream.api": {"pool": 2, "connections": 4, "reserved": 1},
        "job.a.steps": [{"call": "api", "latency": "600ms"}],
    }
    assert run(BASE, "2x2", changes).calls.status.value_counts().to_dict() == {"ok": 3, "error": 1}


@pytest.mark.parametrize(
    "fault",
    [{"timeout": "5ms"}, {"error_rate": "100%"}, {"outages": [{"at": "0s", "lasts": "1h"}]}],
    ids=lambda fault: next(iter(fault)),
)
def test_the_client_retries_every_kind_of_fault(run, fault):
    result = run(BASE, changes={"downstream.api": fault | {"retry": {"max_retries": 2, "base": "1ms"}}})
    assert result.calls.status.tolist() == ["error"] * 3
    assert result.attempts.outcome.tolist() == ["failed"]
