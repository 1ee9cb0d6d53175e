"""The manual's examples run, its links lead somewhere, and its reference matches the code.

A command must exit with 0, unless its line ends with `# exits N`. Where an `output` block follows a block of
commands, each of its lines must be in what they print.
"""

import re
import runpy
import shlex
import sys
import tomllib
from pathlib import Path
from typing import get_args

import pytest
import typer.main

import workerplan as wp
from workerplan import bundle, cli
from workerplan.scenario.table import Table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Their commands read the reader's own logs or code, so they can only be parsed. The tests of each feature run them.
NEED_OWN_FILES = {"import.md", "fit.md", "run-folder.md", "own-worker.md"}
# These take a minute or never end, so only the tutorial's are run, and for a few seconds.
REAL_RUNS = {"measure", "verify", "demo", "mock"}
TUTORIAL = ROOT / "docs/tutorial.md"

pytestmark = pytest.mark.slow


def blocks(page):
    """The language and the text of each block of code, in order."""
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    """The arguments of each workerplan command in a block, with the exit code that the manual gives it."""
    for line in text.replace("\\\n", " ").splitlines():
        if line.startswith("workerplan "):
            stated = re.search(r"# exits (\d+)", line)
            yield shlex.split(line.partition(" && ")[0], comments=True)[1:], int(stated[1]) if stated else 0


def parse(arguments):
    """Fails on an unknown option, a missing argument, or a value of the wrong type."""
    name, *rest = arguments
    typer.main.get_command(cli.app).commands[name].make_context(name, rest)


def run(arguments, monkeypatch):
    """Run a command in this process, and give its exit code."""
    monkeypatch.setattr(sys, "argv", ["workerplan", *arguments])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_scenario_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/reference.py"))
    assert reference["PAGE"].read_text() == reference["page"](), "run `make docs`"


def tables_in(annotation):
    """Every kind of table that a value of this type can hold."""
    if not (isinstance(annotation, type) and issubclass(annotation, Table)):
        return {table for part in get_args(annotation) for table in tables_in(part)}
    return {annotation}.union(*(tables_in(field.annotation) for field in annotation.model_fields.values()))


def test_the_scenario_reference_has_every_key():
    page = (ROOT / "docs/scenario.md").read_text()
    fields = [item for table in tables_in(wp.Scenario) for item in table.model_fields.items()]
    assert {name for name, field in fields if f"\n| `{field.alias or name}` |" not in page} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [pytest.param(page, id=page.name, marks=[pytest.mark.real] * (page == TUTORIAL)) for page in PAGES],
)
def test_examples_do_what_the_page_says(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(bundle.init(tmp_path / "project"))
    monkeypatch.setenv("COLUMNS", "200")
    names = {}
    printed = ""
    for language, text in blocks(page):
        if language == "toml":
            wp.Scenario.from_dict(tomllib.loads(text))
            if named := re.match(r"# (\S+\.toml)\n", text):
                Path(named[1]).write_text(text)
        elif language == "python":
            exec(text, names)
        elif language == "output":
            for line in text.splitlines():
                assert " ".join(line.split()) in printed
        for arguments, exit_code in commands(text) if language == "sh" else ():
            parse(arguments)
            is_real = arguments[0] in REAL_RUNS
            if page.name in NEED_OWN_FILES or (is_real and page != TUTORIAL):
                continue
            if is_real:
                arguments += ["--seconds", "8"]
            ended_with = run(arguments, monkeypatch)
            if arguments[0] == "verify" and "machine was saturated" in capsys.readouterr().out:
                continue
            assert ended_with == exit_code, (arguments, capsys.readouterr())
        if language in ("sh", "python"):
            printed = " ".join(capsys.readouterr().out.split())
