"""Weights that make whole attempts a fair sample.

The more calls a job makes, the likelier one fails, and the longer it takes, the likelier the run ends first.
Each weight is the inverse of an attempt's probability of getting past one of those.
"""

import numpy as np
import pandas as pd

from workerplan.fitting.intervals import Array


def uncut_weights(attempts: pd.DataFrame, started: pd.DataFrame) -> Array:
    """One over the share of `started` attempts that began early enough to last as long as each did."""
    weights = np.ones(len(attempts))
    run_end = max(started.start.max(), attempts.end.max())
    took_s = (attempts.end - attempts.start).to_numpy()
    for job_class, rows in attempts.groupby("job_class").indices.items():
        room_s = np.sort(run_end - started.start[started.job_class == job_class].to_numpy())
        had_room = len(room_s) - np.searchsorted(room_s, took_s[rows] - 1e-9)
        weights[rows] = len(room_s) / had_room.clip(1)
    return weights * ~attempts.cut.to_numpy()


def survival_weights(attempts: pd.DataFrame, calls: pd.DataFrame) -> Array:
    """One over the probability of getting through as many calls as each attempt made (Kaplan-Meier, by class)."""
    weights = np.ones(len(attempts))
    stopped = (attempts.failed & attempts.bad_call & ~attempts.whole).to_numpy()
    if not stopped.any():
        return weights
    made = np.bincount(calls.row, calls.ok, len(attempts)).astype(int)
    for rows in attempts.groupby("job_class").indices.values():
        stops = np.bincount(made[rows], stopped[rows], made[rows].max() + 2)
        passed = (len(rows) - np.cumsum(np.bincount(made[rows], minlength=len(stops)))).clip(1)
        survival = np.append(1.0, np.cumprod(passed / (passed + stops)))
        weights[rows] = 1 / survival[made[rows]]
    return weights
