import math
import tomllib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

import workerplan as wp
from workerplan.scenario import Fleet, Scenario, Time, dumps, units
from workerplan.scenario.edits import read_settings


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("120ms", 0.12),
        ("30 Min", 1800),
        ("1h30min", 5400),
        ("1.5 hours", 5400),
        ("2d", 172_800),
        ("1,500ms", 1.5),
    ],
)
def test_durations_as_people_type_them(text, seconds):
    assert units.read_duration(text) == seconds


@pytest.mark.parametrize("value", [30, "30", "1,5s", "-1s", "soon", "1e999s", "500days", True])
def test_a_doubtful_duration_is_refused(value):
    with pytest.raises(ValueError):
        units.read_duration(value)


@pytest.mark.parametrize(
    ("text", "per_s"),
    [("100/S", 100), ("6,000 per minute", 100), ("44/30min", 44 / 1800), ("1M/day", 1e6 / 86_400)],
)
def test_rates_as_people_type_them(text, per_s):
    assert units.read_rate(text).per_s == pytest.approx(per_s)


@given(st.floats(1e-6, 1e7), st.floats(1e-2, 1e6))
def test_what_is_written_reads_back(seconds, count):
    assert units.read_duration(units.write_duration(seconds)) == pytest.approx(seconds, rel=1e-10)
    rate = units.Rate(count, max(seconds, 1e-3) % 1e6 + 1e-3)
    assert units.read_rate(str(rate)).per_s == pytest.approx(rate.per_s, rel=1e-9)


@given(
    st.text("0123456789.,_e/% smhdkGiB-per", max_size=14) | st.text(max_size=10) | st.floats() | st.integers()
)
def test_a_quantity_is_read_or_refused(value):
    for read in (units.read_duration, units.read_rate, units.read_share, units.read_size):
        try:
            result = read(value)
        except ValueError:
            continue
        assert 0 <= getattr(result, "per_s", result) < math.inf


@pytest.mark.parametrize(
    "table",
    [
        {"median": "120ms", "p95": "270ms"},
        {"mean": "1s", "p99": "4s"},
        {"mean": "1s", "cv": 2, "distribution": "gamma"},
        {"mean": "30ms", "distribution": "Exponential"},
        {"min": "1s", "max": "3s"},
        {"quantiles": ["1s", "2s", "9s"]},
    ],
)
def test_a_distribution_has_the_moments_and_percentiles_that_it_states(table):
    time = Time.model_validate(table)
    values = time.quantile((np.arange(60_000) + 0.5) / 60_000)
    assert values.mean() == pytest.approx(time.average, rel=0.003)
    assert values.var() / values.mean() ** 2 == pytest.approx(time.scv, rel=0.03)
    for key, share in {"median": 0.5, "p95": 0.95, "p99": 0.99}.items():
        if key in table:
            assert time.quantile(share) == pytest.approx(units.read_duration(table[key]))


def test_a_scenario_is_frozen_and_a_what_if_is_a_copy(crm_file):
    scenario = wp.load(crm_file)
    with pytest.raises(ValidationError):
        scenario.work.backlog = 1
    changed = scenario.set(read_settings(["work.backlog=200000", "downstream.api.limits.0.rate=150/s"]))
    assert (changed.work.backlog, changed.downstream["api"].limits[0].per_s) == (200_000, 150)
    assert scenario.work.backlog == 50_000


def test_a_saved_scenario_loads_the_same(crm_file, tmp_path):
    odd = {"job": {'a.b "c"\n=1+1': {"steps": [{"cpu": "1ms"}]}}, "event": [{"kind": "kill", "at": "90s"}]}
    scenario = wp.load(crm_file).set(odd | {"format": 1})
    assert wp.load(wp.save(scenario, tmp_path / "s.toml")).to_dict() == scenario.to_dict()


def test_a_class_with_dots_in_its_name_can_be_changed(make):
    scenario = make(
        '[job."app.tasks.sync"]\nsteps = [{ cpu = "1s" }]', {"job.app.tasks.sync.steps.0.cpu": "2s"}
    )
    assert scenario.job["app.tasks.sync"].steps[0].cpu.average == 2


def test_a_value_that_is_set_becomes_stated(make):
    scenario = make('[job.a]\nsteps = [{ cpu = "1s", source = "production", uncertainty = "3%" }]')
    step = scenario.set({"job.a.steps.0.cpu": "2s"}).job["a"].steps[0]
    assert (step.source, step.uncertainty) == ("stated", 0)


def test_windows_files_and_letter_case_change_nothing(crm_file, tmp_path):
    text = (
        crm_file.read_text()
        .replace("[work]", "[Work]")
        .replace("backlog", "Backlog")
        .replace('"celery"', '"Celery"')
    )
    (tmp_path / "s.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert wp.load(tmp_path / "s.toml").to_dict() == wp.load(crm_file).to_dict()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"work.backlg": 1}, "work.backlg: unknown key. Did you mean 'backlog'?"),
        ({"worker.prefetch": 1}, "It belongs under [runtime]"),
        ({"retry.base": 3}, 'retry.base: 3 is not a duration. Give a unit (ms, s, min, h, day), as in "3s"'),
        ({"worker.runtime": "celry"}, "Did you mean 'celery'?"),
        ({"job.export.steps.1.call": "apii"}, "there is no [downstream.apii]"),
        ({"work.backlog": 10**12}, "past the limit"),
        ({"goal.max_failed": 5}, "is not a share"),
        ({"format": 2}, "Upgrade workerplan"),
        ({"downstream.api.limits.7.rate": "1/s"}, "not an index from 0 to 2"),
    ],
)
def test_an_error_names_the_file_the_key_and_the_fix(crm_file, changes, message):
    with pytest.raises(wp.InputError) as error:
        wp.load(crm_file, changes)
    assert str(error.value).startswith(str(crm_file))
    assert message in str(error.value)


KEYS = st.sampled_from(
    [
        "work",
        "backlog",
        "arrivals",
        "rate",
        "job",
        "export",
        "steps",
        "0",
        "1",
        "9",
        "latency",
        "median",
        "cpu",
        "downstream",
        "api",
        "limits",
        "goal",
        "retry",
        "worker",
        "pace",
        "event",
        "kind",
        "runtime",
        "host",
        "sizes",
        "quantiles",
        "app",
        "name",
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 2.5, 1e308, math.nan, 10**30, "", "1s", "5/s", "1%", "api", "é"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(st.tuples(st.lists(KEYS, min_size=1, max_size=6).map(".".join), VALUES), max_size=30))
def test_any_change_gives_a_scenario_that_can_be_saved_or_a_clear_error(crm_file, changes):
    for key, value in changes:
        try:
            scenario = wp.load(crm_file, {key: value})
        except wp.InputError:
            continue
        assert Scenario.from_dict(tomllib.loads(dumps(scenario))).work == scenario.work


@pytest.mark.parametrize(
    ("runtime", "table", "expected"),
    [
        ("lease", "", (3, "exponential", 1, "full")),
        ("celery", "", (0, "fixed", 180, "none")),
        ("celery", "[retry]", (3, "fixed", 180, "none")),
        ("celery", '[retry]\nbackoff = "exponential"', (3, "exponential", 1, "whole-seconds")),
        ("bullmq", "[retry]\nmax_retries = 2", (2, "fixed", 0, "none")),
        ("sidekiq", "", (25, "polynomial", 15, "added-seconds")),
    ],
)
def test_retry_keys_left_out_take_the_runtimes_own_values(make, runtime, table, expected):
    retry = make(f'[worker]\nruntime = "{runtime}"\n{table}').fleets["worker"].retry
    assert (retry.max_retries, retry.backoff, retry.base, retry.jitter) == expected


@pytest.mark.parametrize("text", ["0x4", "4", "2x", "axb", "-1x4", "100000x100000"])
def test_a_bad_fleet_is_refused(text):
    with pytest.raises(wp.InputError):
        Fleet.of(text)
