import hashlib
import json
import shlex
import shutil

import pandas as pd
import pytest
from typer.testing import CliRunner

import workerplan as wp
from workerplan import spelling
from workerplan.analysis.board.state import BoardState
from workerplan.cli import app
from workerplan.fitting.notes import Notes
from workerplan.fitting.selection import usable_runs
from workerplan.runs import RunInfo
from workerplan.scenario.changes import changes_between, differences
from workerplan.scenario.edits import as_options, read_settings
from workerplan.views.html import as_text
from workerplan.views.pages import blocks


def write_log(path, jobs, start=1_700_000_000, took_ms=250):
    rows = (f"{('mail', 'sync')[n % 2]},{start + 20 * n},{took_ms * (1 + n % 2)},x\n" for n in range(jobs))
    path.parent.mkdir(exist_ok=True)
    path.write_text("job,kickoff,span_of_it,colour\n" + "".join(rows))
    return path


COLUMNS = {"started_at": "kickoff", "duration_ms": "span_of_it"}


def test_importing_again_or_after_the_log_has_grown_leaves_one_run(tmp_path, view_file):
    study = wp.Study(view_file("shop"))
    for jobs in (40, 40, 52):
        study.add_logs(write_log(tmp_path / "jobs.csv", jobs), "1x2", tmp_path / "runs", COLUMNS)
    assert [len(run.attempts) for run in wp.load_runs(tmp_path / "runs")] == [52]
    assert len(study.runs) == 1


def test_a_corrected_file_replaces_its_import_and_no_other(tmp_path, view_file):
    def imported(name, jobs, **cells):
        log = write_log(tmp_path / name, jobs, **cells)
        return wp.Study(view_file("shop")).add_logs(log, "1x2", tmp_path / "runs", COLUMNS)[0]

    def sizes(folder="runs"):
        return sorted(len(run.attempts) for run in wp.load_runs(tmp_path / folder))

    imported("a/jobs.csv", 40, took_ms=900)
    imported("b/jobs.csv", 41, took_ms=300)
    corrected = imported("a/jobs.csv", 39)
    assert sizes() == [39, 41] and sizes("runs/.replaced") == [40]
    assert "replaces an import" in corrected.info.notes[-2] and "imported-2" in corrected.info.notes[-1]

    imported("a/jobs.csv", 42, start=1_700_086_400)  # the log was rotated
    assert sizes() == [39, 41, 42]


@pytest.mark.parametrize("sizes", [(30, 300), (300, 30)])
def test_a_corrected_file_replaces_its_import_however_much_it_grew_or_shrank(tmp_path, view_file, sizes):
    for jobs, took_ms in zip(sizes, (250, 500), strict=True):
        log = write_log(tmp_path / "jobs.csv", jobs, took_ms=took_ms)
        wp.Study(view_file("shop")).add_logs(log, "1x2", tmp_path / "runs", COLUMNS)
    assert [len(run.attempts) for run in wp.load_runs(tmp_path / "runs")] == [sizes[-1]]


def test_a_log_that_was_rotated_while_jobs_ran_is_kept(tmp_path, view_file):
    for start in (1_700_000_000, 1_700_000_700):  # each has 800 s of starts
        log = write_log(tmp_path / "jobs.csv", 40, start=start, took_ms=60_000)
        wp.Study(view_file("shop")).add_logs(log, "1x9", tmp_path / "runs", COLUMNS)
    assert len(wp.load_runs(tmp_path / "runs")) == 2


def test_a_file_that_was_imported_alone_and_with_another_is_fitted_once(tmp_path, view_file):
    monday = write_log(tmp_path / "monday.csv", 40)
    tuesday = write_log(tmp_path / "tuesday.csv", 60, start=1_700_086_400, took_ms=900)
    study = wp.Study(view_file("shop"))
    study.add_logs([monday, tuesday], "1x2", tmp_path / "runs", COLUMNS)
    once = study.scenario.job
    study.add_logs(tuesday, "1x2", tmp_path / "runs", COLUMNS)
    assert len(study.runs) == 2
    assert study.scenario.job == once


def test_a_fit_replaces_an_earlier_fit_and_no_other_file(tmp_path, view_file):
    study = wp.Study(view_file("shop"))
    study.add_logs(write_log(tmp_path / "jobs.csv", 40), "1x2", tmp_path / "runs", COLUMNS)
    for _ in range(2):
        wp.save(study.scenario, tmp_path / "fitted.toml")
    own = shutil.copy(view_file("paced"), tmp_path)
    with pytest.raises(wp.InputError, match="was not written by a fit"):
        wp.save(study.scenario, own)
    assert wp.load(own).fit is None


def test_an_import_by_an_earlier_release_is_replaced_once_its_log_has_grown(tmp_path, view_file):
    study = wp.Study(view_file("shop"))
    log = write_log(tmp_path / "jobs.csv", 40)
    [run] = study.add_logs(log, "1x2", tmp_path / "runs", COLUMNS)
    read = [[log.stat().st_size, hashlib.sha256(log.read_bytes()).hexdigest()]]
    (run.path / "sources.json").write_text(json.dumps(read))
    study.add_logs(write_log(log, 52), "1x2", tmp_path / "runs", COLUMNS)
    assert [len(run.attempts) for run in wp.load_runs(tmp_path / "runs")] == [52]


def test_a_run_of_arriving_jobs_is_compared_with_a_scenario_whose_goal_is_to_drain(tmp_path):
    log = tmp_path / "jobs.csv"
    rows = (f"{1_700_000_000 + n},{1_700_000_000.01 + n},{1_700_000_000.4 + n}\n" for n in range(100))
    log.write_text("enqueued_at,started_at,finished_at\n" + "".join(rows))
    study = wp.Study(wp.init(tmp_path) / "scenario.toml")
    study.add_logs(log, "1x2", tmp_path / "runs")
    models = wp.compare_models(study.scenario, study.runs)
    assert [case.metric for case in models.cases if case.measured is not None] == ["wait_mean_s"]


def test_an_error_names_an_option_as_its_reader_would_type_it(tmp_path, monkeypatch):
    log = write_log(tmp_path / "jobs.csv", 5)
    with pytest.raises(wp.InputError, match=r'as in columns={"started_at": "begin"'):
        wp.import_run(log)
    ran = CliRunner().invoke(app, ["import", str(log), "-o", str(tmp_path / "run")])
    assert "as in --column started_at=begin --column duration_s=took." in str(ran.exception)
    monkeypatch.setattr(spelling, "notebook_variables", {"LOGS_OPTIONS", "LOGS_FLEET"})
    with pytest.raises(wp.InputError, match=r'^LOGS_OPTIONS = {"unit": "mss"}: no such unit'):
        wp.import_run(log, unit="mss")
    with pytest.raises(wp.InputError, match=r'^LOGS_FLEET = "two": '):
        wp.import_run(log, fleet="two")


def test_an_error_names_the_notebooks_variable(monkeypatch, tmp_path, crm_file):
    plan = wp.plan(wp.load(crm_file), effort="quick")
    calls = {
        "SCENARIO": lambda: wp.Study(tmp_path / "missing.toml"),
        "RUNS": lambda: wp.Study(crm_file, tmp_path / "missing"),
        "CHANGES is not a table of keys and values. Write": lambda: wp.Study(
            crm_file, (), ["app.env.KEY=secret"]
        ),
        "LOGS": lambda: wp.Study(crm_file).add_logs(tmp_path / "missing.csv", None, tmp_path),
        "LOGS_OPTIONS": lambda: wp.Study(crm_file).add_logs([], None, tmp_path, units="ms"),
        "BOARD": lambda: wp.what_ifs(plan, crm_file),
        "FLEET_NAME": lambda: wp.grid(plan, "x"),
        "OUTAGE": lambda: wp.drills(plan, "soon"),
        "OPTIONS": lambda: wp.alternatives(plan, ["3y4"]),
        "MEASURE": lambda: wp.measure(plan.scenario, ["3y4"], tmp_path),
    }
    monkeypatch.setattr(spelling, "notebook_variables", calls)
    for variable, call in calls.items():
        with pytest.raises(wp.InputError, match=f"^{variable}"):
            call()


def test_importing_again_removes_no_input_and_nothing_read_only(tmp_path, view_file):
    study = wp.Study(view_file("shop"))
    [run] = study.add_logs(write_log(tmp_path / "jobs.csv", 40), None, tmp_path / "runs", COLUMNS)
    moved = (tmp_path / "jobs.csv").rename(run.path / "jobs.csv")
    [run] = study.add_logs(moved, None, tmp_path / "runs", COLUMNS)
    assert moved.exists() and len(study.runs) == len(wp.load_runs(tmp_path / "runs")) == 1

    (run.path / "attempts.csv").chmod(0o444)
    with pytest.raises(wp.InputError, match="read-only"):
        study.add_logs(moved, None, tmp_path / "runs", COLUMNS)
    assert len(wp.load_run(run.path).attempts) == 40


def test_metrics_give_the_time_of_each_class():
    counts = pd.DataFrame({"job": ["mail", "sync", "sync"], "timed": [100, 10, 30], "timed_s": [20, 10, 70]})
    spent = wp.time_spent([wp.Run(RunInfo(), counts=counts)])
    assert spent.classes.mean_s.to_dict() == {"sync": 2, "mail": 0.2}
    assert "80%" in as_text(blocks(spent)[0])


def test_a_log_shows_its_length_its_classes_and_what_was_ignored(tmp_path, view_file):
    study = wp.Study(view_file("shop"))
    [run] = study.add_logs(write_log(tmp_path / "jobs.csv", 52), None, tmp_path / "runs", COLUMNS)
    assert "colour" in as_text(blocks(run)[0])
    spent = wp.time_spent(study)
    assert spent.classes.mean_s.to_dict() == pytest.approx({"sync": 0.5, "mail": 0.25})
    page = as_text(blocks(spent)[0])
    assert "17 min" in page and "Drain" not in page


def test_a_verification_is_never_fitted_to(tmp_path):
    scenario = wp.load(wp.example("crm-sync"))
    for name in ("1x4", "verify-1x4"):
        shutil.copytree(scenario.fit.runs[0], tmp_path / name)
    info = tmp_path / "verify-1x4/run.toml"
    info.write_text('verifies = "0123"\n' + info.read_text())
    assert [run.path.name for run in wp.Study(scenario, tmp_path).runs] == ["1x4"]


@pytest.mark.parametrize(
    "changes",
    [
        {"worker.host": "render", "host.grace": "21s", "goal.max_failed": None},
        {"name": "5", "downstream.api.limits": ["9/s", {"in_flight": 3}], "retry.resume": True},
        {"job.charge.steps.0.cpu": {"mean": "9ms", "cv": 2}, "work.arrivals.profile": [1, 2.5]},
    ],
)
def test_the_changes_between_two_scenarios_turn_the_file_into_the_second(view_file, changes):
    before = wp.load(view_file("shop"))
    after = before.set(changes)
    settings = shlex.split(as_options(changes_between(before, after)))[1::2]
    assert wp.load(view_file("shop"), read_settings(settings)).to_dict() == after.to_dict()


HOOKS = """
work.backlog = 1000
worker.runtime = "bullmq"
downstream.api = {}
job.hook.steps = [{ call = "api", latency = "200ms" }, { cpu = "80ms" }]
"""


def hooks_log(path, jobs, more=""):
    """Jobs of 500 ms that queue for two slots. `more` is their CPU time, if that is recorded."""
    path.parent.mkdir(exist_ok=True)
    starts = (1_700_000_000 + 0.251 * n for n in jobs)
    rows = (f"hook,1700000000,{start:.3f},{start + 0.5:.3f},{more}\n" for start in starts)
    path.write_text("job,enqueued_at,started_at,finished_at,cpu_s\n" + "".join(rows))
    return path


def test_cpu_that_a_log_does_not_record_stays_as_stated(tmp_path, make):
    run = wp.import_run(hooks_log(tmp_path / "jobs.csv", range(300)), fleet="1x2")
    steps = wp.Study(make(HOOKS), [run]).scenario.job["hook"].steps
    assert [(step.cpu.average, step.source) for step in steps if step.cpu] == [(0.08, "stated")]


def test_a_change_to_a_step_is_made_to_the_same_step_after_the_fit(tmp_path, make):
    stated = make(HOOKS, {"job.hook.steps.1": None})
    run = wp.import_run(hooks_log(tmp_path / "jobs.csv", range(300), more="0.01"), fleet="1x2")

    def steps(changes):
        return wp.Study(stated, [run], changes).scenario.job["hook"].steps

    cpu, call, wait = steps({})
    same_cpu, more_calls, same_wait = steps({"job.hook.steps.0.times": 3})
    assert (same_cpu, more_calls.times, more_calls.latency, same_wait) == (cpu, 3, call.latency, wait)
    assert steps({"job.hook.steps.1": {"wait": "1s"}})[:-1] == (cpu, call, wait)
    with pytest.raises(wp.InputError, match="the fit gave this class other steps"):
        steps({"job.hook.steps.1": {"wait": "1s"}, "job.hook.steps.0": None})


def test_attempts_that_two_runs_share_are_fitted_once(tmp_path, make):
    def fitted_jobs(*spans):
        logs = [hooks_log(tmp_path / f"{span.start}.csv", span) for span in spans]
        runs = usable_runs([wp.import_run(log, fleet="1x2") for log in logs], Notes())
        return sum(len(run.attempts) for run in runs)

    assert fitted_jobs(range(400), range(200, 500)) == 500
    assert fitted_jobs(range(0, 900, 2), range(3, 900, 3)) == 450 + 299  # two workers, alike by chance


def test_one_file_of_several_is_not_corrected_alone(tmp_path, view_file):
    study = wp.Study(view_file("shop"))
    logs = [write_log(tmp_path / name, 40, took_ms=ms) for name, ms in (("a.csv", 250), ("b.csv", 300))]
    study.add_logs(logs, "1x4", tmp_path / "runs", COLUMNS)
    with pytest.raises(wp.InputError, match="Import them all together"):
        study.add_logs(write_log(logs[0], 40, took_ms=900), "1x4", tmp_path / "runs", COLUMNS)
    assert len(wp.load_runs(tmp_path / "runs")) == 1


@pytest.mark.parametrize(
    ("key", "value", "meant"),
    [
        ("job.hok.steps.0.cpu", "20ms", "hook"),
        ("job.hok.share", 2, "hook"),
        ("fleet.blk.instances", 2, "bulk"),
        ("downstream.appi.connections", 2, "api"),
    ],
)
def test_a_change_under_a_misspelt_name_is_refused(make, key, value, meant):
    stated = make(HOOKS, {"fleet.bulk.jobs": ["hook"]})
    with pytest.raises(wp.InputError, match=f"Did you mean '{meant}'"):
        wp.predict(stated.set({key: value}).set({"work.backlog": 10}), "1x2")


def test_a_downstream_can_be_added_before_the_step_that_calls_it(make):
    added = make(HOOKS).set({"downstream.db.connections": 1, "work.backlog": 10})
    calling = added.set({"job.hook.steps": [{"call": "db", "latency": "1s"}]})
    assert wp.predict(calling, "1x5").to_dict()["metrics"]["drain_s"]["mean"] > 5


@pytest.mark.parametrize(
    "changes", [{"downstream.api.connections": 1}, {"worker.cpus": 0.25}, {"work.backlog": 7}]
)
def test_the_fit_does_not_make_up_for_a_change(tmp_path, make, changes):
    run = wp.import_run(hooks_log(tmp_path / "jobs.csv", range(300), more="0.1"), fleet="1x2")
    plain, changed = (wp.Study(make(HOOKS), [run], each).scenario for each in ({}, changes))
    assert differences(plain, changed) == changes


@pytest.mark.parametrize("key", ["work.arrivals", "work.arrivals.rate"])
def test_a_new_rate_keeps_the_peak(make, key):
    peaked = make(HOOKS, {"work.arrivals": {"rate": "1/s", "profile": [1, 4], "burstiness": 2}})
    assert differences(peaked, peaked.set({key: "5/s"})) == {"work.arrivals.rate": "5/s"}


def test_a_class_with_dots_in_its_name_can_be_added(make):
    added = make(HOOKS).set({"job.shop.sms.share": 3, "job.shop.sms.steps": [{"wait": "1s"}]})
    assert added.shares == {"hook": 0.25, "shop.sms": 0.75}


def test_a_change_can_name_a_class_that_only_the_fit_finds(tmp_path, make):
    run = wp.import_run(hooks_log(tmp_path / "jobs.csv", range(300)), fleet="1x2")
    study = wp.Study(make("work.backlog = 10"), [run], {"job.hook.max_running": 2})
    assert study.scenario.job["hook"].max_running == 2
    with pytest.raises(wp.InputError, match="Did you mean 'hook'"):
        wp.Study(make("work.backlog = 10"), [run], {"job.hok.max_running": 2})


def test_the_boards_changes_give_its_system_with_or_without_the_runs(tmp_path, make):
    steps = [{"cpu": "80ms"}, {"call": "api", "latency": "100ms"}]
    file = wp.save(make(HOOKS, {"job.hook.steps": steps, "job.hook.share": 1}), tmp_path / "hooks.toml")
    runs = [wp.import_run(hooks_log(tmp_path / "jobs.csv", range(300)), fleet="1x2").save(tmp_path / "run")]
    as_in_the_file = {"job.hook.steps": steps}
    state = BoardState(wp.predict(wp.Study(file, runs, as_in_the_file).scenario, "1x2", effort="quick"))
    assert any(key.startswith("job.hook.steps") for key in state.assumed)
    for each in (runs, []):
        assert not differences(wp.Study(file, each, state.changes).scenario, state.scenario)


def test_changes_are_not_altered_by_being_made(make):
    changes = {"job.mail": {"steps": [{"wait": "1s"}]}, "job.mail.steps.0.wait": "2s"}
    make(HOOKS).set(changes)
    assert changes["job.mail"] == {"steps": [{"wait": "1s"}]}


def test_the_load_is_not_taken_from_the_log_of_one_worker_of_two(tmp_path, make):
    logs = [hooks_log(tmp_path / f"{first}.csv", range(first, 600, 2)) for first in (0, 1)]
    runs = [wp.import_run(log, fleet="1x1") for log in logs]
    with pytest.raises(wp.InputError, match="Import their files together"):
        wp.fit(make(HOOKS, {"work.backlog": None}), *runs)
    assert wp.fit(make(HOOKS), *runs).scenario.work.backlog == 1000


def test_a_fit_does_not_replace_a_what_if_that_was_saved_from_one(tmp_path, make):
    run = wp.import_run(hooks_log(tmp_path / "jobs.csv", range(300)), fleet="1x2")
    fitted = wp.fit(make(HOOKS, {"goal.drain_within": "1h"}), run).scenario
    saved = wp.board(wp.plan(fitted), tmp_path / "board.json").save(tmp_path / "what-if.toml")
    with pytest.raises(wp.InputError, match="would be lost"):
        wp.save(fitted, saved)
