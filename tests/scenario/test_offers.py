"""A fleet is planned as something that its host sells, or is refused with what it does sell."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workerplan as wp
from workerplan.scenario import host_caps, offers
from workerplan.scenario.hosts import GIB

BACKLOG = 'work.backlog = 10\ngoal.drain_within = "1day"\njob.a.steps = [{ wait = "1s" }]'


def size_of(scenario):
    return scenario.fleets["worker"].size


@pytest.mark.parametrize(
    ("host", "stated", "name", "was_raised"),
    [
        ("vercel", {"cpus": 4}, "4 vCPU, 8 GiB", False),
        ("vercel", {"cpus": 3}, "4 vCPU, 8 GiB", True),
        ("vercel", {"memory": "1GiB"}, "1 vCPU, 1 GiB", False),
        ("vercel", {"cpus": 1, "memory": "3GiB"}, "2 vCPU, 4 GiB", True),
        ("render", {"cpus": "500m"}, "starter", False),
        ("render", {"cpus": 2, "memory": "10GB"}, "2c-16g", True),
        ("render", {"memory": "20GiB"}, "4c-32g", True),
        ("render", {"size": "Pro Plus"}, "pro plus", False),
        ("ecs", {"cpus": 1, "memory": "3GiB"}, "1 vCPU, 3 GiB", False),
        ("ecs", {"cpus": 4, "memory": "2GiB"}, "4 vCPU, 8 GiB", True),
        ("ecs", {"cpus": 8, "memory": "17GiB"}, "8 vCPU, 20 GiB", True),
        ("ecs", {"cpus": "250m", "memory": "4Gi"}, "0.5 vCPU, 4 GiB", True),
        ("railway", {"cpus": 3, "memory": "1.5GiB"}, "3 vCPU, 1.5 GiB", False),
        ("kubernetes", {"cpus": "1500m", "memory": "512Mi"}, "1.5 vCPU, 0.5 GiB", False),
    ],
)
def test_a_stated_size_is_planned_as_the_cheapest_one_on_sale(make, host, stated, name, was_raised):
    scenario = make(BACKLOG, {"worker": {"host": host, **stated}})
    host_caps.check(scenario)
    assert size_of(scenario).name == name
    assert scenario.fleets["worker"].size_was_raised == was_raised


@given(st.sampled_from(["vercel", "render", "ecs", "railway"]), st.floats(0.01, 40), st.integers(64, 200_000))
def test_no_size_is_planned_smaller_than_was_stated(make, host, cpus, mib):
    scenario = make(BACKLOG, {"worker": {"host": host, "cpus": cpus, "memory": f"{mib}MiB"}})
    try:
        host_caps.check(scenario)
    except wp.InputError as error:
        assert "The nearest it sells" in str(error)
        assert cpus > 4 or mib > 8192
    else:
        size = size_of(scenario)
        fleet = scenario.fleets["worker"]
        assert size in offers.sizes_sold(fleet.worker, fleet.host)
        assert size.cpus >= cpus * (1 - 1e-9) and size.memory >= mib * 2**20


def test_a_mapped_size_has_its_own_price_unless_one_is_stated(make):
    scenario = make(BACKLOG, {"worker": {"host": "ecs", "cpus": 1, "memory": "3GiB"}})
    assert size_of(scenario).cost_per_month == pytest.approx(730 * (0.04048 + 3 * 0.004445), abs=0.01)
    assert size_of(scenario.set({"worker.cost_per_month": 12})).cost_per_month == 12


def test_a_scenario_may_list_its_own_sizes_or_none(make):
    scenario = make(BACKLOG, {"worker": {"host": "ecs", "cpus": 3, "memory": "1GiB"}})
    own = [{"name": "large", "cpus": 64, "memory": "64GiB"}]
    assert size_of(scenario.set({"host.sizes": own})).name == "large"
    unrestricted = size_of(scenario.set({"host.sizes": []}))
    assert (unrestricted.cpus, unrestricted.memory) == (3, GIB)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"worker.host": "vercel", "worker.cpus": 6}, "worker.cpus: .*nearest it sells: 4 vCPU, 8 GiB; 2"),
        (
            {"worker.host": "render", "worker.memory": "128GiB"},
            r"worker.memory: .*12c-96g \(12 vCPU, 96 GiB\)",
        ),
        ({"worker.host": "railway", "worker.cpus": 32}, "worker.cpus: .*24 vCPU"),
        ({"worker.host": "ecs", "host.grace": "10min"}, "host.grace: ecs allows at most 120 s"),
        (
            {"fleet.slow": {"jobs": ["a"], "host": {"name": "render", "grace": "301s"}}},
            "fleet.slow.host.grace: render allows at most 300 s",
        ),
        ({"worker.runtime": "vercel-queues", "runtime.job_timeout": "45min"}, "job_timeout: .*at most 30min"),
        (
            {"worker.runtime": "vercel-queues", "runtime.expires_after": "8day"},
            "expires_after: .*at most 7day",
        ),
        (
            {"worker.runtime": "vercel-workflows", "job.a.steps.0.wait": "45min"},
            "job.a.steps.0: .*after 800 s",
        ),
    ],
)
def test_what_is_not_sold_opens_but_is_not_predicted(make, changes, message):
    scenario = make(BACKLOG, changes)
    with pytest.raises(wp.InputError, match=message):
        wp.predict(scenario, "1x1")


def test_a_cap_can_be_corrected(make):
    scenario = make(BACKLOG, {"worker.host": "ecs", "host.grace": "10min", "host.max_grace": "1h"})
    assert wp.predict(scenario, "1x1").meets_goal


@pytest.mark.parametrize("cpus", ["0m", "5m", "500M", "m", True, "1e999m"])
def test_cpus_that_make_no_sense_are_refused(make, cpus):
    with pytest.raises(wp.InputError, match=r"worker\.cpus"):
        make(BACKLOG, {"worker.cpus": cpus})
