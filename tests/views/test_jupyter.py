import json
import os
import shutil
import subprocess
import sys
import time

import nbformat
import pytest
from markupsafe import Markup

import workerplan as wp
from workerplan.views.jupyter import SHOWN
from workerplan.views.pages import blocks

pytestmark = pytest.mark.slow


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


def open_notebook(page, url):
    page.goto(url)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
    )


def command(page, name):
    page.evaluate(f"window.jupyterapp.commands.execute('{name}').then(() => null)")


@pytest.mark.needs("chromium")
def test_the_board_answers_in_jupyterlab_and_a_saved_notebook_reopens_with_its_last_result(
    lab, browser, tmp_path, view_file
):
    shutil.copy(view_file("shop"), tmp_path / "work/shop.toml")
    cells = [
        'import workerplan as wp\nstudy = wp.Study("../shop.toml")\nstudy',
        'wp.board(wp.predict(study.scenario, "2x12"), "out/board.json")',
        'wp.next_limits(wp.predict(study.scenario, "2x12", effort="quick"))',
        'wp.Study("../shop.toml", changes={"work.backlg": 5})',
    ]
    notebook = nbformat.read(tmp_path / "work/notebooks/5-what-if.ipynb", 4)
    notebook.cells = list(map(nbformat.v4.new_code_cell, cells))
    nbformat.write(notebook, tmp_path / "work/notebooks/board.ipynb")
    page = browser.new_page(viewport={"width": 1400, "height": 2000})
    page.set_default_timeout(90_000)
    open_notebook(page, lab("notebooks/board.ipynb"))
    command(page, "notebook:run-all-cells")
    readout = page.locator(".wp-readout")
    readout.get_by_text("meets the goal").wait_for()
    page.get_by_text("work.backlg: ").wait_for()
    error = page.locator(
        '[data-mime-type="application/vnd.jupyter.stderr"], .jp-RenderedText'
    ).last.inner_text()
    assert "work.backlg" in error and len(error.strip().splitlines()) == 1

    picture = readout.locator("polyline").first.get_attribute("points")
    limit = page.locator(".wp-control", has_text="limit (calls)")
    limit.locator(".noUi-handle").drag_to(limit.get_by_text("limit (calls)"))
    page.locator(".wp-board pre", has_text="--set downstream.api.limits.0.rate=5/s").wait_for()
    assert "misses the goal" in readout.inner_text() and "provisional" not in readout.inner_text()
    assert readout.locator("tr:has(.missed)", has_text="Calls throttled").is_visible()
    assert readout.locator("polyline").first.get_attribute("points") != picture
    page.locator(".wp-still", has_text="misses the goal").wait_for(state="attached")
    assert not page.locator(".wp-still").is_visible()

    figure = page.locator(".js-plotly-plot")
    before = figure.bounding_box()
    page.set_viewport_size({"width": 900, "height": 2000})
    page.wait_for_function(f"document.querySelector('.main-svg').clientWidth < {before['width'] - 300}")
    assert figure.bounding_box()["height"] == before["height"] > 100

    command(page, "docmanager:save")
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    open_notebook(page, lab("notebooks/board.ipynb"))
    page.locator(".wp-still .badge", has_text="misses the goal").wait_for()
    page.get_by_text("model not found").wait_for(state="attached")
    assert "model not found" not in page.inner_text(".jp-Notebook")

    page.get_by_role("link", name="shop.toml", exact=True).click()
    page.locator(".jp-FileEditor", has_text="Shop background jobs").wait_for()
    page.close()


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
