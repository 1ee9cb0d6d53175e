import re

import nbformat
import pytest

import workerplan as wp
from workerplan import bundle
from workerplan.views.exporting import NO_SIDE_EFFECTS, execute, find_notebook
from workerplan.views.jupyter import PLOTLY

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted(bundle.notebooks_dir().glob("*.ipynb"))
# A stream with no recorded runs, for which no fleet works: the receiver admits less than arrives.
IMPOSSIBLE = {
    "work": {"arrivals": "50/s", "duration": "2min"},
    "worker.host": None,
    "downstream.receiver.limits": [{"rate": "30/s"}],
}


def shown(notebook):
    return [output.data for cell in notebook.cells for output in cell.get("outputs", ()) if "data" in output]


def test_there_are_eight_each_opening_with_its_question_and_saved_without_outputs():
    assert [path.name[0] for path in NOTEBOOKS] == list("12345678")
    for path in NOTEBOOKS:
        question, top, *rest = nbformat.read(path, 4).cells
        assert "?**" in question.source
        assert top.metadata.tags == ["parameters"]
        code = [cell for cell in rest if cell.cell_type == "code"]
        assert all(len(cell.source.splitlines()) <= 4 and not cell.outputs for cell in code)
        assert code[-1].source.startswith("wp.answer(study, ")


@pytest.mark.parametrize(
    ("number", "bundled", "impossible"),
    [
        (1, "Arithmetic alone suggests 1 instance", "No fleet can meet the goal"),
        (2, "in calls to crm", "this is a simulated sample"),
        (3, "the simulator is within", "No run is recorded"),
        (4, "more slots break the goal", "No fleet can meet the goal"),
        (5, "The best remedy for today’s 2x8", "no room to grow"),
        (6, "in a kill of one instance", "outage of receiver"),
        (7, "has not been verified", "There is no pick to verify"),
    ],
)
def test_each_answers_for_the_bundled_data_and_for_a_stream_that_no_fleet_can_serve(
    number, bundled, impossible
):
    other = {"SCENARIO": str(wp.example("webhooks")), "CHANGES": IMPOSSIBLE}
    for parameters, expected in (({}, bundled), (other, impossible)):
        outputs = shown(execute(find_notebook(number), parameters | NO_SIDE_EFFECTS))
        assert expected in outputs[-1]["text/plain"]
        assert number == 7 or any(PLOTLY in data for data in outputs)
        assert not re.search(
            r"(?<!': )\b(nan|inf|None)\b(?! (of|was))", " ".join(d.get("text/plain", "") for d in outputs)
        )


def test_the_autoscaling_notebook_answers_for_several_fleets(view_file):
    outputs = shown(execute(find_notebook(8), {"SCENARIO": str(view_file("two-fleets"))}))
    assert re.search(r"The highest safe maximum of bulk is [23]\.", outputs[-1]["text/plain"])
    assert sum(PLOTLY in data for data in outputs) == 3


def test_the_measure_notebook_starts_from_a_log(tmp_path):
    log = tmp_path / "jobs.csv"
    rows = (f"{1_700_000_000 + n},{1_700_000_000.25 + n}\n" for n in range(50))
    log.write_text("started_at,finished_at\n" + "".join(rows))
    notebook = wp.init(tmp_path) / "notebooks" / find_notebook("measure").name
    answer = shown(execute(notebook, {"LOGS": [str(log)], "LOGS_FLEET": "1x2"}))[-1]["text/plain"]
    assert "In imported (1x2), a job took 250 ms" in answer
    assert wp.load_run(notebook.parent / "out/runs/imported").info.concurrency == 2


@pytest.mark.needs("chromium")
def test_an_export_opens_offline_with_its_figures_and_names_as_text(hostile, tmp_path, open_offline):
    scenario = wp.save(hostile, tmp_path / "scenario.toml")
    path = wp.export_notebook("what-if", scenario, tmp_path / "page.html", changes={"work.backlog": 1234})
    page = open_offline(path)
    assert page.locator("figure").count() == 4
    assert page.evaluate("window.attacked") is None
    assert hostile.name in page.inner_text("main")
    assert "1,234 jobs" in page.inner_text("main")
    assert str(tmp_path) not in path.read_text(encoding="utf-8")


def test_exporting_refuses_a_real_run_even_in_a_users_own_notebook(tmp_path):
    source = 'import workerplan as wp\nwp.measure(wp.load(wp.example("llm-batch")), "1x1", seconds=2)'
    nbformat.write(
        nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), tmp_path / "own.ipynb"
    )
    with pytest.raises(wp.InputError, match="never starts a real run"):
        wp.export_notebook(tmp_path / "own.ipynb", None, tmp_path / "page.html")
    assert [path.name for path in tmp_path.iterdir()] == ["own.ipynb"]
    with pytest.raises(wp.InputError, match="no cell is tagged 'parameters'"):
        wp.export_notebook(tmp_path / "own.ipynb", wp.example("webhooks"), tmp_path / "page.html")
    with pytest.raises(wp.InputError, match="Did you mean '5-what-if'"):
        wp.export_notebook("whatif", None, tmp_path / "page.html")


def test_an_export_runs_the_users_own_copy_and_shows_no_raw_markdown(tmp_path, monkeypatch, view_file):
    monkeypatch.chdir(wp.init(tmp_path))
    own = tmp_path / "notebooks/7-design-review.ipynb"
    own.write_text(own.read_text().replace("OPTIONS = []", "OPTIONS = '3x9'"))
    page = wp.export_notebook(7, view_file("capped"), "page.html").read_text(encoding="utf-8")
    assert "The proposed 3x9" in page
    assert "### Capacity plan" not in re.sub(r"(?s)<details>.*?</details>", "", page)
    with pytest.raises(wp.InputError, match="is an input"):
        wp.export_notebook(7, None, own)
