"""From one set of replications to a verdict."""

import math

import numpy as np

from workerplan import words
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.prediction import risks
from workerplan.prediction.goals import FAILURES, Target, classes_behind
from workerplan.prediction.intervals import (
    ENOUGH_FOR_QUANTILES,
    FEW_RUNS,
    MOST_PRECISE,
    ModelError,
    clearance,
    interval_of,
    may_hide_a_tail,
    too_many_over,
)
from workerplan.prediction.misses import Cause, GoalRow, Miss, during, goal_clause
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.rare_runs import chance_of_a_late_job, may_miss_rarely
from workerplan.prediction.stability import judge_stability
from workerplan.prediction.verdict import ONE_RUN_IN_TWENTY, SAFE, TOO_CLOSE, Verdict
from workerplan.prediction.worst import worst_for

BLAMED_FROM = 0.5
"""A fleet shares the blame for a figure over all jobs if its own is at least this part of the worst fleet's."""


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
        judge_stability(self.reader, self.outcomes, self.drill, self.verdict)
        for target in targets:
            self._judge_target(target)
        return self.verdict

    def _judge_target(self, target: Target) -> None:
        values, window, step = worst_for(target, self.reader, self.outcomes)
        values = values[np.isfinite(values)]
        value = interval_of(target.metric, values, self.error)
        if value is None:
            is_endless = target.is_time and not self.outcomes.finished.any()
            self.verdict.rows.append(GoalRow(target, None, not is_endless, self.drill))
            if is_endless and self.drill:
                text = f"{during(self.drill)}the queue never catches up"
                self.verdict.add(Miss("slow", text, self.drill, fleets=self._blamed(target)), -math.inf)
            return
        blamed = self._blamed(target)
        if target.limit == 0:
            score = self._score_of_none(values)
        else:
            allowance = self.error.of(target.metric, value.mean) if self.error else 0.0
            is_noisy = not self.noisy_fleets.isdisjoint(blamed)
            score = clearance(values, target.limit, allowance, is_noisy, step)
            # A 95th percentile of under 200 runs rests on a handful, and a heavy tail makes it less sure than it looks.
            is_thin = ENOUGH_FOR_QUANTILES <= len(values) < MOST_PRECISE and score < 2 * SAFE
            if (
                is_thin
                or may_hide_a_tail(values, target.limit, allowance)
                or may_miss_rarely(self.reader, self.outcomes, target, value.mean, blamed)
            ):
                self.verdict.tails_in.update(blamed or self.prepared.fleets)
            if score >= 0 and value.high > target.limit and self.intervals_decide:
                score = -1e-9
            elif score < 0 and value.high <= target.limit:
                score = 0.0
        row = GoalRow(target, value, score >= 0, self.drill, window, abs(score) < TOO_CLOSE)
        if score < SAFE:
            self.verdict.add(self._miss_of(row), score)
        else:
            self.verdict.scores.append((score, blamed))
        if score >= SAFE and target.metric == "drain_s":
            self._doubt_long_jobs(target, blamed)
        if row.met and target.allows_no_failure and not self._judge_risks(target):
            row = GoalRow(target, value, False, self.drill)
        self.verdict.rows.append(row)

    def _doubt_long_jobs(self, target: Target, blamed: tuple[str, ...]) -> None:
        chance = chance_of_a_late_job(self.reader, self.outcomes, target)
        if chance > risks.TOO_LIKELY:
            text = f"{during(self.drill)}there is a {words.percent(chance)} chance that one long job ends too late"
            self.verdict.doubts.append(Miss("slow", text, self.drill, target.metric, target.job, blamed))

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
            self.verdict.add(
                Miss(cause, text, self.drill, FAILURES, target.job, risk.fleets, risk.resource), score
            )
            if score < 0:
                return False
        return True

    def _miss_of(self, row: GoalRow) -> Miss:
        assert row.value
        causes: dict[str, Cause] = {"busy_share": "busy", "throttled_share": "throttled", FAILURES: "failed"}
        cause = causes.get(row.metric, "slow")
        if cause == "failed" and self.outcomes.metrics["jobs_lost"].any():
            cause = "slow" if self._jobs_expire() else "lost"
        text = goal_clause(row, names_fleet=len(self.prepared.fleets) > 1)
        if self.outcomes.given_up.any():
            text += " before the run is even over"
        return Miss(
            cause,
            text,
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
