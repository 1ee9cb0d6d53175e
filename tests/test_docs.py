"""The manual's examples run, its links lead somewhere, and its reference matches the code."""

import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import workerplan as wp
from workerplan import bundle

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
