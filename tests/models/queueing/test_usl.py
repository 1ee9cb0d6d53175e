import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workerplan.errors import InputError
from workerplan.models.queueing import fit_usl


@pytest.mark.parametrize("row", range(5))
def test_published_fits(shared, row):
    published = pd.read_csv(shared / "public/usl/published_coefficients.csv").iloc[row]
    data = pd.read_csv(shared / "public/usl" / published.file)
    data = data if published.rows == "all" else data.head(6)
    fit = fit_usl(data[published.x], data[published.y])
    for name in ("alpha", "beta", "gamma"):
        assert getattr(fit, name).value == pytest.approx(published[f"refit_{name}"], rel=1e-4)
    assert fit.recommended <= min(fit.peak.value, data[published.x].max())


def test_time_per_job_that_grows_with_threads_means_serial_work():
    fit = fit_usl([1, 5, 40], job_s=[0.4, 2, 16])
    assert fit.recommended == 1
    assert fit.throughput(20) == pytest.approx(2.5, rel=1e-3)
    assert all(
        words in fit.advice for words in ("flat at 2.5/s", "serialises", "only latency", "taken as 5%")
    )


def test_a_peak_just_past_the_data_is_called_uncertain():
    fit = fit_usl([1, 2, 4, 8, 12, 16], [60, 120, 220, 400, 440, 490])
    assert fit.recommended == 8
    assert fit.peak.low < 16 < fit.peak.value < fit.peak.high
    assert all(words in fit.advice for words in ("near 17 and uncertain", "82% of the best", "past 16"))


def test_a_peak_between_measurements_is_advised_in_place_of_the_point_past_it():
    assert fit_usl([1, 4, 8], [10, 30, 20]).recommended == 4
    assert 2 < fit_usl([1, 2, 16, 32], [10, 19, 30, 16]).recommended < 16
    assert "lower at 4" in fit_usl([1, 4], [10, 5]).advice


def test_two_points_fit_and_say_what_was_assumed():
    fit = fit_usl([1, 4], [10, 32])
    assert fit.throughput([1, 4]) == pytest.approx([10, 32])
    assert (fit.recommended, fit.peak.value, len(fit.assumptions)) == (4, math.inf, 2)
    assert "at most 4" in fit.advice


def test_intervals_cover_the_truth_about_nine_times_in_ten():
    rng, n = np.random.default_rng(1), np.array([1, 2, 4, 8, 12, 16, 24, 32, 48])
    truth = {"alpha": 0.05, "beta": 0.002, "gamma": 10, "peak": math.sqrt(0.95 / 0.002)}
    curve = 10 * n / (1 + 0.05 * (n - 1) + 0.002 * n * (n - 1))
    fits = [fit_usl(n, curve + rng.normal(0, 1.5, len(n))) for _ in range(50)]
    for name, value in truth.items():
        assert 39 <= sum(getattr(fit, name).low <= value <= getattr(fit, name).high for fit in fits) < 50


@settings(max_examples=25)
@given(st.dictionaries(st.integers(1, 500), st.floats(0.01, 1e4), min_size=2, max_size=8))
def test_advice_never_passes_the_peak_or_the_data(points):
    fit = fit_usl(list(points), list(points.values()))
    assert min(points) <= fit.recommended <= max(points)
    assert fit.recommended <= max(fit.peak.value + 0.5, min(points))


@pytest.mark.parametrize(
    "points", [([4, 4], [1, 2]), ([1, 2], [1]), ([0, 2], [1, 2]), ([1, 2], [1, math.nan])]
)
def test_unusable_points_are_refused(points):
    with pytest.raises(InputError):
        fit_usl(*points)
