"""Systems on which a shortcut gives the wrong verdict. The right figures are from arithmetic or queueing theory."""

import tracemalloc

import pytest

import workerplan as wp
from workerplan import progress
from workerplan.prediction import replicating

pytestmark = pytest.mark.slow
MIN, H = 60, 3600


@pytest.mark.parametrize(
    ("name", "metric", "value", "within"),
    [
        ("class-cap-peak", "wait_p95_s", 48 * MIN, 0.05),
        ("class-cap-backlog", "drain_s", 2.78 * H, 0.01),
        ("tenant-batch-daily-quota", "avoidable_failed_share", 0.5, 0.01),
        ("tenant-cron-hourly", "avoidable_failed_share", 0.5, 0.01),
        ("quota-retries", "avoidable_failed_share", 0.059, 0.15),
        ("drill-other-fleet", "drain_s", 6.2 * MIN, 0.02),
        ("short-window", "wait_p95_s", 53 * MIN, 0.1),
        ("crons-coincide", "drain_s", 100 * MIN, 0.01),
        ("small-fleet-hidden", "wait_p95_s", 5 * H, 0.1),
        ("rare-class-window", "wait_p95_s", 104 * MIN, 0.03),
    ],
)
def test_a_hidden_miss_is_found(case, name, metric, value, within):
    check = wp.check(case(f"verdicts/{name}"))
    [row] = [row for row in check.prediction.goals if row.metric == metric and not row.met]
    assert not check.meets_goal and check.prediction.confirmed and not check.prediction.too_close
    assert row.value.mean == pytest.approx(value, rel=within)


def test_a_goal_can_be_for_all_fleets_together(case):
    changes = {
        "goal.each_fleet": False,
        "work.arrivals.rate": "10/s",
        "fleet.x.concurrency": 2,
        "job.a.steps.0.wait": "15s",
    }
    assert wp.check(case("verdicts/small-fleet-hidden", changes)).meets_goal
    assert not wp.check(case("verdicts/small-fleet-hidden", changes | {"goal.each_fleet": True})).meets_goal


def test_a_burst_six_deviations_out_is_no_risk_and_one_of_five_is(case):
    assert wp.check(case("verdicts/burst-chance")).meets_goal
    assert not wp.check(case("verdicts/burst-chance", {"downstream.x.limits.0.rate": "1150/10s"})).meets_goal


def test_a_quota_that_is_far_off_is_projected_and_not_simulated(case):
    tracemalloc.start()
    check = wp.check(case("verdicts/frequent-cron-monthly-quota"))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert check.meets_goal and peak_bytes < 300e6
    assert check.prediction.utilisation["x.limits.0"] == pytest.approx(0.648, rel=0.01)


def test_the_search_goes_past_a_usual_concurrency_that_today_is_past_and_names_it_otherwise(case):
    plan = wp.plan(case("verdicts/slots-200"), effort="firm")
    assert (
        plan.pick.instances == 1 and 294 <= plan.choice.safe_slots[0] <= 310 and not plan.choice.bound_fleets
    )
    bound = wp.plan(case("verdicts/slots-200", {"worker.concurrency": 20}), effort="firm")
    assert bound.pick.instances == 5 and bound.choice.bound_fleets == ("worker",)


def test_fleets_divide_a_servers_connections(case):
    pick = wp.plan(case("verdicts/shared-cap")).recommended
    assert pick.confirmed and pick.cost <= 4 * 30 + 12 * 50 + 10


def test_a_large_system_gets_an_estimate_before_any_run_and_keeps_it_when_time_is_up(case):
    estimates = []
    with progress.listening(estimates.append, progress.estimate_listeners):
        plan = wp.plan(case("verdicts/hundred-million"), time_limit=0)
    assert estimates and not plan.pick.confirmed and plan.pick.replications == 0
    assert "confirmation" in plan.unfinished and plan.to_paste is None
    assert not wp.check(case("verdicts/hundred-million"), time_limit=0).meets_goal


def test_past_the_largest_size_is_refused(case):
    with pytest.raises(wp.InputError, match="past the limit of 1,000,000,000"):
        wp.plan(case("verdicts/hundred-million", {"work.arrivals.rate": "2,000,000,000/day"}))


def test_an_estate_is_decided_by_a_few_whole_runs(case):
    prediction = wp.check(case("verdicts/estate")).prediction
    assert prediction.confirmed and not prediction.too_close and prediction.replications <= 4
    assert prediction.mean("jobs") > 10_000_000


def test_a_close_call_is_left_to_whole_runs_and_not_bought_off_with_instances(case):
    """Seven or eight slots work, on any count. A few runs give only 7x1 a margin, by luck."""
    assert wp.plan(case("systems/close-call-on-tokens").only("ai")).recommended.instances == 1


def test_a_scaler_is_planned_where_a_lock_keeps_the_cores_from_filling(case):
    """The mean load fills 5.3 cores, and the peak 9.4."""
    pick = wp.plan(case("systems/scaled-on-cpu-under-a-lock")).recommended
    (fleet,) = pick.fleets.values()
    assert pick.confirmed and fleet.instances_billed * fleet.spec.size.cpus < 9.4


def test_a_small_class_well_inside_its_goal_is_still_quoted_in_its_worst_hour(make):
    scenario = make("""
        work.arrivals = { rate = "20/h", profile = [1, 1, 6, 1], period = "4h" }
        job.a.steps = [{ wait = { mean = "3min", cv = 1 } }]
        goal.wait_p95 = "10h"
    """)
    prediction = wp.predict(scenario, "1x4")
    (row,) = (row for row in prediction.goals if row.metric == "wait_p95_s")
    assert row.value.mean > 60 and 1.5 * H <= row.window[0] <= 3 * H


def test_a_miss_that_stops_the_runs_early_is_not_blamed_on_other_goals(make):
    scenario = make("""
        work.backlog = 1_000_000
        job.a.steps = [{ wait = { mean = "1s" } }]
        goal = { drain_within = "1h", max_failed = "1%", wait_p95 = "100h" }
    """)
    prediction = wp.predict(scenario, "1x10")
    assert prediction.replications < 33
    assert [row.metric for row in prediction.goals if not row.met] == ["drain_s"]


def test_whole_runs_find_a_fleet_where_the_fluid_model_sees_none(case):
    """The peak needs 13.4 slots. The model expects throttling there, which the tenants' cap prevents."""
    plan = wp.plan(case("systems/capped-tenants-with-fan-out"))
    assert plan.recommended.confirmed and plan.recommended.deployment.slots > 13


def test_connections_are_saved_by_larger_instances_and_not_by_dozens_of_single_slots(case):
    """Three instances of 0.5 vCPU and three of 1 vCPU work, for $162."""
    assert wp.plan(case("systems/pools-over-sizes"), effort="firm").recommended.cost < 163


@pytest.mark.parametrize("seed", [0, 1])
def test_instances_are_not_bought_for_a_wait_that_a_classs_cap_sets(case, seed):
    plan = wp.plan(case("verdicts/cap-sets-the-wait"), seed=seed)
    assert plan.confirmed and plan.pick.instances == 2
    assert [miss.job for miss in plan.choice.narrow_goals] == ["export"]


def test_a_scaler_that_follows_hourly_batches_beats_the_fixed_fleet(case):
    plan = wp.plan(case("verdicts/hourly-batch-scaler"))
    assert plan.confirmed and plan.pick.cost < 0.75 * plan.fixed.cost


def test_a_few_runs_do_not_pass_while_they_lack_a_rare_class(make, monkeypatch):
    monkeypatch.setitem(replicating.STEPS, "full", 1)
    monkeypatch.setattr(replicating, "STEADY_STEPS", 1)
    scenario = make("""
        work = { arrivals = "2/s" }
        goal = { wait_p95 = "30s" }
        job.event = { share = 20_000, steps = [{ wait = "1s" }] }
        job.backfill = { share = 1, steps = [{ enqueue = "row", times = 3000 }] }
        job.row = { share = 0, steps = [{ wait = "1s" }] }
    """)
    assert not any(wp.predict(scenario, "1x8", seed=seed).meets_goal for seed in range(6))


@pytest.mark.parametrize(
    ("batches", "quota"),
    [
        ([{"jobs": 1000, "at": "15min", "every": "55min"}], 1500),
        ([{"jobs": 1000, "every": "1h"}, {"jobs": 1000, "at": "15min", "every": "55min"}], 2500),
    ],
)
def test_a_quota_is_judged_in_the_hour_that_gets_a_batch_twice(make, batches, quota):
    scenario = make(
        """job.a.steps = [{ call = "api", latency = "100ms" }]\ngoal.drain_within = "10min"\n"""
        f"""downstream.api.limits = [{{ rate = "{quota}/h", algorithm = "fixed-window" }}]""",
        {"work.batches": batches},
    )
    assert not wp.predict(scenario, "1x2").meets_goal
    assert wp.predict(scenario.set({"downstream.api.limits.0.rate": f"{quota + 600}/h"}), "1x2").meets_goal


def test_schedules_whose_cycle_is_too_long_to_simulate_start_where_they_coincide(case):
    prediction = wp.predict(case("verdicts/crons-coincide", {"work.batches.1.every": "661min"}))
    assert prediction.horizon.starts_at_s > prediction.horizon.measured_s
    assert prediction.mean("drain_s") == pytest.approx(100 * MIN, rel=0.02)


def test_instances_are_not_bought_for_a_drain_that_one_long_job_sets(make):
    """The longest job of 170 ends near the deadline in one run of twenty, on any fleet. The others need 90 slots."""
    scenario = make("""
        work.backlog = 8500
        fleet = { front.jobs = ["main"], back.jobs = ["long"] }
        job.main = { share = 98, steps = [{ wait = "96s" }] }
        job.long = { share = 2, steps = [{ wait = { mean = "186s", sigma = 1.36 } }] }
        goal.drain_within = "170min"
    """)
    plan = wp.plan(scenario)
    assert plan.confirmed and plan.choice.narrow_goals and "search" not in plan.unfinished
    assert plan.pick.deployment["front"].slots < 2 * 90
