"""From one set of replications to a verdict, and how sure that verdict is."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.models.sim.skipping import USUAL_VARIABILITY
from workerplan.prediction import risks
from workerplan.prediction.goals import FAILURES, Target, classes_behind
from workerplan.prediction.intervals import (
    ENOUGH_FOR_QUANTILES,
    FEW_RUNS,
    MOST_PRECISE,
    TIME_ALLOWANCE,
    ModelError,
    clearance,
    interval_of,
    may_hide_a_tail,
    too_many_over,
)
from workerplan.prediction.misses import Cause, GoalRow, Miss, during, goal_clause
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.worst import worst_for

ONE_RUN_IN_TWENTY = 0.05
TOO_CLOSE = 2.0
"""Within this many standard errors of a limit, another seed could well give the other verdict."""
SAFE = 3.0
"""A pick must be this many standard errors inside every limit, so that it passes at any seed."""
NO_SPARE_SLOTS = 0.995
"""Slots that a resource holds up are always busy, so their measured load is 1 less noise, never more."""
SAFE_LOAD = 0.98
"""A pick leaves the model's allowance on times between its load and what its slots and cores can serve."""
NEARLY_FULL = 0.7
OFTEN = 0.5
"""What happens in this share of runs shows in the first few."""
OWN_RESOURCES = {"slots": "slots", "cpu": "cores", "pace": "pace"}
BLAMED_FROM = 0.5
"""A fleet shares the blame for a figure over all jobs if its own is at least this part of the worst fleet's."""


@dataclass
class Verdict:
    """How one case does: the scenario as it is, or one drill."""

    rows: list[GoalRow] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)
    scores: list[tuple[float, tuple[str, ...]]] = field(default_factory=list)
    """For each thing that could miss: by how many standard errors it passes, and the fleets that bear on it."""
    doubts: list[Miss] = field(default_factory=list)
    """What is met, but without the margin that a pick needs."""
    wants_more_runs: bool = False
    tails_in: set[str] = field(default_factory=set)
    """The fleets behind a figure that may hide a tail. Then it can steer a search, but is no answer."""
    stable: bool = True

    def score(self, fleet: str | None = None) -> float:
        """The least of the scores, or of those that one fleet bears on."""
        return min((score for score, fleets in self.scores if fleet in (None, *fleets)), default=math.inf)

    def is_clear(self, replications: int, fleet: str | None = None) -> bool:
        """Whether more replications would leave it as it is."""
        needed = clear_from(replications)
        score = self.score(fleet)
        return score < -needed or (score > needed and not self.wants_more_runs)

    def is_no_pick(self, replications: int, affordable: float, fleet: str | None = None) -> bool:
        """Whether it is off course for a pick's margin, even after all the runs that can be afforded.

        A score grows with the root of the runs. It is given the benefit of one standard error, or more if they are few.
        """
        on_course = SAFE * math.sqrt(replications / max(replications, affordable))
        return self.score(fleet) < on_course - (1 + clear_from(replications) - SAFE)

    def unsettled(self, replications: int) -> set[str]:
        """The fleets that bear on whatever more replications could change."""
        needed = math.inf if self.wants_more_runs else clear_from(replications)
        return self.tails_in.union(*(fleets for score, fleets in self.scores if abs(score) <= needed))


def clear_from(replications: int) -> float:
    """The score past which a verdict is clear. Few runs give a poor standard error, and need more."""
    return SAFE + 2 * SAFE / replications


class Judge:
    """Holds one case's outcomes against the targets."""

    def __init__(
        self,
        reader: Reader,
        outcomes: Outcomes,
        drill: str | None,
        options: SimulationOptions,
        can_go_on: bool,
    ) -> None:
        self.reader = reader
        self.prepared = reader.layout.prepared
        self.outcomes = outcomes
        self.drill = drill
        self.error = model_error(reader, outcomes) if options.allowance else None
        # The interval of a search's first two runs is too wide to say anything, so there the best estimate decides.
        self.intervals_decide = len(outcomes) >= FEW_RUNS or options.replications is not None
        self.noisy_fleets = outcomes.skipping_fleets if can_go_on else set()
        self.verdict = Verdict()

    def judge(self, targets: list[Target]) -> Verdict:
        """The verdict on these targets, and on whether the queue is stable."""
        for miss in self._instability():
            self.verdict.stable = False
            self._add(miss, -math.inf)
        for target in targets:
            self._judge_target(target)
        return self.verdict

    def _add(self, miss: Miss, score: float) -> None:
        """Record something that would be this miss if its score were negative."""
        self.verdict.scores.append((score, miss.fleets))
        if score < 0:
            self.verdict.misses.append(miss)
        elif score < SAFE:
            self.verdict.doubts.append(miss)

    def _instability(self) -> Iterator[Miss]:
        prepared = self.prepared
        outcomes = self.outcomes
        everyone = tuple(prepared.fleets)
        if not outcomes.finished.all():
            text = "the run never ends: jobs deadlock on held connections, retry without end, or pile up"
            yield Miss("stuck", during(self.drill) + text, self.drill, fleets=everyone)
            return
        if (
            not prepared.scenario.work.recurs
            or self.drill
            or prepared.overloaded(self.reader.layout.deployment)
        ):
            return
        by_run = self._measured_loads()
        loads = {key: float(values.mean()) for key, values in by_run.items()}
        for (name, resource), load in loads.items():
            text = f"the queue never catches up, since the work keeps the {OWN_RESOURCES[resource]} full"
            miss = Miss("unstable", text, fleets=(name,), resource=resource, value=load, limit=1.0)
            # Where a few long jobs are much of the work, their luck in a few runs can look like overload.
            by_chance = TOO_CLOSE * float(by_run[name, resource].std()) / math.sqrt(max(1, len(outcomes) - 1))
            if load - max(0.0, by_chance - TIME_ALLOWANCE) >= NO_SPARE_SLOTS:
                yield miss
                return
            self.verdict.wants_more_runs |= load >= NO_SPARE_SLOTS
            if load > SAFE_LOAD and resource != "pace":
                self.verdict.doubts.append(miss)
            self.verdict.wants_more_runs |= (
                load > NEARLY_FULL and len(outcomes) < FEW_RUNS and self._is_lumpy()
            )
        if outcomes.cut_short.mean() > ONE_RUN_IN_TWENTY:
            text = "the queue grows without end: some jobs are still waiting long after the horizon"
            fullest = max(loads, key=loads.__getitem__, default=None)
            yield Miss("unstable", text, fleets=fullest[:1] if fullest else everyone)

    def _is_lumpy(self) -> bool:
        """Whether single jobs can hold up a whole fleet, so that one run says little about the next."""
        return any(part.variability > USUAL_VARIABILITY for part in self.reader.layout.parts)

    def _measured_loads(self) -> dict[tuple[str, str], np.ndarray]:
        """What recurring work needs of each fleet's slots, cores and pace in each run, with retries and contention."""
        rates = self.prepared.work.rates
        loads: dict[tuple[str, str], np.ndarray] = {}
        for ceiling in self.reader.ceilings:
            if ceiling.fleet is None:
                continue
            per_job = np.tile(ceiling.per_job, (len(self.outcomes), 1))
            if ceiling.kind == "slots":
                per_job = self._by_class("slot_s_per_job") * (ceiling.per_job > 0)
            elif ceiling.kind == "pace":
                per_job *= self._by_class("attempts_per_job")
            key = (ceiling.fleet, ceiling.resource)
            loads[key] = np.maximum(loads.get(key, 0.0), per_job @ rates / ceiling.per_s)
        return loads

    def _by_class(self, metric: str) -> np.ndarray:
        """A row for each run. A class that had no job in one has the mean of the others there."""
        values = np.array([figures[metric] for figures in self.outcomes.classes.values()]).T
        is_known = np.isfinite(values)
        means = np.nansum(values, axis=0) / np.maximum(1, is_known.sum(axis=0))
        return np.where(is_known, values, means)

    def _judge_target(self, target: Target) -> None:
        values, window, step = worst_for(target, self.reader, self.outcomes)
        values = values[np.isfinite(values)]
        value = interval_of(target.metric, values, self.error)
        if value is None:
            is_endless = target.is_time and not self.outcomes.finished.any()
            self.verdict.rows.append(GoalRow(target, None, not is_endless, self.drill))
            if is_endless and self.drill:
                text = f"{during(self.drill)}the queue never catches up"
                self._add(Miss("slow", text, self.drill, fleets=self._blamed(target)), -math.inf)
            return
        blamed = self._blamed(target)
        if target.limit == 0:
            score = self._score_of_none(values)
        else:
            allowance = self.error.of(target.metric, value.mean) if self.error else 0.0
            is_noisy = not self.noisy_fleets.isdisjoint(blamed)
            score = clearance(values, target.limit, allowance, is_noisy, step)
            if (
                may_hide_a_tail(values, target.limit, allowance)
                or self._may_end_with_a_long_job(target, value.mean)
                or self._may_fill_by_chance(target, blamed)
            ):
                self.verdict.tails_in.update(blamed or self.prepared.fleets)
            if score >= 0 and value.high > target.limit and self.intervals_decide:
                score = -1e-9
            elif score < 0 and value.high <= target.limit:
                score = 0.0
        row = GoalRow(target, value, score >= 0, self.drill, window, abs(score) < TOO_CLOSE)
        if score < SAFE:
            self._add(self._miss_of(row), score)
        else:
            self.verdict.scores.append((score, blamed))
        if row.met and target.allows_no_failure and not self._judge_risks(target):
            row = GoalRow(target, value, False, self.drill)
        self.verdict.rows.append(row)

    def _may_fill_by_chance(self, target: Target, fleets: tuple[str, ...]) -> bool:
        """Whether long jobs could fill the slots in some run. Waits give no warning of that, but busy slots do."""
        if not target.is_time or target.metric == "drain_s" or not self._is_lumpy():
            return False
        for name in fleets:
            busy = worst_for(Target("busy_share", 1.0, fleet=name), self.reader, self.outcomes).values
            if busy.mean() < SAFE_LOAD and may_hide_a_tail(busy, 1.0, 0.0):
                return True
        return False

    def _may_end_with_a_long_job(self, target: Target, drain_s: float) -> bool:
        """Whether one job could use up what a drain has to spare, so rarely that these runs might not show it.

        It may be long and start late, or be cut off by a deploy and stay hidden until its visibility timeout.
        """
        if target.metric != "drain_s":
            return False
        spare_s = target.limit - drain_s
        runs = len(self.outcomes)
        classes = classes_behind(self.prepared.scenario, target)
        if (
            runs < ENOUGH_FOR_QUANTILES
            and max(map(self.prepared.longest_in_burst_s, classes), default=0.0) > spare_s
        ):
            return True
        return runs < MOST_PRECISE and any(
            risks.TOO_LIKELY < risks.chance_of_cut_off(self.reader, fleet, classes) < OFTEN
            for fleet in self.prepared.fleets.values()
            if fleet.runtime.visibility_timeout > spare_s
        )

    def _score_of_none(self, values: np.ndarray) -> float:
        """A limit of zero is met if at most one run in twenty passes it. The score is that of a proportion."""
        count = len(values)
        over = int((values > 0).sum())
        if over == 0:
            return math.inf
        if too_many_over(over, count):
            return -math.inf
        expected = ONE_RUN_IN_TWENTY * count
        score = (expected - over) / math.sqrt(expected * (1 - ONE_RUN_IN_TWENTY))
        return max(score, -1.0) if over == 1 else score

    def _judge_risks(self, target: Target) -> bool:
        """Add the failures that were too rare to be seen. Returns whether the target is still met."""
        classes = list(self.prepared.scenario.job) if target.job is None else [target.job]
        for risk in risks.risks(self.reader, self.outcomes, classes):
            if risk.chance < risks.NEGLIGIBLE:
                break
            if risk.needs_more_runs:
                self.verdict.wants_more_runs = True
                continue
            score = math.inf if risk.chance <= risks.TOO_LIKELY else -math.inf
            if risk.is_estimate:
                # An estimate varies severalfold between seeds, so it is held to the rule for failures that are seen.
                to_negligible = math.log(risks.NEGLIGIBLE / ONE_RUN_IN_TWENTY)
                score = SAFE * math.log(risk.chance / ONE_RUN_IN_TWENTY) / to_negligible
            cause: Cause = "lost" if risk.kind == "cut off" else "failed"
            is_daily = self.reader.layout.horizon.repeats and not self.prepared.scenario.event
            text = during(self.drill) + risk.clause("a day" if is_daily else "each run")
            self._add(Miss(cause, text, self.drill, FAILURES, target.job, risk.fleets, risk.resource), score)
            if score < 0:
                return False
        return True

    def _miss_of(self, row: GoalRow) -> Miss:
        assert row.value
        causes: dict[str, Cause] = {"busy_share": "busy", "throttled_share": "throttled", FAILURES: "failed"}
        cause = causes.get(row.metric, "slow")
        if cause == "failed" and self.outcomes.metrics["jobs_lost"].any():
            cause = "slow" if self._jobs_expire() else "lost"
        return Miss(
            cause,
            goal_clause(row, names_fleet=len(self.prepared.fleets) > 1),
            self.drill,
            metric=row.metric,
            job=row.job,
            fleets=self._blamed(row.target),
            resource=most_throttled(self.outcomes) if cause in ("throttled", "failed") else None,
            value=row.value.high,
            limit=row.limit,
        )

    def _jobs_expire(self) -> bool:
        """Whether jobs wait until the queue drops them, which more slots would mend."""
        return any(
            np.nan_to_num(self.outcomes.fleets[name]["wait_max_s"]).max() > 0.9 * fleet.runtime.expires_after
            for name, fleet in self.prepared.fleets.items()
            if fleet.runtime.expires_after
        )

    def _blamed(self, target: Target) -> tuple[str, ...]:
        prepared = self.prepared
        if target.fleet or len(prepared.fleets) == 1:
            return (target.fleet or next(iter(prepared.fleets)),)
        classes = classes_behind(prepared.scenario, target)
        fleets = list(dict.fromkeys(prepared.fleet_names[job] for job in classes))
        resource = most_throttled(self.outcomes)
        if not target.is_time and resource:
            # Any fleet that calls a limit can get the others throttled.
            by_fleet = self.outcomes.calls_by_fleet[resource]
            figures = {name: np.nan_to_num(each["calls_per_s"]).mean() for name, each in by_fleet.items()}
            return tuple(name for name, calls_per_s in figures.items() if calls_per_s)
        if target.metric == "drain_s":
            fleets = self._late_to_drain(fleets, target.limit)
        metric = "wait_mean_s" if target.is_time else target.metric
        figures = {name: np.nan_to_num(self.outcomes.fleets[name][metric]).mean() for name in fleets}
        if target.metric.startswith("wait"):  # over all jobs, a fleet counts for as many as it runs
            figures = {
                name: each * self.outcomes.fleets[name]["jobs"].mean() for name, each in figures.items()
            }
        return tuple(
            name for name, figure in figures.items() if figure >= BLAMED_FROM * max(figures.values())
        )

    def _late_to_drain(self, fleets: list[str], limit_s: float) -> list[str]:
        """Those that end after a deadline, or else the last to end. A parent ends when its children do."""
        ends = {
            name: interval_of("drain_s", self.outcomes.fleets[name]["drain_s"], self.error) for name in fleets
        }
        highs = {name: end.high for name, end in ends.items() if end}
        return [
            name for name, high in highs.items() if high >= min(limit_s, 0.99 * max(highs.values()))
        ] or fleets


def most_throttled(outcomes: Outcomes) -> str | None:
    """The downstream that rejects the most calls, if any rejects one."""
    rejected = {
        name: float(np.nan_to_num(figures["throttled_share"] * figures["calls_per_s"]).mean())
        for name, figures in outcomes.downstreams.items()
    }
    if not any(rejected.values()):
        return None
    return max(rejected, key=rejected.__getitem__)


def model_error(reader: Reader, outcomes: Outcomes) -> ModelError:
    """The allowance for this kind of run."""
    return ModelError(
        throttled_share=float(np.nan_to_num(outcomes.metrics["throttled_share"]).mean()),
        failed_share=float(np.nan_to_num(outcomes.metrics["failed_share"]).mean()),
        arriving=reader.layout.prepared.scenario.work.keeps_coming,
    )
