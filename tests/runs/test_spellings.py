"""A table as people really save it gives the same run, or a message where it is ambiguous."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workerplan.errors import InputError
from workerplan.runs import import_run, load_run, read_arrivals

START = 1_801_404_300  # 2027-01-31 14:05:00 UTC


def times(path):
    return import_run(path).attempts[["started_at", "finished_at"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "Started At;Finished At\n1000,5;1002,25\n",
        "STARTED_AT\tFINISHED_AT\n1,000.5\t1,002.25\n",
        "sep=;\nstart;end\n1.000,5;1 002,25\n",
        "Jobs, January\n\n,,\nstart, end,\n 1000.5 , 1002.25,\n,,\n\n",
        "job,start,end\na,1000.5,1002.25\njob,start,end\nTotal,1000.5,1002.25\n",
        "```\n| start | end |\n|---|---|\n| 1000.5 | 1002.25 |\n```\n",
        "start;duration_ms\n1000,5;1.750\n",
        "end,duration\n1002.25,1750 ms\n",
        "start,elapsed\n1000.5,0:00:01.75\n",
    ],
)
def test_layouts_and_numbers(write, text):
    assert times(write(text)) == [[1000.5, 1002.25]]


@pytest.mark.parametrize(
    "time",
    [
        *(f"{START}{zeros}" for zeros in ("", "000", "000000", "000000000")),
        "2027-01-31T14:05:00Z",
        "2027-01-31 15:05:00+01:00",
        "2027-01-31 14:05:00,000",
        "2027-01-31 14:05:00 UTC",
        "2027/01/31 14:05",
        "31/01/2027 14:05:00",
        "31.01.2027 14:05",
        "1/31/27 2:05 PM",
        "Jan 31, 2027 2:05:00 PM",
        "31-Jan-2027 14:05:00",
        "Sun, 31 Jan 2027 14:05:00 GMT",
    ],
)
def test_times(write, time):
    assert times(write(f'start,duration_s\n"{time}",1\n')) == [[START, START + 1]]


def test_one_clear_date_settles_the_others(write):
    assert read_arrivals(write("time\n31/01/2027 14:05\n01/02/2027 14:05\n")).tolist() == [0, 86_400]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("01/02/2027 14:05,1", "day first or month first"),
        ('1,"1,250"', "decimal mark or a thousands separator"),
        ("1.8014E+09,1", "spreadsheet has rounded"),
        ("46418.586,1", "day numbers"),
    ],
)
def test_ambiguous_cells_are_refused(write, row, message):
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        import_run(write(f"start,duration_s\n{row}\n"))


HOSTILE = [
    "",
    "1e999",
    "-1",
    "1e29",
    "9" * 30,
    "0000-00-00",
    "9999-12-31",
    "31/31/2027",
    "1,5",
    "٣",
    "\0",
    '"',
]
HOSTILE += ["null", "{}", "[]", "true", '"\\ud800"', "[" * 2000, "99:99:99", "1e-320", "Jan 2027", "\n", "%Y"]
JUNK = st.sampled_from(HOSTILE) | st.text(max_size=6) | st.text("0123456789-/:.,TZ+ e", max_size=26)


@pytest.mark.slow
@settings(max_examples=8)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 20), JUNK), min_size=1, max_size=3))
def test_a_damaged_file_is_read_or_refused_and_never_crashes(sample, write, edits):
    for where, length, junk in edits:
        at = int(where * len(sample))
        sample = sample[:at] + junk + sample[at + length :]
    with suppress(InputError):
        run = import_run(write(sample))
        assert run.metrics()["jobs"] > 0


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(st.lists(JUNK | st.sampled_from(["1", "2", "ok"]), min_size=5, max_size=5), max_size=3))
def test_any_cells_are_read_or_refused_and_never_crash(tmp_path_factory, rows):
    folder = tmp_path_factory.mktemp("run")
    text = "".join(",".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n" for row in rows)
    (folder / "run.toml").touch()
    (folder / "attempts.csv").write_text("enqueued_at,started_at,finished_at,attempt,cpu_s\n" + text, "utf-8")
    with suppress(InputError):
        assert load_run(folder).metrics()["jobs"] <= len(rows)
    with suppress(InputError):
        assert import_run(folder / "attempts.csv").metrics()["jobs"] <= len(rows)
    with suppress(InputError):
        assert read_arrivals(folder)[0] == 0
