import copy
import math
from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workerplan.models.backoff import backoff_for, backoff_s
from workerplan.models.limiters import Limits, end_call, limiter_for, refund
from workerplan.models.limiters import admit as admit_call
from workerplan.scenario import Limit, Retry

TIMES = st.lists(st.floats(0, 0.3), min_size=1, max_size=150).map(lambda gaps: list(accumulate(gaps)))
ALGORITHMS = st.sampled_from(
    ["token-bucket", "fixed-window", "sliding-window", "anchored-window", "rolling-window"]
)


def limiter(**keys):
    return limiter_for(Limit.model_validate(keys))


def admit(limiters, at, cost=1.0):
    return admit_call(Limits(limiters, len(limiters), 0), 0, at, (cost, 0.0, 0.0, 0.0))


def admitted(limiters, times, cost=1.0):
    return [at for at in times if admit(limiters, at, cost)[0]]


@given(TIMES, st.integers(1, 8), st.integers(1, 8))
def test_no_stretch_of_a_bucket_passes_more_than_its_burst_and_its_refill(times, rate, burst):
    passed = admitted([limiter(rate=f"{rate}/s", burst=burst)], times)
    assert len(passed) >= min(burst, len(times))
    for first, start in enumerate(passed):
        assert all(
            count <= burst + rate * (end - start) + 1e-5 for count, end in enumerate(passed[first:], 1)
        )


@given(TIMES, st.integers(1, 8))
def test_a_fixed_window_passes_the_first_calls_of_each_window(times, rate):
    windows = [math.floor(at + 1e-7) for at in times]
    expected = [at for n, at in enumerate(times) if windows[:n].count(windows[n]) < rate]
    assert admitted([limiter(rate=f"{rate}/s", algorithm="fixed-window")], times) == expected


@given(TIMES, st.integers(1, 8))
def test_a_rolling_window_counts_exactly_the_calls_of_the_last_period(times, rate):
    expected = []
    for at in times:
        if sum(earlier + 1 > at + 1e-7 for earlier in expected) < rate:
            expected.append(at)
    assert admitted([limiter(rate=f"{rate}/s", algorithm="rolling-window")], times) == expected


@given(ALGORITHMS, st.integers(1, 50))
def test_what_a_call_reserved_and_did_not_use_is_given_back(algorithm, used):
    burst = {"burst": 100} if algorithm == "token-bucket" else {}
    limiters = [limiter(rate="100/day", counts="cost", algorithm=algorithm, **burst)]
    assert admit(limiters, 0.0, 100)[0]
    assert not admit(limiters, 0.5, 1)[0]
    refund(Limits(limiters, 1, 0), 0, 1.0, 0.0, (100.0, 0.0, 0.0, 0.0), (float(used), 0.0, 0.0, 0.0))
    assert len(admitted(limiters, [1.0] * 100, cost=1)) == 100 - used


@given(TIMES, ALGORITHMS)
def test_a_rejected_call_is_told_exactly_how_long_to_wait(times, algorithm):
    limits = [limiter(rate="3/s", algorithm=algorithm), limiter(rate="10/5s", burst=6)]
    for at in times:
        passed, wait_s = admit(limits, at, 1.0)
        if not passed:
            assert admit(copy.deepcopy(limits), at + wait_s, 1.0)[0]
            assert wait_s < 1e-3 or not admit(copy.deepcopy(limits), at + wait_s - 1e-3, 1.0)[0]


@given(TIMES, ALGORITHMS)
def test_held_calls_leave_in_order_at_times_that_the_limit_would_admit(times, algorithm):
    holder = [limiter(rate="3/s", algorithm=algorithm, excess="hold")]
    leaving = [at + admit(holder, at, 1.0)[1] for at in times]
    assert all(later >= earlier - 1e-6 for earlier, later in pairwise(leaving))
    assert admitted([limiter(rate="3/s", algorithm=algorithm)], leaving) == leaving


def test_a_call_that_one_limit_rejects_spends_nothing_of_another():
    daily = limiter(rate="100/day", algorithm="fixed-window")
    assert len(admitted([daily, limiter(rate="1/s")], [0.0] * 10)) == daily.used == 1


def test_rejected_calls_that_spend_quota_keep_a_bucket_empty():
    times = [n / 20 for n in range(200)]
    assert len(admitted([limiter(rate="10/s")], times)) > 100
    assert len(admitted([limiter(rate="10/s", counts_rejected=True)], times)) < 25


def test_cost_others_and_calls_in_flight():
    assert len(admitted([limiter(rate="1000/min", burst=1000, counts="cost")], [0.0] * 9, cost=300)) == 3
    assert len(admitted([limiter(rate="10/s", used_by_others="40%")], [0.0] * 20)) == 6
    in_flight = [limiter(in_flight=2)]
    assert len(admitted(in_flight, [0.0] * 3)) == 2
    end_call(Limits(in_flight, 1, 0), 0)
    assert len(admitted(in_flight, [0.0] * 3)) == 1
    assert admit([limiter(rate="10/s", burst=10, counts="cost", excess="hold")], 0, 11) == (
        False,
        math.inf,
    )


@pytest.mark.parametrize(
    ("keys", "retry", "delays"),
    [
        ({"base": "1s", "cap": "8s", "jitter": "whole-seconds"}, 0, {0, 1}),
        ({"base": "1s", "cap": "8s", "jitter": "whole-seconds"}, 5, set(range(9))),
        ({"backoff": "polynomial", "base": "15s", "jitter": "added-seconds"}, 0, set(range(15, 25))),
        ({"backoff": "polynomial", "base": "15s", "jitter": "added-seconds"}, 2, set(range(31, 61))),
        ({"base": "1s"}, 3, {8}),
        ({"base": "1s", "honour_retry_after": True}, 0, {54}),
    ],
)
def test_backoff_takes_the_values_that_the_libraries_document(keys, retry, delays):
    policy = backoff_for(Retry.model_validate(keys))
    assert {backoff_s(policy, retry, n / 1000, 54.0) for n in range(1000)} == delays
