"""The views of several fleets, and of autoscalers."""

import re
import shlex

import pytest

import workerplan as wp
from workerplan.analysis.gauges import main_cause
from workerplan.scenario.edits import read_settings
from workerplan.views.html import as_text
from workerplan.views.pages import blocks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plan(view_file):
    return wp.plan(wp.load(view_file("two-fleets")))


def test_the_decision_has_a_row_for_each_fleet_with_its_own_margin(plan):
    page = as_text(blocks(plan)[0])
    assert "Run these 2 fleets" in page
    assert "about {} to {} slots".format(*plan.choice.ranges["prompt"].slots) in page
    assert f"a max of up to {plan.safe_max['bulk'].instances}" in page
    assert re.search(r"\n\| bulk \|.* \| \(1 to", wp.summary(plan))


def test_a_map_varies_the_named_fleet_alone_and_reads_its_own_goal(plan):
    grid = wp.grid(plan, "prompt", shape=(2, 4))
    assert grid.gauge.target.job == "email"
    assert {cell.deployment["bulk"] for cell in grid.cells.values()} == {plan.pick.deployment["bulk"]}
    assert all(cell.deployment["prompt"] == size for size, cell in grid.cells.items())
    # 4 jobs/s of 0.53 s keep more than two slots busy.
    assert not any(cell.meets_goal for size, cell in grid.cells.items() if size.slots <= 2)
    with pytest.raises(wp.InputError, match="Did you mean 'prompt'"):
        wp.grid(plan, "promt")


def test_the_arithmetic_counts_the_children_of_a_batch(plan):
    bulk = wp.estimate(plan.scenario).fleets["bulk"]
    assert bulk.needed_per_s == pytest.approx(4 * 201 / 120)
    assert bulk.most_per_s == pytest.approx(20)


def test_one_fleet_that_falls_behind_leaves_the_others_figures_standing(view_file):
    endless = {"work": {"arrivals": "8/s"}, "goal.drain_within": None, "job.contact.share": 1}
    slow = {"fleet.bulk.autoscale": None, "job.contact.goal.wait_p95": "1min"}
    scenario = wp.load(view_file("two-fleets"), endless | slow)
    prediction = wp.predict(scenario, "bulk=1x1", effort="quick")
    rows = {row.job: row for row in prediction.goals if row.metric == "wait_p95_s"}
    assert rows["email"].met and rows["email"].value.mean < 1
    assert not rows["contact"].met and rows["contact"].value is None


def test_where_jobs_leave_the_queue_by_failing_that_comes_first(view_file):
    changes = {"downstream.api.limits.0.rate": "10/s", "retry.max_retries": 0}
    prediction = wp.predict(wp.load(view_file("shop"), changes), "2x12", effort="quick")
    assert not prediction.stable and main_cause(prediction) == "failed"
    assert "of those to api" in as_text(blocks(prediction)[0])


def test_a_simulated_run_gives_the_time_of_every_fleets_classes(plan):
    means_s = wp.time_spent(wp.Study(plan.scenario)).classes.mean_s
    assert means_s[["email", "contact"]].tolist() == pytest.approx([0.53, 0.67], rel=0.25)


def test_a_proposal_for_one_fleet_keeps_the_picks_others_and_has_a_fixed_count(plan):
    [proposed] = [each for each in wp.alternatives(plan, "bulk=3x3").options if each.role == "Proposed"]
    assert proposed.prediction.deployment == {"prompt": plan.pick.deployment["prompt"], "bulk": (3, 3)}
    assert proposed.prediction.fleets["bulk"].autoscale is None


def test_past_the_highest_safe_maximum_calls_are_throttled(plan):
    sweep = wp.max_sweep(plan)
    throttled = {most: point.mean("throttled_share") for most, point in sweep.points.items()}
    assert sweep.holds[1] == plan.safe_max["bulk"].instances
    assert throttled[sweep.holds[1]] < 0.01
    assert sweep.throttled_when_full[sweep.holds[1]] < 0.05 < 0.3 < sweep.throttled_when_full[8]
    eager = wp.max_sweep(wp.predict(plan.scenario))
    assert eager.points[8].mean("throttled_share") > 0.1


def test_a_fixed_count_costs_its_instances_and_a_scaler_what_it_uses(plan):
    compared = wp.fixed_or_scaled(plan)
    assert [each.cost for each in compared.fixed] == [20 * each.instances for each in compared.fixed]
    assert plan.fixed.cost in [each.cost for each in compared.fixed]
    assert plan.pick in compared.scaled
    (_, scaled), (_, fixed) = wp.over_time(plan).runs.values()
    assert scaled["bulk.replicas"].nunique() > 1 == fixed["bulk.replicas"].nunique()


@pytest.mark.parametrize(("host", "scaler"), [("kubernetes", "keda"), ("ecs", "ecs"), (None, "keda")])
def test_a_scenario_with_no_scaler_gets_the_hosts_own(view_file, host, scaler):
    scenario = wp.load(view_file("shop"), {"worker.host": host})
    assert wp.autoscaled(scenario).worker.autoscale.scaler == scaler
    with pytest.raises(wp.InputError, match="No fleet has an autoscaler"):
        wp.max_sweep(wp.predict(scenario, effort="quick"))


def test_a_host_with_no_autoscaling_says_so(view_file):
    with pytest.raises(wp.InputError, match="railway has no autoscaling"):
        wp.autoscaled(wp.load(view_file("railway")))


def test_every_control_of_each_fleet_and_scaler_settles_on_what_predict_says(view_file):
    file = view_file("two-fleets")
    board = wp.board(wp.predict(wp.load(file)))
    rows = {name: row for name, row in board.rows.items() if name.startswith("Fleet") or "tenant" in name}
    assert {
        "Fleet prompt: instances",
        "Fleet bulk: most instances",
        "Fleet bulk: target (jobs queued)",
    } <= set(rows)
    for name, row in rows.items():
        board.show("Today")
        row.slider.value += 1
        assert board.options, name
        changes = read_settings(shlex.split(board.options)[1::2])
        assert board.prediction.goals == wp.predict(wp.load(file, changes)).goals, name
    assert "Instances (bulk)" in board.readout.value


@pytest.mark.needs("chromium")
def test_the_report_has_a_section_on_autoscaling_that_fits_a_phone(plan, tmp_path, open_offline):
    page = open_offline(wp.report(plan, tmp_path / "report.html"), width=375)
    assert "Fixed or autoscaled" in page.locator("h2").all_inner_texts()
    drawn = " ".join(page.locator("figure").all_text_contents())
    for title in (
        "Jobs arriving",
        "Instances (bulk)",
        "Oldest job",
        "Cost ($ a month)",
        "autoscaler’s maximum",
    ):
        assert title in drawn
    assert page.evaluate("document.documentElement.scrollWidth") == 375
