"""Files that a release saved open, whole, in every later one. The files under data/format-1 never change."""

import tomllib
from pathlib import Path

import pytest

import workerplan as wp

SAVED = Path(__file__).parent / "data" / "format-1"


@pytest.mark.parametrize("name", ["fitted.toml", "run/scenario.toml"])
def test_a_scenario_of_format_1_loses_nothing(name):
    path = SAVED / name
    assert tomllib.loads(wp.scenario.dumps(wp.load(path), path.parent)) == tomllib.loads(path.read_text())


def test_a_run_of_format_1_loses_nothing():
    run = wp.load_run(SAVED / "run")
    metrics = run.metrics()
    assert (metrics["jobs"], metrics["succeeded"], metrics["interrupted"], metrics["run_again"]) == (
        36,
        36,
        4,
        4,
    )
    assert (len(run.attempts), len(run.calls), len(run.info.events)) == (40, 80, 2)
    assert run.resources["rss_bytes"].min() > 0
