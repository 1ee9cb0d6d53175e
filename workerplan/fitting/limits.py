"""An undeclared limit, from which calls it admitted and which it rejected.

Given a rate, the admitted calls alone say how much of a token bucket was in use at each moment, whatever its
size. At the true rate, one threshold on that level parts the admitted from the rejected, and the threshold is
the burst. Windows and a cap on calls in flight are judged in the same way, each by its own level.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import rounded
from workerplan.fitting.intervals import Array, open_at
from workerplan.scenario import Limit, Rate

MAX_CALLS = 20_000  # around the first rejection
WINDOWS_S = (1.0, 10.0, 60.0, 3600.0)


class Estimate(NamedTuple):
    """The limit that best explains some calls."""

    limit: Limit
    misjudged: float
    """Calls put on the wrong side, over those that always guessing the commoner side would."""


def estimate_limit(calls: pd.DataFrame, window_origins: list[float], speedup: float) -> Estimate:
    """`window_origins` are the times, on the calls' clock, at which a fixed window may have opened."""
    calls = calls.sort_values("start")
    first = max(int(calls.throttled.to_numpy().argmax()) - MAX_CALLS // 2, 0)
    calls = calls.iloc[first : first + MAX_CALLS]
    times = calls.start.to_numpy()
    admitted = ~calls.throttled.to_numpy()
    amounts = {"calls": np.ones(len(calls))}
    if calls.cost.notna().all() and calls.cost.nunique() > 1:
        amounts["cost"] = calls.cost.to_numpy()

    candidates: list[tuple[float, Limit]] = []
    for counts, amount in amounts.items():
        keys = {}
        if counts == "cost":
            keys["counts"] = (counts,)
        wrong, per_s, burst = _bucket(times, admitted, amount)
        rate = Rate(rounded(per_s / speedup, 3), 1.0)
        candidates.append((wrong, Limit(rate=rate, burst=max(rounded(burst, 3), 1.0)).but(**keys)))
        for window_s in WINDOWS_S:
            for origin in window_origins:
                spent = pd.Series(amount * admitted).groupby((times - origin) * speedup // window_s).cumsum()
                wrong, low, _ = _threshold(spent.to_numpy() + amount * ~admitted, admitted)
                rate = Rate(max(rounded(low, 3), 1.0), window_s)
                candidates.append((1.5 * wrong + 1, Limit(rate=rate, algorithm="fixed-window").but(**keys)))
    in_flight = open_at(times[admitted], calls.end.to_numpy()[admitted], times) + ~admitted
    wrong, low, _ = _threshold(in_flight, admitted)
    candidates.append((1.5 * wrong + 1, Limit(in_flight=max(int(low), 1))))  # a bucket wins a near tie
    wrong, limit = min(candidates, key=lambda pair: pair[0])
    return Estimate(limit, wrong / max(min(admitted.sum(), (~admitted).sum()), 1))


def _bucket(times: Array, admitted: Array, amount: Array) -> tuple[float, float, float]:
    """The calls misjudged by the best bucket, its rate and its burst."""
    before = np.cumsum(amount * admitted) - amount * admitted

    def misjudged_at(per_s: float) -> tuple[float, float, float]:
        excess = before - per_s * times
        return _threshold(excess - np.minimum.accumulate(excess) + amount, admitted)

    mean_per_s = before[-1] / max(times[-1] - times[0], 1e-3) or 1.0
    rates = mean_per_s * np.union1d(np.geomspace(0.05, 200, 200), np.linspace(0.9, 1.1, 81))
    for _ in range(3):
        wrong = np.array([misjudged_at(rate)[0] for rate in rates])
        best = np.flatnonzero(wrong == wrong.min())
        per_s = float(rates[best[len(best) // 2]])
        rates = np.linspace(rates[max(best[0] - 1, 0)], rates[min(best[-1] + 1, len(rates) - 1)], 31)
    misjudged, low, high = misjudged_at(per_s)
    return misjudged, per_s, (low + high) / 2


def _threshold(levels: Array, admitted: Array) -> tuple[float, float, float]:
    """The fewest calls that one threshold misjudges, and the levels on either side of it."""
    order = np.argsort(levels)
    levels = levels[order]
    admitted = admitted[order]
    wrong = np.cumsum(~admitted) + admitted.sum() - np.cumsum(admitted)
    wrong = np.where(np.append(levels[1:] > levels[:-1], True), wrong, len(levels))
    best = int(wrong.argmin())
    return float(wrong[best]), float(levels[best]), float(levels[min(best + 1, len(levels) - 1)])
