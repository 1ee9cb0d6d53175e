"""Plans for whole systems: several fleets, fan-out, tenants, caps, token limits and autoscalers."""

from itertools import product

import numpy as np
import pytest

import workerplan as wp
from benchmarks import audit
from workerplan.planning.planner import cheapest
from workerplan.planning.search.candidates import Setup
from workerplan.planning.search.cheapest import Search
from workerplan.planning.search.pacing import pace_changes
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.validation import prepare

pytestmark = pytest.mark.slow


FIRM = SimulationOptions(effort="firm")


@pytest.fixture
def system(case):
    return lambda name, changes=None: case(f"systems/{name}", changes)


def safe_slots(scenario):
    return Search(prepare(scenario), FIRM).cheapest().safe_slots


def test_children_arrive_in_bursts(system):
    assert safe_slots(system("fan-out"))[0] in (13, 14, 15)
    assert not wp.predict(system("fan-out"), "1x5", effort="firm").meets_goal


def test_each_shop_has_its_own_bucket(system):
    least, most = safe_slots(system("shops"))
    assert least == 13 and 22 <= most <= 26


def test_a_cap_on_one_class_keeps_it_under_its_limit(system):
    capped = wp.predict(system("class-cap", {"job.render.max_running": 3}))
    assert capped.meets_goal and capped.classes["render"]["drain_s"].mean == pytest.approx(41 * 60, rel=0.02)
    assert wp.plan(system("class-cap"), effort="firm").changes == {"job.render.max_running": 3}


def test_a_noisy_class_gets_a_cap(system):
    assert safe_slots(system("noisy-tenant", {"job.noisy.max_running": 2}))[0] in (3, 4)
    advice = wp.plan(system("noisy-tenant"), effort="firm").advice[0]
    assert advice.kind == "cap" and advice.fleet.slots <= 6


def test_two_token_limits_and_what_open_calls_reserve(system):
    named = {"downstream.llm.limits.0.counts": "input", "downstream.llm.limits.1.counts": "output"}
    held = named | {"downstream.llm.limits.1.excess": "hold"}
    output_binds = wp.predict(system("two-token-limits", held), "1x32", effort="quick")
    assert output_binds.mean("drain_s") == pytest.approx(11.5 * 60, rel=0.03)
    assert "output tokens" in output_binds.bottleneck_ceiling.label
    reserving = system("two-token-limits", named | {"job.ask.steps.0.reserve": {"output": 8192}})
    assert wp.predict(reserving, "1x9", effort="quick").mean("drain_s") == pytest.approx(37 * 60, rel=0.02)
    assert wp.predict(reserving, "1x10", effort="quick").mean("throttled_share") > 0


def test_a_serial_server_times_every_job_out(system):
    assert wp.predict(system("serial-server")).mean("failed_share") == 1
    assert (
        wp.predict(system("serial-server", {"job.index.steps.0.parallel": 2}), "1x1").mean("failed_share")
        == 0
    )


def test_a_pace_is_divided_by_the_scalers_max(system):
    scaled = {"event": None, "worker.autoscale": {"scaler": "hpa", "min": 6, "max": 24}}
    scenario = system("pace-under-scaler", scaled)
    assert "max" in [miss.cause for miss in wp.predict(scenario, effort="quick").misses]
    assert any(
        finding.changes.get("worker.pace.rate") == "20.8/min" for finding in wp.check(scenario).findings
    )
    pick = cheapest(scenario, FIRM)
    assert pick.scenario.worker.pace.rate.per_s * pick.autoscale.max == pytest.approx(490 / 60, abs=0.17)


def test_each_burst_waits_for_a_poll_and_a_boot(system):
    scenario = system(
        "scale-to-zero", {"event": None, "worker.autoscale": {"scaler": "keda", "min": 0, "max": 1}}
    )
    assert wp.predict(scenario).mean("wait_mean_s") == pytest.approx(35, abs=2)
    assert cheapest(scenario, FIRM).autoscale.min == 1
    assert cheapest(scenario.set({"goal.wait_p95": "90s"}), FIRM).autoscale.min == 0


def test_a_policy_is_cheaper_than_the_fixed_fleet_beside_it_and_its_max_is_safe(make):
    scenario = make("""work.arrivals = { rate = "2/s", profile = [1, 1, 6, 1], period = "4h" }
    worker = { host = "kubernetes", cost_per_month = 20, autoscale = { scaler = "keda", max = 40 } }
    search.max_concurrency = 4\ndownstream.api.limits = [{ rate = "12/s", burst = 50 }]
    job.a.steps = [{ call = "api", latency = { mean = "4s", cv = 0.5 } }]\ngoal.wait_p95 = "2min"
    goal.max_failed = "0.1%"\n""")
    plan = wp.plan(scenario, effort="firm")
    pick = plan.recommended
    assert plan.fixed.autoscale is None and pick.cost < 0.8 * plan.fixed.cost
    assert (
        plan.fixed.instances <= pick.autoscale.max <= plan.safe_max["worker"].instances == 11
    )  # 12 fill the limit
    assert plan.to_dict()["recommended"]["autoscale"]["max"] == pick.autoscale.max
    assert wp.check(scenario.set(pick.changes), pick.fleet, seed=9).meets_goal


def test_a_max_just_above_the_fixed_fleet_keeps_a_scaler_from_overshooting(make):
    scenario = make("""work.arrivals = { rate = "5.2/s", profile = [1, 1, 4, 12, 14, 13, 8, 3] }
    worker = { host = "kubernetes", cpus = 4, autoscale = { scaler = "keda", max = 80 } }
    runtime.ack = "late"\nhost = { grace = "15min", boot = "60s" }\nsearch.max_concurrency = 20
    job.a.steps = [{ cpu = { median = "6s", p99 = "70s" } }, { wait = "12s" }]\ngoal.wait_p95 = "90s"\n""")
    choice = Search(prepare(scenario), FIRM).cheapest()
    pick = choice.prediction
    assert choice.fixed.instances <= pick.autoscale.max < 1.25 * choice.fixed.instances
    roomy = wp.predict(pick.scenario.set({"worker.autoscale.max": 80}), pick.fleet, effort="firm")
    assert pick.cost < 0.95 * roomy.cost


def test_a_scaler_gets_larger_instances_if_it_then_needs_fewer_between_batches(system):
    choice = Search(prepare(system("batches-on-small-instances")), SimulationOptions()).cheapest()
    pick = choice.prediction
    assert pick.fleets["worker"].spec.size.cpus > choice.fixed.fleets["worker"].spec.size.cpus
    assert pick.confirmed and pick.autoscale.min == 1 and pick.cost < 30


def test_a_generous_max_does_not_starve_a_pace_that_it_divides(system):
    scenario = system("pace-under-generous-max")
    front = cheapest(scenario, FIRM)
    assert front.autoscale.max < scenario.worker.autoscale.max
    assert front.autoscale.min < 8 and front.mean("instances_billed") < 7


def test_a_stated_pace_is_kept_where_the_calculated_one_needs_more_instances(system):
    pick = wp.plan(system("pace-in-a-rollout")).recommended
    assert pick.fleet == (3, 10) and pick.scenario.worker.pace.rate.per_s == 16


@pytest.mark.parametrize(
    "work", [{"at": "1h", "every": "1day", "jobs": 50_000}, {"at": "0s", "jobs": 5_000_000}]
)
def test_a_batch_is_paced_at_what_arrivals_leave_at_their_peak(make, work):
    text = """work.arrivals = { rate = "10/s", profile = [0, 1, 2, 1] }\ndownstream.api.limits = ["50/s"]
    job.live.steps = [{ call = "api", latency = "1s" }]
    job.bulk = { share = 0, pace = "1/s", steps = [{ call = "api", latency = "1s", times = 2 }] }"""
    scenario = make(text, {"work.batches": [work | {"job": "bulk"}]})
    assert pace_changes(prepare(scenario), scenario.deployment("1x50")) == {"job.bulk.pace.rate": "15/s"}


def test_a_pace_costs_no_instances_where_a_rollout_may_pass_the_limit(system):
    pick = wp.plan(system("pace-in-a-rollout", {"worker.pace": "5/s"})).recommended
    assert pick.instances == 3
    assert wp.check(pick.scenario, pick.fleet, seed=4).meets_goal


def test_a_fleet_that_would_hardly_ever_be_at_zero_stays_up(make):
    scenario = make("""work.arrivals = "6/min"\njob.a.steps = [{ wait = "5s" }]\ngoal.wait_p95 = "5min"
    worker.autoscale = { scaler = "keda", min = 0, max = 1 }\nruntime.ack = "late"\n""")
    to_zero = wp.predict(scenario, "1x4", effort="firm")
    assert to_zero.meets_goal and 0.75 < to_zero.cost < 1
    assert cheapest(scenario, FIRM).autoscale.min == 1


def two_fleets(seed):
    """A pipeline whose two fleets share one limit and one goal, at different prices."""
    rng = np.random.default_rng(seed)
    front_s, back_s = rng.uniform(0.3, 1.2, 2).round(2)
    per_s = rng.uniform(3, 5) / max(front_s, 2 * back_s)
    work = {"backlog": 300} if seed % 2 else {"arrivals": f"{per_s:.2f}/s", "duration": "4min"}
    goal = (
        {"drain_within": f"{300 / per_s:.0f}s"}
        if seed % 2
        else {"finish_p95": f"{3 * (front_s + back_s):.1f}s"}
    )
    return wp.Scenario.from_dict(
        {
            "work": work,
            "fleet": {
                "front": {"jobs": ["parent"], "cost_per_month": 10},
                "back": {"jobs": ["child"], "cost_per_month": int(rng.choice([4, 25]))},
            },
            "downstream": {
                "api": {"limits": [{"rate": f"{3 * per_s * rng.uniform(1.3, 2.5):.1f}/s", "burst": 20}]}
            },
            "job": {
                "parent": {
                    "steps": [
                        {"call": "api", "latency": {"mean": f"{front_s}s", "cv": 0.4}},
                        {"enqueue": "child", "times": 2},
                    ]
                },
                "child": {
                    "share": 0,
                    "steps": [{"call": "api", "latency": {"mean": f"{back_s}s", "cv": 0.4}}],
                },
            },
            "goal": goal | {"max_failed": "1%"},
            "search": {"max_instances": 5, "max_concurrency": 2},
        }
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_joint_search_agrees_with_an_exhaustive_one(seed):
    scenario = two_fleets(seed)
    prepared = prepare(scenario)
    prices = [fleet.size.cost_per_month for fleet in scenario.fleets.values()]
    fleets = list(product(range(1, 6), (1, 2)))

    def cost(pair):
        return sum(price * instances for price, (instances, _) in zip(prices, pair, strict=True))

    def works(pair):
        deployment = scenario.deployment(dict(zip(scenario.fleets, pair, strict=True)))
        return not Evaluation(prepared, deployment, FIRM).objections("firm")

    best = next(filter(works, sorted(product(fleets, fleets), key=cost)), None)
    pick = cheapest(scenario, FIRM)
    assert (pick and pick.cost) == (best and cost(best))


def test_fleets_that_were_sized_too_large_shrink_to_what_they_need(make):
    scenario = make("""work.arrivals = "10/s"\ngoal.wait_p95 = "10s"\nsearch.max_concurrency = 2
    fleet = { quick = { jobs = ["a"] }, slow = { jobs = ["b"] } }
    job.a.steps = [{ wait = "0.6s" }]\njob.b.steps = [{ wait = "1s" }]""")
    plenty = dict.fromkeys(scenario.fleets, Setup(None, 8, 2))
    shrunk = Search(prepare(scenario), FIRM).system.shrunk(plenty, min_instances=1)
    assert {name: setup.instances for name, setup in shrunk.items()} == {"quick": 2, "slow": 3}


def test_a_plan_says_how_a_limit_is_shared_and_one_fleet_alone_can_be_planned():
    scenario = two_fleets(1)
    assert "front 33% and back 67%" in wp.plan(scenario, effort="quick").sentences["sharing"]
    assert list(cheapest(scenario.only("back"), FIRM).fleets) == ["worker"]


@pytest.mark.parametrize("seed", [2, 3, 4, 5, 8])
def test_a_part_of_the_audit(seed):
    assert audit.audit(seed).faults == []
