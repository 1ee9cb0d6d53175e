"""The search for one fleet, against rules in place of a simulator."""

import math
from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from workerplan.models.bisection import NEAR_ENOUGH, places_that_hold
from workerplan.planning.search.candidates import Rejection, Setup
from workerplan.planning.search.frontier import Frontier
from workerplan.prediction.misses import Miss


@dataclass(frozen=True)
class Size:
    size: str | None = None
    price: float = 1.0
    widest: int = 16
    likely_slots: int = 20
    likely_instances: int = 2
    least_instances: int = 1
    max_instances: int = 50
    is_paced: bool = False
    has_bursts: bool = True

    def cost(self, instances):
        return False, self.price * instances

    def concurrencies(self, instances):
        return list(range(1, self.widest + 1))

    def paces(self, instances):
        return [each / 50 for each in range(5, 101)] * self.is_paced


def rules(least_slots, most_slots=math.inf, least_instances=1):
    def objections(setup):
        shortfall = max(least_slots / setup.slots, least_instances / setup.instances)
        slow = [Miss("slow", "", metric="drain_s", value=shortfall, limit=1.0)] * (shortfall > 1)
        return slow + [Miss("throttled", "")] * (setup.slots > most_slots)

    return objections


@given(st.integers(1, 300), st.integers(0, 60), st.integers(1, 12), st.integers(1, 400), st.booleans())
def test_it_finds_the_fewest_instances_from_any_guess(least_slots, room, least_instances, guess, is_costly):
    objections = rules(least_slots, least_slots + room, least_instances)
    size = Size(likely_slots=guess, likely_instances=math.ceil(guess / 16))
    working = [n for n in range(1, 51) if any(not objections(Setup(None, n, each)) for each in range(1, 17))]
    found = Frontier(objections, [size], is_costly=is_costly).cheapest()
    assert (found and found.instances) == min(working, default=None)
    assert found is None or not objections(found)


@given(st.integers(5, 100), st.integers(0, 30), st.integers(1, 200))
def test_it_finds_the_fewest_instances_wherever_the_paces_that_work_lie(slowest, room, least_slots):
    def objections(setup):
        pace = setup.pacing.multiple
        slow = [Miss("slow", "", metric="drain_s", value=2.0, limit=1.0)] * (pace < slowest / 50)
        return rules(least_slots)(setup) or slow + [Miss("throttled", "")] * (pace > (slowest + room) / 50)

    found = Frontier(objections, [Size(is_paced=True)]).cheapest()
    assert found.instances == math.ceil(least_slots / 16) and not objections(found)
    assert found.pacing.multiple == 1 or not slowest <= 50 <= slowest + room


def test_a_larger_size_wins_where_it_is_cheaper_for_each_slot():
    sizes = [Size("small", 10, widest=4), Size("large", 25, widest=16)]
    assert Frontier(rules(60), sizes).cheapest().size == "large"
    assert Frontier(rules(7), sizes).cheapest().size == "small"


def test_from_a_good_start_it_asks_only_a_few_questions():
    frontier = Frontier(rules(100), [Size()], near=Setup(None, 7, 15))
    assert frontier.cheapest().instances == 7 and frontier.objections.cache_info().misses <= 3


def test_a_wait_that_only_far_more_slots_shorten_is_not_taken_for_a_ceiling():
    def objections(setup):
        return [Miss("slow", "", metric="wait_p95_s", value=2.0, limit=1.0)] * (setup.slots < 400)

    assert Frontier(objections, [Size()]).cheapest().instances == 25


def test_spare_slots_are_tried_where_a_queue_bunches_the_calls_of_jobs_that_only_arrive():
    def objections(setup):
        return rules(20)(setup) or [Miss("throttled", "")] * (setup.slots < 30)

    size = Size(widest=40, likely_instances=1, max_instances=1, has_bursts=False)
    assert Frontier(objections, [size]).cheapest().slots >= 30
    throttled = Rejection({"a": Setup(None, 5, 7)}, Miss("throttled", "", fleets=("a",)), 0.0)
    wider = {"a": Setup(None, 3, 20)}
    assert throttled.rules_out(wider) and not throttled._replace(may_be_bunched=True).rules_out(wider)


@given(st.integers(0, 60), st.integers(0, 60), st.integers(0, 60))
def test_an_edge_is_never_past_the_true_one_and_at_most_a_little_short(estimated, true, guess):
    found = places_that_hold(
        60, guess, lambda place, check: place >= (estimated if check == "estimate" else true), 3
    )
    assert true - NEAR_ENOUGH < found <= true


def test_a_rejection_rules_out_what_is_no_better():
    rejection = Rejection({"a": Setup(None, 10, 10)}, Miss("slow", "", fleets=("a",)), 0.04)
    ruled_out = [
        rejection.rules_out({"a": Setup(None, *size)}) for size in ((9, 11), (10, 10), (10, 11), (11, 9))
    ]
    assert ruled_out == [True, True, False, False]
