"""pyproject.toml declares what the code imports, and nothing else without a reason."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGES = ("workerplan", "loadgen")
USED_WITHOUT_IMPORT = {"anywidget", "ipykernel", "jupyterlab"}


def distribution(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    return project["dependencies"] + [each for name in extras if name != "dev" for each in extras[name]]


def imported_modules():
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_the_declared_dependencies_are_those_that_are_imported():
    modules = {name.partition(".")[0] for name in imported_modules()} - {*sys.stdlib_module_names, *PACKAGES}
    providers = packages_distributions()
    imported = {distribution(providers[module][0]) for module in modules}
    declared = set(map(distribution, requirements()))
    assert imported - declared == set()
    assert declared - imported <= USED_WITHOUT_IMPORT


def test_each_dependency_states_its_lowest_version():
    assert [each for each in requirements() if ">=" not in each] == []
