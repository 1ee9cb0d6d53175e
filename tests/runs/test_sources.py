"""Logs and tables as people really have them. The jobs in `data/imports` take 2 s on average."""

from pathlib import Path

import pytest
from pytest import approx

from workerplan.errors import InputError
from workerplan.runs import import_run, read_arrivals

IMPORTS = Path(__file__).parents[1] / "data" / "imports"


@pytest.mark.parametrize(
    ("file", "jobs", "mean_s", "has_enqueue_times"),
    [
        ("celery-json.log", 24, 2, False),
        ("activejob.log", 24, 2, True),
        ("taskresult.csv", 24, 2, False),
        ("rq.log", 15, 2, False),
        ("console-spans.jsonl", 18, 2, True),
        ("sidekiq-tags.log", 3, 1, False),
    ],
)
def test_each_file_gives_its_jobs_once_however_often_it_is_named(
    file, jobs, mean_s, has_enqueue_times, write
):
    rows = import_run([IMPORTS / file, write((IMPORTS / file).read_bytes())], fleet="1x2").attempts

    assert len(rows) == jobs
    assert (rows.finished_at - rows.started_at).mean() == approx(mean_s, 0.001)
    assert rows.enqueued_at.notna().all() == has_enqueue_times


def test_each_console_job_has_its_one_call():
    calls = import_run(IMPORTS / "console-spans.jsonl").calls
    assert (len(calls), calls.job_id.nunique()) == (18, 18)
    assert (calls.finished_at - calls.started_at).mean() == approx(1.8, 0.001)


def test_one_scrape_gives_its_histogram():
    run = import_run(IMPORTS / "celery-exporter.txt")
    assert run.metrics()["jobs"] == 900
    assert [jobs for jobs in run.histogram.jobs if jobs] == [300] * 3


@pytest.mark.parametrize(
    ("file", "message"),
    [("celery-no-times.log", "have no times"), ("taskresult-untracked.csv", "no durations")],
)
def test_a_file_that_lacks_times_says_so(file, message):
    with pytest.raises(InputError, match=message):
        import_run(IMPORTS / file)


# A job made at :00 and due at :30, which ran from :31 to :33.
TABLES = {
    "Oban": "id,state,worker,attempt,inserted_at,scheduled_at,attempted_at,completed_at\n"
    "1,completed,Sync,1,{00},{30},{31},{33}",
    "GoodJob": "id,active_job_id,job_class,created_at,scheduled_at,performed_at,finished_at,error\n"
    "1,a,Sync,{00},{30},{31},{33},",
    "pg-boss": "id,name,state,retry_count,created_on,start_after,started_on,completed_on\n"
    "1,Sync,completed,0,{00},{30},{31},{33}",
}


@pytest.mark.parametrize("queue", TABLES)
def test_a_scheduled_job_waits_from_when_it_is_due(write, queue):
    run = import_run(write(TABLES[queue].replace("{", "2027-01-31 10:00:").replace("}", ".5")))
    [row] = run.attempts.itertuples()

    assert (row.job, row.outcome) == ("Sync", "ok")
    assert (row.started_at - row.enqueued_at, row.finished_at - row.started_at) == approx((1, 2))


def test_solid_queue_shows_arrivals_and_invents_no_start(write):
    table = "id,queue_name,class_name,created_at,scheduled_at,finished_at\n1,default,Sync,{00},{30},{33}"
    [row] = import_run(write(table.replace("{", "2027-01-31 10:00:").replace("}", ""))).attempts.itertuples()
    assert row.finished_at - row.enqueued_at == 3
    assert row.started_at != row.started_at


def test_a_hard_time_limit_is_one_attempt(write):
    log = """\
[2027-01-31 10:00:02,000: INFO/MainProcess] Task export[a] succeeded in 2.0s: None
[2027-01-31 10:00:05,000: ERROR/MainProcess] Task export[b] raised unexpected: TimeLimitExceeded(5)
[2027-01-31 10:00:05,010: ERROR/MainProcess] Hard time limit (5s) exceeded for export[b]
"""
    assert list(import_run(write(log)).attempts.outcome) == ["ok", "failed"]


def test_a_bad_optional_cell_costs_only_that_cell(write):
    run = import_run(write("enqueued_at,started_at,finished_at,cpu_s\n0.5,1.5,2.5,0.1\nsoon,2.5,4.5,lots\n"))
    assert list(run.attempts.finished_at - run.attempts.started_at) == [1, 2]
    assert (run.attempts.enqueued_at.count(), run.attempts.cpu_s.count()) == (1, 1)


def test_whole_number_offsets_need_a_unit(write):
    table = write("enqueued_at,started_at,finished_at\n0,100,1600\n700,800,3300\n")
    for read in (import_run, read_arrivals):
        with pytest.raises(InputError, match="unit"):
            read(table)
    assert list(read_arrivals(table, unit="ms")) == approx([0, 0.7])
    assert import_run(table, unit="ms").metrics()["wait_mean_s"] == approx(0.1)


def test_an_unrecognised_table_says_what_was_seen_and_what_was_lacking(write):
    with pytest.raises(InputError, match=r"table of order, started_at, colour.*only a start, 'started_at'"):
        import_run(write("order,started_at,colour\n1,2027-01-31 10:00:00,red\n"))


def test_fleets_are_told_by_the_classes_that_their_instances_run(write):
    rows = "".join(
        f"{job},{host}-{second % 2},{second}.5,{second}.7\n"
        for second in range(60)
        for job, host in (("mail", "fast"), ("sync", "bulk"))
    )
    attempts = import_run(write(f"job,host,started_at,finished_at\n{rows}")).attempts
    assert set(zip(attempts.job, attempts.fleet, strict=True)) == {("mail", "fast"), ("sync", "bulk")}


@pytest.mark.parametrize(
    ("file", "old", "new"), [("activejob.log", " ", "\u00a0"), ("console-spans.jsonl", "}\n", "},\n")]
)
def test_marks_that_copying_leaves_change_nothing(write, file, old, new):
    first, second, rest = (IMPORTS / file).read_text().split("\n", 2)
    copied = write(f"{first}\n".replace(old, new) + f"{second}\n{rest}")
    assert import_run(copied).digest() == import_run(IMPORTS / file).digest()


def jobs_table(job_id=str, enqueued_s=0, first=0):
    """Thirty jobs, 10 s apart, that wait 1 s and take 2 s."""
    times = enumerate(range(1_800_000_000 + 10 * first, 1_800_000_300 + 10 * first, 10))
    rows = "".join(f"{job_id(number)},{at + enqueued_s},{at + 1},{at + 3},ok\n" for number, at in times)
    return f"id,enqueued_at,started_at,finished_at,status\n{rows}"


@pytest.mark.parametrize(
    "tables",
    [
        [jobs_table(lambda _: "1.23456E+17"), jobs_table(lambda _: "1.23456E+17", first=30)],
        [jobs_table(), jobs_table(first=30)],
        [jobs_table(enqueued_s=-3600), jobs_table("b{}".format, -3600, first=30)],
    ],
    ids=["rounded ids", "two exports numbered from 0", "another time zone"],
)
def test_jobs_keep_their_count_and_their_waits(write, tables):
    metrics = import_run(list(map(write, tables))).metrics()
    assert (metrics["jobs"], metrics["wait_mean_s"]) == (60, 1)


def test_a_placeholder_date_is_no_time(write):
    run = import_run(write(jobs_table().replace(",1800000011,", ",1970-01-01 00:00:00,")))
    assert (run.attempts.finished_at - run.attempts.started_at).max() == 2
    assert [skipped.first.rpartition(" ")[2] for skipped in run.info.imported.skipped] == ["3"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (
            "started_at;Duration (ms)\n2027-01-31 10:00:00;29.465\n2027-01-31 10:00:01;870\n",
            "thousands separator",
        ),
        ("started_at,duration\n2027-01-31 10:00:00,0:29\n", "as in 29.5, 250ms or 0:00:29"),
    ],
)
def test_an_unclear_duration_is_refused_with_the_mend(write, table, message):
    with pytest.raises(InputError, match=message):
        import_run(write(table))
