from types import SimpleNamespace

import pytest

from workerplan.models.sim import simulate


@pytest.fixture
def run(make):
    """One replication's figures, as plain numbers, with every job simulated."""

    def first(figures):
        if isinstance(figures, dict):
            return {name: first(values) for name, values in figures.items()}
        return figures[0]

    def run(text, fleet, changes=None, seed=0):
        outcomes = simulate(make(text, changes), fleet, seed)
        names = ("metrics", "classes", "fleets", "tenants", "downstreams")
        return SimpleNamespace(**{name: first(getattr(outcomes, name)) for name in names})

    return run
