"""What a user's editor and type checker see of `wp.*`. `make lint` checks this file; nothing runs it."""

from pathlib import Path
from typing import assert_type

import workerplan as wp
from workerplan.analysis.what_if.sweeps import Sweep


def the_main_calls_have_real_types() -> None:
    scenario = assert_type(wp.load(wp.example("crm-sync")), wp.Scenario)
    plan = assert_type(wp.plan(scenario.set({"work.backlog": 100})), wp.Plan)
    assert_type(plan.recommended, wp.Prediction | None)
    assert_type(wp.predict(scenario, "2x8").meets_goal, bool)
    assert_type(wp.cliff(plan), Sweep)
    assert_type(wp.board(plan).prediction, wp.Prediction)
    assert_type(wp.report(plan, "report.html"), Path)
    assert_type(wp.load_run("runs/1x4"), wp.Run)
    wp.plann(scenario)  # type: ignore[attr-defined]
    wp.plan("scenario.toml")  # type: ignore[arg-type]
