"""What the views say of a deployment that is at fault today, in a system that the plan fixes."""

import pytest

import workerplan as wp
from workerplan.analysis.gauges import gauges
from workerplan.prediction.goals import FAILURES
from workerplan.views import summaries
from workerplan.views.html import as_text
from workerplan.views.pages import blocks

# The scaler of `send` may outrun the API, and the pools pass the database's cap. The batch never calls the API.
TWO_FLEETS = {
    "work": {
        "arrivals": {"rate": "2/s", "profile": [1, 3], "period": "20min"},
        "batches": [{"jobs": 300, "at": "1min", "every": "20min", "job": "scan"}],
    },
    "worker": {"runtime": "sidekiq", "host": "kubernetes", "cost_per_month": 10},
    "fleet": {
        "send": {
            "jobs": ["send"],
            "instances": 1,
            "concurrency": 2,
            "autoscale": {"scaler": "keda", "min": 1, "max": 12, "target": 5},
        },
        "scan": {"jobs": ["scan"], "instances": 4, "concurrency": 4},
    },
    "downstream": {"api": {"limits": [{"rate": "10/s", "burst": 20}]}, "db": {"pool": 4, "connections": 40}},
    "job": {
        "send": {
            "steps": [{"call": "db", "latency": "10ms"}, {"call": "api", "latency": "500ms"}],
            "goal": {"wait_p95": "1min"},
        },
        "scan": {"share": 0, "steps": [{"call": "db", "latency": "2s"}], "goal": {"drain_within": "5min"}},
    },
}
# Every deploy loses the jobs that run, and its pools pass the cap.
LOSING = {
    "work": {"arrivals": "1/s", "duration": "10min"},
    "worker": {"runtime": "celery", "host": "ecs", "instances": 3, "concurrency": 20},
    "downstream": {"db": {"pool": 10, "connections": 50}},
    "job": {"render": {"steps": [{"call": "db", "latency": "10ms"}, {"wait": "45s"}]}},
    "goal": {"wait_p95": "1min", "max_failed": "0%"},
}


@pytest.fixture(scope="module")
def plan():
    return wp.plan(wp.Scenario.from_dict(TWO_FLEETS), effort="quick")


def test_the_advice_and_the_summary_give_the_faults_that_check_finds(plan):
    faults = [each for each in wp.check(plan.scenario).findings if each.severity == "fault"]
    assert {each.key for each in faults} == {"max", "pools"}
    advice = wp.advice(plan)
    assert {each.key for each in advice.findings if each.only_today} >= {"max", "pools"}
    for fault in faults:
        assert fault.text in as_text(blocks(advice)[0])
        assert fault.text in wp.summary(plan)


def test_today_has_the_same_figures_as_predict(plan):
    assert plan.today.to_dict() == wp.predict(plan.scenario).to_dict()


def test_an_outage_comes_when_its_downstream_is_busiest(plan):
    drilled = wp.drills(plan.today)
    assert "api" in drilled["outage"].name
    assert drilled["outage"].stretch.when == "at the peak of arrivals"
    assert drilled["outage"].stretch.scenario.work.arrivals.rate.per_s == pytest.approx(3)
    assert len(drilled["rollout"].at_each_peak) == 2


def test_a_findings_own_advice_is_a_remedy(plan):
    best, *_ = wp.remedies(plan).ranked.values()
    assert best.meets_goal
    assert best.fleets["send"].autoscale.max < 12
    assert best.scenario.downstream["db"].pool == 4


def test_a_remedy_that_breaks_a_rule_still_shows_the_jobs_that_a_rollout_loses():
    base = wp.predict(wp.Scenario.from_dict(LOSING), effort="quick")
    larger = wp.remedies(base).ranked["Add an instance"]
    assert {"connections", "lost"} <= {miss.cause for miss in larger.misses}
    assert next(gauge for gauge in gauges(larger) if gauge.metric == FAILURES).value.mean > 0


def test_a_drill_words_a_count_as_its_table_does():
    scenario = wp.Scenario.from_dict(LOSING).set({"work.arrivals": "7/min"})
    drill = wp.drills(wp.predict(scenario, effort="quick"))["kill"]
    count = f"about {round(drill.jobs_failed, 1):g} jobs"
    assert count in drill.finding and count in drill.detail


def test_each_change_that_the_pick_needs_is_one_step_for_all_fleets():
    second = {"steps": [{"wait": "45s"}]}
    fleets = {"a": {"jobs": ["render"]}, "b": {"jobs": ["resize"]}}
    scenario = wp.Scenario.from_dict(LOSING).set(
        {"work.arrivals": "6/min", "job.resize": second, "fleet": fleets}
    )
    plan = wp.plan(scenario, effort="quick")
    steps = summaries.steps(plan)
    fixed = [finding for finding in plan.findings if plan.fixes(finding)]
    assert {finding.fleet for finding in fixed} == {"a", "b"}
    assert len(steps) == len({finding.key for finding in fixed})
    assert all(f"<li>{step}</li>" in blocks(plan)[0] for step in steps)
    assert f"\n2. {steps[1]}\n" in wp.summary(plan)


def test_a_pin_shows_the_goal_that_it_misses(plan):
    board = wp.board(plan)
    board.move("Load: batch (jobs)", 900)
    board.pin("Large batch")
    row = as_text(blocks(board.what_ifs)[0]).partition("Large batch")[2]
    assert "Drain time for scan: " in row and "(goal: 5 min)" in row
