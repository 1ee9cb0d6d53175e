"""Signals to real workers, and what each library then does with the jobs that it had."""

import pytest

pytestmark = pytest.mark.real

# Two slow jobs are running when the signal comes, and two quick ones are waiting.
SCENARIO = """
work.batches = [{ jobs = 2, job = "slow" }, { jobs = 2, job = "quick" }]
host = { boot = "100ms", grace = "20s" }
job.slow.steps = [{ wait = "1.5s" }]
job.quick.steps = [{ wait = "10ms" }]
"""
SHORT = {"visibility_timeout": "1s", "sweep_every": "500ms"}


def case(name, kind, settings, interrupted, lost):
    needs = {"lease": (), "bullmq": ("redis-server", "node"), "sidekiq": ("redis-server", "sidekiq")}
    marks = pytest.mark.needs(*needs.get(name, ("redis-server",)))
    label = "-".join([name, kind, *(key for key in settings if key not in SHORT)])
    return pytest.param(name, kind, settings, interrupted, lost, marks=marks, id=label)


@pytest.mark.parametrize(
    ("name", "kind", "settings", "interrupted", "lost"),
    [
        case("lease", "kill", SHORT, interrupted=2, lost=0),
        case("lease", "kill", SHORT | {"ack": "early", "prefetch": 1}, interrupted=2, lost=2),
        case("lease", "stop", {}, interrupted=0, lost=0),
        case("lease", "stop", {"stop_timeout": "10ms"}, interrupted=2, lost=0),
        case("celery", "kill", SHORT, interrupted=2, lost=2),
        case("celery", "kill", SHORT | {"ack": "late", "visibility_timeout": "2s"}, interrupted=2, lost=0),
        case("celery", "stop", {}, interrupted=0, lost=0),
        case("celery", "stop", {"ack": "late", "stop_timeout": "10ms"}, interrupted=2, lost=0),
        case("bullmq", "stop", SHORT, interrupted=2, lost=0),
        case("bullmq", "stop", {"on_stop": "drain"}, interrupted=0, lost=0),
        case("bullmq", "kill", SHORT | {"max_redeliveries": 0}, interrupted=2, lost=2),
        case("sidekiq", "kill", {}, interrupted=2, lost=2),
        case("sidekiq", "stop", {"stop_timeout": "10ms"}, interrupted=2, lost=0),
    ],
)
def test_what_becomes_of_running_jobs(run, name, kind, settings, interrupted, lost):
    changes = {"worker.runtime": name, "runtime": settings, "event": [{"kind": kind, "at": "550ms"}]}
    result = run(SCENARIO, changes=changes)
    metrics, cut = result.metrics(), result.attempts[result.attempts.outcome == "interrupted"]

    assert not result.info.reached_limit
    assert (metrics["interrupted"], metrics["lost"], metrics["succeeded"]) == (interrupted, lost, 4 - lost)
    assert set(cut.instance) <= {"w1"}
    if kind == "kill":
        assert cut.finished_at.isna().all()
    old, new = result.info.lives
    assert new.started_at >= old.exited_at + 0.099
    assert result.info.events[0].kind == {"kill": "kill", "stop": "exit"}[kind]


def test_both_generations_fetch_during_a_rollout_and_the_grace_ends_in_sigkill(run):
    changes = {
        "host": {"boot": "100ms", "overlap": "400ms", "grace": "100ms"},
        "runtime.visibility_timeout": "500ms",
        "event": [{"kind": "rollout", "at": "0s"}],
    }
    result = run(SCENARIO, changes=changes)
    old, new = result.info.lives
    assert new.started_at < old.sigterm_at < old.sigkill_at
    assert (result.metrics()["run_again"], result.metrics()["succeeded"]) == (2, 4)


def test_a_job_that_outlasts_a_lease_that_is_not_renewed_runs_twice(run):
    runtime = {"visibility_timeout": "300ms", "renews": False, "max_redeliveries": 1}
    result = run(SCENARIO, changes={"work.batches": [{"jobs": 1, "job": "slow"}], "runtime": runtime})
    assert result.attempts.outcome.tolist() == ["ok", "ok"]


def test_a_run_ends_with_its_last_instance_and_hidden_jobs_are_not_called_lost(run):
    result = run(SCENARIO, changes={"event": [{"kind": "kill", "at": "550ms", "restart": False}]})
    metrics = result.metrics()
    assert not result.info.reached_limit
    assert (metrics["interrupted"], metrics["lost"], metrics["unfinished"]) == (2, 0, 4)
