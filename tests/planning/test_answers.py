"""Scenarios of production size on which a planner is easily fooled, each with its right answer."""

import pytest

import workerplan as wp
from workerplan.models.sim import simulate
from workerplan.planning.margins import next_limits, room_for_growth
from workerplan.planning.planner import cheapest
from workerplan.planning.search.cheapest import Search
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.validation import prepare
from workerplan.prediction.variants import Evaluator
from workerplan.scenario.variants import with_latency

pytestmark = pytest.mark.slow


FIRM = SimulationOptions(effort="firm")


@pytest.fixture
def answer(case):
    return lambda name, changes=None: case(f"answers/{name}", changes)


def predicted(scenario, fleet=None):
    return wp.predict(scenario, fleet, effort="firm")


def causes(prediction):
    return {miss.cause for miss in prediction.misses}


def test_cron_goes_on_until_it_has_spent_a_daily_quota(answer):
    assert cheapest(answer("cron-quota"), FIRM) is None
    assert predicted(answer("cron-quota"), "1x3").mean("failed_share") == pytest.approx(0.58, abs=0.01)


def test_a_backlog_and_a_days_arrivals_share_one_quota(answer):
    assert cheapest(answer("backlog-quota"), FIRM) is None
    assert cheapest(answer("backlog-quota", {"downstream.api.limits.0.rate": "155,000/day"}), FIRM)


def test_long_jobs_fill_their_slots_before_the_clock_starts(answer):
    assert 3050 <= Search(prepare(answer("long-jobs")), FIRM).cheapest().safe_slots[0] <= 3200


def test_emails_behind_a_batch_need_a_priority_or_a_fleet_of_their_own(answer):
    scenario = answer("one-batch")
    assert predicted(scenario, "1x25").goals[2].value.mean > 3000
    plan = wp.plan(scenario, effort="firm")
    assert {"priority", "own fleet"} <= {advice.kind for advice in plan.advice}
    assert [advice.cost for advice in plan.advice] == sorted(advice.cost for advice in plan.advice)
    for advice in plan.advice:
        assert advice.cost < plan.recommended.cost
        assert wp.predict(scenario.set(advice.changes), advice.fleet, seed=1, effort="firm").meets_goal


def test_a_daily_batch_sets_the_size_and_the_plan_says_how_to_avoid_that(answer):
    plan = wp.plan(answer("daily-stall"), effort="firm")
    assert plan.recommended.fleet.slots >= 5000 * 0.3 * 0.95 / 2
    assert "sets the size" in plan.advice[0].why and plan.advice[0].fleet.slots <= 4


def test_arrivals_outlast_a_backlog_that_they_overtake(answer):
    prediction = predicted(answer("backlog-priority"), "1x26")
    assert prediction.mean("drain_s") == pytest.approx(11.6 * 3600, rel=0.03) and not prediction.meets_goal


def test_busy_slots_are_judged_at_the_peak(answer):
    assert causes(predicted(answer("profile-no-goal"), "1x25")) == {"busy"}
    assert 62 <= cheapest(answer("profile-no-goal"), FIRM).fleet.slots <= 81


def test_waits_are_judged_in_the_rollout(answer):
    assert [miss.drill for miss in predicted(answer("rollout-wait"), "1x29").misses] == ["rollout"]
    assert cheapest(answer("rollout-wait"), FIRM).instances == 2


def test_a_pick_is_stable(answer):
    assert not predicted(answer("unstable-pick"), "4x14").stable
    assert cheapest(answer("unstable-pick"), FIRM).instances == 5


def test_the_longest_of_five_million_jobs_is_not_left_out(answer):
    search = Search(prepare(answer("heavy-tail")), FIRM)
    assert search.cheapest() is None and search.outlasted
    assert not predicted(answer("heavy-tail"), "21x247").meets_goal


def test_a_class_of_high_priority_drains_first_at_full_size(answer):
    assert cheapest(answer("priority-drain"), FIRM).instances == 1


def test_a_visibility_timeout_overlaps_the_drain(answer):
    assert cheapest(answer("loss-drain"), FIRM).instances == 5


def test_jobs_that_time_out_are_failures(answer):
    check = wp.check(answer("timeouts"))
    assert not check.meets_goal and check.prediction.mean("avoidable_failed_share") > 0.95
    assert "downstream.embedder.timeout" in wp.plan(answer("timeouts"), effort="firm").changes


def test_a_bucket_does_not_grow_to_fit_an_oversized_call(answer):
    plan = wp.plan(answer("oversized-call"), effort="firm")
    assert plan.pick is None and plan.closest.mean("failed_share") == 1
    assert "36,000 tokens" in plan.ways_out[0].why


def test_a_jobs_own_parallel_calls_are_lowered(answer):
    plan = wp.plan(answer("parallel-calls"), effort="firm")
    assert plan.changes == {"job.index.steps.0.parallel": 5} and plan.pick.fleet == (1, 1)
    assert plan.pick.mean("drain_s") == pytest.approx(800)


def test_every_way_out_passes_its_check(answer):
    ways = wp.plan(answer("way-out")).ways_out
    assert len(ways) == 2
    assert all(wp.check(answer("way-out", way.changes), way.fleet, seed=3).meets_goal for way in ways)


def test_a_pick_is_not_on_the_edge_of_its_rollout(answer):
    on_the_edge = answer("ecs-edge", {"worker.size": "1 vCPU, 4 GiB"})
    assert [miss.drill for miss in wp.predict(on_the_edge, "1x44").misses] == ["rollout"]
    pick = cheapest(on_the_edge.set({"worker.pace": "30/s"}), SimulationOptions())
    assert wp.predict(pick.scenario, pick.fleet, seed=1).meets_goal


def test_a_pace_can_be_the_bottleneck(answer):
    assert predicted(answer("pace-binds")).bottleneck == "pace"


def test_growth_and_the_bottleneck_are_those_at_the_daily_peak(answer):
    today = predicted(answer("peak-tokens"))
    first = next_limits(today)[0]
    assert first.key == "llm.limits.0" and first.growth == pytest.approx(1.75, abs=0.1)
    assert 1.5 < room_for_growth(Evaluator(today, SimulationOptions(effort="quick")))["worker"].factor < 1.9
    assert (
        wp.predict(answer("peak-tokens", {"work.arrivals.rate": "1.5/s"}), effort="quick").bottleneck == "llm"
    )


def test_ordinary_retries_are_not_calls_that_a_rollout_repeats(answer):
    rollout = predicted(answer("repeated-calls"), "2x4").drills["rollout"]
    assert (rollout.mean("jobs_interrupted"), rollout.mean("calls_repeated")) == (0, 0)


@pytest.mark.parametrize(
    ("name", "instances"), [("slow-backlog-arrivals", 7), ("slow-daily", 2), ("slow-profile", 2)]
)
def test_large_scenarios_are_estimated_without_simulating_a_job(answer, name, instances):
    pick = cheapest(answer(name), FIRM)
    assert pick.instances == instances and pick.replications == 0


def test_messages_expire_before_a_slow_drain_ends(answer):
    assert predicted(answer("slow-vercel"), "1x11").mean("failed_share") == pytest.approx(0.32, abs=0.03)
    assert cheapest(answer("slow-vercel", {"runtime.expires_after": "3day"}), FIRM).fleet.slots in range(
        9, 14
    )


def test_a_margin_is_a_real_edge(make):
    scenario = make("""work.backlog = 2000\ndownstream.api = {}\ngoal.drain_within = "360s"
    job.a.steps = [{ call = "api", latency = "1s" }]\nsearch.max_instances = 1""")
    plan = wp.plan(scenario)
    slower = plan.latency_range.slower

    def drain_s(factor):
        return simulate(with_latency(scenario, factor), plan.pick.fleet).metrics["drain_s"][0]

    assert drain_s(slower.factor) * 1.02 <= 360 < drain_s(slower.factor * 1.031) * 1.02
    assert plan.latency_range.faster.beyond is None


def test_a_peak_above_a_limit_forbids_a_goal_on_waits(make):
    text = """work.arrivals = { rate = "5/s", profile = [1, 1, 6, 1], period = "4h" }\ngoal.wait_p95 = "30s"
    downstream.api.limits = ["10/s"]\njob.a.steps = [{ call = "api", latency = "500ms" }]"""
    plan = wp.plan(make(text), effort="quick")
    assert plan.pick is None and "at the peak they arrive at 13.3/s" in plan.reason
    assert any("downstream.api.limits.0.rate" in way.changes for way in plan.ways_out)


@pytest.mark.parametrize(
    ("changes", "key"),
    [
        ({"downstream.api.limits": ["100,000/day"]}, "quota"),
        ({"job.a.steps.0.cost": 900}, "cost"),
        ({"downstream.api.limits.0.counts": "cost"}, "cost"),
        ({"goal.max_failed": 1}, "max-failed"),
    ],
)
def test_a_likely_slip_in_the_scenario_is_a_finding(make, changes, key):
    text = """work.backlog = 10\ngoal.drain_within = "1h"\ndownstream.api.limits = [{ rate = "10/s" }]
    job.a.steps = [{ call = "api", latency = "1s" }]"""
    assert key not in [finding.key for finding in wp.check(make(text), "1x1").findings]
    assert key in [finding.key for finding in wp.check(make(text, changes), "1x1").findings]
