"""Scenarios whose pasted settings once undid their plan. Each plan's text must hold what was simulated."""

import json
from pathlib import Path

import pytest
import yaml

import workerplan as wp
from workerplan.planning.findings import find
from workerplan.prediction.variants import Evaluator

CASES = Path(__file__).parent / "cases"


def load(name, changes=None):
    return wp.load(CASES / f"{name}.toml").set(changes or {})


def planned(name, changes=None):
    """The pick, and the text of each file to paste. No value in them may be one that a finding faults."""
    plan = wp.plan(load(name, changes), effort="quick")
    assert plan.to_paste.meets_goal
    assert [
        finding
        for finding in find(Evaluator(plan.to_paste))
        if finding.severity == "fault" and finding.changes
    ] == []
    return plan.to_paste, {setting.file: setting.text for setting in wp.plan_settings(plan)}


def task_options(files):
    names = {}
    exec(files["task_options.py"], names)
    for handler in names.keys() & {"keep_pace", "outrank_annotations"}:
        names["worker_init"].disconnect(names[handler])
    return names["OPTIONS"]


def test_the_retries_that_the_plan_needs_are_pasted():
    pick, files = planned("needs-retries")
    retry = pick.fleets["worker"].spec.retry
    assert sum(retry.base * 2**number for number in range(retry.max_retries)) > 30
    assert f"attempts: {retry.max_retries + 1}," in files["job_options.js"]
    assert 'backoff: { type: "exponential", delay: 1000 }' in files["job_options.js"]


def test_the_advised_grace_is_pasted():
    _, files = planned("advice-not-pasted")
    (container,) = json.loads(files["task-definition.json"])["containerDefinitions"]
    assert container["stopTimeout"] == 120
    assert yaml.safe_load(files["sidekiq.yml"])[":timeout"] == 115


@pytest.mark.slow
def test_a_pick_is_not_its_own_risk():
    pick, files = planned("early-ack")
    assert [finding for finding in find(Evaluator(pick)) if finding.severity != "note"] == []
    assert all(options["acks_late"] for options in task_options(files).values())
    assert "RAILWAY_DEPLOYMENT_DRAINING_SECONDS=25" in files["railway.env"]


def test_celery_is_paced_as_planned():
    _, files = planned("pace-binds")
    assert all(options["rate_limit"] for options in task_options(files).values())


def test_celery_paces_each_class_apart_in_the_simulation_too():
    scenario = load("shared-pace")
    files = {setting.file: setting.text for setting in wp.settings(scenario, "1x2")}
    assert [options["rate_limit"] for options in task_options(files).values()] == ["5/s"] * 2
    prediction = wp.predict(scenario, "1x2", effort="quick")
    assert prediction.mean("wait_p95_s") == pytest.approx(9.5 * 60, rel=0.02)
    assert not prediction.meets_goal


def test_gevent_is_started_as_gevent():
    command, *_ = wp.settings(load("shared-pace", {"worker.runtime": "celery-gevent"}), "1x2")
    assert "--pool=gevent" in command.text


def test_the_pasted_size_has_the_planned_cores():
    pick, files = planned("unsold-size")
    assert pick.fleets["worker"].spec.size.cpus == 4
    assert json.loads(files["daemon.json"])["resources"]["requests"]["memory"] == "8Gi"


def test_the_pasted_size_is_one_of_renders_plans_or_fargates_pairs():
    _, files = planned("unsold-size", {"worker.host": "render"})
    assert yaml.safe_load(files["render.yaml"])["plan"] == "pro plus"
    _, files = planned("unsold-size", {"worker.host": "ecs"})
    task = json.loads(files["task-definition.json"])
    assert (task["cpu"], task["memory"]) == ("4096", "8192")


def test_a_grace_past_the_hosts_cap_is_refused_and_the_cap_loses_jobs():
    with pytest.raises(wp.InputError, match="allows at most 120 s"):
        wp.plan(load("grace-past-cap"))
    at_the_cap = wp.predict(load("grace-past-cap", {"host.grace": "120s"}), "1x10", effort="quick")
    (finding,) = [finding for finding in find(Evaluator(at_the_cap)) if finding.key == "grace"]
    assert finding.severity == "fault" and "they are lost" in finding.text
    assert not at_the_cap.meets_goal


def test_no_vercel_function_runs_for_45_minutes():
    plan = wp.plan(load("past-function-limit"), effort="quick")
    assert plan.pick is None
    (finding,) = [finding for finding in plan.findings if finding.key == "job-timeout"]
    assert "more than 30 min" in finding.advice


def test_vercel_drops_messages_after_a_day():
    scenario = load("past-function-limit", {"work.backlog": 400, "job.j.steps.0.wait": "4min"})
    prediction = wp.predict(scenario, "1x1", effort="quick")
    assert prediction.mean("failed_share") == pytest.approx(1 - 24 * 60 / 4 / 400, abs=0.01)
    (finding,) = [finding for finding in find(Evaluator(prediction)) if finding.key == "expiry"]
    assert wp.predict(scenario.set(finding.changes), "1x1", effort="quick").meets_goal


def test_a_workflows_lock_takes_256_at_most():
    assert wp.plan(load("workflow-cap"), effort="quick").pick is None
    pick, files = planned("workflow-cap", {"goal.drain_within": "15min"})
    assert 200 <= pick.deployment.slots <= 256
    assert f"concurrency = {pick.deployment.slots}," in files["workflow.txt"]


def test_vercel_queues_has_its_own_key_for_the_cap():
    pick, files = planned("workflow-cap", {"worker.runtime": "vercel-queues"})
    (function,) = json.loads(files["vercel.json"])["functions"].values()
    assert function["experimentalTriggers"][0]["maxConcurrency"] == pick.deployment.slots >= 500


@pytest.mark.slow
def test_bullmq_is_advised_the_one_pace_that_it_can_be_set_to(make):
    scenario = make("""work.backlog = 500\ngoal.drain_within = "1min"\nworker = { runtime = "bullmq", host = "ecs" }
    downstream.api.limits = [{ rate = "1200/min", burst = 10 }]
    job.a.steps = [{ call = "api", latency = "300ms" }]
    job.b.steps = [{ call = "api", latency = "1s" }, { wait = "2s" }]""")
    files = {each.file: each.text for each in wp.plan_settings(wp.plan(scenario, effort="quick"))}
    assert "limiter:" in files["left-to-your-code.txt"]
