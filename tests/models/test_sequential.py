"""The test on its own, against distributions whose answer is known."""

import numpy as np
import pytest
from scipy import stats

from workerplan.models.sequential import LEAST_RUNS, Sample, judge
from workerplan.prediction.replicating import ROUNDS

TRIALS = 400
SHAPES = {
    "normal": stats.norm(10, 1),
    "exponential": stats.expon(),
    "lognormal": stats.lognorm(2),
    "Pareto, with no variance": stats.pareto(1.2),
}


def verdicts(draw, rounds, trials=TRIALS):
    """The share of trials with each decision, where runs are added as in a prediction."""
    rng = np.random.default_rng(0)
    found = []
    for _ in range(trials):
        ratios = draw(rng, rounds[-1])
        for runs in rounds:
            decision = judge(
                Sample.of(ratios[:runs]), is_last=runs == rounds[-1] or rounds[-1] < LEAST_RUNS
            ).decision
            if decision != "undecided":
                break
        found.append(decision)
    return {each: found.count(each) / trials for each in ("met", "missed", "undecided")}


def missing_in(shape, share, windows=1):
    return lambda rng, runs: shape.rvs((runs, windows), random_state=rng) / shape.isf(share)


@pytest.mark.parametrize("shape", SHAPES.values(), ids=SHAPES)
def test_a_bad_fleet_hardly_ever_passes_and_a_good_one_nearly_always_does(shape):
    assert verdicts(missing_in(shape, 0.15), ROUNDS[:9])["met"] <= 0.015
    assert verdicts(missing_in(shape, 0.02), ROUNDS[:9])["met"] >= 0.98


def test_rare_collapses_are_counted_though_the_other_runs_all_agree():
    def collapsing(rng, runs):
        return np.where(rng.random(runs) < 0.15, 1000.0, 0.01)

    assert verdicts(collapsing, ROUNDS[:9])["met"] <= 0.015


def test_nothing_passes_by_its_count_before_the_least_runs():
    assert judge(Sample.of(np.zeros(LEAST_RUNS - 1))).decision == "undecided"
    assert judge(Sample.of(np.zeros(LEAST_RUNS))).decision == "met"


@pytest.mark.parametrize("windows", [1, 24])
def test_a_few_runs_keep_the_guarantee_where_the_figure_is_normal(windows):
    assert verdicts(missing_in(SHAPES["normal"], 0.15, windows), (2, 4, 6, 8))["met"] <= 0.015
    assert verdicts(missing_in(SHAPES["normal"], 1e-9, windows), (2, 4, 6, 8), 100)["met"] >= 0.8


def test_a_pass_from_a_few_runs_says_so():
    result = judge(Sample.of(np.array([0.5, 0.501])), is_last=True)
    assert (result.decision, result.is_exact) == ("met", False)


def test_one_bad_window_misses_the_goal_and_is_the_one_that_is_named():
    ratios = np.full((40, 24), 0.5)
    ratios[::3, 7] = 2
    result = judge(Sample.of(ratios))
    assert (result.decision, result.window) == ("missed", 7)


@pytest.mark.parametrize(("share", "decision"), [(0.02, "met"), (0.08, "missed")])
def test_a_thin_window_is_judged_by_the_share_of_all_its_jobs_that_are_late(share, decision):
    """One run in five or more has a late job among its ten, and so a p95 past the limit."""
    late = np.random.default_rng(0).binomial(10, share, 400) / 10
    assert judge(Sample.of(late / 0.05, pooled=100)).decision == decision


def test_clean_runs_seldom_give_a_margin_to_a_fleet_with_a_long_tail():
    def share_with_margin(share):
        rng = np.random.default_rng(0)
        results = [judge(Sample.of(missing_in(SHAPES["exponential"], share)(rng, 34))) for _ in range(TRIALS)]
        return np.mean([each.has_margin and not each.may_lose_margin for each in results])

    assert share_with_margin(0.05) < 0.03 and share_with_margin(1e-5) > 0.95


def test_one_run_that_misses_by_far_does_not_end_a_picks_runs():
    ratios = np.full(34, 0.1)
    ratios[0] = 50
    assert judge(Sample.of(ratios)).may_gain_margin and judge(Sample.of(ratios, pooled=8)).may_gain_margin
