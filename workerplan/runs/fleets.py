"""Finding fleets in a record that does not name them: groups of instances that share no class of job."""

import re
from itertools import takewhile

import numpy as np
import pandas as pd

ENOUGH_ATTEMPTS = 20  # an instance that ran fewer may lack a class by chance


def find_fleets(attempts: pd.DataFrame) -> pd.Series | None:
    """Each attempt's fleet, or None unless there are plainly several."""
    known = attempts.loc[attempts.instance.notna() & attempts.job.notna(), ["instance", "job"]]
    if known.instance.nunique() < 2 or known.job.nunique() < 2:
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    instance, instances = pd.factorize(known.instance)
    job, classes = pd.factorize(known.job)
    nodes = len(instances) + len(classes)
    runs = coo_array((np.ones(len(known)), (instance, len(instances) + job)), shape=(nodes, nodes))
    count, component = connected_components(runs, directed=False)
    groups = [rows for _, rows in known.groupby(component[instance])]
    if count < 2 or any(len(rows) < ENOUGH_ATTEMPTS * rows.instance.nunique() for rows in groups):
        return None
    names = [_common_name(list(rows.instance.unique())) for rows in groups]
    if len(set(names)) < count or not all(names):
        names = [str(rows.job.mode().iloc[0]) for rows in groups]
    return attempts.job.map(
        {job: names[number] for job, number in zip(classes, component[-len(classes) :], strict=True)}
    )


def _common_name(instances: list[str]) -> str:
    """`bulk` for bulk-1 and bulk-2, or for bulk@host."""
    words = [re.findall("[A-Za-z0-9]+", name.removeprefix("celery@").partition("@")[0]) for name in instances]
    shared = takewhile(lambda place: len(set(place)) == 1 and place[0].isalpha(), zip(*words, strict=False))
    return "-".join(place[0] for place in shared)
