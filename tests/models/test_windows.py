import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from workerplan.models.sim.windows import windows_of


@given(st.lists(st.integers(1, 600), min_size=1, max_size=12), st.integers(1, 6), st.booleans())
def test_every_bin_is_in_some_window(jobs, least_bins, wraps):
    windows = windows_of(np.array(jobs, dtype=float), least_bins, 1000, wraps)
    for alone in np.eye(len(jobs)):
        assert windows.totals(np.append(0.0, np.cumsum(alone))).max() == 1


def test_a_window_that_chance_leaves_a_little_short_of_jobs_is_not_stretched():
    windows = windows_of(np.array([240.0, 245, 250, 245, 260, 255, 250, 250]), 4, 1000, wraps=True)
    assert set(windows.ends - windows.starts) == {4}
