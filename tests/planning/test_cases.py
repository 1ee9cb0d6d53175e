"""Questions that people really asked, each as a short scenario, with the answer that arithmetic gives.

Cases 14 and 16 are with the USL fit and the importers.
"""

import numpy as np
import pytest

import workerplan as wp


def finding(scenario, fleet, key):
    return next(found for found in wp.check(scenario, fleet).findings if found.key == key)


@pytest.mark.slow
def test_1_flat_throughput_means_more_threads_only_add_latency(make):
    fitted = wp.fit(
        make('work.backlog = 1000\ngoal.drain_within = "10min"'), points={1: 2.5, 5: 2.5, 40: 2.5}
    )
    assert "serialis" in fitted.usl.advice
    found = wp.predict(fitted.scenario, "1x40")
    assert found.mean("throughput_per_s") == pytest.approx(2.5, rel=0.05)
    assert wp.plan(fitted.scenario).recommended.fleet.slots == 1


def test_2_a_held_connection_caps_the_slots(make):
    plan = wp.plan(make("""work.backlog = 50_000\ndownstream.db.connections = 120\ngoal.drain_within = "8h"
    job.a.steps = [{ call = "db", latency = "60s" }]"""))  # fmt: skip
    least, most = plan.choice.safe_slots
    assert 105 <= least <= plan.recommended.fleet.slots <= most == 120
    assert "at least 105" in plan.reason
    assert "db's 120 connections" in plan.reason


def test_3_a_per_worker_rate_limit_is_multiplied_by_the_fleet(make):
    scenario = make("""work.backlog = 200\ngoal.drain_within = "20min"
    worker = { runtime = "celery", host = "render", pace = "20/min" }
    downstream.api.limits = [{ rate = "20/min", burst = 5 }]\njob.a.steps = [{ call = "api", latency = "1s" }]""")
    found = finding(scenario, "4x2", "pace")
    assert "80 jobs/min" in found.text
    assert found.advice.startswith("Set it to 5/min, or 4/min as 5 instances overlap")
    assert not wp.predict(scenario, "4x2").meets_goal
    assert wp.predict(scenario.set(found.changes), "4x2").meets_goal
    pick = wp.plan(scenario).recommended
    assert 10 < pick.instances * pick.scenario.worker.pace.rate.per_s * 60 <= 20
    assert wp.check(pick.scenario, pick.fleet, seed=5).meets_goal


def test_4_the_daily_limit_binds_and_drain_time_is_a_staircase(make):
    limits = ", ".join(
        f'{{ rate = "{rate}", algorithm = "fixed-window", excess = "hold" }}'
        for rate in ("3/s", "100/min", "300/h", "2000/day")
    )
    scenario = make(f"""work.backlog = 4100\ngoal.drain_within = "3day"\ndownstream.api.limits = [{limits}]
    job.a.steps = [{{ call = "api", latency = "100ms" }}]""")
    found = finding(scenario, "1x2", "binding-limit")
    assert all(words in found.text for words in ("2,000/day", "one per 43.2 s", "staircase"))
    hours = [
        wp.predict(scenario.set({"work.backlog": jobs}), "1x2").mean("drain_s") / 3600
        for jobs in (300, 301, 2000, 2001)
    ]
    assert hours == pytest.approx([0, 1, 6, 24], abs=0.05)


def test_5_tokens_bind_before_requests(make):
    scenario = make("""work.backlog = 500\ngoal.drain_within = "2h"
    downstream.llm.limits = [{ rate = "5000/min" }, { rate = "1,000,000/min", counts = "cost", burst = 1_000_000 }]
    job.a.steps = [{ call = "llm", latency = "20s", cost = 120_000 }]""")
    assert (
        "1,000,000 tokens/min is the lowest in the long run: 8.33 calls/min"
        in finding(scenario, "1x2", "binding-limit").text
    )
    assert wp.plan(scenario).recommended.fleet.slots == 2


def test_6_retries_that_end_before_the_quota_returns(make):
    scenario = make("""work.backlog = 300\nretry.max_retries = 0\ngoal = { drain_within = "1h", max_throttled = "50%" }
    [downstream.api]\nlimits = [{ rate = "60/54s", algorithm = "fixed-window" }]
    retry = { max_retries = 3, backoff = "fixed", base = "2.3s" }
    [job.a]\nsteps = [{ call = "api", latency = "100ms" }]""")
    found = finding(scenario, "1x4", "retries")
    assert "54 s" in found.text and "cover 6.9 s" in found.text
    assert any(key.endswith("honour_retry_after") for key in found.changes)
    doubled = {"downstream.api.retry.backoff": "exponential", "downstream.api.retry.max_retries": 5}
    failed = [
        wp.predict(scenario.set(changes), "1x4").mean("failed_share")
        for changes in ({}, found.changes, doubled)
    ]
    assert failed[0] > 0.1 and failed[1:] == [0, 0]


@pytest.mark.slow
def test_7_pools_must_fit_at_the_deploy_peak(make):
    scenario = make("""work.backlog = 30_000\ngoal.drain_within = "1h"\nworker.host = "ecs"
    downstream.db = { pool = 19, connections = 237, reserved = 32 }\njob.a.steps = [{ call = "db", latency = "1s" }]""")
    found = finding(scenario, "10x19", "pools")
    assert found.numbers == {"at_rest": 190, "at_peak": 380, "allowed": 205, "safe_pool": 10}
    assert found.advice == "The largest safe pool is 10."
    assert wp.predict(scenario.set({"goal.survive_rollout": False}), "10x19", effort="quick").meets_goal
    assert not wp.predict(scenario, "10x19", effort="quick").meets_goal
    assert (
        wp.predict(scenario.set(found.changes), "10x19", effort="quick")
        .drills["rollout"]
        .downstreams["db"]["peak_connections"]
        .high
        == 200
    )


def test_8_paced_jobs_block_the_prefetch(make):
    scenario = make("""work.backlog = 200\nworker.runtime = "celery"\ngoal.drain_within = "1h"
    job.instant.steps = [{ cpu = "1ms" }]\njob.limited = { pace = "2/min", steps = [{ cpu = "1ms" }] }""")
    found = finding(scenario, "1x1", "starvation")
    assert found.numbers["wait_max_s"] / 60 == pytest.approx(48, abs=1)
    assert found.advice == "Give instant its own workers."
    assert wp.predict(scenario.only("instant"), "1x1").mean("drain_s") < 1


def test_9_a_retry_due_after_the_visibility_timeout_runs_twice(make):
    scenario = make("""work.backlog = 1\nworker.runtime = "celery"\ngoal.drain_within = "3h"
    retry = { max_retries = 1, base = "118min" }\ndownstream.api.outages = [{ at = "0s", lasts = "1s" }]
    job.a.steps = [{ call = "api", latency = "1s" }]""")
    found = finding(scenario, "1x2", "visibility")
    assert "runs twice" in found.text and "118 min of retry delay" in found.text
    assert wp.predict(scenario, "1x2").mean("attempts_per_job") == 3
    assert wp.predict(scenario.set(found.changes), "1x2").mean("attempts_per_job") == 2


def test_10_memory_caps_concurrency(make):
    scenario = make("""work.backlog = 100\ngoal.drain_within = "1h"\nworker = { runtime = "celery", memory = "4GiB" }
    runtime = { memory_per_slot = "170MiB", memory_per_instance = "0MiB" }\njob.a.steps = [{ wait = "1s" }]""")
    found = finding(scenario, "1x20", "memory")
    assert "83% of 4 GiB before any work, leaving 35 MiB each" in found.text
    assert "Memory caps concurrency" in found.advice
    assert [miss.cause for miss in wp.predict(scenario, "1x24").misses] == ["memory"]


def test_11_weights_share_fetches_not_time(make):
    scenario = make("""work.backlog = 2000\nworker.runtime = "sidekiq"\ngoal.drain_within = "1day"
    job.quick = { weight = 6, steps = [{ wait = "1s" }] }\njob.slow = { weight = 4, steps = [{ wait = "120s" }] }""")
    found = finding(scenario, "1x4", "starvation")
    assert "gets 1.2% of slot time" in found.text and found.advice.startswith("Reserve slots")
    quick_done_s = wp.predict(scenario, "1x4").classes["quick"]["drain_s"].mean
    assert 1000 / (4 * quick_done_s) == pytest.approx(found.numbers["slot_time_share"], rel=0.03)


def test_12_long_jobs_are_likelier_to_be_running_when_the_grace_ends(make):
    scenario = make("""work.backlog = 3000\nworker.host = "ecs"\ngoal.drain_within = "1day"
    event = [{ kind = "stop", at = "20min" }]\ngoal.survive_rollout = false
    job.a.steps = [{ wait = { median = "10s", sigma = 1 } }]""")
    times = np.random.default_rng(0).lognormal(np.log(10), 1, 200_000)
    expected = np.maximum(times - 30, 0).mean() / times.mean()
    assert expected > 1.35 * np.mean(times > 30)
    assert finding(scenario, "1x20", "grace").numbers["cut_off_share"] == pytest.approx(expected, rel=0.1)
    assert wp.predict(scenario, "1x20", replications=400).mean("jobs_interrupted") / 20 == pytest.approx(
        expected, rel=0.1
    )


def test_13_an_overloaded_queue_is_called_unstable(make):
    found = wp.predict(
        make('work.arrivals = "44.34/30min"\njob.a.steps = [{ wait = { mean = "646s" } }]'), "1x14"
    )
    assert (found.stable, found.metrics["wait_mean_s"]) == (False, None)
    assert "The work would keep 15.9 slots busy, so it needs at least 16 slots" in found.why_not


@pytest.mark.slow
def test_15_a_bursty_trace_needs_more_than_poisson(make, shared):
    trace = {
        "trace": str(shared / "public/traces/azure_llm_2023_code.csv"),
        "cost_columns": ["ContextTokens", "GeneratedTokens"],
    }
    poisson = make(
        'work.arrivals = "2.57/s"\ngoal.wait_p95 = "5s"\njob.a.steps = [{ wait = { mean = "3s", cv = 0.5 } }]'
    )
    bursty = wp.plan(poisson.set({"work.arrivals": trace}))
    text = next(found.text for found in bursty.findings if found.key == "bursts")
    assert "173" in text and "4.2×" in text
    assert bursty.choice.safe_slots[0] > 3 * wp.plan(poisson).choice.safe_slots[0]
