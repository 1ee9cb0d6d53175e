import json
import os
import subprocess
import sys
import time

import pytest
from markupsafe import Markup

import workerplan as wp
from workerplan.views.jupyter import SHOWN
from workerplan.views.pages import blocks


@pytest.fixture
def lab(tmp_path):
    """JupyterLab on a free loopback port, in a folder made by `init`. Gives a function from a path to its URL."""
    folders = {name: tmp_path / name for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR")}
    options = [
        *("--no-browser", "--ip=127.0.0.1", "--port=0", "--allow-root"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
    ]
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options],
        cwd=wp.init(tmp_path / "work"),
        env=os.environ | {name: str(folder) for name, folder in folders.items()},
        stderr=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 60
        while not any(folders["JUPYTER_RUNTIME_DIR"].glob("jpserver-*-open.html")):
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.1)
        info = json.loads(next(folders["JUPYTER_RUNTIME_DIR"].glob("jpserver-*.json")).read_text())
        yield lambda path: f"http://127.0.0.1:{info['port']}/lab/tree/{path}?token={info['token']}"
    finally:
        server.terminate()
        server.wait(30)


@pytest.mark.needs("chromium")
def test_moving_a_slider_in_jupyterlab_changes_the_answer(lab, browser):
    page = browser.new_page(viewport={"width": 1300, "height": 5000})
    page.set_default_timeout(90_000)
    page.goto(lab("notebooks/5-what-if.ipynb"))
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )
    page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
    readout = page.locator(".widget-html-content")
    readout.get_by_text("meets the goal").wait_for()

    handle = page.locator(".widget-slider", has_text="Concurrency").locator(".noUi-handle")
    handle.hover()
    page.mouse.down()
    page.mouse.move(handle.bounding_box()["x"] + 120, handle.bounding_box()["y"], steps=4)
    page.mouse.up()
    readout.get_by_text("misses the goal").wait_for()
    assert "calls are throttled" in readout.inner_text()
    page.locator(".js-plotly-plot .gtitle", has_text="What matters most").wait_for()
    page.close()


def test_each_slider_changes_the_prediction(crm_plan):
    sliders = wp.sliders(crm_plan)
    sliders.controls["concurrency"].value = 14
    for name, value in {"load": 150, "latency": 80, "limits": 120, "retries": 0, "instances": 2}.items():
        before = sliders.prediction.metrics, sliders.readout.value
        sliders.controls[name].value = value
        assert sliders.prediction.metrics != before[0], name
        assert sliders.readout.value != before[1], name


def test_every_registered_kind_has_a_page_of_its_own_or_is_the_base_of_some():
    pages = {f"{kind.__module__}.{kind.__name__}" for page in blocks.registry for kind in page.__mro__}
    assert {f"workerplan.{path}" for path in SHOWN} <= pages


def test_plain_results_show_as_html_in_which_names_stay_text(hostile):
    results = (hostile, wp.predict(hostile), wp.compare(hostile, ["1x2", "2x8"]), wp.check(hostile))
    for result in results:
        page = Markup("").join(blocks(result))
        assert "<table" in page
        assert "&lt;script&gt;" in page or "&lt;img" in page
        assert "<script" not in page and "<img" not in page


def test_a_plain_import_loads_no_view():
    code = (
        "import sys, workerplan; print([m for m in sys.modules if 'views' in m or m in ('plotly', 'pandas')])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.strip() == "[]"
