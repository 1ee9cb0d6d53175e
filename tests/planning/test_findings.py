"""Each finding is raised where it should be and nowhere else, and its advice works when it is simulated."""

import pytest

import workerplan as wp
from workerplan.planning.findings import find, fixes, merged_changes
from workerplan.planning.inputs import inputs
from workerplan.prediction.variants import Evaluator

PROMPT = """
work = { arrivals = "1/s", duration = "20min" }
worker.runtime = "celery"
job.send.steps = [{ wait = "2s" }]
goal.wait_p95 = "30s"
"""
LIMITED = """
work.backlog = 3000
worker = { runtime = "celery", pace = "80/min", autoscale = { scaler = "hpa", min = 6, max = 24 } }
downstream.llm.limits = [{ rate = "500/min", burst = 50 }]
job.embed.steps = [{ call = "llm", latency = "500ms" }]
goal.drain_within = "10min"
"""
TWO_FLEETS = """
work.backlog = 400
worker = { runtime = "celery", host = "kubernetes" }
fleet = { fast = { jobs = ["notify"] }, bulk = { jobs = ["export"] } }
job.notify = { share = 9, steps = [{ call = "db", latency = "1s" }] }
job.export.steps = [{ call = "db", latency = "1s" }, { wait = "99s" }]
downstream.db = {}
goal.drain_within = "2h"
"""


def predict(scenario, fleet):
    return wp.predict(scenario, fleet, effort="quick")


def found(prediction, key):
    return [finding for finding in find(Evaluator(prediction)) if finding.key == key]


def advised(scenario, fleet, key):
    """The prediction as things stand, its one finding of this kind, and the prediction once the advice is taken."""
    before = predict(scenario, fleet)
    (finding,) = found(before, key)
    after = predict(scenario.set(finding.changes), fleet)
    assert [each for each in found(after, key) if each.severity != "note"] == []
    return before, finding, after


def test_a_plain_scenario_has_no_finding(make):
    assert find(Evaluator(predict(make(PROMPT, {"worker.runtime": "lease"}), "1x8"))) == []


def test_a_killed_celery_instance_hides_its_jobs_for_an_hour(make):
    (risk,) = found(predict(make(PROMPT), "2x4"), "visibility")
    assert (risk.severity, risk.changes) == ("risk", {"runtime.visibility_timeout": "100s"})
    killed = make(PROMPT, {"runtime.ack": "late", "event": [{"kind": "kill", "at": "5min", "instances": 2}]})
    before, finding, after = advised(killed, "2x4", "visibility")
    assert finding.severity == "fault"
    assert before.mean("rerun_delay_s") > 3500 and after.mean("rerun_delay_s") < 240


def test_the_advised_timeout_allows_for_advice_that_came_before_it(make):
    scenario = make(
        PROMPT, {"worker.host": "kubernetes", "job.send.steps.0.wait": "10min", "work.arrivals": "1/min"}
    )
    scenario = scenario.set({"runtime": {"prefetch": 0, "visibility_timeout": "3min"}})
    prediction = predict(scenario, "2x10")
    assert found(prediction, "visibility") == []
    taken = fixes(prediction)
    assert [finding.key for finding in taken] == ["grace", "ack", "visibility"]
    after = predict(scenario.set(merged_changes(taken)), "2x10")
    assert fixes(after) == []
    assert after.mean("attempts_per_job") == 1 and after.drills["rollout"].mean("jobs_interrupted") == 0


def test_a_long_retry_after_counts_toward_the_time_unacknowledged(make):
    quota = {"limits": [{"rate": "100/2h", "algorithm": "fixed-window"}]}
    changes = {"downstream.api": quota, "job.send.steps": [{"call": "api", "latency": "1s"}]}
    scenario = make(PROMPT, changes | {"retry": {"base": "1s", "honour_retry_after": True}})
    (finding,) = found(predict(scenario, "1x4"), "visibility")
    assert finding.severity == "fault" and finding.numbers["advised_s"] > 2 * 3600


def test_a_clients_retries_count_toward_the_time_unacknowledged(make):
    window = {"rate": "100/min", "algorithm": "fixed-window"}
    unspent_quota = {"rate": "1000000/day", "algorithm": "fixed-window"}
    api = {"limits": [window, unspent_quota], "retry": {"max_retries": 3, "honour_retry_after": True}}
    changes = {"downstream.api": api, "job.send.steps": [{"call": "api", "latency": "1s"}]}
    scenario = make(PROMPT, changes | {"work.duration": None, "runtime": {"ack": "late", "prefetch": 1}})
    (finding,) = found(predict(scenario, "1x4"), "visibility")
    assert finding.numbers["unacknowledged_s"] == 3 * 60 + 1


def test_a_finding_changes_only_its_own_fleet(make):
    before, finding, after = advised(make(TWO_FLEETS), "fast=1x4,bulk=1x4", "grace")
    assert (finding.fleet, finding.changes) == ("bulk", {"fleet.bulk.host.grace": "121s"})
    assert finding.text.startswith("Fleet bulk: ")
    assert finding.numbers["cut_off_share"] == pytest.approx(0.7)
    assert after.fleets["fast"].spec.host.grace == 30
    assert after.meets_goal and not before.meets_goal


def test_a_rare_long_class_sets_the_grace(make):
    rare = {"share": 0.0001, "steps": [{"wait": "10min"}]}
    (finding,) = found(predict(make(PROMPT, {"worker.host": "k8s", "job.report": rare}), "2x8"), "grace")
    assert finding.numbers["needed_s"] > 600
    assert finding.numbers["cut_off_share"] == pytest.approx(570e-4 / (2 + 600e-4))


def test_rq_needs_a_retry_for_jobs_that_outlast_the_longest_grace(make):
    long_jobs = {
        "worker": {"runtime": "rq", "host": "ecs"},
        "runtime.job_timeout": "1h",
        "work.arrivals": "1/min",
        "job": {"a": {"steps": [{"wait": "5min"}]}},
        "goal": {"wait_p95": "10min"},
    }
    before = predict(make(PROMPT, long_jobs), "12x1")
    (finding,) = found(before, "grace")
    assert finding.changes["retry.max_retries"] == 1
    assert [miss.cause for miss in before.misses] == ["failed"]
    assert predict(before.scenario.set(finding.changes), "12x1").meets_goal


def test_sidekiq_is_not_given_a_setting_that_needs_pro_for_a_deploy(make):
    scenario = make(PROMPT, {"worker": {"runtime": "sidekiq", "host": "k8s"}})
    assert fixes(predict(scenario, "2x4")) == []
    killed = predict(scenario.set({"goal.survive_instance_loss": True}), "2x4")
    assert merged_changes(fixes(killed)) == {"runtime.ack": "late"}


def test_the_pools_of_all_fleets_add_up_at_the_max(make):
    changes = {
        "downstream.db": {"pool": 4, "connections": 60},
        "fleet.bulk.autoscale": {"scaler": "keda", "max": 20},
        "goal.survive_rollout": False,
    }
    before, finding, after = advised(make(TWO_FLEETS, changes), "fast=2x4,bulk=1x4", "pools")
    assert finding.fleet is None
    assert (finding.numbers["at_rest"], finding.changes) == (88, {"downstream.db.pool": 2})
    assert "connections" in {miss.cause for miss in before.misses} - {miss.cause for miss in after.misses}


def test_where_even_pools_of_one_are_too_many_the_max_comes_down(make):
    changes = {
        "downstream.db": {"pool": 2, "connections": 30},
        "fleet.bulk.autoscale": {"scaler": "keda", "max": 40},
        "goal.survive_rollout": False,
    }
    scenario = make(TWO_FLEETS, changes)
    alone = scenario.set({f"job.{job}.steps": [{"wait": "1s"}] for job in scenario.fleets["fast"].jobs})
    _, finding, after = advised(alone, "fast=2x4,bulk=1x4", "pools")
    assert finding.changes == {"fleet.bulk.autoscale.max": 15}
    assert "connections" not in {miss.cause for miss in after.misses}


def test_a_pace_for_each_instance_is_multiplied_by_the_max(make):
    before, finding, after = advised(make(LIMITED), "6x4", "pace")
    assert finding.changes == {"worker.pace.rate": "20.8/min"}
    assert finding.numbers["fleet_per_s"] == pytest.approx(24 * 80 / 60)
    assert before.mean("throttled_share") > 0.2 and after.mean("throttled_share") < 0.01


def test_one_parents_children_all_meet_their_tenants_limit(make):
    scenario = make("""work.backlog = 3\ntenants.count = 100\ngoal.drain_within = "1h"\nworker.pace = "50/s"
    downstream.crm.limits = [{ rate = "10/s", per = "tenant" }, { rate = "100000/day", algorithm = "fixed-window" }]
    job.account.steps = [{ enqueue = "contact", times = 1000 }]
    job.contact = { share = 0, steps = [{ call = "crm", latency = "100ms" }] }""")
    before, finding, after = advised(scenario, "1x8", "pace")
    assert finding.changes == {"worker.pace.rate": "10/s"}
    assert "10/s per tenant allows 10 jobs/s" in finding.text
    assert after.mean("throttled_share") < 0.01 and before.mean("throttled_share") > 0.2


def test_a_scaler_answers_a_limit_with_more_instances(make):
    scenario = make(LIMITED, {"worker.pace": None, "worker.autoscale.min": 1})
    before, finding, after = advised(scenario, "1x1", "max")
    assert finding.changes["worker.autoscale.max"] == 4
    assert before.mean("throttled_share") > 0.2 and after.mean("throttled_share") == 0


def test_prefetch_hides_a_queue_from_the_scaler(make):
    scenario = make("""work.batches = [{ jobs = 20, at = "1min" }]\ngoal.wait_p95 = "2min"
    worker = { runtime = "celery", autoscale = { scaler = "keda", max = 5, target = 1 } }
    job.render.steps = [{ wait = "1min" }]""")
    before, finding, after = advised(scenario, "1x4", "prefetch")
    assert (finding.severity, finding.numbers) == ("fault", {"hidden_jobs": 16, "hidden_s": 240})
    assert before.mean("instances_peak") == 1 and after.mean("instances_peak") == 5
    assert after.meets_goal
    assert found(predict(scenario.set({"worker.autoscale.counts_running": True}), "1x4"), "prefetch") == []


def test_scaling_to_zero_cuts_off_running_jobs(make):
    scenario = make("""work.backlog = 4\ngoal.drain_within = "1h"\njob.export.steps = [{ wait = "20min" }]
    worker = { runtime = "celery", autoscale = { scaler = "keda", min = 0, max = 1 } }""")
    before, finding, after = advised(scenario, "1x4", "scale-in")
    assert finding.severity == "fault" and "stops every instance, busy or not" in finding.text
    assert (before.mean("jobs_lost"), after.mean("jobs_lost")) == (4, 0)


def test_a_poll_and_a_boot_outlast_the_goal(make):
    scenario = make("""work = { batches = [{ jobs = 5, at = "10min", every = "10min" }], duration = "41min" }
    worker.autoscale = { scaler = "keda", min = 0, max = 1 }\nhost.boot = "20s"
    job.activity.steps = [{ wait = "2s" }]\ngoal = { wait_p95 = "5s", survive_rollout = false }""")
    before, finding, after = advised(scenario, "1x10", "cold-start")
    assert (finding.severity, finding.numbers["mean_s"]) == ("fault", 35)
    assert wp.predict(scenario, "1x10", replications=60).mean("wait_mean_s") == pytest.approx(35, abs=3)
    assert after.meets_goal and not before.meets_goal
    assert found(predict(scenario.set({"goal.wait_p95": "1min"}), "1x10"), "cold-start") == []


def test_a_fleet_at_zero_strands_its_retries(make):
    scenario = make("""work.backlog = 200\ngoal.drain_within = "2h"\ndownstream.api.error_rate = "10%"
    worker = { runtime = "sidekiq", autoscale = { scaler = "keda", min = 0, max = 3 } }
    retry = { max_retries = 5, backoff = "fixed", base = "15min" }
    job.a.steps = [{ call = "api", latency = "200ms" }]""")
    before, finding, after = advised(scenario, "1x4", "stranded-retries")
    assert finding.severity == "fault" and after.meets_goal and not before.meets_goal
    pick = wp.plan(scenario, effort="quick").to_paste
    assert pick.autoscale is None or pick.autoscale.min == 1
    for changes in ({"retry.base": "5s"}, {"worker.runtime": "lease"}):
        assert found(predict(scenario.set(changes), "1x4"), "stranded-retries") == []
    trickle = scenario.set({"retry.base": "5s", "work.arrivals": "1/s", "work.duration": "20min"})
    assert "stuck" in [miss.cause for miss in predict(trickle, "1x4").misses]


def test_a_retry_with_no_delay_waits_for_no_poll(make):
    scenario = make("""work.backlog = 1\nworker.runtime = "rq"\nretry.max_retries = 10\ngoal.drain_within = "1h"
    downstream.api.outages = [{ at = "0s", lasts = "3s" }]
    job.a.steps = [{ call = "api", latency = "100ms" }]""")
    _, _, after = advised(scenario, "1x1", "retries")
    assert (predict(scenario, "1x1").mean("failed_share"), after.mean("failed_share")) == (1, 0)


def test_a_rare_class_that_always_times_out_is_not_saved_by_retries(make):
    long = {"share": 0.01, "steps": [{"wait": "400s"}]}
    changes = {"worker.runtime": "vercel-queues", "retry.max_retries": 4, "job.export": long}
    before, finding, after = advised(make(PROMPT, changes), "1x100", "job-timeout")
    assert finding.severity == "fault" and "100% of the attempts of export" in finding.text
    assert after.meets_goal and not before.meets_goal


def test_a_finding_advises_the_value_that_is_pasted(make):
    prediction = predict(make(PROMPT, {"worker.host": "k8s", "job.send.steps.0.wait": "20s"}), "1x40")
    (finding,) = found(prediction, "visibility")
    assert finding.changes.items() <= merged_changes(fixes(prediction)).items()


@pytest.mark.slow
def test_a_mend_that_needs_another_fleet_is_pasted_with_that_fleet(make):
    long = {"share": 0.005, "steps": [{"wait": "15min"}]}
    scenario = make(PROMPT, {"worker": {"runtime": "dramatiq", "host": "docker"}, "job.export": long})
    plan = wp.plan(scenario.set({"runtime.job_timeout": "1h", "goal.wait_p95": "2min"}), effort="quick")
    assert "grace" in [finding.key for finding in plan.findings]
    assert "The settings to paste fix it" in plan.reason and plan.to_paste.fleet != plan.pick.fleet
    assert plan.to_paste.meets_goal and plan.to_paste.fleets["worker"].spec.host.grace > 15 * 60


def test_a_scaler_comes_too_late_for_a_burst(make):
    changes = {
        "work": {"batches": [{"jobs": 40, "at": "20min"}]},
        "worker": {"autoscale": {"scaler": "hpa", "max": 4, "target": 2}},
        "job.send.steps.0.wait": "1min",
        "goal.wait_p95": "5s",
    }
    before, finding, after = advised(make(PROMPT, changes), "1x10", "scaling-lag")
    assert finding.changes == {"worker.autoscale.min": 4}
    assert after.meets_goal and not before.meets_goal


def test_a_scaler_flaps_under_a_steady_load(make):
    changes = {"work.duration": "3h", "worker": {"autoscale": {"scaler": "hpa", "max": 6}}}
    scenario = make(PROMPT, changes)
    before, _, after = advised(scenario, "1x1", "flapping")
    assert after.mean("scalings_per_h") <= 6 < before.mean("scalings_per_h") / 2
    batches = {"batches": [{"jobs": 60, "every": "10min"}], "duration": "3h"}
    following = predict(scenario.set({"work": batches}), "1x1")
    assert following.mean("scalings_per_h") > 10 and found(following, "flapping") == []


@pytest.mark.parametrize(("scaler", "key"), [("hpa", "scale_down_after"), ("ecs", "min")])
def test_the_cure_for_flapping_is_simulated_and_priced(make, scaler, key):
    autoscale = {"scaler": scaler, "max": 6, "scale_down_after": "2min"}
    worker = {"cost_per_month": 20, "autoscale": autoscale}
    scenario = make(PROMPT, {"work.duration": "6h", "worker": worker, "goal.wait_p95": "20min"})
    before, finding, after = advised(scenario, "1x1", "flapping")
    assert list(finding.changes) == [f"worker.autoscale.{key}"]
    assert after.meets_goal and found(after, "flapping") == []
    assert finding.numbers["extra_cost_per_month"] == pytest.approx(after.cost - before.cost, abs=3)


def test_advice_on_a_scaler_that_fleets_share_changes_one_of_them(make):
    shared = {"worker.autoscale": {"scaler": "hpa", "metric": "cpu", "max": 5}}
    scenario = make(TWO_FLEETS, shared)
    findings = found(predict(scenario, "fast=1x2,bulk=1x2"), "cpu-metric")
    fleets = scenario.set(findings[0].changes).fleets
    assert [fleet.worker.autoscale.watches for fleet in fleets.values()] == ["queue", "cpu"]
    assert fleets["fast"].worker.autoscale.max == 5


def test_a_scaler_that_is_held_past_the_safe_max_is_told_what_to_set(make):
    today = {"worker.instances": 24, "worker.concurrency": 1, "worker.autoscale.min": 24}
    before, finding, after = advised(make(LIMITED, today | {"worker.pace": None}), None, "max")
    assert finding.changes == {"worker.autoscale.max": 4, "worker.autoscale.min": 4, "worker.instances": 4}
    assert after.meets_goal and not before.meets_goal


@pytest.mark.parametrize("scaler", ["hpa", "render"])
def test_jobs_that_only_wait_never_reach_a_cpu_target(make, scaler):
    scenario = make("""work.backlog = 3000\ngoal.drain_within = "10min"
    job.call.steps = [{ cpu = "50ms" }, { wait = "950ms" }]""")
    scenario = scenario.set({"worker.autoscale": {"scaler": scaler, "metric": "cpu", "max": 5}})
    before, finding, after = advised(scenario, "1x4", "cpu-metric")
    assert finding.numbers["full_cpu_share"] == pytest.approx(0.2)
    assert (before.mean("instances_peak"), after.mean("instances_peak")) == (1, 5)
    assert after.meets_goal and not before.meets_goal
    assert found(predict(scenario, "1x20"), "cpu-metric") == []


def test_a_timeout_shorter_than_the_calls(make):
    scenario = make("""work.backlog = 100\ngoal.drain_within = "1day"\ndownstream.embedder.timeout = "60s"
    job.embed.steps = [{ call = "embedder", latency = { median = "90s", p95 = "120s" } }]""")
    before, finding, after = advised(scenario, "1x3", "timeout")
    assert finding.numbers["timed_out_share"] == pytest.approx(0.99, abs=0.005)
    assert after.meets_goal and not before.meets_goal


def test_a_limit_that_rejects_nothing_is_not_blamed_for_other_failures(make):
    scenario = make("""work.backlog = 10\nworker.runtime = "celery"\ngoal.drain_within = "1h"
    downstream.api = { limits = ["100/s", "9000/h"], timeout = "1s" }
    job.a.steps = [{ call = "api", latency = "2s" }]""")
    assert [
        finding.key for finding in find(Evaluator(predict(scenario, "1x1"))) if finding.severity == "fault"
    ] == ["timeout"]


def test_a_timeout_that_only_a_rare_job_reaches(make):
    tail = {"median": "5s", "p95": "20s"}
    changes = {"worker.runtime": "rq", "work.duration": None, "job.send.steps.0.wait": tail}
    before, finding, after = advised(make(PROMPT, changes), "1x16", "job-timeout")
    assert finding.numbers["timed_out_share"] == pytest.approx(1.06e-5, rel=0.3)
    assert after.meets_goal and not before.meets_goal


def test_rq_ends_a_job_after_three_minutes(make):
    changes = {"worker.runtime": "rq", "work.arrivals": "1/min", "job.send.steps.0.wait": "4min"}
    before, finding, after = advised(make(PROMPT, changes), "1x16", "job-timeout")
    assert finding.changes == {"runtime.job_timeout": "6min"}
    assert (before.mean("failed_share"), after.mean("failed_share")) == (1, 0)


@pytest.mark.parametrize(
    ("downstream", "step", "safe"),
    [
        ({"limits": ["5/s"]}, {"times": 200, "parallel": 10, "latency": "1s"}, 5),
        ({"limits": [{"in_flight": 4}]}, {"times": 20, "parallel": 10, "latency": "1s"}, 4),
        ({"connections": 1, "timeout": "70s"}, {"times": 6, "parallel": 3, "latency": "30s"}, 2),
    ],
)
def test_one_jobs_parallel_calls_are_too_many(make, downstream, step, safe):
    changes = {"downstream.api": downstream, "job.index.steps": [{"call": "api"} | step]}
    scenario = make('work.backlog = 5\nworker.runtime = "celery"\ngoal.drain_within = "1h"', changes)
    before, finding, after = advised(scenario, "1x1", "parallel")
    assert finding.changes == {"job.index.steps.0.parallel": safe}
    assert (before.mean("failed_share"), after.mean("failed_share")) == (1, 0)


def test_a_call_larger_than_the_limit(make):
    scenario = make("""work.backlog = 20\ngoal.drain_within = "1h"
    downstream.llm.limits = [{ rate = "30000/min", counts = "cost" }]
    job.ask.steps = [{ call = "llm", latency = "80s", cost = 36000 }]""")
    (finding,) = found(predict(scenario, "1x1"), "oversized-call")
    assert finding.numbers == {"oversized_share": 1, "capacity": 30_000}


def test_inputs_say_which_of_each_fleets_values_are_assumed(make):
    changes = {"fleet.bulk.host": {"name": "render", "boot": "1min"}, "fleet.bulk.autoscale.scaler": "render"}
    sources = {each.key: each.source for each in inputs(make(TWO_FLEETS, changes))}
    assert (sources["fleet.bulk.host.boot"], sources["fleet.fast.host.boot"]) == ("stated", "assumed")
    assert sources["fleet.bulk.autoscale.every"] == "assumed"
    assert sources["fleet.fast.runtime.ack"] == "documented default"


@pytest.mark.slow
def test_advice_that_would_make_the_fleet_miss_its_goal_says_so(make):
    scenario = make("""work.backlog = 1500\ngoal = { drain_within = "3min", max_throttled = "90%", max_failed = "10%" }
    worker = { runtime = "celery", host = "ecs", instances = 2, concurrency = 6, pace = "10/s" }
    downstream.api = { limits = ["10/s"], retry = { max_retries = 100, backoff = "fixed", base = "200ms" } }
    job.a.steps = [{ call = "api", latency = "500ms" }]""")
    check = wp.check(scenario)
    pace = next(finding for finding in check.findings if finding.key == "pace")
    assert check.meets_goal and not wp.check(scenario.set(pace.changes)).meets_goal
    assert "draining" in pace.side_effect and pace.side_effect in pace.advice
    relaxed = wp.check(scenario.set({"goal.drain_within": "10min"}))
    assert [finding.side_effect for finding in relaxed.findings if finding.key == "pace"] == [None]
