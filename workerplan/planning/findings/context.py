"""What the checks look at: a deployment's settings, and what its simulation showed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workerplan.models.demand import overrun
from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.goals import FAILURES, survives_rollout, targets
from workerplan.prediction.prediction import Prediction
from workerplan.prediction.rare_failures import DAY_S, NEGLIGIBLE
from workerplan.prediction.variants import Evaluator
from workerplan.scenario import Autoscale, Event, FleetSpec, Host, Job, JobGoal, Runtime, Scenario, Step
from workerplan.scenario.changes import scaler_changes
from workerplan.scenario.distributions import Floats

LONGEST_QUANTILE = 0.9995
LEAST_STRETCH = 1.1  # a smaller difference from the stated job time is the simulation's noise


@dataclass(frozen=True)
class SystemContext:
    """A whole deployment."""

    prepared: PreparedScenario
    """The scenario that is checked. It may hold advice that came after the prediction."""
    evaluator: Evaluator

    @property
    def prediction(self) -> Prediction:
        """What the simulation showed."""
        return self.evaluator.baseline

    @property
    def scenario(self) -> Scenario:
        """The scenario that is checked."""
        return self.prepared.scenario

    @cached_property
    def fleets(self) -> list["FleetContext"]:
        """Each fleet that has any work."""
        specs = self.prepared.fleets.values()
        return [
            FleetContext(self, spec) for spec in specs if any(self.prepared.shares[job] for job in spec.jobs)
        ]

    def after(self, changes: dict[str, Any]) -> "SystemContext":
        """The same prediction, beside the scenario as these changes leave it."""
        return replace(self, prepared=PreparedScenario(self.scenario.set(changes)))


@dataclass(frozen=True)
class JobTimes:
    """How long a fleet's jobs take."""

    jobs: list[Job]
    samples: Floats
    """A row of equally likely durations for each class."""
    weights: Floats
    """Each class's part of the fleet's jobs."""

    @property
    def mean_s(self) -> float:
        """The mean duration."""
        return float(self.weights @ self.samples.mean(axis=1))

    @property
    def longest_s(self) -> float:
        """The duration of a very long job of the slowest class, however rare the class is."""
        return float(np.quantile(self.samples, LONGEST_QUANTILE, axis=1).max())

    def cut_off_share(self, grace_s: float) -> float:
        """The share of running jobs that outlast a grace. Long jobs are likelier to be the ones running."""
        left_over_s = [
            overrun(job, row, grace_s)[1] for job, row in zip(self.jobs, self.samples, strict=True)
        ]
        return min(1.0, float(self.weights @ left_over_s) / max(self.mean_s, 1e-12))

    def shares_longer_than(self, seconds: float) -> Floats:
        """The share of each class's jobs that take longer than this, those too rare for the samples included."""
        return np.array(
            [overrun(job, row, seconds)[0] for job, row in zip(self.jobs, self.samples, strict=True)]
        )


@dataclass(frozen=True)
class FleetContext:
    """One fleet of a deployment."""

    whole: SystemContext
    spec: FleetSpec

    @property
    def scenario(self) -> Scenario:
        """The scenario that is checked."""
        return self.whole.scenario

    @property
    def runtime(self) -> Runtime:
        """How its library behaves."""
        return self.spec.runtime

    @property
    def host(self) -> Host:
        """How its host behaves."""
        return self.spec.host

    @property
    def concurrency(self) -> int:
        """The slots of one instance."""
        return self.whole.prediction.deployment[self.spec.name].concurrency

    @property
    def instances(self) -> int:
        """Its count, or its scaler's maximum."""
        return self.whole.prepared.at_most(self.whole.prediction.deployment)[self.spec.name].instances

    @property
    def scaler(self) -> Autoscale | None:
        """Its autoscaler, if it has one with room to move."""
        autoscale = self.spec.worker.autoscale
        if autoscale is None or autoscale.min == autoscale.max:
            return None
        return autoscale

    @cached_property
    def classes(self) -> list[str]:
        """Those of its classes that have any jobs."""
        return [name for name in self.spec.jobs if self.whole.prepared.shares[name]]

    def calls(self) -> Iterator[tuple[str, int, Step]]:
        """Each call step of its classes, with the class's name and the step's index."""
        for name in self.classes:
            for index, step in enumerate(self.scenario.job[name].steps):
                if step.call is not None and step.times:
                    yield name, index, step

    def mean(self, metric: str, job: str | None = None) -> float | None:
        """The predicted mean of a metric, for this fleet or for one class."""
        prediction = self.whole.prediction
        figures = prediction.fleets[self.spec.name].metrics if job is None else prediction.classes[job]
        interval = figures.get(metric)
        return interval.mean if interval else None

    def scaler_changes(self, **values: Any) -> dict[str, Any]:
        """What to set so that this fleet's scaler has these values, and no other fleet's changes."""
        return scaler_changes(self.scenario, self.spec, values)

    def misses(self, *causes: str) -> bool:
        """Whether the goal is missed for one of these causes, in a way that this fleet bears on."""
        misses = self.whole.prediction.misses
        return any(miss.cause in causes and self.spec.name in miss.fleets for miss in misses)

    def is_rejected_by(self, downstream: str) -> bool:
        """Whether a downstream rejects calls in the prediction, or is likely enough to that the goal is missed."""
        prediction = self.whole.prediction
        runs = (prediction, *prediction.drills.values())
        shares = [run.downstreams[downstream]["throttled_share"] for run in runs]
        is_named = any(miss.resource == downstream for miss in prediction.misses)
        return is_named or any(share and share.mean for share in shares)

    @cached_property
    def job_times(self) -> JobTimes:
        """Its jobs' durations, stretched by the waits for cores and connections that this deployment adds."""
        prepared = self.whole.prepared
        rows = [list(self.scenario.job).index(name) for name in self.classes]
        stretches = [
            self._stretch(name, prepared.slot_s[row]) for name, row in zip(self.classes, rows, strict=True)
        ]
        shares = prepared.work.mix[rows]
        samples = prepared.class_durations[rows] * np.array(stretches)[:, None]
        return JobTimes([prepared.timed_jobs[name] for name in self.classes], samples, shares / shares.sum())

    def _stretch(self, job: str, stated_s: float) -> float:
        slot_s = self.mean("slot_s_per_job", job)
        attempts = self.mean("attempts_per_job", job)
        if not (slot_s and attempts and stated_s):
            return 1.0
        stretch = slot_s / attempts / stated_s
        if stretch < LEAST_STRETCH:
            return 1.0
        return stretch

    @property
    def _goals(self) -> list[JobGoal]:
        own = [goal for name in self.classes if (goal := self.scenario.job[name].goal)]
        return [self.scenario.goal, *own]

    @property
    def promptness_s(self) -> float:
        """The tightest goal on how long its jobs may stay in the queue. Infinite if there is none."""
        limits = [limit for goal in self._goals for limit in (goal.wait_p95, goal.wait_mean, goal.finish_p95)]
        return min((limit for limit in limits if limit is not None), default=math.inf)

    @property
    def tolerable_failed_share(self) -> float:
        """The share of its jobs that may fail. Where none may, it is one so small that none is expected."""
        limits = [
            target.limit
            for target in targets(self.scenario)
            if target.metric == FAILURES and target.job in (None, *self.classes)
        ]
        work = self.whole.prepared.work
        jobs = work.jobs
        if work.endless:
            jobs = float(work.rates.sum() * DAY_S + work.one_off_jobs.sum())
        return max(min(limits, default=0.0), NEGLIGIBLE / max(jobs, 1.0))

    @property
    def _events(self) -> list[Event]:
        return [event for event in self.scenario.event if event.fleet in (None, self.spec.name)]

    @property
    def is_stopped(self) -> bool:
        """Whether its instances get SIGTERM: in a deploy, from a scaler, or in one of the scenario's events."""
        has_event = any(event.kind != "kill" for event in self._events)
        is_deployed = survives_rollout(self.scenario, self.spec)
        return self.spec.has_instances and (is_deployed or has_event or self.scaler is not None)

    @property
    def is_killed(self) -> bool:
        """Whether one of its instances gets SIGKILL without warning."""
        has_event = any(event.kind == "kill" for event in self._events)
        return self.spec.has_instances and (self.scenario.goal.survive_instance_loss or has_event)
