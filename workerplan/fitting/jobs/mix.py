"""Which classes a fitted scenario has, and each one's share of the work that comes from outside."""

import math
from collections.abc import Collection
from typing import Any

import pandas as pd

from workerplan.fitting.distributions import rounded, uncertain
from workerplan.fitting.notes import Notes
from workerplan.scenario import Scenario

SURELY_SEEN = 3  # a class that should have had this many jobs in a record is missed once in twenty

Keys = dict[str, Any]
"""A class's `share` and `uncertainty`, as far as it states them."""


def stated_mix(scenario: Scenario) -> dict[str, Keys]:
    """The mix as it stands."""
    return {name: {} for name in scenario.job}


def fit_mix(
    roots: pd.Series, timed: Collection[str], scenario: Scenario, is_production: bool, notes: Notes
) -> dict[str, Keys]:
    """The classes to keep, and their shares.

    `roots` counts the jobs from outside for every class on record. `timed` are the classes that have fitted steps.
    """
    for name in sorted(set(roots.index) - set(timed)):
        if name in scenario.job:
            notes.say(f"Nothing on record says how long '{name}' takes, so its steps stay as stated.")
        else:
            notes.say(
                f"Nothing on record says how long '{name}' takes, so it is left out. The plan is short by its work."
            )
    roots = roots[[name in timed or name in scenario.job for name in roots.index]]
    roots = roots.reindex(list(dict.fromkeys([*roots.index, *timed])), fill_value=0.0)
    unseen = _unseen(roots, scenario, is_production, notes)
    if not roots.sum():  # all came in batches, or from jobs of other fleets
        kept: dict[str, Keys] = {name: {} for name in unseen if unseen[name]}
        if kept:
            return {name: {"share": 0.0} for name in [*roots.index, *unseen]} | kept
        roots += 1.0
    left = max(1 - sum(unseen.values()), 0.0) or 1.0
    mix: dict[str, Keys] = {name: {"share": rounded(share)} for name, share in unseen.items()}
    for name, count in roots.items():
        mix[str(name)] = {"share": rounded(left * count / roots.sum())}
        # Counts are Poisson; the shares are normalised again in use, which makes them multinomial.
        if count and (roots > 0).sum() > 1:
            mix[str(name)] |= uncertain(1 / math.sqrt(count))
    return mix


def _unseen(roots: pd.Series, scenario: Scenario, is_production: bool, notes: Notes) -> dict[str, float]:
    """The stated classes that the record lacks and that stay, with their shares."""
    recorded_fleets = {scenario.fleet_of(name).name for name in roots.index}
    referred_to = {batch.job for batch in scenario.work.batches}
    referred_to |= {step.enqueue for _, step in scenario.enqueues()}
    kept = {}
    for name, share in scenario.shares.items():
        if name in roots:
            continue
        elsewhere = scenario.fleet_of(name).name not in recorded_fleets
        too_rare = share * roots.sum() < SURELY_SEEN and share < 1 / SURELY_SEEN**2
        if elsewhere or too_rare or not is_production:
            notes.say(f"The record has no job of '{name}', and need not have had one, so it stays as stated.")
            kept[name] = share
        elif name in referred_to:
            notes.say(f"The record has no job of '{name}', so only its batches and its parents bring it.")
            kept[name] = 0.0
        else:
            notes.say(
                f"The record has no job of '{name}', so that class is removed. If it runs at other times, "
                "give it a batch or a small share."
            )
    return kept
