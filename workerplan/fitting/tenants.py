"""Whom the jobs are for. Only shares are kept, never a tenant's name."""

import pandas as pd

from workerplan import words
from workerplan.fitting.distributions import rounded
from workerplan.fitting.evidence import Jobs
from workerplan.fitting.notes import Notes
from workerplan.scenario import Scenario, Tenants
from workerplan.scenario.tenants import MAX_TENANTS

MOST_LISTED = 100


def fit_tenants(records: list[Jobs], scenario: Scenario, notes: Notes) -> Tenants | None:
    """The tenants on record, largest first. Stated ones are kept, since batches go by their numbers."""
    named = [jobs for jobs in records if jobs.rows.tenant.nunique() > 1]
    if not named:
        return scenario.tenants
    # A tenant's part of the work is its part of all jobs, since a large one's also enqueue more.
    rows = pd.concat([jobs.rows for jobs in named])
    shares = rows.groupby("tenant").weight.sum().sort_values(ascending=False)
    shares /= shares.sum()
    seen = f"{len(shares):,} tenants, of which the largest has {words.percent(shares.iloc[0])} of the jobs"
    if scenario.tenants:
        if named[0].run.info.source == "production":
            notes.say(f"The record has {seen}. The stated [tenants] are kept.")
        return scenario.tenants
    if len(shares) <= MOST_LISTED:
        notes.say(f"The record has {seen}.")
        return Tenants(shares=tuple(rounded(share, 3) for share in shares))
    notes.say(f"The record has {seen}. The others are taken to be alike.")
    count = min(len(shares), MAX_TENANTS)
    return Tenants(count=count, largest=max(rounded(shares.iloc[0], 3), 1 / count))
