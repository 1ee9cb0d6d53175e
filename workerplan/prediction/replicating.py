"""How much to simulate: replications are added in rounds until the verdict is clear, or the effort is spent.

Where a fleet whose verdict is open skips steady stretches, each round also takes longer samples of them, so what
skipping adds to the spread shrinks along with the standard error.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.horizon import horizon_for
from workerplan.models.sim.layout import MAX_LIVE_JOBS, Layout
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.models.sim.running import IsHopeless, replicate
from workerplan.prediction.goals import Target
from workerplan.prediction.hopeless import Hopeless
from workerplan.prediction.intervals import ENOUGH_FOR_QUANTILES, FEW_RUNS, MOST_PRECISE
from workerplan.prediction.judging import Judge
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.verdict import Verdict, clear_from
from workerplan.progress import announce
from workerplan.scenario import Deployment


class Round(NamedTuple):
    """How many replications there are in all after a round, and the jobs in each sample that they take."""

    replications: int
    sample_jobs: int


ROUNDS = (
    Round(2, 1000),
    Round(6, 3000),
    Round(16, 12_000),
    Round(48, 48_000),
    Round(200, 200_000),
    Round(1000, 10**6),
)
"""Each has about half the standard error of the last. Counts are even, since uncertain inputs come in pairs."""
SETUP_STEPS = 10_000
"""What it costs to reset and read a replication, in engine steps. A core takes some 25 million a second."""
BUDGET_STEPS: dict[Effort, float] = {"quick": 1e6, "firm": 8e6, "search": 30e6, "full": 150e6}
"""The most that one round may cost."""
STEADY_STEPS = 12e6
"""At full effort, rounds that cost less than this are run even after the verdict is clear, for steady intervals."""
STEADY_REPLICATIONS = 200
REPORTED_TOGETHER = 16
LIVE_JOBS_AT_FIRST = 1_000_000
"""About 100 MB. A run that may be given up is stopped there too, and is made again if it was not hopeless."""


def _steps_each(outcomes: Outcomes) -> float:
    return float(outcomes.steps.mean()) + SETUP_STEPS


class Case:
    """A deployment in one scenario, with or without a drill, and the replications that it has had so far."""

    def __init__(
        self,
        prepared: PreparedScenario,
        deployment: Deployment,
        targets: list[Target],
        options: SimulationOptions,
        drill: str | None = None,
    ) -> None:
        self.prepared = prepared
        self.deployment = deployment
        self.targets = targets
        self.options = options
        self.drill = drill
        self.horizon = horizon_for(prepared, deployment, options.stretch, ends_after_events=drill is not None)
        self.round = 0
        self.sample_round = 0
        """The round whose samples its replications take."""
        self.runs_needed = 0
        """How many replications its verdict has asked for."""
        self._start(gives_up=options.gives_up and options.replications is None)
        is_in_doubt = not self.outcomes.finished.all() or (self.is_partial and not self._clearly_misses())
        if is_in_doubt and self.reader.layout.most_live_jobs < MAX_LIVE_JOBS:
            self._start(gives_up=False)

    @property
    def is_partial(self) -> bool:
        """Whether its runs were given up, so that they show a miss and say nothing of what came after it."""
        return bool(self.outcomes.given_up.any())

    def _start(self, gives_up: bool) -> None:
        replications = self.options.replications
        sample_jobs = None if replications else ROUNDS[0].sample_jobs
        self.reader = self._reader(sample_jobs, LIVE_JOBS_AT_FIRST if gives_up else MAX_LIVE_JOBS)
        is_hopeless = Hopeless(self.reader, self.targets) if gives_up else None
        self.outcomes = self._run(range(replications or ROUNDS[0].replications), is_hopeless)
        self.verdict = self._open_verdict = self._judge(can_go_on=replications is None)

    def _clearly_misses(self, fleet: str | None = None) -> bool:
        return self.verdict.score(fleet) < -clear_from(len(self.outcomes))

    def finish_runs(self) -> None:
        """Make again, in full, any runs that were given up."""
        if self.is_partial:
            self._start(gives_up=False)

    def decide(
        self, effort: Effort, fleet: str | None = None, for_a_pick: bool = False, least_runs: int = 0
    ) -> None:
        """Run until the verdict, or its part on one fleet, is clear enough to steer a search by.

        A pass has `least_runs`, if they are cheap.
        """

        def is_decided(count: int) -> bool:
            if for_a_pick and self._is_no_pick(effort, fleet):
                return True
            return self.verdict.is_clear(count, fleet) and (
                count >= least_runs or self.verdict.score(fleet) < 0
            )

        def is_all_but_decided(count: int) -> bool:
            return is_decided(count) or self.verdict.score(fleet) > clear_from(count)

        if not self._clearly_misses(fleet):
            self.finish_runs()
        if effort == "search":  # two runs say next to nothing of a close call, whatever they cost
            self._run_for_verdict(lambda count: is_all_but_decided(count) or count >= FEW_RUNS, math.inf)
        self._run_for_verdict(is_all_but_decided, BUDGET_STEPS[effort])
        # Failures too rare to have been seen are mostly left to `confirm`.
        self._run_for_verdict(is_decided, min(BUDGET_STEPS[effort], BUDGET_STEPS["firm"]))

    def confirm(self, effort: Effort, least_runs: int = 0, for_a_pick: bool = False) -> None:
        """Run until the verdict is sure enough to answer with. Two runs can agree by luck, so a pass has more.

        Nor does any spread warn of a bad run that comes once in ten, so cheap runs are made until one would show.
        """

        def is_sure(count: int) -> bool:
            if for_a_pick and self._is_no_pick(effort):
                return True
            may_yet_miss = self.verdict.tails_in or count < least_runs
            return self.verdict.is_clear(count) and bool(self.verdict.misses or not may_yet_miss)

        self.finish_runs()
        # Where both of two runs miss, more could only refine the figures.
        is_plain_miss = self.verdict.score() == -math.inf
        self._run_until(
            lambda count: count >= FEW_RUNS, BUDGET_STEPS["search"] if is_plain_miss else math.inf
        )
        self._run_for_verdict(is_sure, BUDGET_STEPS[effort])
        if not (self.verdict.misses or self.verdict.doubts):
            self._run_until(lambda count: count >= ENOUGH_FOR_QUANTILES, STEADY_STEPS)
            self._run_for_verdict(is_sure, BUDGET_STEPS[effort])

    def look_for_tails(self, fleet: str | None) -> None:
        """Run whatever more is cheap, while a figure of this fleet, or of any, may hide a tail."""
        fleets = [fleet] if fleet else self.prepared.fleets
        self._run_until(lambda _: self.verdict.tails_in.isdisjoint(fleets), BUDGET_STEPS["firm"])

    def steady(self) -> None:
        """Run whatever more is cheap, so that the intervals hardly depend on the seed."""
        self.finish_runs()
        self._run_until(lambda count: count >= STEADY_REPLICATIONS, STEADY_STEPS)

    def _is_no_pick(self, effort: Effort, fleet: str | None = None) -> bool:
        affordable = BUDGET_STEPS[effort] / _steps_each(self.outcomes)
        return self.verdict.is_no_pick(len(self.outcomes), min(affordable, MOST_PRECISE), fleet)

    def _run_for_verdict(self, is_enough: Callable[[int], bool], budget: float) -> None:
        before = len(self.outcomes)
        self._run_until(is_enough, budget)
        if len(self.outcomes) > before:
            self.runs_needed = len(self.outcomes)

    def _run_until(self, is_enough: Callable[[int], bool], budget: float) -> None:
        """If the budget runs out first, the runs that there are have to do. A larger budget opens the case again."""
        while self.options.replications is None and self.outcomes.finished.all() and not self.is_partial:
            closed = self.verdict
            self.verdict = self._open_verdict
            if is_enough(len(self.outcomes)):
                return
            if self.round + 1 == len(ROUNDS) or self._next_cost() > budget:
                is_same = closed is not self._open_verdict or not self.outcomes.skipping_fleets
                self.verdict = closed if is_same else self._judge(can_go_on=False)
                return
            self._next_round()

    def _needs_longer_samples(self) -> bool:
        """The first round's samples only ever steer. Later ones will do for a fleet whose verdict is settled."""
        unsettled = self.verdict.unsettled(len(self.outcomes)) if self.round else set()
        return bool(self.outcomes.skipping_fleets.intersection(unsettled or self.prepared.fleets))

    def _next_cost(self) -> float:
        following = ROUNDS[self.round + 1]
        steps = float(self.outcomes.steps.mean())
        if not self._needs_longer_samples():
            return (steps + SETUP_STEPS) * (following.replications - len(self.outcomes))
        span_s = self.horizon.warm_up_s + float(self.outcomes.ended_s.mean())
        simulated = max(1e-9, 1 - float(self.outcomes.skipped_s.mean(axis=0).max()) / span_s)
        growth = min(following.sample_jobs / ROUNDS[self.sample_round].sample_jobs, 1 / simulated)
        return (steps * growth + SETUP_STEPS) * following.replications

    def _next_round(self) -> None:
        replications, sample_jobs = ROUNDS[self.round + 1]
        if self._needs_longer_samples():
            self.sample_round = self.round + 1
            self.reader = self._reader(sample_jobs)
            self.outcomes = self._run(range(replications))
        else:
            self.outcomes = Outcomes.joined(
                [self.outcomes, self._run(range(len(self.outcomes), replications))]
            )
        self.round += 1
        self.verdict = self._open_verdict = self._judge(can_go_on=True)

    def _reader(self, sample_jobs: int | None, most_live_jobs: int = MAX_LIVE_JOBS) -> Reader:
        return Reader(Layout(self.prepared, self.deployment, sample_jobs, self.horizon, most_live_jobs))

    def _run(self, numbers: range, is_hopeless: IsHopeless = None) -> Outcomes:
        what = f"{self.deployment}" if self.drill is None else f"{self.deployment} through the {self.drill}"
        size = len(numbers) if self.options.executor else max(REPORTED_TOGETHER, len(numbers) // 8 * 2)
        parts = []
        for start in range(0, len(numbers), size):
            announce(f"Simulating {what}: run {numbers[start] + 1:,} of {numbers[-1] + 1:,}")
            parts.append(
                replicate(
                    self.reader,
                    self.options.seed,
                    numbers[start : start + size],
                    self.options.executor,
                    is_hopeless,
                )
            )
        outcomes = Outcomes.joined(parts)
        self.options.budget.charge(len(outcomes), _steps_each(outcomes))
        return outcomes

    def _judge(self, can_go_on: bool) -> Verdict:
        return Judge(self.reader, self.outcomes, self.drill, self.options, can_go_on).judge(self.targets)
