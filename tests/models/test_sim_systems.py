"""Fleets, fan-out, tenants, caps, providers' limits and scalers, on scenarios small enough to work out on paper."""

import numpy as np
import pytest

import workerplan as wp
from workerplan.models.sim import record, simulate

PIPELINE = """
    work.backlog = 10
    fleet.front.jobs = ["parent"]
    fleet.back.jobs = ["child"]
    job.parent.steps = [{ wait = "1s" }, { enqueue = "child", times = 4 }]
    job.child = { share = 0, steps = [{ wait = "1s" }] }
"""


def test_a_drain_includes_the_children_on_another_fleet(run):
    result = run(PIPELINE, "front=1x10,back=2x2")
    assert result.metrics["drain_s"] == pytest.approx(1 + 40 / 4)
    assert (result.fleets["front"]["jobs"], result.fleets["back"]["jobs"]) == (10, 40)


def test_fleets_share_a_downstreams_connections(run):
    call = [{"call": "db", "latency": "1s"}]
    changes = {"downstream.db.connections": 2, "job.parent.steps": call, "job.child": {"steps": call}}
    assert run(PIPELINE, "front=1x10,back=1x10", changes).metrics["drain_s"] == 5


def test_a_rollout_hits_the_fleet_that_it_names_or_all(run):
    def interrupted(**keys):
        changes = {
            "event": [{"kind": "rollout", "at": "2.5s", **keys}],
            "host": {"boot": "0s", "grace": "0s"},
        }
        return run(PIPELINE, "front=1x1,back=1x3", changes).metrics["jobs_interrupted"]

    assert (interrupted(fleet="front"), interrupted(fleet="back"), interrupted()) == (1, 3, 4)


def test_children_keep_their_parents_tenant(make):
    attempts = record(make(PIPELINE, {"tenants.count": 5}), "front=1x2,back=1x2").attempts
    tenants = attempts.set_index("job_id")["tenant"]
    children = attempts[attempts["job"] == "child"]
    assert tenants.nunique() == 5
    assert children["tenant"].tolist() == tenants[children["parent_id"]].tolist()


def test_each_tenant_has_a_limit_of_its_own(run):
    text = """work.backlog = 1000\ntenants.shares = [0.6, 0.2, 0.2]
    downstream.api.limits = [{ rate = "10/s", burst = 1, per = "tenant", excess = "hold" }]
    job.a.steps = [{ call = "api", latency = "1ms" }]"""
    tenants = run(text, "1x1000").tenants
    assert (tenants["largest"]["drain_s"], tenants["rest"]["drain_s"]) == pytest.approx((60, 20), abs=0.2)


def test_a_capped_job_holds_no_slot(run):
    text = """work.batches = [{ jobs = 10, job = "bulk" }, { jobs = 1, at = "1s", job = "quick" }]
    job.bulk = { max_running = 2, steps = [{ wait = "10s" }] }\njob.quick.steps = [{ wait = "1s" }]"""
    classes = run(text, "1x3").classes
    assert (classes["bulk"]["drain_s"], classes["quick"]["wait_max_s"]) == (50, 0)


def test_a_cap_serves_parked_jobs_in_order_over_all_fleets(run):
    changes = {"tenants": {"count": 1, "max_running": 1}, "job.parent.steps.1.times": 1}
    assert run(PIPELINE, "front=1x2,back=1x2", changes).classes["parent"]["wait_max_s"] == 9


def test_jobs_under_two_caps_do_not_send_each_other_back_for_ever(make):
    scenario = make("""work.backlog = 40\ntenants = { count = 2, max_running = 2 }
    job.a = { steps = [{ wait = "1s" }], max_running = 2 }\njob.b.steps = [{ wait = "1s" }]""")
    assert simulate(scenario, "1x4", replications=range(20)).finished.all()


def test_a_long_backlog_under_two_caps_keeps_both_full(run):
    text = """work.backlog = 200_000\ntenants = { shares = [9, 1], max_running = 4 }
    job.a = { steps = [{ wait = { mean = "1s" } }], max_running = 3 }\njob.b.steps = [{ wait = { mean = "1s" } }]"""
    # The large tenant has 180,000 s of work for its 4 slots, and the class 100,000 s for its 3.
    assert run(text, "1x20").metrics["drain_s"] == pytest.approx(45_000, rel=0.05)


def test_a_call_fails_when_no_connection_comes_in_time(run):
    text = """work.backlog = 5\nretry.max_retries = 0\ndownstream.db = { pool = 1, pool_timeout = "2.5s" }
    job.a.steps = [{ call = "db", latency = "1s" }]"""
    assert run(text, "1x5").metrics["failed_share"] == 2 / 5


def test_a_server_works_on_at_calls_that_were_abandoned(run):
    text = """retry.max_retries = 0\ndownstream.api = { connections = 1, timeout = "1.5s" }
    work.batches = [{ jobs = 10, job = "slow" }, { jobs = 1, job = "quick", at = "0.1s" },
                    { jobs = 1, job = "probe", at = "5s" }]
    job.slow.steps = [{ call = "api", latency = "1s" }]
    job.quick.steps = [{ call = "api", latency = "10ms" }]
    job.probe.steps = [{ call = "api", latency = "10ms" }]"""
    assert run(text, "1x12").classes["probe"]["failed_share"] == 1
    assert run(text, "1x12", {"work.batches.2.at": "11s"}).classes["probe"]["failed_share"] == 0


def test_a_mixed_backlog_is_dealt_afresh_with_exact_shares(make):
    jobs = "\n".join(f'job.c{number}.steps = [{{ wait = "1s" }}]' for number in range(22))
    orders = [record(make(f"work.backlog = 2200\n{jobs}"), "1x1", seed).attempts["job"] for seed in (0, 1)]
    assert all(order.value_counts().eq(100).all() for order in orders)
    assert (orders[0].to_numpy() == orders[1].to_numpy()).mean() < 0.1
    repeats = np.mean([(order.to_numpy()[1:] == order.to_numpy()[:-1]).mean() for order in orders])
    assert repeats == pytest.approx(1 / 22, abs=0.012)


SCALED = """
    work.backlog = 20_000
    worker = { host = "kubernetes", autoscale = { scaler = "hpa", min = 1, max = 20, target = 10 } }
    host.boot = "20s"
    job.a.steps = [{ wait = "1s" }]
"""


def test_the_hpa_grows_by_its_steps_and_instances_boot_before_they_fetch(make):
    over_time = wp.timeline(make(SCALED), "1x2", points=200, until_s=200).set_index("time_s")
    assert over_time["replicas"].unique().tolist() == [1, 5, 10, 20]
    assert over_time["fetching"].eq(20).idxmax() - over_time["replicas"].eq(20).idxmax() == 20


def test_a_scaler_cannot_see_prefetched_jobs(run):
    def peak(prefetch):
        changes = {"work.backlog": 150, "runtime.prefetch": prefetch, "job.a.steps.0.wait": "10s"}
        return run(SCALED, "1x2", changes).metrics["instances_peak"]

    assert peak(100) == 1 < peak(1)


def test_scaling_in_is_a_sigterm_that_can_cut_jobs_off(run):
    changes = {
        "work.backlog": 100,
        "job.a.steps.0.wait": "20min",
        "worker.runtime": "celery",
        "runtime.prefetch": 1,
    }
    assert run(SCALED, "1x10", changes | {"host.grace": "1h"}).metrics["jobs_lost"] == 0
    assert run(SCALED, "1x10", changes).metrics["jobs_lost"] > 0


def test_cost_is_instance_time_from_launch_to_exit(make):
    scenario = make("""work = { arrivals = "1/s", duration = "1000s" }\nworker.cost_per_month = 10
    event = [{ kind = "scale", at = "250s", instances = 5 }]\njob.a.steps = [{ wait = "10ms" }]""")
    assert wp.predict(scenario, "1x2").cost_per_month == pytest.approx(10 * (0.25 + 0.75 * 5), rel=0.01)
