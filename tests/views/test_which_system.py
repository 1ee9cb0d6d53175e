"""Every view says whether it shows today's system or the advised one, and tells one story."""

import re

import pytest

import workerplan as wp
from workerplan.analysis.inputs import ADVISED, all_inputs
from workerplan.views.pages import blocks

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def railway(view_file):
    return wp.plan(wp.load(view_file("railway"), {"work.backlog": 4000, "goal.drain_within": "12min"}))


def test_a_deploy_is_drilled_as_it_stands_today_and_then_as_advised(railway):
    drilled = wp.drills(railway)
    assert drilled.title == "Today’s 3x8"
    assert drilled["rollout"].jobs_failed == pytest.approx(24, abs=1)
    assert drilled.after["rollout"].jobs_failed < 0.05
    assert "host.grace" in drilled.after.assumes and "host.grace" in drilled.answer


def test_what_is_offered_to_paste_for_a_named_fleet_is_mended(railway):
    [pasted] = blocks(wp.advice(wp.predict(railway.scenario, "3x8")))
    assert int(re.search(r"DRAINING_SECONDS=(\d+)", pasted)[1]) > 10


def test_an_advised_setting_is_never_listed_as_stated(railway):
    sources = [
        each.source
        for each in all_inputs(railway.scenario, railway.pick.scenario)
        if each.key == "host.grace"
    ]
    assert ADVISED in sources and "stated" not in sources


def test_a_what_if_names_the_changes_that_it_assumes(railway):
    assert "This assumes that you change" in wp.next_limits(railway).answer
    assert "This assumes that you change" in wp.board(railway).readout.value


def test_the_summary_gives_the_load_today_and_the_room_for_growth(railway, tmp_path):
    options = wp.alternatives(railway, "5x7")
    text = wp.report(railway, tmp_path / "summary.md", options=options).read_text(encoding="utf-8")
    assert text.startswith("### Capacity plan")
    for fact in ("4,000 jobs", "Today’s 3x8", "Proposed: 5x7", "| Room to grow |"):
        assert fact in text
    with pytest.raises(wp.InputError, match=r"ends in \.html"):
        wp.report(railway, tmp_path / "report.pdf")


def test_the_inputs_omit_no_stated_key(view_file):
    keys = {each.key for each in all_inputs(wp.load(view_file("paced"), {"downstream.api.timeout": "5s"}))}
    assert any(key.startswith("worker.pace") for key in keys) and "downstream.api.timeout" in keys


def test_fleets_over_the_cap_are_marked_and_not_counted(view_file):
    grid = wp.grid(wp.plan(wp.load(view_file("capped"))))
    assert all((size.instances > 2) == (size in grid.over_cap) for size in grid.cells)
    assert "none of the" in grid.finding and "Raising search.max_instances" in grid.finding


def test_the_plan_and_the_cliff_quote_one_safe_range(view_file):
    plan = wp.plan(wp.load(view_file("shop"), {"work.duration": "5min"}))
    assert wp.cliff(plan).holds == plan.choice.safe_slots


def test_nothing_is_called_the_cheapest_above_a_cheaper_option_that_works(view_file):
    pick, *others = wp.alternatives(wp.plan(wp.load(view_file("own")))).options
    for other in others:
        if other.prediction.meets_goal and other.prediction.cost < pick.prediction.cost:
            assert "as they stand" in pick.verdict or "too little margin" in other.verdict


def test_with_no_pick_an_option_that_needs_a_way_out_is_counted_apart(view_file):
    plan = wp.plan(wp.load(view_file("capped")))
    assert wp.alternatives(plan).finding.startswith("The goal is met by none of these")
    # Two cores serve 5 jobs a second, so 60% of the backlog would take the whole deadline.
    assert wp.growth(plan).holds[1] == 0.55
