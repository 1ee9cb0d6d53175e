import shutil

import pytest

import workerplan as wp

HOSTILE_JOB = "<script>window.attacked = 1</script>"
HOSTILE_API = "<img src=x onerror='window.attacked = 1'> $a$ %{y}"


@pytest.fixture(scope="session")
def crm_plan():
    return wp.plan(wp.load(wp.example("crm-sync")))


@pytest.fixture(scope="session")
def hostile():
    """Names that a page, a figure or a spreadsheet would run."""
    steps = [{"cpu": "5ms"}, {"call": HOSTILE_API, "latency": {"mean": "200ms"}}]
    return wp.Scenario.from_dict(
        {
            "name": "</title></script><script>window.attacked = 1</script>",
            "work": {"backlog": 2000},
            "worker": {"runtime": "celery", "concurrency": 12, "cost_per_month": 25},
            "downstream": {HOSTILE_API: {"limits": [{"rate": "50/s"}]}},
            "job": {
                HOSTILE_JOB: {"steps": steps, "goal": {"drain_within": "2min"}},
                "=1+1": {"steps": steps, "goal": {"max_failed": "1%"}},
            },
            "goal": {"drain_within": "3min"},
        }
    )


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def open_offline(browser):
    """Opens a file with the network off. Afterwards, it must have logged no error and fetched nothing."""
    context, faults = browser.new_context(offline=True), []

    def open_file(path, width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 740})
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda request: request.url.startswith("http") and faults.append(request.url))
        page.goto(path.as_uri())
        page.wait_for_function(
            """() => [...document.querySelectorAll("figure")].every(
                figure => figure.querySelector(".cartesianlayer .trace"))"""
        )
        return page

    yield open_file
    context.close()
    assert faults == []
