import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from workerplan.models.windows import windows_of


@given(st.lists(st.integers(0, 600), min_size=1, max_size=12), st.integers(1, 6), st.booleans())
def test_every_bin_is_in_some_window_and_only_the_last_is_ever_longer(jobs, length, wraps):
    windows = windows_of(np.array(jobs, dtype=float), length, wraps)
    for alone in np.eye(len(jobs)):
        assert windows.totals(np.append(0.0, np.cumsum(alone))).max() == 1
    assert set((windows.ends - windows.starts)[:-1]) <= {length}
