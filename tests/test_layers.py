"""Data flows one way: a layer imports only those before it, and the calculator never imports Locust."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "workerplan"
LAYERS = [
    "scenario",
    "runs",
    "models",
    "fitting",
    "prediction",
    "planning",
    "experiments",
    "analysis",
    "views",
    "cli",
]


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_layer_imports_a_later_one():
    for index, layer in enumerate(LAYERS):
        banned = ("loadgen.", "locust.", *(f"workerplan.{later}." for later in LAYERS[index + 1 :]))
        files = list((PACKAGE / layer).rglob("*.py"))
        assert files
        assert [
            (path.name, name) for path in files for name in imported(path) if f"{name}.".startswith(banned)
        ] == []


def test_no_modules_import_one_another_even_for_types():
    paths = {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path
        for path in PACKAGE.rglob("*.py")
    }
    graph = {
        module: {each for name in imported(path) for each in (name, name.rpartition(".")[0]) if each in paths}
        for module, path in paths.items()
    }
    assert len(list(TopologicalSorter(graph).static_order())) == len(paths)
