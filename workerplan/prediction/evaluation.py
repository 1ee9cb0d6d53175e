"""One deployment, judged by its rules, as it is, and through each drill."""

import time
from collections.abc import Callable
from functools import cached_property
from typing import Any

from workerplan import words
from workerplan.models.bisection import RUNS_AT_AN_EDGE, Check
from workerplan.models.native.loading import machine_code
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sequential import LEAST_RUNS
from workerplan.models.sim.running import CORES, replicate
from workerplan.prediction.estimating import Estimate
from workerplan.prediction.figures import describe, simulated_figures
from workerplan.prediction.goals import own_classes, targets
from workerplan.prediction.misses import Miss, Verdict
from workerplan.prediction.options import EFFORTS, Effort, SimulationOptions
from workerplan.prediction.parts import Part, parts_of
from workerplan.prediction.prediction import Basis, Prediction
from workerplan.prediction.replicating import Replications
from workerplan.prediction.rules import broken_rules, is_shared_pool, too_full_for_a_pick
from workerplan.prediction.validation import require_max
from workerplan.progress import StoppedError, announce
from workerplan.scenario import Deployment

STEPS_PER_S = 20e6
"""On one core. It gives the time left until some steps have been timed."""
SLOW_STEPS = 60e6

Cache = dict[Any, Any]
"""The runs of each part, for deployments that differ only in their other parts."""


class Evaluation:
    """Nothing is simulated until it is needed, and runs are kept, so asking again costs only the rest."""

    def __init__(
        self,
        prepared: PreparedScenario,
        deployment: Deployment,
        options: SimulationOptions,
        cache: Cache | None = None,
    ) -> None:
        require_max(prepared)
        self.prepared = prepared
        self.deployment = deployment
        self.options = options
        self._cache = {} if cache is None else cache
        self._effort: Effort = "model"
        """The most that has been asked for."""

    @cached_property
    def broken_rules(self) -> list[Miss]:
        """The misses that need no run of the scenario."""
        return broken_rules(self.prepared, self.deployment, self._cache)

    @cached_property
    def parts(self) -> list[tuple[Replications, Estimate]]:
        """The runs of each independent part, and its fluid model."""
        return list(map(self._part, parts_of(self.prepared, self.deployment)))

    def _part(self, part: Part) -> tuple[Replications, Estimate]:
        prepared = part.prepared
        key = part.deployment, *(fleet.worker for fleet in prepared.fleets.values()), repr(prepared.pacers)
        if key not in self._cache:
            scenario = self.prepared.scenario
            own = [
                each
                for each in targets(scenario)
                if prepared.scenario.job.keys() & own_classes(scenario, each)
            ]
            runs = Replications(part, own, self.options)
            self._cache[key] = runs, Estimate(runs)
        runs, estimate = self._cache[key]
        return runs, estimate

    @property
    def was_judged(self) -> bool:
        """Whether it was simulated or estimated, and not only held against the rules."""
        return "parts" in vars(self)

    def _runs(self, fleet: str | None) -> list[Replications]:
        """Those of the part that has this fleet, or of every part."""
        return [runs for runs, _ in self.parts if fleet in (None, *runs.deployment)]

    def least_runs(self, fleet: str | None = None) -> int:
        """The fewest that have been made of any part, or those of one fleet's."""
        return min(map(len, self._runs(fleet))) if self.was_judged else 0

    @property
    def has_runs(self) -> bool:
        """Whether every part has been simulated."""
        return self.least_runs() > 0

    def _price_of(self, instances: Callable[[str], float]) -> float:
        """The price of so many instances in each fleet, or their number where there is no price."""
        prices = {name: fleet.size.cost_per_month for name, fleet in self.prepared.fleets.items()}
        is_priced = None not in prices.values()
        return sum(instances(name) * ((price or 0.0) if is_priced else 1) for name, price in prices.items())

    @property
    def fixed_cost(self) -> float:
        """With each fleet at its first count."""
        return self._price_of(lambda name: self.deployment[name].instances)

    @property
    def mean_cost(self) -> float:
        """With each fleet at its mean count."""
        return self._price_of(self.mean_instances)

    @property
    def is_slow(self) -> bool:
        """Whether a verdict takes so long that a user should be given an estimate first."""
        return (
            sum(runs.steps_per_run * min(LEAST_RUNS, runs.affordable("full")) for runs, _ in self.parts)
            > SLOW_STEPS
        )

    def affords(self, effort: Effort, fleet: str | None = None) -> bool:
        """Whether this effort pays for runs of every part, or of one fleet's."""
        return all(runs.affordable(effort) for runs in self._runs(fleet))

    @property
    def is_partial(self) -> bool:
        """Whether some run was given up."""
        return any(runs.is_partial for runs, _ in self.parts)

    def simulate(
        self, effort: Effort, for_a_pick: bool = False, fleet: str | None = None, least: int = 0
    ) -> None:
        """Make the runs that an effort pays for. A pick's are stopped as soon as it is seen to fall short."""
        effort = self.options.at_most(effort)
        parts = self._runs(fleet)
        try:
            while True:
                counts = {runs: runs.wanted(effort, for_a_pick, fleet, least) for runs in parts}
                if not (wanted := {runs: count for runs, count in counts.items() if count > len(runs)}):
                    break
                self._add_runs(wanted, effort)
                if (
                    for_a_pick
                    and effort == "full"
                    and any(len(runs) and runs.verdict(effort).misses for runs in parts)
                ):
                    break
        except StoppedError:
            if effort == "full":  # an estimate makes do with the fluid model
                raise
        self._effort = max(self._effort, effort, key=EFFORTS.index)

    def correct_the_model(self) -> None:
        """Let later estimates with the same options learn from these runs."""
        simulated = [(runs, estimate) for runs, estimate in self.parts if len(runs)]
        rows = [row for runs, _ in simulated for row in runs.verdict("quick").rows]
        self.options.correction.learn(
            rows, lambda: [row for _, estimate in simulated for row in estimate.rows]
        )

    def mean_instances(self, fleet: str) -> float:
        """Those of one fleet that are paid for."""
        runs, estimate = next(part for part in self.parts if fleet in part[0].deployment)
        if not len(runs):
            return estimate.mean_instances(fleet)
        return float(runs.outcomes[None].fleets[fleet]["instances_billed"].mean())

    def _add_runs(self, wanted: dict[Replications, int], effort: Effort) -> None:
        least = {runs: min(runs.affordable(effort), LEAST_RUNS * (effort == "full")) for runs in wanted}
        steps = sum(
            (max(count, least[runs]) - len(runs)) * runs.steps_per_run for runs, count in wanted.items()
        )
        machine_code()  # it may have to be compiled, which is no part of the time left
        began_at = time.monotonic()

        def report(done: int) -> None:
            per_s = done / (time.monotonic() - began_at) if done else STEPS_PER_S * CORES
            left = f"about {words.duration(max(1, round((steps - done) / per_s)))} left"
            announce(f"Simulating {self.deployment}: {left if done <= steps else 'longer than expected'}")

        report(0)
        orders = [runs.order(count) for runs, count in wanted.items()]
        for runs, outcomes in zip(wanted, replicate(orders, self.options.executor, report), strict=True):
            runs.add(outcomes)

    def verdict(self, fleet: str | None = None, effort: Effort | None = None) -> Verdict:
        """What the runs so far say, and the fluid model where there are none."""
        verdict = Verdict()
        for runs, estimate in self.parts:
            if fleet not in (None, *runs.deployment):
                continue
            own = runs.verdict(effort or self._effort)
            # A run that another fleet's miss cut short says nothing of this one.
            is_cut_short = runs.is_partial and not any(fleet in (None, *miss.fleets) for miss in own.misses)
            verdict.add(
                own if len(runs) and not is_cut_short else estimate.verdict(self.options.correction, fleet)
            )
        return verdict

    def objections(
        self, effort: Effort, with_margin: bool = True, fleet: str | None = None, least: int = 0
    ) -> list[Miss]:
        """Why this deployment will not do. With `fleet`, only what bears on that fleet counts.

        `with_margin` also objects to what is met too narrowly for a pick.
        """

        def relevant(misses: list[Miss]) -> list[Miss]:
            return [miss for miss in misses if fleet in (None, *miss.fleets)]

        # Pools that several fleets share are divided once each has been sized.
        broken = [miss for miss in self.broken_rules if fleet is None or not is_shared_pool(miss)]
        broken += too_full_for_a_pick(self.prepared, self.deployment) if with_margin else ()
        if broken := relevant(broken):
            return broken
        self.simulate(effort, with_margin, fleet, least)
        is_verdict = self.options.at_most(effort) == "full"
        verdict = self.verdict(fleet, self.options.at_most(effort))
        # Runs stop at the first sure objection, and leave much undecided that is in no doubt.
        surest_first = [
            verdict.misses,
            verdict.too_narrow * with_margin,
            verdict.narrow * with_margin,
            verdict.undecided * is_verdict,
        ]
        return next(filter(None, map(relevant, surest_first)), [])

    def objections_at_an_edge(self, check: Check, with_margin: bool, fleet: str | None) -> list[Miss]:
        """For a point of a margin or a range. Waits have a long tail, so their many runs are those of a verdict."""
        if check == "estimate":
            return self.objections("quick", with_margin=False, fleet=fleet)
        many = LEAST_RUNS if self.prepared.scenario.work.keeps_coming else RUNS_AT_AN_EDGE
        return self.objections("thorough", with_margin, fleet, many * (check == "many runs"))

    def prediction(self, effort: Effort = "full") -> Prediction:
        """The whole prediction, from runs that all went to their end."""
        self.simulate(effort)
        while self.is_partial:
            for runs, _ in self.parts:
                if runs.is_partial:
                    runs.start_again()
            self.simulate(effort)
        return self.so_far()

    @property
    def simulated_misses(self) -> list[Miss]:
        """Those that runs or estimates have shown. `broken_rules` has the others."""
        return self.verdict().misses if self.was_judged else []

    @property
    def _was_left_undecided(self) -> bool:
        """Whether a search stopped short of a verdict, which leaves even the goals that are in no doubt undecided."""
        verdict = self.verdict(effort="full")
        is_open = verdict.undecided and not verdict.misses
        return bool(is_open) and any(runs.wanted("full") > len(runs) for runs, _ in self.parts)

    def so_far(self, effort: Effort | None = None) -> Prediction:
        """The prediction from what has been simulated."""
        effort = effort or self._effort
        if not all(len(runs) for runs, _ in self.parts) or (effort == "full" and self._was_left_undecided):
            effort = "quick"
        verdict = self.verdict(effort=effort)
        basis: Basis = "estimate"
        if effort == "full" and all(len(runs) > 1 for runs, _ in self.parts):
            basis = "runs" if verdict.is_exact or verdict.misses or self.broken_rules else "few runs"
        if self.has_runs:
            figures = simulated_figures(self.prepared, self.deployment, [runs for runs, _ in self.parts])
        elif len(self.parts) == 1:
            figures = self.parts[0][1].figures()
        else:
            whole = Replications(Part(self.prepared, self.deployment, 0.0), [], self.options)
            figures = Estimate(whole).figures()
        return describe(
            self.prepared, self.deployment, figures, verdict, self.broken_rules, basis, self.options.seed
        )
