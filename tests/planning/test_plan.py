import json
import subprocess
import sys

import pytest

import workerplan as wp
from benchmarks.harness import MODEL
from workerplan.metrics import METRICS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("runtime", ["celery", "lease"])
def test_the_crm_export_needs_13_to_15_slots(crm_file, runtime):
    plan = wp.plan(wp.load(crm_file, {"worker.runtime": runtime}))
    least, most = plan.choice.safe_slots
    assert 13 <= least <= plan.recommended.fleet.slots <= most <= 15
    assert (plan.recommended.bottleneck, plan.recommended.cost, plan.redundant.fleet) == ("api", 25, (2, 7))
    lost = {each.fleet.slots: [miss.cause for miss in each.misses] for each in plan.considered}
    assert [miss.cause for miss in wp.predict(plan.pick.scenario, (1, least - 1), effort="firm").misses] == [
        "slow"
    ]
    assert "throttled" in lost[most + 1]


@pytest.mark.parametrize("changes", [{}, {"work.backlog": 10_000_000, "goal.drain_within": "100h"}])
def test_the_benchmark_model_needs_one_instance_of_14(changes):
    assert wp.plan(wp.load(MODEL, changes)).recommended.fleet == (1, 14)


def test_a_quota_that_the_work_exhausts_is_not_lost_in_a_short_run(crm_file):
    assert wp.predict(wp.load(crm_file, {"work.backlog": 400_000}), "1x14").mean("failed_share") > 0.5


def test_a_faster_api_breaks_the_plan(crm_file):
    margin = wp.plan(wp.load(crm_file)).latency_range
    assert 0.8 < margin.faster.factor < 1 < margin.slower.factor < 1.2
    assert (margin.faster.beyond, margin.slower.beyond) == (
        METRICS["throttled_share"].missed,
        METRICS["drain_s"].missed,
    )


def test_no_plan_wins_by_losing_jobs_and_the_ways_out_work(crm_file):
    scenario = wp.load(crm_file, {"goal.drain_within": "20min"})
    assert wp.predict(scenario, "4x16").mean("drain_s") < 1200
    plan = wp.plan(scenario)
    assert plan.recommended is None and "api's limit of 100/s allows only" in plan.reason
    assert {key for way in plan.ways_out for key in way.changes} == {
        "downstream.api.limits.0.rate",
        "goal.drain_within",
    }
    assert all(wp.predict(scenario.set(way.changes), way.fleet).meets_goal for way in plan.ways_out)


@pytest.mark.parametrize(
    ("changes", "to_change"),
    [
        ({"worker.host": "railway", "goal.max_failed": 0}, {"host.grace"}),
        (
            {"goal.survive_instance_loss": True, "goal.max_failed": 0},
            {"runtime.ack"},
        ),
        (
            {"worker.host": "ecs", "worker.runtime": "bullmq", "runtime.on_stop": "drain"},
            {"worker.pace.rate"},
        ),
    ],
)
def test_a_plan_leads_with_the_setting_at_fault(crm_file, changes, to_change):
    scenario = wp.load(crm_file, changes)
    plan = wp.plan(scenario, effort="firm")
    assert plan.recommended is None and plan.reason.startswith(
        "No fleet meets the goal until a setting is changed"
    )
    assert to_change <= set(plan.changes) <= to_change | {"worker.size", "runtime.visibility_timeout"}
    assert wp.predict(scenario.set(plan.changes), plan.pick.fleet, effort="full").meets_goal
    assert plan.to_dict()["findings"]


def test_the_plan_chooses_a_size_within_the_hosts_caps(make):
    scenario = make("""work.backlog = 3600\ngoal.drain_within = "1h"
    worker = { runtime = "celery", host = "vercel-daemons" }
    runtime.memory_per_slot = "1500MiB"\njob.a.steps = [{ wait = "5s" }]""")
    pick = wp.plan(scenario).recommended
    assert pick.fleets["worker"].spec.size.memory >= 2 * 2**30 and pick.fleet.slots >= 6
    too_much = wp.plan(scenario.set({"job.a.steps": [{"cpu": "17s"}], "runtime": None}))
    assert too_much.recommended is None
    assert "host" in [miss.cause for miss in wp.predict(scenario, "17x1").misses]


def test_arrivals_with_no_goal_keep_slots_at_most_80_percent_busy(make):
    plan = wp.plan(make('work.arrivals = "10/s"\njob.a.steps = [{ wait = { mean = "2.1s" } }]'))
    assert plan.choice.safe_slots[0] in (27, 28)
    assert plan.recommended.bottleneck == "arrivals"


def test_a_goal_for_one_class_sizes_the_fleet(make):
    scenario = make("""work.arrivals = "5/s"\ngoal.wait_p95 = "60s"
    job.mail.steps = [{ wait = { mean = "1s" } }]\njob.report.steps = [{ wait = { mean = "5s" } }]""")
    strict = scenario.set({"job.mail.goal.wait_p95": "100ms"})
    assert (
        wp.plan(strict, effort="quick").choice.safe_slots[0]
        > wp.plan(scenario, effort="quick").choice.safe_slots[0] + 3
    )


def test_pushed_work_gets_one_cap(make):
    plan = wp.plan(make("""work.backlog = 50_000\ngoal.drain_within = "10min"\nworker.runtime = "vercel-queues"
    job.a.steps = [{ cpu = "1s" }, { wait = "5s" }]"""))  # fmt: skip
    assert plan.recommended.instances == 1 and plan.choice.safe_slots[0] == pytest.approx(510, abs=10)
    assert plan.reason.startswith("Set a cap of")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"goal.drain_within": None}, "needs a deadline"),
        ({"job": None}, "there are no jobs"),
        ({"job.export.steps.1": None}, "no job calls it"),
        ({"work.backlog": 0}, "nothing to do"),
    ],
)
def test_a_plan_that_would_mislead_is_refused(crm_file, changes, message):
    with pytest.raises(wp.InputError, match=message):
        wp.plan(wp.load(crm_file, changes))


def test_dask_gives_the_same_plan(crm_file):
    from dask.distributed import Client, LocalCluster

    scenario = wp.load(
        crm_file, {"work.backlog": 2000, "goal.drain_within": "80s", "search.max_instances": 1}
    )
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "scheduler_port": 0,
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        remote = wp.plan(scenario, replications=2, executor=client.get_executor())
        command = [
            sys.executable,
            "-m",
            "workerplan",
            "predict",
            crm_file,
            "--fleet=1x14",
            "--replications=2",
            "--json",
        ]
        printed = subprocess.run(
            [*command, "--dask", cluster.scheduler_address], capture_output=True, check=True
        )
    assert (
        json.loads(printed.stdout)[0]["metrics"]
        == wp.predict(wp.load(crm_file), "1x14", replications=2).to_dict()["metrics"]
    )
    assert remote.to_dict() == wp.plan(scenario, replications=2).to_dict()


def test_a_timeout_bounds_the_slots_that_a_slow_call_needs(make):
    scenario = make("""work.arrivals = "30/s"\nretry.max_retries = 3\ndownstream.web.timeout = "5s"
    job.a.steps = [{ call = "web", latency = { median = "300ms", p99 = "40s" } }]
    goal = { wait_p95 = "5s", max_failed = "0.1%" }""")
    busy = wp.predict(scenario, "1x64", replications=2).utilisation["slots"] * 64
    pick = wp.plan(scenario, effort="firm")
    assert busy < pick.choice.safe_slots[0] < 1.25 * busy < 30 * scenario.job["a"].steps[0].latency.average


def test_a_count_whose_slots_just_fit_under_a_cap_is_found(make):
    """A deploy doubles the 50 connections, 49 slots are too few, and on five instances the cores hold them back."""
    scenario = make("""work.backlog = 90_000\ngoal = { drain_within = "725s", max_failed = "0.01%" }
    worker = { runtime = "sidekiq", host = "ecs", size = "1 vCPU, 2 GiB" }
    downstream.pg = { pool = 15, connections = 100 }
    job.a.steps = [{ cpu = "25ms" }, { call = "pg", times = 4, latency = { median = "60ms", p95 = "250ms" } }]""")
    assert wp.plan(scenario, effort="full").recommended.fleet == wp.Fleet(10, 5)


def test_a_cap_that_the_library_lacks_says_so_and_comes_after_real_settings(case):
    advice = wp.plan(
        case("systems/noisy-tenant", {"worker.runtime": "celery-threads", "runtime.prefetch": 0})
    ).advice
    caps = [each for each in advice if each.kind == "cap"]
    assert caps and all(each.needs_code and "your own code" in each.text for each in caps)
    assert advice[-len(caps) :] == caps


def test_a_peak_is_not_planned_to_the_brink_unless_jobs_can_wait(make):
    scenario = make("""work.arrivals = { rate = "99/s", profile = [1, 3], period = "4h" }\nworker.runtime = "bullmq"
    job.a.steps = [{ cpu = "20ms" }]\ngoal.wait_p95 = "10s\"""")
    assert wp.check(scenario, "3x20").meets_goal
    assert wp.plan(scenario).recommended.instances == 4
    assert wp.plan(scenario.set({"goal.wait_p95": "2min"})).recommended.instances == 3


def test_a_batch_behind_a_rate_limit_gets_a_priority_and_not_thousands_of_instances(make):
    plan = wp.plan(make("""work.arrivals = "5/s"
    work.batches = [{ jobs = 100_000, at = "1h", every = "1day", job = "bulk" }]
    worker.runtime = "bullmq"\ndownstream.api.limits = ["50/s"]\nretry.max_retries = 4
    job.mail = { steps = [{ wait = "200ms" }], goal.wait_p95 = "1s" }
    job.bulk = { share = 0, steps = [{ call = "api", latency = "300ms" }], goal.drain_within = "1h" }"""))  # fmt: skip
    assert plan.recommended is None and plan.pick.instances == 1
    assert max(each.instances for each in plan.considered) <= 50
