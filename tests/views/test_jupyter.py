import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
from markupsafe import Markup
from playwright.sync_api import expect

import workerplan as wp
from workerplan.views.exporting import find_notebook
from workerplan.views.jupyter import SHOWN
from workerplan.views.pages import blocks

pytestmark = pytest.mark.slow


def in_chromium(test):
    """JupyterLab draws and scrolls by the clock, so these run on an idle machine."""
    return pytest.mark.real(pytest.mark.needs("chromium")(test))


NOTEBOOK = "window.jupyterapp?.shell.currentWidget"
HOLD_THE_BOARDS_WORK = """
def held(work):
    def run(*arguments, **options):
        import os, time
        from workerplan.progress import announce
        while os.path.exists("hold"):
            announce("Held")
            time.sleep(0.05)
        return work(*arguments, **options)
    return run

from workerplan.views.whatif_board import widget
widget.plan, widget.report = held(wp.plan), held(wp.report)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """JupyterLab on a free loopback port, in a folder made by `init`. Gives the folder and a notebook's URL."""
    root = tmp_path_factory.mktemp("lab")
    folders = {name: root / name for name in ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR")}
    options = [
        *("--no-browser", "--ip=127.0.0.1", "--port=0", "--allow-root"),
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--LabApp.expose_app_in_browser=True",
    ]
    project = wp.init(root / "work")
    shutil.copy(find_notebook(1), project / "notebooks/own.ipynb")
    process = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options],
        cwd=project,
        env=os.environ | {name: str(folder) for name, folder in folders.items()},
        stderr=subprocess.DEVNULL,
    )
    try:
        deadline = time.monotonic() + 60
        while not any(folders["JUPYTER_RUNTIME_DIR"].glob("jpserver-*-open.html")):
            assert process.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.1)
        info = json.loads(next(folders["JUPYTER_RUNTIME_DIR"].glob("jpserver-*.json")).read_text())
        yield project, f"http://127.0.0.1:{info['port']}/lab/tree/notebooks/own.ipynb?token={info['token']}"
    finally:
        process.terminate()
        process.wait(30)


class Lab:
    """One open notebook. Each test puts its own cells in it, so the kernel has run others before."""

    def __init__(self, page, project, url):
        self.page = page
        self.project = project
        self.url = url
        page.set_default_timeout(90_000)
        self.open()

    def open(self):
        self.page.goto(self.url)
        self.page.wait_for_function(f"{NOTEBOOK}?.sessionContext?.session?.kernel?.status === 'idle'")

    def command(self, name):
        self.page.evaluate(f"window.jupyterapp.commands.execute('{name}').then(() => null)")

    def run_all(self, cells):
        """Gives the outputs of each cell that ran, as text."""
        cells = [{"cell_type": "code", "source": cell, "metadata": {"trusted": True}} for cell in cells]
        self.page.evaluate(
            f"""cells => {{
                const model = {NOTEBOOK}.model.sharedModel;
                const old = model.cells.length;
                model.insertCells(old, cells);
                model.deleteCellRange(0, old);
            }}""",
            cells,
        )
        self.command("notebook:run-all-cells")
        self.page.wait_for_function(f"{NOTEBOOK}.sessionContext.session.kernel.status === 'idle'")
        ran = self.page.evaluate(f"{NOTEBOOK}.model.toJSON().cells.filter(cell => cell.execution_count)")
        return [" ".join(map(text_of, cell["outputs"])).strip() for cell in ran]

    def follow_link(self, name, opens):
        self.page.get_by_role("link", name=name, exact=True).first.click()
        opens.wait_for()
        self.page.evaluate(
            "window.jupyterapp.commands.execute('docmanager:open', {path: 'notebooks/own.ipynb'}).then(() => null)"
        )

    def press(self, text):
        self.page.locator(".wp-board").get_by_role("button", name=text, exact=True).click()

    def type(self, control, value):
        box = self.page.locator(".wp-control", has_text=control).locator("input").first
        box.fill(value)
        box.press("Enter")

    def pin(self, name):
        self.page.get_by_placeholder("Name it").fill(name)
        self.press("Pin")

    def row(self, name):
        """A row of the table under the board, once that is up to date."""
        return self.page.locator(".wp-board table.stacks:not(.stale *) tr", has_text=f"{name}:")

    def message(self, text):
        return self.page.locator(".wp-messages").first.get_by_text(text)


def text_of(output):
    return output.get("evalue") or "".join(output.get("data", {}).get("text/plain", ""))


def cells_of(number, **parameters):
    """The code of a bundled notebook, with other values in its first cell."""
    cells = [
        cell.source for cell in nbformat.read(find_notebook(number), 4).cells if cell.cell_type == "code"
    ]
    cells[0] += "".join(f"\n{name} = {value!r}" for name, value in parameters.items())
    return cells


def board_cells(name, **changes):
    """Notebook 5 as far as its board, on the scenario that `init` writes, made small."""
    return cells_of(5, SCENARIO="../small.toml", BOARD=f"out/{name}.json", CHANGES=changes)[:4]


@pytest.fixture(scope="module")
def lab(server, browser):
    project, url = server
    small = wp.load(project / "scenario.toml", {"work.backlog": 2000, "goal.drain_within": "2min"})
    wp.save(small, project / "small.toml")
    page = browser.new_page(viewport={"width": 1400, "height": 900})
    yield Lab(page, project, url)
    page.close()


@in_chromium
def test_a_pin_stays_as_it_was_made_beside_changes_and_another_notebook(lab):
    file = lab.project / "notebooks/out/shared.json"
    lab.run_all(board_cells("shared"))
    lab.type("backlog", "4000")
    lab.pin("Double")
    lab.row("Double").get_by_text("✕").wait_for()

    def pinned():
        return next(iter(json.loads(file.read_text())["boards"].values()))["pinned"]

    as_made = pinned()["Double"]
    lab.run_all(board_cells("shared", **{"work.backlog": 4000}))
    other = wp.board(wp.predict(wp.load(lab.project / "small.toml")), file)
    other.pin("Theirs")
    assert other.changes
    lab.type("retries", "2")
    lab.row("On screen").wait_for()
    assert pinned()["Double"] == as_made and "✕" in lab.row("Double").inner_text()
    assert "Theirs" in pinned() and lab.row("Theirs").is_visible()

    lab.run_all(board_cells("shared", **{"work.backlog": 3000}))
    lab.message("does not use this notebook’s value of work.backlog").wait_for()


@in_chromium
def test_the_pin_that_was_chosen_goes_and_comes_back(lab):
    lab.run_all(board_cells("names"))
    lab.type("errors", "1")
    lab.message("Give a percentage with its sign").wait_for()
    lab.type("errors", "1%")
    for name in ("First", "Second"):
        lab.pin(name)
        lab.row(name).wait_for()
    lab.page.locator(".wp-board select").select_option("First")
    lab.press("Unpin")
    lab.message("“First” is no longer pinned").wait_for()
    lab.row("Second").wait_for()
    assert not lab.row("First").count()
    lab.press("Undo")
    lab.row("First").wait_for()


@in_chromium
def test_work_that_was_asked_for_finishes_or_is_said_to_have_stopped(lab):
    hold = lab.project / "notebooks/hold"
    lab.run_all([*board_cells("work"), HOLD_THE_BOARDS_WORK])
    lab.type("backlog", "2800")
    hold.touch()
    lab.press("Plan again")
    lab.type("retries", "4")
    lab.message("Plan again was stopped, because you moved").wait_for()
    lab.press("Plan again")
    lab.pin("Replanned")
    lab.message("when Plan again has finished").wait_for()
    hold.unlink()
    lab.row("Replanned").get_by_text("✓ met").wait_for()

    hold.touch()
    lab.press("Write the report")
    lab.type("retries", "3")
    lab.row("On screen").wait_for()
    hold.unlink()
    lab.follow_link("out/small-report.html", opens=lab.page.locator(".jp-HTMLViewer"))
    assert "Replanned" in (lab.project / "notebooks/out/small-report.html").read_text()


@in_chromium
def test_run_all_stops_at_a_typo_with_the_error_in_view(lab):
    file = Path(shutil.copy(lab.project / "small.toml", lab.project / "typo.toml"))
    cells = cells_of(1, SCENARIO="../typo.toml", CHANGES={"worker.cpus": 2})
    cells += cells[-1:] * 20  # the more cells there are, the longer JupyterLab takes to send them
    assert lab.run_all(cells)[-1].startswith("This is for “My export” in ../typo.toml, with worker.cpus = 2.")
    file.write_text(file.read_text().replace("backlog", "backlg"))
    _, error = lab.run_all(cells)
    assert "work.backlg" in error
    expect(lab.page.get_by_text("work.backlg: ")).to_be_in_viewport()
    assert lab.run_all(cells[-1:]) == ["name 'plan' is not defined"]


@in_chromium
def test_a_corrected_table_of_arriving_jobs_is_fitted_once(lab):
    def write(took_s, header="enqueued_at,started_at,finished_at"):
        rows = (f"{1.7e9 + n},{1.7e9 + n + 0.01},{1.7e9 + n + 0.01 + took_s}\n" for n in range(100))
        (lab.project / "jobs.csv").write_text(f"{header}\n" + "".join(rows))

    measure = cells_of(2, SCENARIO="../scenario.toml", LOGS=["../jobs.csv"], LOGS_FLEET="1x2")
    write(0.9, header="a,b,c")
    assert 'as in LOGS_COLUMNS = {"started_at": "begin"' in lab.run_all(measure)[-1]
    for took_s in (0.9, 0.6):
        write(took_s)
        assert "Wrote out/runs/imported" in " ".join(lab.run_all(measure))
    fit = cells_of(3, SCENARIO="../scenario.toml", RUNS=["out/runs"], SAVE_AS="../fitted.toml")
    assert "fitted to 1 run." in lab.run_all(fit)[-1]
    lab.follow_link("../fitted.toml", opens=lab.page.locator(".jp-FileEditor", has_text="My export"))


@in_chromium
def test_the_board_answers_in_jupyterlab_and_a_saved_notebook_reopens_with_its_last_result(lab, view_file):
    shutil.copy(view_file("shop"), lab.project / "shop.toml")
    page = lab.page
    page.set_viewport_size({"width": 1400, "height": 2000})
    lab.run_all(
        [
            'import workerplan as wp\nstudy = wp.Study("../shop.toml")\nstudy',
            'wp.board(wp.predict(study.scenario, "2x12"), "out/board.json")',
            'wp.next_limits(wp.predict(study.scenario, "2x12", effort="quick"))',
            'wp.Study("../shop.toml", changes={"work.backlg": 5})',
        ]
    )
    readout = page.locator(".wp-readout")
    readout.get_by_text("meets the goal").wait_for()
    error = page.locator('[data-mime-type="application/vnd.jupyter.stderr"]').last.inner_text()
    assert "work.backlg" in error and len(error.strip().splitlines()) == 1

    picture = readout.locator("polyline").first.get_attribute("points")
    limit = page.locator(".wp-control", has_text="limit (calls)")
    limit.locator(".noUi-handle").drag_to(limit.get_by_text("limit (calls)"))
    page.locator(".wp-board pre", has_text="--set downstream.api.limits.0.rate=5/s").wait_for()
    assert "misses the goal" in readout.inner_text() and "estimate" not in readout.inner_text()
    assert readout.locator("tr:has(.missed)", has_text="Calls throttled").is_visible()
    assert readout.locator("polyline").first.get_attribute("points") != picture
    page.locator(".wp-still", has_text="misses the goal").wait_for(state="attached")
    assert not page.locator(".wp-still").is_visible()

    figure = page.locator(".js-plotly-plot")
    before = figure.bounding_box()
    page.set_viewport_size({"width": 900, "height": 2000})
    page.wait_for_function(f"document.querySelector('.main-svg').clientWidth < {before['width'] - 300}")
    assert figure.bounding_box()["height"] == before["height"] > 100

    lab.command("docmanager:save")
    page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.shutdown()")
    lab.open()
    page.locator(".wp-still .badge", has_text="misses the goal").wait_for()
    page.get_by_text("model not found").wait_for(state="attached")
    assert "model not found" not in page.inner_text(".jp-Notebook")

    lab.follow_link("shop.toml", opens=page.locator(".jp-FileEditor", has_text="Shop background jobs"))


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
