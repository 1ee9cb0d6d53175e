import subprocess
import sys

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workerplan.errors import InputError
from workerplan.runs import ATTEMPT_COLUMNS, OUTCOMES, Run, RunInfo, escape_cell, load_run, load_runs

HEADER = "job_id,attempt,enqueued_at,started_at,finished_at,outcome\n"


def folder(path, attempts, info="instances = 1\nconcurrency = 2\n"):
    path.mkdir(exist_ok=True)
    (path / "run.toml").write_text(info)
    (path / "attempts.csv").write_text(attempts)
    return path


@pytest.mark.parametrize("runtime", ["celery", "bullmq"])
def test_metrics_agree_with_those_recorded_beside_a_real_run(shared, runtime):
    reference = shared / "reference" / f"{runtime}-three-calls"
    metrics = load_run(reference / "throttled").metrics()
    recorded = pd.read_csv(reference / "measured.csv").query("instances == 3").iloc[:, 3:]
    error = (recorded - pd.Series(metrics)[recorded.columns].astype(float)).abs().max(axis=1)
    assert error.min() < 0.001


def test_only_the_two_times_are_required_and_nothing_is_invented(tmp_path):
    run = load_run(folder(tmp_path, "started_at,finished_at\n1,2\n2,4\n"))
    assert tuple(run.attempts) == ATTEMPT_COLUMNS
    assert run.attempts.drop(columns=["started_at", "finished_at"]).isna().all().all()
    assert run.info.source == "production"
    known = {name: value for name, value in run.metrics().items() if value is not None}
    assert known == {"jobs": 2, "attempts_per_job": 1, "interrupted": 0, "run_again": 0}


def test_each_fate_of_a_job_is_counted(tmp_path):
    rows = """killed,1,0,1,,interrupted
killed,2,0,12,13,ok
lost,1,0,1,,interrupted
twice,1,0,0,1,ok
twice,2,0,3,4,ok
bad,1,0,2,3,retry
bad,2,0,5,6,failed
late,1,5,8,20,ok
never,,6,,,unfinished
"""
    metrics = load_run(folder(tmp_path, HEADER + rows, "events = [{kind = 'kill', time = 2}]")).metrics()
    assert metrics == {
        "drain_s": 13,
        "throughput_per_s": 3 / 20,
        "wait_mean_s": 3,
        "wait_p95_s": 3,
        "finish_p95_s": 15,
        "instances_mean": None,
        "instances_peak": None,
        "throttled_share": None,
        "failed_share": 2 / 6,
        "attempts_per_job": 8 / 6,
        "rerun_delay_s": 10,
        "jobs": 6,
        "succeeded": 3,
        "failed": 1,
        "lost": 1,
        "unfinished": 1,
        "interrupted": 2,
        "run_again": 2,
    }


@pytest.mark.parametrize(("rows", "info"), [("b,1,0,1,2,retry\n", ""), ("", "jobs = 2")])
def test_a_backlog_with_a_job_left_has_no_drain_time(tmp_path, rows, info):
    metrics = load_run(folder(tmp_path, HEADER + "a,1,0,0,1,ok\n" + rows, info)).metrics()
    assert (metrics["drain_s"], metrics["unfinished"]) == (None, 1)


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from("abcd"), st.integers(0, 9), st.sampled_from(OUTCOMES))))
def test_jobs_are_conserved(rows):
    metrics = Run(RunInfo(), pd.DataFrame(rows, columns=["job_id", "started_at", "outcome"])).metrics()
    fates = [metrics[fate] for fate in ("succeeded", "failed", "lost", "unfinished")]
    assert min(fates) >= 0
    assert sum(fates) == len({job for job, _, _ in rows})
    assert metrics["succeeded"] == len({job for job, _, outcome in rows if outcome == "ok"})


def test_names_stay_text_in_a_spreadsheet_and_read_back_unchanged(tmp_path):
    names = ["=1+1", "'=1+1", "@x", "-1", "NA", "007", 'a,"b"\nc', "'tis"]
    info = RunInfo(instances=2, notes=["Sampled."], events=[{"kind": "kill", "time": 1.5}], colour="red")
    run = Run(info, pd.DataFrame({"job": names, "started_at": 1798787947.123456, "finished_at": 1798787948}))
    back = load_run(run.save(tmp_path / "run"))
    assert pd.read_csv(tmp_path / "run/attempts.csv").job[0] == escape_cell("=1+1") == "'=1+1"
    pd.testing.assert_frame_equal(back.attempts, run.attempts)
    assert back.info == info


def test_several_fleets_and_replica_counts_read_back_unchanged(tmp_path):
    info = RunInfo(
        runtime="celery",
        fleets={"fast": {"instances": 1, "concurrency": 3}, "bulk": {"instances": 0, "concurrency": 6}},
        replica_counts=[{"time": 0, "fleet": "bulk", "count": 0}, {"time": 5, "fleet": "bulk", "count": 2}],
        lives=[{"instance": "bulk-1", "fleet": "bulk", "started_at": 5}],
    )
    back = load_run(Run(info).save(tmp_path / "run")).info
    assert back == info
    assert (back.fleet("bulk").concurrency, back.fleet("bulk").runtime) == (6, "celery")


def test_a_column_joined_from_an_empty_part_is_written_as_its_rows_and_nothing_else(tmp_path):
    chunks = pd.arrays.ArrowStringArray(pa.chunked_array([[], ["a"]], pa.large_string()))
    saved = Run(RunInfo(), pd.DataFrame({"job": chunks})).save(tmp_path / "run")
    assert (saved / "attempts.csv").read_bytes().split(b"\n")[1:] == [b",a,,,,,,,,,,", b""]


def test_a_run_is_never_overwritten_nor_half_written(tmp_path, monkeypatch):
    Run(RunInfo(seed=1)).save(tmp_path / "run")
    with pytest.raises(InputError, match="never overwritten"):
        Run(RunInfo(seed=2)).save(tmp_path / "run")

    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("pyarrow.csv.write_csv", disk_full)
    with pytest.raises(InputError, match="No space"):
        Run(RunInfo(), pd.DataFrame({"started_at": [1]})).save(tmp_path / "other")
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert load_run(tmp_path / "run").info.seed == 1


def test_an_incomplete_run_loads_wherever_it_was_cut(tmp_path):
    text = HEADER + 'a,1,100,100,101,ok\n"b",1,100,101,102,failed\n'
    for size in range(0, len(text), 3):
        run = load_run(folder(tmp_path, text[:size], "complete = false"))
        assert run.metrics()["jobs"] == max(text[:size].count("\n") - 1, 0)


def test_folders_of_runs_load_in_natural_order_once_each(tmp_path):
    for slots in (16, 4):
        Run(RunInfo(concurrency=slots)).save(tmp_path / f"1x{slots}")
    assert [run.info.concurrency for run in load_runs(tmp_path, tmp_path / "1x4")] == [4, 16]
    with pytest.raises(InputError, match="no such folder"):
        load_runs(tmp_path / "absent")


@pytest.mark.parametrize(
    ("attempts", "info", "message"),
    [
        (HEADER, "format = 2\nsource = 'new'", "format 2.*Upgrade"),
        (HEADER, "instances = 0", "instances"),
        (HEADER, "instances = ", "not valid TOML"),
        ("started_at\n1\n", "", "no column 'finished_at'"),
        (HEADER + "a,1,0,soon,2,ok\n", "", "line 2: started_at should be"),
        (HEADER + "a,0,0,1,2,ok\n", "", "whole number from 1"),
        (HEADER + "\na,1,0,1,2,fine\n", "", "line 3: outcome should be one of"),
        (HEADER + "a,1,0,3,2,ok\n", "", "before started_at"),
    ],
)
def test_a_faulty_folder_is_refused_with_the_cause(tmp_path, attempts, info, message):
    with pytest.raises(InputError, match=message):
        load_run(folder(tmp_path, attempts, info))


def test_small_processes_can_use_the_format_without_pandas():
    code = "import sys; from workerplan.runs import RunInfo, ATTEMPT_COLUMNS; print('pandas' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
