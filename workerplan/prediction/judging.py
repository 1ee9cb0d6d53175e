"""From the runs of one case to a verdict."""

from dataclasses import replace
from typing import Literal

import numpy as np

from workerplan.models.intervals import ModelError, interval_of
from workerplan.models.sequential import ALLOWED, GOOD, LEAST_RUNS, MOST_PRECISE, Result, judge
from workerplan.models.sim.outcomes import Outcomes
from workerplan.models.sim.reading import Reader
from workerplan.prediction import rare_failures
from workerplan.prediction.goals import Target, classes_behind, own_classes
from workerplan.prediction.misses import THROTTLING, GoalRow, Miss, Verdict, cause_of, during, goal_clause
from workerplan.prediction.stability import instabilities
from workerplan.prediction.worst_window import Readings

Look = Literal["estimate", "interim", "last"]
"""What runs are asked for: the likelier answer, a verdict if they give one, or the best that they can give."""
BLAMED_FROM = 0.5
"""A fleet shares the blame for a figure over several fleets if its own is at least this part of the worst one's."""


class Judge:
    """Holds one case's outcomes against the targets."""

    def __init__(
        self, reader: Reader, outcomes: Outcomes, drill: str | None, look: Look, allowance: bool
    ) -> None:
        self.reader = reader
        self.prepared = reader.layout.prepared
        self.outcomes = outcomes
        self.drill = drill
        self.look = look
        self.error = model_error(reader, outcomes) if allowance else None
        self.verdict = Verdict()

    def judge(self, targets: list[Target]) -> Verdict:
        """The verdict on these targets, and on whether the queue is stable."""
        if not self.outcomes.finished.all():
            text = "the run never ends: jobs deadlock on held connections, retry without end, or pile up"
            self.verdict.misses.append(
                Miss("stuck", during(self.drill) + text, self.drill, fleets=tuple(self.prepared.fleets))
            )
        elif self.drill is None:
            self._judge_stability()
            if self.look != "estimate" and (rare := undersampled(self.reader, self.outcomes)):
                text = f"the runs had too few jobs of {', '.join(rare)} to show their effect"
                self.verdict.undecided.append(Miss("slow", text, fleets=tuple(self.prepared.fleets)))
        for target in targets:
            self._judge_target(target)
        return self.verdict

    def _judge_stability(self) -> None:
        blamed: set[str] = set()
        for miss, sample, margin in instabilities(self.reader, self.outcomes):
            result = judge(sample, self.look == "last")
            if result.mean > 1 - margin:
                result = replace(result, has_margin=False, may_gain_margin=False)
            if blamed.isdisjoint(miss.fleets) and not self._record(miss, result) and result.high > 1:
                blamed.update(miss.fleets)

    def _record(self, miss: Miss, result: Result) -> bool:
        """Note what the test says of something that would be this miss. Returns whether it counts as met."""
        verdict = self.verdict
        is_met = result.decision == "met"
        is_missed = result.decision == "missed"
        is_open = result.decision == "undecided"
        if is_open and self.look == "estimate":
            is_missed = result.high > 1
            is_met, is_open = not is_missed, not result.is_settled
        verdict.misses += [miss] * is_missed
        verdict.undecided += [miss] * is_open
        is_narrow = not result.has_margin or (result.may_lose_margin and self.look == "interim")
        if is_narrow and not is_missed:
            verdict.narrow.append(replace(miss, is_close_call=result.may_gain_margin or result.has_margin))
        verdict.is_exact &= result.is_exact
        return is_met

    def _judge_target(self, target: Target) -> None:
        readings = Readings(target, self.reader, self.outcomes, self.error)
        if not readings.weights.any():
            self._judge_unmeasured(target)
            return
        result = judge(readings.sample(), self.look == "last")
        if target.is_time and target.metric != "drain_s" and readings.jobs.sum() < 1 / ALLOWED:
            result = replace(result, decision="undecided" if result.decision == "met" else result.decision)
        if cause_of(target.metric) in THROTTLING and self._throttles_rarely():
            result = replace(result, may_lose_margin=LEAST_RUNS <= len(self.outcomes) < MOST_PRECISE)
        row = GoalRow(target, readings.interval(result), True, self.drill, readings.span(result.window))
        undecided = len(self.verdict.undecided)
        is_met = self._record(self._miss_of(row), result)
        too_close = len(self.verdict.undecided) > undecided
        if is_met:
            is_met = all(map(self._judge_risk, rare_failures.risks(self.reader, self.outcomes, target)))
        self.verdict.rows.append(replace(row, met=is_met, too_close=too_close))

    def _throttles_rarely(self) -> bool:
        """Where only some runs reach a limit, too few of them do to show how bad the worst bursts are."""
        is_throttled = self.outcomes.metrics["throttled_share"] > 0
        return bool(is_throttled.any() and not is_throttled.all())

    def _judge_unmeasured(self, target: Target) -> None:
        """A goal on jobs that never come is met. One on jobs that no run has yet had is not."""
        is_stuck = target.is_time and not self.outcomes.finished.any()
        classes = own_classes(self.prepared.scenario, target)
        is_open = (
            target.is_time
            and target.metric != "drain_s"
            and self.prepared.work.rates @ self.prepared.mask(classes)
        )
        if is_open and not is_stuck:
            text = f"{during(self.drill)}no run had a job of {', '.join(classes)} to measure"
            self.verdict.undecided.append(
                Miss("slow", text, self.drill, target.metric, target.job, self._blamed(target))
            )
        is_met = not is_stuck and (not is_open or self.look == "estimate")
        self.verdict.rows.append(GoalRow(target, None, is_met, self.drill, too_close=bool(is_open)))

    def _judge_risk(self, risk: rare_failures.Risk) -> bool:
        target = risk.target
        text = during(self.drill) + risk.clause
        miss = Miss(risk.cause, text, self.drill, target.metric, target.job, risk.fleets, risk.resource)
        # An estimate from the first few runs can be far out either way.
        is_open = risk.is_estimate and len(self.outcomes) < LEAST_RUNS and self.look != "last"
        is_met = risk.chance <= risk.allowed
        self.verdict.undecided += [miss] * is_open
        self.verdict.misses += [miss] * (not is_met and not (is_open and self.look == "interim"))
        self.verdict.narrow += [replace(miss, is_close_call=True)] * (
            is_met and risk.is_estimate and not is_open
        )
        return is_met

    def _miss_of(self, row: GoalRow) -> Miss:
        assert row.value
        cause = cause_of(row.metric)
        if cause == "failed" and self.outcomes.metrics["jobs_lost"].any():
            cause = "slow" if self._jobs_expire() else "lost"
        # A job that comes back only after the deadline would do so on any number of slots.
        if row.metric == "drain_s" and (self.outcomes.metrics["rerun_delay_s"] > row.limit).any():
            cause = "interrupted"
        text = goal_clause(row, names_fleet=bool(self.prepared.scenario.fleet_tables))
        if self.outcomes.given_up.any():
            text += " before the run is even over"
        return Miss(
            cause,
            text,
            self.drill,
            metric=row.metric,
            job=row.job,
            fleets=self._blamed(row.target),
            resource=self._throttling(row.target) if cause in ("throttled", "failed") else None,
            value=row.value.high,
            limit=row.limit,
        )

    def _jobs_expire(self) -> bool:
        """Whether jobs wait until the queue drops them, which more slots would fix."""
        return any(
            np.nan_to_num(self.outcomes.fleets[name]["wait_max_s"]).max() > 0.9 * fleet.runtime.expires_after
            for name, fleet in self.prepared.fleets.items()
            if fleet.runtime.expires_after
        )

    def _fleets_behind(self, target: Target) -> list[str]:
        classes = classes_behind(self.prepared.scenario, target)
        return list(dict.fromkeys(self.prepared.fleet_names[job] for job in classes))

    def _throttling(self, target: Target) -> str | None:
        return most_throttled(self.outcomes, self._fleets_behind(target))

    def _blamed(self, target: Target) -> tuple[str, ...]:
        fleets = self._fleets_behind(target)
        if cause_of(target.metric) in ("throttled", "failed") and (resource := self._throttling(target)):
            # Any fleet that calls a limit can get the others throttled.
            by_fleet = self.outcomes.calls_by_fleet[resource]
            return tuple(name for name, each in by_fleet.items() if np.nan_to_num(each["calls_per_s"]).any())
        if len(fleets) < 2:
            return tuple(fleets)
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


def undersampled(reader: Reader, outcomes: Outcomes) -> list[str]:
    """The classes that come in over `GOOD` of all runs, and that these few runs have hardly had.

    Runs without such a job agree closely, so their variance says nothing of the runs that have one.
    """
    work = reader.layout.prepared.work
    return [
        name
        for name, per_s in zip(work.class_names, work.rates, strict=True)
        if len(outcomes) < LEAST_RUNS and per_s * reader.horizon.end_s > GOOD
        if np.nansum(outcomes.classes[name]["jobs"]) < rare_failures.WOULD_HAVE_SHOWN
    ]


def most_throttled(outcomes: Outcomes, fleets: list[str]) -> str | None:
    """The downstream that rejects the most calls of these fleets, if any rejects one."""
    rejected = {
        name: sum(
            np.nansum(by_fleet[fleet]["throttled_share"] * by_fleet[fleet]["calls_per_s"]) for fleet in fleets
        )
        for name, by_fleet in outcomes.calls_by_fleet.items()
    }
    return max(rejected, key=rejected.__getitem__) if any(rejected.values()) else None


def model_error(reader: Reader, outcomes: Outcomes) -> ModelError:
    """The allowance for this kind of run."""
    return ModelError(
        throttled_share=float(np.nan_to_num(outcomes.metrics["throttled_share"]).mean()),
        failed_share=float(np.nan_to_num(outcomes.metrics["failed_share"]).mean()),
        arriving=reader.layout.prepared.scenario.work.keeps_coming,
    )
