import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Other people's data, kept beside the checkout and never committed."""
    if not (SHARED / "public").is_dir():
        pytest.skip("../shared is absent")
    return SHARED


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        for program in mark.args:
            if shutil.which(program) is None:
                (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


@pytest.fixture(scope="session")
def crm_file():
    """A backlog on Celery against a limited API and a database. Its answer is 13 to 15 slots."""
    return Path(__file__).parent / "data" / "crm-export.toml"


@pytest.fixture(scope="session")
def make():
    """A scenario from the text of a file, with changes."""
    import tomllib

    from workerplan.scenario import Scenario

    return lambda text, changes=None: Scenario.from_dict(tomllib.loads(text)).set(changes or {})


def pytest_collection_modifyitems(items):
    # A pause of the machine can move a signal past the moment that a test aims it at.
    for item in items:
        if item.get_closest_marker("real"):
            item.add_marker(pytest.mark.flaky(reruns=1))


@pytest.fixture(scope="session")
def case():
    """One of the scenarios that an earlier release got wrong, such as `answers/cron-quota`, with changes."""
    from workerplan.scenario import load

    return lambda name, changes=None: load(Path(__file__).parent / "data" / f"{name}.toml", changes)


@pytest.fixture(scope="session")
def view_file():
    """The path of one of the scenarios that the views are tried on."""
    return lambda name: Path(__file__).parent / "data" / "views" / f"{name}.toml"
