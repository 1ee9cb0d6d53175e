import pytest

import workerplan as wp
from workerplan import bundle


def test_init_makes_a_folder_that_plans_and_overwrites_nothing(tmp_path):
    folder = wp.init(tmp_path / "new")
    assert wp.plan(wp.load(folder / "scenario.toml"), effort="quick").pick
    assert len(list(folder.glob("notebooks/*.ipynb"))) == 8
    assert len(wp.Study(folder / "data/examples/crm-sync.toml").runs) == 4

    edited = [folder / "scenario.toml", folder / "notebooks/3-fit.ipynb"]
    for path in edited:
        path.write_text("mine")
    wp.init(folder)
    assert [path.read_text() for path in edited] == ["mine", "mine"]
    with pytest.raises(wp.InputError, match="cannot be written"):
        wp.init(edited[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lowest_ceiling"),
    [
        ("crm-sync", "crm's limit of 40/s"),
        ("llm-batch", "450,000 tokens/min"),
        ("nightly-batch", "postgres's 24 connections"),
        ("webhooks", "db's 10 connections"),
    ],
)
def test_each_example_has_a_pick_and_the_ceiling_that_it_is_about(name, lowest_ceiling):
    plan = wp.plan(wp.load(wp.example(name)), effort="quick")
    assert plan.pick.fleet != plan.scenario.today
    assert lowest_ceiling in wp.next_limits(plan).detail


def test_an_unknown_example_suggests_the_nearest():
    with pytest.raises(wp.InputError, match="Did you mean 'webhooks'"):
        bundle.example("webhook")
