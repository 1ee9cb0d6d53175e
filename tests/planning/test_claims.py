"""What is said around a pick, on the scenarios in which an earlier release said something false."""

import pytest

import workerplan as wp
from workerplan.models.prepared import PreparedScenario
from workerplan.planning import margins
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.misses import Miss
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.variants import Evaluator


def test_a_safe_stated_pace_is_kept_and_a_faster_api_then_harms_nothing(case):
    plan = wp.plan(case("claims/pace-beside-live"))
    assert plan.pick.scenario.job["enrich"].pace.rate.per_s == 25
    assert plan.latency_range.faster.beyond is None


def test_a_batch_is_paced_at_what_is_left_and_arrivals_never_below_their_rate(case):
    check = wp.check(case("claims/llm-backfill", {"work.batches.0.jobs": 50_000}), replications=2)
    paces = {
        finding.fleet: check.prediction.deployment[finding.fleet].instances * float(rate.removesuffix("/s"))
        for finding in check.findings
        for rate in finding.changes.values()
        if finding.key == "unpaced"
    }
    assert paces["backfill"] == pytest.approx(29.5, rel=0.03)
    assert paces.get("live", 19) >= 19  # its peak


def test_pools_are_the_limit_to_growth(case):
    plan = wp.plan(case("claims/pools-come-next"))
    assert plan.limit_to_growth.key == "db.pools"
    assert min(limit.growth for limit in plan.next_limits if limit.resource == "db") < 4


def test_a_full_queue_at_the_highest_safe_maximum_meets_the_goal_on_throttling(case):
    plan = wp.plan(case("claims/safe-max"))
    [safe] = plan.safe_max.values()
    changes = {"worker.autoscale": None, "work.arrivals": None, "work.backlog": 5000, "goal.wait_p95": None}
    full = plan.pick.scenario.set(changes)
    verdicts = [
        wp.predict(full, (count, plan.pick.concurrency)).meets_goal
        for count in (safe.instances, safe.instances + 3)
    ]
    assert verdicts == [True, False]
    assert plan.pick.autoscale.max <= safe.instances


def test_utilisation_is_that_while_jobs_arrive(case):
    prediction = wp.predict(case("claims/idle-tail"))
    assert prediction.utilisation["cpu"] == pytest.approx(0.93, abs=0.01)
    assert prediction.bottleneck == "cpu"


def test_a_classs_own_goal_replaces_the_default_and_only_for_that_class(case):
    scenario = case("claims/class-goal")
    assert wp.check(scenario).meets_goal
    steps = [{"call": "api", "latency": "500ms"}]
    prediction = wp.predict(scenario.set({"job.other.steps": steps}))
    assert [(row.job, row.target.is_default) for row in prediction.goals if not row.met] == [("other", True)]


def test_a_limit_that_arrivals_outrun_is_the_one_cause_and_raising_it_is_the_way_out(case):
    plan = wp.plan(case("claims/over-the-limit"))
    assert plan.closest.bottleneck == "stripe"
    assert {miss.resource for miss in plan.closest.misses if miss.cause == "unstable"} == {"stripe"}
    [way_out] = plan.ways_out
    assert wp.check(plan.scenario.set(way_out.changes), way_out.fleet, seed=3).meets_goal


def test_connections_that_keep_out_the_instances_that_the_work_needs_are_raised_with_a_full_cap():
    steps = [{"cpu": "300ms"}, {"call": "db", "latency": "20ms"}, {"wait": "1s"}]
    scenario = wp.Scenario.from_dict(
        {
            "work": {"arrivals": {"rate": "12/s"}},
            "worker": {"runtime": "bullmq", "host": "kubernetes", "cpus": 1, "memory": "2GiB"},
            "downstream": {"db": {"connections": 3, "pool": 1}},
            "job": {"main": {"steps": steps, "max_running": 15}},
            "goal": {"wait_p95": "10s"},
        }
    )
    way_out = wp.plan(scenario).ways_out[0]
    assert set(way_out.proposed) == {"downstream.db.connections", "job.main.max_running"}
    assert way_out.proposed["downstream.db.connections"] <= 12
    assert wp.check(scenario.set(way_out.changes), way_out.fleet, seed=3).meets_goal


def test_verdicts_find_an_edge_where_the_estimate_rejects_the_pick_itself():
    class Unlucky:
        deployment = ("worker",)
        options = SimulationOptions()

        def __init__(self, factor):
            self.factor = factor

        def objections(self, effort, **_):
            return [Miss("slow", "it is slow")] * (effort != "full" or self.factor > 1.5)

        def objections_at_an_edge(self, *_):
            return self.objections("thorough")

    edge, _ = margins._edge(Unlucky, True, 10)
    assert 1.5 / margins.RESOLUTION <= edge.factor <= 1.5


def test_the_allowance_on_waits_does_not_apply_to_the_jobs_own_time(make):
    text = '[work]\narrivals = "2/s"\n[job.a]\nsteps = [{ wait = { median = "4s", p95 = "7s" } }]\n'
    pick = wp.plan(make(text + '[goal]\nfinish_p95 = "8s"')).recommended
    assert 7 < pick.metrics["finish_p95_s"].high < 8
    crowded = wp.predict(pick.scenario, "1x10").metrics["finish_p95_s"]
    assert crowded.high > crowded.mean + 0.2 * (crowded.mean - 7) > 8


def test_a_pick_that_only_some_runs_see_throttled_gets_more_runs(make):
    text = """
    work = { arrivals = "20/s" }
    goal = { wait_p95 = "10s", max_failed = "1%", max_throttled = "5%" }
    job.a.steps = [{ call = "api", latency = "100ms" }]
    downstream.api.limits = [{ rate = "25/s", burst = 24 }]
    """
    runs = {}
    for burst in 24, 500:
        evaluation = Evaluation(
            PreparedScenario(scenario := make(text, {"downstream.api.limits.0.burst": burst})),
            scenario.deployment("1x20"),
            SimulationOptions(),
        )
        assert not evaluation.objections("full")
        runs[burst] = evaluation.least_runs()
    assert runs[500] < runs[24] == 200


def test_a_worker_that_falls_behind_with_idle_slots_is_unstable(make):
    text = """
    work.arrivals = "10/s"
    goal.wait_p95 = "6h"
    worker = { runtime = "celery-gevent", pace = "100/s" }
    runtime.ack = "late"
    job.a.steps = [{ wait = "20ms" }]
    """
    slow, enough = (wp.predict(make(text), fleet) for fleet in ("1x4", "1x8"))
    assert not slow.stable and slow.utilisation["slots"] < 0.1
    assert enough.meets_goal


def test_the_limit_to_growth_of_a_scaler_is_within_its_safe_max(make):
    plan = wp.plan(
        make("""
        work.arrivals = "4/s"
        goal = { wait_p95 = "60s", max_failed = "1%" }
        worker = { runtime = "lease", host = "ecs", autoscale = { scaler = "ecs", min = 1 } }
        search.max_concurrency = 3
        downstream.api.limits = [{ rate = "30/s", burst = 30 }]
        job.a.steps = [{ call = "api", latency = "1s" }]
        """)
    )
    most_per_s = plan.safe_max["worker"].instances * plan.recommended.concurrency
    assert 1 < plan.limit_to_growth.growth <= most_per_s / 4 < 0.6 * 30 / 4


def test_a_cap_is_the_limit_to_growth_where_jobs_wait_for_it_long_before_it_is_full(make):
    plan = wp.plan(
        make("""
        work.arrivals = "10/s"
        goal.wait_p95 = "2s"
        worker = { runtime = "lease", host = "ecs" }
        job.a = { share = 0.98, steps = [{ wait = "1s" }] }
        job.b = { share = 0.02, max_running = 4, goal.wait_p95 = "2s", steps = [{ wait = "5s" }] }
        """)
    )
    assert plan.limit_to_growth.key == "job.b.max_running"
    full_at = 4 / (0.2 * 5)
    assert 1 < plan.limit_to_growth.growth < 0.8 * full_at


@pytest.mark.parametrize("effort", ["model", "full"])
def test_a_backlog_is_paid_for_once_in_the_price_of_a_month(make, effort):
    steady = make("""
    work.arrivals = "2/s"
    goal.max_failed = "1%"
    [worker]
    runtime = "lease"
    host = "k8s"
    cost_per_month = 10
    autoscale = { scaler = "keda", min = 1, max = 9, target = 50 }
    [job.a]
    steps = [{ wait = "1s" }]
    """)
    after_a_backlog = steady.set({"work.backlog": 300_000})
    prediction = wp.predict(after_a_backlog, "1x4", effort=effort)
    draining_h = 300_000 / (9 * 4 - 2) / 3600
    assert prediction.mean("instances_mean") > 5
    assert prediction.cost_per_month == pytest.approx(10 + 80 * draining_h / 730, abs=0.15)


def test_a_setting_is_advised_on_top_of_a_higher_limit_where_neither_is_enough(make):
    plan = wp.plan(
        make("""
        work = { arrivals = "1/s", batches = [{ job = "bulk", jobs = 3000, every = "30min" }] }
        goal.drain_within = "20min"
        search = { max_instances = 1, max_concurrency = 12 }
        downstream.api.limits = [{ rate = "9000/h", algorithm = "fixed-window" }]
        job.live = { goal.wait_p95 = "5s", steps = [{ call = "api", latency = "1s" }] }
        job.bulk = { share = 0, steps = [{ call = "api", latency = "1s" }] }
        """)
    )
    assert plan.pick is None
    proposed = plan.ways_out[0].proposed
    assert "downstream.api.limits.0.rate" in proposed and not any("goal" in key for key in proposed)
    assert len(proposed) > 1 and plan.ways_out[0].prediction.confirmed


SCALED = """
work.arrivals = "2/s"
goal = { wait_p95 = "5min", max_failed = "1%", survive_rollout = false }
worker.runtime = "lease"
worker.host = "k8s"
worker.autoscale.scaler = "keda"
retry = { max_retries = 9, base = "1s" }
"""


def test_a_safe_max_names_the_limit_that_a_full_queue_breaks_behind_a_pace(make):
    scenario = make(
        SCALED
        + """
    worker.autoscale.max = 4
    downstream.ample.limits = [{ in_flight = 200 }]
    downstream.tight.limits = [{ rate = "20/s", burst = 4 }]
    [job.a]
    pace = { rate = "5/s", per = "instance" }
    steps = [{ call = "ample", latency = { mean = "1s", p95 = "3s" } }, { call = "tight", latency = "10ms" }]
    """
    )
    [miss] = wp.predict(scenario, "1x20").misses
    assert (miss.cause, miss.resource) == ("max", "tight") and miss.limit < 4
    assert wp.predict(scenario.set({"job.a.pace.rate": "1/s"}), "1x20").meets_goal


def test_a_pace_over_the_whole_fleet_does_not_make_every_max_safe(make):
    scenario = make(
        SCALED
        + """
    worker.autoscale.max = 10
    downstream.api.limits = [{ rate = "20/s", burst = 4 }]
    [job.a]
    pace = { rate = "19/s", per = "fleet" }
    steps = [{ wait = { mean = "1s", p95 = "3s" } }, { call = "api", latency = "10ms" }]
    """
    )
    [miss] = wp.predict(scenario, "1x10").misses
    assert (miss.cause, miss.resource) == ("max", "api")
    pick = wp.plan(scenario).pick
    changes = {"worker.autoscale": None, "work.arrivals": None, "work.backlog": 3000, "goal.wait_p95": None}
    assert wp.predict(pick.scenario.set(changes), (pick.autoscale.max, pick.concurrency)).meets_goal


def test_a_pace_for_a_batch_leaves_live_jobs_unpaced_where_each_class_is_paced_apart(make):
    scenario = make("""
    work = { arrivals = "2/s", batches = [{ jobs = 20_000, job = "backfill" }] }
    worker = { runtime = "celery", host = "ecs" }
    retry.max_retries = 6
    downstream.api.limits = [{ rate = "20/s", burst = 20 }]
    job.live = { steps = [{ call = "api", latency = "1s" }], goal.wait_p95 = "5s" }
    job.backfill = { share = 0, steps = [{ call = "api", latency = "1s" }], goal.drain_within = "2h" }
    """)
    [finding] = (each for each in wp.check(scenario, "4x10").findings if each.key == "unpaced")
    assert list(finding.changes) == ["job.backfill.pace.rate"]


def test_the_slots_of_a_late_scaler_are_not_the_bottleneck(make):
    scenario = make("""
    work = { arrivals = "1/s", batches = [{ jobs = 300, every = "1h" }] }
    goal = { wait_p95 = "60s", survive_rollout = false }
    worker = { runtime = "lease", host = "k8s", autoscale = { scaler = "keda", min = 1, max = 100, target = 20 } }
    host.boot = "3min"
    job.a.steps = [{ wait = "2s" }]
    """)
    prediction = wp.check(scenario, "1x4").prediction
    assert not prediction.meets_goal and not prediction.is_bottleneck_tested
    capped = scenario.set({"worker.autoscale.min": 1, "worker.autoscale.max": 1, "host.boot": "1s"})
    assert wp.check(capped, "1x4").prediction.is_bottleneck_tested


def test_a_queue_that_has_moved_to_the_cores_is_pointed_out(make):
    scenario = make("""
    work.arrivals = "1.94/s"
    goal.wait_p95 = "5s"
    worker = { runtime = "rq", host = "k8s", cpus = 2, memory = "16GiB" }
    job.a.steps = [{ cpu = { mean = "1s", p95 = "3s" } }]
    """)
    [finding] = (each for each in wp.check(scenario, "1x60").findings if each.key == "cores")
    assert finding.numbers["job_s"] > 5 * finding.numbers["alone_s"]
    assert "cores" not in {each.key for each in wp.check(scenario, "1x2").findings}


def test_a_risk_that_a_longer_grace_removes_is_only_a_note(make):
    scenario = make("""
    work.backlog = 500
    goal.drain_within = "3h"
    worker = { runtime = "celery", host = "render" }
    runtime.ack = "late"
    job.a.steps = [{ wait = { median = "2s", p99 = "20s" } }]
    """)
    findings = {each.key: each for each in wp.check(scenario, "2x4").findings}
    assert findings["visibility"].severity == "note"
    assert "visibility" not in {
        each.key for each in wp.check(scenario.set(findings["grace"].changes), "2x4").findings
    }


def test_an_estimate_does_not_rule_out_the_one_limit_that_is_in_the_way(make, monkeypatch):
    monkeypatch.setattr("workerplan.planning.advice.advisor.Advisor._estimate", lambda *_: float("inf"))
    scenario = make("""
    work.arrivals = { rate = "5/s", burstiness = 3 }
    goal = { wait_p95 = "1s", survive_rollout = false }
    retry.max_retries = 8
    downstream.api.limits = [{ rate = "4/s", burst = 8 }]
    job.a.steps = [{ call = "api", latency = "1s" }]
    """)
    assert list(wp.plan(scenario).ways_out[0].proposed) == ["downstream.api.limits.0.rate"]


def test_a_deadline_that_an_interrupted_job_misses_is_not_put_down_to_too_few_slots(make):
    scenario = make("""
    work.backlog = 200
    goal.drain_within = "30min"
    worker = { runtime = "celery", host = "k8s" }
    runtime.ack = "late"
    job.a.steps = [{ wait = "100s" }]
    """)
    assert [miss.cause for miss in wp.predict(scenario, "4x8").misses] == ["interrupted"]


def test_advice_on_retries_brings_the_visibility_timeout_that_it_needs(make):
    scenario = make("""
    work.arrivals = "1/s"
    goal = { wait_p95 = "10s", max_failed = "1%" }
    worker = { runtime = "celery" }
    retry = { max_retries = 1, backoff = "fixed", base = "1s" }
    downstream.api = { limits = [{ rate = "600/min", algorithm = "fixed-window" }], sends_retry_after = false }
    job.a.steps = [{ call = "api", latency = "100ms" }]
    """)
    [retries] = [each for each in wp.check(scenario, "1x4").findings if each.key == "retries"]
    assert "runtime.visibility_timeout" in retries.changes
    after = wp.check(scenario.set(retries.changes), "1x4").findings
    assert not [each for each in after if each.severity == "fault"]


def test_a_fleet_that_the_search_left_undecided_is_an_estimate(make):
    scenario = make('work.arrivals = "5/s"\ngoal.wait_p95 = "10s"\njob.a.steps = [{ wait = "1s" }]')
    evaluation = Evaluation(PreparedScenario(scenario), scenario.deployment("1x20"), SimulationOptions())
    evaluation._add_runs({runs: 4 for runs, _ in evaluation.parts}, "full")
    early = evaluation.so_far("full")
    assert early.stable and early.meets_goal and not early.confirmed


def test_a_job_that_outlasts_its_goal_is_the_cause(case):
    plan = wp.plan(case("claims/job-outlasts-goal"))
    assert list(plan.search.outlasted.values()) == [pytest.approx(20, rel=0.02)]
    assert not plan.closest.is_bottleneck_tested
    assert plan.ways_out[0].prediction.scenario.goal.finish_p95 < 30


def test_todays_findings_and_the_plans_are_one_list_with_the_grace_first(case):
    plan = wp.plan(case("claims/railway"))
    severities = {finding.key: finding.severity for finding in reversed(plan.all_findings)}
    assert plan.all_findings[0].key == "grace"
    assert len({(each.key, each.severity) for each in plan.all_findings}) == len(plan.all_findings)
    assert [each for each in plan.all_findings if not each.only_today] == plan.findings
    assert all(
        severities[each.key] == "fault"
        for each in wp.check(plan.scenario).findings
        if each.severity == "fault"
    )


def test_the_cost_of_the_tightest_deadline_is_what_a_plan_for_it_finds(case):
    scenario = case("claims/mail")
    goal_s, best = next((goal_s, best) for goal_s, best in wp.cost_curve(scenario).points.items() if best)
    assert best.cost == wp.plan(scenario.set({"goal.drain_within": f"{goal_s}s"})).pick.cost == 25


def test_a_scaler_that_misses_running_jobs_is_told_to_count_them(case):
    plan = wp.plan(case("claims/pod-per-job"))
    [finding] = (each for each in plan.all_findings if each.key == "running-jobs")
    assert wp.check(plan.scenario.set(finding.changes)).meets_goal


def test_a_plan_for_one_job_to_a_pod_advises_counting_running_jobs_and_then_scales_to_zero(case):
    [advice] = wp.plan(case("claims/pod-per-job", {"search.max_concurrency": 1})).advice
    assert advice.changes["worker.autoscale.counts_running"]
    assert advice.prediction.autoscale.min == 0


def test_checkouts_that_time_out_are_named(case):
    scenario = case("claims/pool-timeout-unnamed")
    [finding] = (each for each in wp.check(scenario).findings if each.key == "pool-timeout")
    assert finding.numbers["timed_out_share"] == pytest.approx(2.4 / 3.4, abs=0.05)
    assert not wp.check(scenario.set({"downstream.db.pool": 10})).findings


def test_a_server_that_works_on_after_a_timeout_serves_no_more_for_it(case):
    [connections] = PreparedScenario(case("claims/timeout-capacity")).shared_ceilings
    assert connections.jobs_per_s * 3600 == pytest.approx(60 / 66)


BUSY_POOL = """
    work = { backlog = 2000 }
    goal = { drain_within = "2min" }
    downstream.db = { pool = 2 }
    job.query = { steps = [{ call = "db", latency = "200ms" }, { wait = "20ms" }] }
"""


def test_the_bottleneck_is_what_helps_when_it_is_doubled(make):
    waiting, too_few = (wp.check(make(BUSY_POOL), fleet).prediction for fleet in ("1x20", "1x1"))
    assert (waiting.bottleneck, too_few.bottleneck) == ("db", "slots")
    assert waiting.is_bottleneck_tested and too_few.is_bottleneck_tested


def test_a_variant_is_simulated_once_and_one_that_the_host_refuses_is_none(make):
    evaluator = Evaluator(wp.predict(make(BUSY_POOL, {"downstream.db.pool": 8}), "1x8"))
    smaller = {"downstream.db.pool": 2}
    assert evaluator.changed(smaller) is evaluator.changed(smaller)
    assert [miss.metric for miss in evaluator.new_misses(smaller)] == ["drain_s"]
    assert evaluator.changed({"worker.host": "ecs", "host.grace": "1h"}) is None


def test_risks_come_least_room_first_and_an_accepted_one_is_not_pasted(case):
    scenario = case("claims/railway")
    plan = wp.plan(scenario)
    assert [risk.key for risk in plan.risks] == ["growth", "one-instance"]
    assert plan.to_paste.scenario.fleets["worker"].runtime.ack == "late"
    accepting = wp.plan(scenario.set({"accept.ack": "An invoice must never be sent twice."}))
    assert accepting.to_paste.scenario.fleets["worker"].runtime.ack == "early"
    assert [risk.key for risk in accepting.risks if risk.accepted] == ["ack"]
    with pytest.raises(wp.InputError, match="accept"):
        scenario.set({"accept.akc": "A typo."})


def test_instances_are_not_bought_to_shrink_a_paces_allowance_for_a_deploy(make):
    scenario = make("""
        work = { arrivals = "9/s" }
        worker = { runtime = "celery", host = "render", pace = { rate = "1/s" } }
        runtime = { ack = "late" }
        retry = { max_retries = 6, backoff = "exponential" }
        downstream.api.limits = [{ rate = "10/s", burst = 20 }]
        job.call.steps = [{ call = "api", latency = "300ms" }]
        goal = { wait_p95 = "1min", max_failed = "0.1%" }
    """)
    assert wp.plan(scenario).recommended.instances == 1


def test_a_pace_that_never_holds_a_job_back_is_not_blamed(make):
    scenario = make("""work = { arrivals = "1/s", batches = [{ jobs = 300, every = "1h", job = "report" }] }
        worker.runtime = "celery"\ngoal.drain_within = "30min"
        job.lookup = { pace = "25/s", priority = 1, steps = [{ wait = "200ms" }] }
        job.report = { share = 0, steps = [{ wait = "3s" }] }""")
    assert "fault" not in {
        each.severity for each in wp.check(scenario, "1x2").findings if each.key == "starvation"
    }


@pytest.mark.slow
def test_a_setting_that_saves_much_is_tried_though_the_budget_is_spent(make, monkeypatch):
    monkeypatch.setattr("workerplan.planning.planner.PLAN_STEPS", 1.0)
    scenario = make("""work = { arrivals = "1/s", batches = [{ jobs = 600, every = "1h", job = "report" }] }
        search.max_concurrency = 4
        job.mail = { steps = [{ wait = "200ms" }], goal.wait_p95 = "5s" }
        job.report = { share = 0, steps = [{ wait = { mean = "10s" } }], goal.drain_within = "40min" }""")
    plan = wp.plan(scenario)
    assert plan.advice[0].cost < plan.pick.cost / 2 and plan.advice[0].prediction.confirmed


def test_early_acknowledgement_is_ruled_out_for_an_instance_loss_without_a_search(make):
    scenario = make("""work.arrivals = "50/s"\nworker.runtime = "celery"\njob.a.steps = [{ wait = "1s" }]
        goal = { wait_p95 = "10s", survive_instance_loss = true }""")
    plan = wp.plan(scenario)
    assert plan.search.loses_jobs and plan.changes["runtime.ack"] == "late" and plan.confirmed
    assert not wp.check(scenario, "50x2").meets_goal


BATCH_BESIDE_LIVE = """
work = { arrivals = "1/s", batches = [{ jobs = 4000, job = "invoice" }], duration = "5min" }
worker = { runtime = "dramatiq", host = "kubernetes" }
downstream.api.limits = [{ rate = "70/s" }]
fleet.bulk = { jobs = ["invoice"], instances = 4, concurrency = 16 }
fleet.live = { jobs = ["hook"], instances = 1, concurrency = 40 }
job.hook = { steps = [{ call = "api", latency = "300ms" }], goal = { wait_p95 = "5s" } }
job.invoice = { share = 0, steps = [{ call = "api", latency = "400ms" }], goal = { drain_within = "3min" } }
"""


def test_a_stopgap_is_for_the_fleet_at_fault_and_is_enough_alone(make):
    scenario = make(BATCH_BESIDE_LIVE)
    plan = wp.plan(scenario)
    assert not plan.today.meets_goal and plan.stopgap.fleet == "bulk"
    assert wp.check(scenario.set(plan.stopgap.changes), seed=3).meets_goal


def test_a_limit_and_a_goal_are_relaxed_together_only_where_neither_is_enough(make):
    text = """
    work.arrivals = "12/s"
    downstream.api.limits = [{ rate = "10/s" }]
    job.main.steps = [{ call = "api", latency = "2s" }]
    goal = { finish_p95 = "1s", max_failed = "5%", max_throttled = "5%" }
    """
    [both] = wp.plan(make(text)).ways_out
    assert set(both.proposed) == {"downstream.api.limits.0.rate", "goal.finish_p95"}
    assert both.prediction.scenario.goal.finish_p95 < 10
    [limit] = wp.plan(make(text, {"goal.finish_p95": "10s"})).ways_out
    assert set(limit.proposed) == {"downstream.api.limits.0.rate"}
