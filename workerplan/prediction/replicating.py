"""The whole runs of one part of a system. They are added in rounds, until the test decides or the effort is spent."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from workerplan.models.horizon import horizon_for
from workerplan.models.sequential import LEAST_RUNS, MOST_PRECISE
from workerplan.models.sim.engine.state import HISTOGRAM_CELLS
from workerplan.models.sim.layout import MAX_LIVE_JOBS, Layout
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.models.sim.running import Order
from workerplan.prediction.drills import drills
from workerplan.prediction.early_stopping import Hopeless
from workerplan.prediction.goals import Target
from workerplan.prediction.judging import Judge, Look, undersampled
from workerplan.prediction.misses import Verdict
from workerplan.prediction.options import Effort, SimulationOptions
from workerplan.prediction.parts import Part
from workerplan.prediction.worst_window import timed
from workerplan.scenario import Event

ROUNDS = (2, 4, 8, 16, LEAST_RUNS + 1, 64, 120, MOST_PRECISE, 400, 1000, 2000, 4000)
"""The runs in all after each round. Counts are even, since uncertain inputs come in pairs."""
STEPS: dict[Effort, float] = {"model": 0, "quick": 2e6, "firm": 10e6, "thorough": 80e6, "full": 300e6}
"""The most that each effort simulates. A core takes some 30 million of the engine's steps a second."""
STEADY_STEPS = 12e6
"""Runs that cost less than this are made even after the verdict, so that the intervals hardly depend on the seed."""
MOST_COSTLY_RUNS = 8
"""A pick that is still undecided gets this many runs, whatever they cost. A thorough estimate may get as many."""
ENOUGH_FOR_ONE_MISS = 64
"""Any other undecided verdict gets twice the runs that it could afford, or than a pick, up to this round."""
SETUP_STEPS = 5000
CELLS_PER_STEP = 6
"""What it costs to reset a run and to read its histograms, in steps."""
LIVE_JOBS_AT_FIRST = 1_000_000
"""About 100 MB. A run that may be given up is stopped there too, and is made again if it was not hopeless."""
MOST_JOBS = 2_000_000_000


class Replications:
    """Each run has a set of outcomes for each case: the scenario as it is, under None, and each drill."""

    def __init__(self, part: Part, targets: list[Target], options: SimulationOptions) -> None:
        self.prepared, self.deployment, self.starts_at_s = part
        self.targets = targets
        self.options = options
        self.horizon = horizon_for(self.prepared, self.deployment, options.stretch)
        self.outcomes: dict[str | None, Outcomes] = {}
        self._gives_up = options.gives_up and options.replications is None
        self._verdicts: dict[Look, Verdict] = {}
        work = self.prepared.work
        if (jobs := work.one_off_jobs.sum() + work.rates.sum() * self.horizon.end_s) > MOST_JOBS:
            problem = (
                f"a whole period has {jobs:,.0f} jobs, past the limit of {MOST_JOBS:,}. Set work.duration"
            )
            raise self.prepared.scenario.error("work", problem)

    def __len__(self) -> int:
        return len(self.outcomes[None]) if self.outcomes else 0

    @cached_property
    def drills(self) -> dict[str, tuple[Event, ...]]:
        """The events of each disturbance that the goal must survive."""
        return drills(self.prepared, self.deployment)

    @cached_property
    def readers(self) -> dict[str | None, Reader]:
        """One for each case."""
        most_live_jobs = LIVE_JOBS_AT_FIRST if self._gives_up else MAX_LIVE_JOBS
        layout = Layout(
            self.prepared, self.deployment, self.horizon, list(self.drills.values()), most_live_jobs
        )
        times = {
            target: timed(self.prepared, target, self.options.allowance)
            for target in self.targets
            if target.is_time and target.metric != "drain_s"
        }
        readers: dict[str | None, Reader] = {None: Reader(layout, times)}
        for number, name in enumerate(self.drills, 1):
            readers[name] = Reader(layout, times, number, self.horizon.of_drill(layout.drill_at(number)))
        return readers

    @property
    def is_partial(self) -> bool:
        """Whether a run was given up, so that it shows a miss and says nothing of what came after it."""
        return any(each.given_up.any() for each in self.outcomes.values())

    # What runs cost.

    @cached_property
    def _likely_steps(self) -> float:
        prepared, horizon = self.prepared, self.horizon
        per_job = np.array(
            [3 + sum(step.times for step in job.steps) for job in prepared.scenario.job.values()]
        )
        per_job = per_job * prepared.attempts
        scalers = [
            each.worker.autoscale.rule.every_s for each in prepared.fleets.values() if each.worker.autoscale
        ]
        per_s = float(prepared.work.rates @ per_job) + sum(10 / every_s for every_s in scalers)
        steps = float(prepared.work.one_off_jobs @ per_job) + per_s * horizon.end_s
        for events in self.drills.values():
            end_s = horizon.of_drill(events[0].at).end_s
            steps += (
                per_s * (end_s - events[0].at)
                if horizon.endless and end_s < horizon.end_s
                else steps / len(self.drills)
            )
        return steps + per_s * horizon.warm_up_s

    @property
    def steps_per_run(self) -> float:
        """With every drill. It is an estimate until a run has been made in full."""
        cells = HISTOGRAM_CELLS * self.horizon.bins * self.prepared.scenario.work.keeps_coming
        reading = (SETUP_STEPS + cells * len(self.targets) / 2 / CELLS_PER_STEP) * (1 + len(self.drills))
        if not self.outcomes or self.is_partial:
            return self._likely_steps + reading
        return sum(float(each.steps.mean()) for each in self.outcomes.values()) + reading

    def affordable(self, effort: Effort, least: int = 0) -> int:
        """The most runs that an effort pays for, where `least` are wanted."""
        if self.options.replications:
            return self.options.replications
        steps = STEPS["quick" if effort == "firm" and self.options.budget.is_spent else effort]
        runs = min(ROUNDS[-1], int(steps / self.steps_per_run) // 2 * 2)
        if effort == "thorough":
            runs = max(min(runs, max(least, MOST_COSTLY_RUNS)), ROUNDS[0] * self.options.exhaustive)
            return max(runs, self.affordable("firm"))
        if effort != "full":
            return min(runs, MOST_PRECISE)
        return max(runs, MOST_PRECISE if self.options.exhaustive else ROUNDS[0])

    # Making them.

    def wanted(
        self, effort: Effort, for_a_pick: bool = False, fleet: str | None = None, least: int = 0
    ) -> int:
        """How many runs there should be next.

        Unless a goal is missed, there are `least` runs if they can be afforded. An estimate may be about one `fleet`.
        """
        runs = len(self)
        most = self.affordable(effort, least + least % 2)
        if self.options.replications or runs == 0:
            return self.options.replications or min(most, ROUNDS[0])
        if self.is_partial or not all(each.finished.all() for each in self.outcomes.values()):
            return runs
        following = next((count for count in ROUNDS if count > runs), runs)
        verdict = self.verdict(effort)
        if effort != "full":
            close = [miss for miss in verdict.undecided if fleet in (None, *miss.fleets)]
            is_missed = [
                miss for miss in verdict.misses if miss not in close and fleet in (None, *miss.fleets)
            ]
            return max(runs, min(following, most)) if (close or runs < least) and not is_missed else runs
        is_too_narrow = verdict.too_narrow and runs >= min(least, most)
        if for_a_pick and (verdict.misses or is_too_narrow or runs > MOST_PRECISE):
            return runs
        unsettled = verdict.undecided + verdict.narrow * (for_a_pick and runs < MOST_PRECISE)
        is_open = not verdict.misses and any(fleet is None or fleet in miss.fleets for miss in unsettled)
        if not is_open and not verdict.misses and runs < min(least, most):
            return min(following, most)
        if not is_open:
            return max(runs, min(MOST_PRECISE, int(STEADY_STEPS / self.steps_per_run) // 2 * 2))
        if runs >= most:
            if undersampled(self.readers[None], self.outcomes[None]):
                return max(runs, min(runs + 2, LEAST_RUNS + 1))
            if for_a_pick:
                return max(runs, min(runs + 2, MOST_COSTLY_RUNS))
            return max(runs, min(following, 2 * max(most + 1, MOST_COSTLY_RUNS), ENOUGH_FOR_ONE_MISS))
        # Nothing passes before `LEAST_RUNS`, so only a likely miss is worth a look on the way.
        if not verdict.too_narrow and runs >= ROUNDS[2]:
            following = max(following, LEAST_RUNS + 1)
        return min(following, most)

    def order(self, runs: int) -> Order:
        """For the runs that bring their number to this."""
        readers = list(self.readers.values())
        is_hopeless = Hopeless(readers[0], self.targets) if self._gives_up and not self.outcomes else None
        return Order(readers, self.options.seed, range(len(self), runs), is_hopeless)

    def add(self, outcomes: list[Outcomes]) -> None:
        """Take in the runs of an order."""
        for name, more in zip(self.readers, outcomes, strict=True):
            self.outcomes[name] = (
                Outcomes.joined([self.outcomes[name], more]) if name in self.outcomes else more
            )
        self._verdicts.clear()
        self.options.budget.left -= sum(
            float(each.steps.sum()) + SETUP_STEPS * len(each) for each in outcomes
        )
        is_stuck = not all(each.finished.all() for each in outcomes)
        if self._gives_up and (is_stuck or (self.is_partial and not self.verdict("quick").misses)):
            self.start_again()

    def start_again(self) -> None:
        """Forget the runs, and give none up from now on."""
        self._gives_up = False
        self.outcomes.clear()
        self._verdicts.clear()
        del self.readers

    # Judging them.

    def verdict(self, effort: Effort) -> Verdict:
        """Over every case. Below full effort it is an estimate, unless the runs so far already decide."""
        look: Look = "estimate"
        if effort == "full" and not self.is_partial and len(self) > 1:
            look = "last" if len(self) >= self.affordable("full") else "interim"
        if look not in self._verdicts:
            verdict = self._verdicts[look] = Verdict()
            for name, outcomes in self.outcomes.items():
                judge = Judge(self.readers[name], outcomes, name, look, self.options.allowance)
                verdict.add(judge.judge(self.targets))
            if verdict.misses and look != "estimate":  # runs stop at a miss, before other goals can pass
                verdict.rows = [
                    replace(likely, too_close=False) if row.too_close and likely.met else row
                    for row, likely in zip(verdict.rows, self.verdict("quick").rows, strict=True)
                ]
        return self._verdicts[look]
