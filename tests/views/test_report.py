import html
import re
from dataclasses import replace

import pytest

import workerplan as wp
from workerplan.experiments.verification import Cause
from workerplan.experiments.verifying import fingerprint, judge

pytestmark = pytest.mark.slow


def text_of(path):
    """The page without Plotly's own source."""
    return path.read_text(encoding="utf-8").partition("<body>")[2]


@pytest.fixture(scope="module")
def report(crm_plan, tmp_path_factory):
    return wp.report(crm_plan, tmp_path_factory.mktemp("report") / "report.html")


@pytest.mark.needs("chromium")
def test_it_opens_offline_with_every_figure_and_the_decision_on_the_first_screen(
    report, crm_plan, open_offline
):
    page = open_offline(report)
    assert page.locator("figure .caption .title").count() == text_of(report).count("<figure>") >= 8
    assert page.locator("p.missing").count() == 0
    assert page.inner_text("h1") == crm_plan.sentences["answer"].removesuffix(".")
    for label in ("Busiest resource", "Safe range", "Main risk"):
        card = page.locator("header :is(th, p)", has_text=label).first.bounding_box()
        assert card["y"] + card["height"] < page.viewport_size["height"]
    assert page.pdf().startswith(b"%PDF")


@pytest.mark.needs("chromium")
def test_on_a_phone_every_figure_and_its_text_fits_and_the_main_risk_is_on_the_first_screen(
    report, open_offline
):
    page = open_offline(report, width=375)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    outside = page.evaluate(
        """[...document.querySelectorAll("figure svg text")]
            .filter(text => text.getBoundingClientRect().right > 375 || text.getBoundingClientRect().left < 0)
            .map(text => text.textContent)"""
    )
    assert outside == []
    risk = page.locator("p.warning").first.bounding_box()
    assert risk["y"] + risk["height"] < page.viewport_size["height"]
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(20, 24, 30)"


@pytest.mark.needs("chromium")
def test_with_scripts_blocked_it_says_why_the_figures_are_missing(report, browser):
    context = browser.new_context(java_script_enabled=False)
    page = context.new_page()
    page.goto(report.as_uri())
    assert "scripts are blocked" in page.locator("figure").first.inner_text()
    context.close()


def test_it_gives_each_inputs_source_and_the_recorded_runs(report):
    text = text_of(report)
    assert "measured against the mock" in text
    assert "None was observed in production" in text
    assert "steady-1x8" in text
    assert "Not verified" in text


def test_the_scenario_that_it_carries_gives_the_same_plan(report, crm_plan, tmp_path):
    carried = html.unescape(re.search(r'id="scenario"[^>]*>(.*?)</pre>', text_of(report), re.DOTALL)[1])
    (tmp_path / "scenario.toml").write_text(carried, encoding="utf-8")
    assert wp.plan(wp.load(tmp_path / "scenario.toml")).reason == crm_plan.reason
    assert f"workerplan {wp.__version__}" in text_of(report)
    assert str(wp.example("crm-sync").parents[1]) not in text_of(report)


@pytest.mark.needs("chromium")
def test_names_stay_text_and_secrets_stay_out(hostile, tmp_path, open_offline):
    app = {
        "command": "worker -c {concurrency} --key hunter2",
        "task": "t",
        "env": {"URL": "redis://:hunter2@h"},
    }
    plan = wp.plan(hostile.set({"app": app}))
    path = wp.report(plan, tmp_path / "report.html")
    page = open_offline(path)
    assert page.evaluate("window.attacked") is None
    assert page.locator("main img").count() == 0
    assert all(
        name in page.text_content("main") for name in (hostile.name, *hostile.job, *hostile.downstream)
    )
    assert "<img src=x" in " ".join(page.locator("svg text").all_text_contents())

    prose = re.sub(r"(?s)```.*?```|</?details>|</?summary>", "", wp.summary(plan))
    assert "<" not in prose
    assert "&lt;script&gt;" in prose
    assert "hunter2" not in text_of(path) + wp.summary(plan)


def test_only_a_confirmed_run_of_the_pick_itself_verifies_it(crm_plan):
    pick = crm_plan.pick
    recorded = judge(crm_plan.scenario, crm_plan.scenario.fit.runs[0])

    def made(verdict, fleet=pick.fleet, of=pick.scenario):
        info = recorded.run.info.model_copy(update={"verifies": fingerprint(of)})
        grounds = {
            "not_exercised": "saturated" if verdict == "not exercised" else None,
            "cause": Cause("chance") if verdict == "contradicted" else None,
        }
        return replace(
            recorded, deployment=of.deployment(fleet), run=replace(recorded.run, info=info), **grounds
        )

    def says(*verifications):
        return wp.summary(crm_plan, verifications)

    assert "confirmed the prediction" in says(made("confirmed"))
    assert "not been verified" in says(made("confirmed", fleet=wp.Fleet(3, 9)))
    assert "not been verified" in says(made("confirmed", of=pick.scenario.set({"work.backlog": 5})))
    assert "did not settle it" in says(made("not exercised"))
    assert "contradicted the prediction" in says(made("confirmed"), made("contradicted"))
    assert "1 earlier run contradicted it" in says(made("contradicted"), made("confirmed"))


def test_with_no_fleet_it_leads_with_that_and_the_ways_out(tmp_path):
    impossible = wp.load(wp.example("llm-batch"), {"goal.drain_within": "1h"})
    text = text_of(wp.report(impossible, tmp_path / "report.html"))
    assert re.search("<h1[^>]*>No fleet can meet the goal", text)
    assert "To make it possible" in text
    assert "Verified" not in text
