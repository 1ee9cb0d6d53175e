"""Jobs and their descendants. A tree is an array that holds each node's parent, or -1 for a root."""

import numpy as np
import pandas as pd

MAX_DOUBLINGS = 32  # enough for any tree, and an end to ids that go round in a circle


def job_numbers(job_ids: pd.Series) -> np.ndarray:
    """A number for each job. Rows without an id each get their own."""
    numbers = pd.factorize(job_ids)[0]
    return np.where(numbers < 0, len(numbers) + np.arange(len(numbers)), numbers)


def positions(wanted: pd.Series, among: pd.Series) -> np.ndarray:
    """Where each wanted value first stands `among` the others, or -1."""
    if wanted.isna().all():
        return np.full(len(wanted), -1)
    codes, distinct = pd.factorize(pd.concat([among, wanted], ignore_index=True))
    first = np.full(len(distinct) + 1, -1)
    first[codes[: len(among)][::-1]] = np.arange(len(among))[::-1]
    first[-1] = -1
    return first[codes[len(among) :]]


def nearest(parent: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """For each node, the nearest marked one among itself and its ancestors. Failing that, its root."""
    reached = np.where(marked | (parent < 0), np.arange(len(parent)), parent)
    for _ in range(MAX_DOUBLINGS):
        further = reached[reached]
        if (further == reached).all():
            break
        reached = further
    return reached


def latest_below(parent: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each node, the latest time among itself and its descendants."""
    latest = times.copy()
    ancestor = parent
    for _ in range(MAX_DOUBLINGS):
        has_ancestor = ancestor >= 0
        if not has_ancestor.any():
            break
        np.maximum.at(latest, ancestor[has_ancestor], latest[has_ancestor])
        ancestor = np.where(has_ancestor, ancestor[ancestor], -1)
    return latest
