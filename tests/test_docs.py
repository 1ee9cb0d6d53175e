"""The manual's examples run, its links lead somewhere, and its reference matches the code."""

import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_args

import pytest

import workerplan as wp
from workerplan import bundle
from workerplan.scenario.table import Table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These pages' commands need nothing of the reader's own. Real runs are cut to a few seconds.
RUNNABLE = {"tutorial.md", "what-if.md", "deploys.md"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("workerplan ")]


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
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    monkeypatch.chdir(bundle.init(tmp_path / "project"))
    for text in blocks(page, "toml"):
        wp.Scenario.from_dict(tomllib.loads(text))
        if named := re.match(r"# (\S+\.toml)\n", text):
            Path(named[1]).write_text(text)
    for arguments in commands(page):
        if page.name not in RUNNABLE or arguments[0] == "init":
            arguments.append("--help")
        elif arguments[0] in ("measure", "verify"):
            arguments += ["--seconds", "8"]
        done = subprocess.run(
            [sys.executable, "-m", "workerplan", *arguments], capture_output=True, text=True
        )
        assert done.returncode in (0, 1) and "Traceback" not in done.stderr, (arguments, done.stderr)
    names = {}
    for text in blocks(page, "python"):
        exec(text, names)
