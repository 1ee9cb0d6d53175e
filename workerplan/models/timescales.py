"""How quickly a system forgets how things were, and how much its work varies."""

import numpy as np

from workerplan.models.backoff import mean_delays_s
from workerplan.models.prepared import PreparedScenario
from workerplan.scenario import FleetSpec
from workerplan.scenario.distributions import Floats

FORGOTTEN = 0.002
"""A warm-up lasts until jobs from before it would be no more than this share of the running ones."""
MOST_GENERATIONS = 10
SHORTEST_DELAY_S = 5.0


class Timescales:
    """They set the length of a warm-up and of a drill."""

    def __init__(self, prepared: PreparedScenario) -> None:
        self.prepared = prepared
        self.fleets = list(prepared.fleets.values())
        self.mix = prepared.work.mix
        self._enqueues = list(prepared.scenario.enqueues())
        self._generations = min(MOST_GENERATIONS, 1 + len({name for name, _ in self._enqueues}))
        self._scalers_s = self._generations * max(map(reaction_s, self.fleets))
        self.jobs_settle_s = self._jobs_settle_s(self.mix)
        """The time after which running jobs and their children have forgotten how things were."""
        self.settle_s = max(self.jobs_settle_s, self._scalers_s)
        """The time after which any scaler has too."""
        self.variability = self._variability()
        """The variance of the work that arrives in a stretch over that of a stream of equal, evenly spaced jobs."""

    def _jobs_settle_s(self, mix: Floats) -> float:
        lengths, by_class = self.prepared.time_beyond
        outlasting = by_class @ mix
        settle_s = float(lengths[np.argmax(outlasting <= FORGOTTEN * outlasting[0] + 1e-12)])
        return settle_s * self._generations

    def class_settle_s(self) -> list[float]:
        """`settle_s` for the jobs of each class and their descendants, where that is shorter."""
        if len(self.mix) == 1:
            return [self.settle_s]
        families_s = map(self._jobs_settle_s, self.prepared.work.descendants)
        return [min(self.settle_s, max(self._scalers_s, each)) for each in families_s]

    def _variability(self) -> float:
        durations = self.prepared.class_durations
        mean_s = float(self.mix @ durations.mean(axis=1))
        of_jobs = float(self.mix @ (durations**2).mean(axis=1)) / max(mean_s**2, 1e-300) - 1
        # Children come in bursts: what counts is the size of the family that a typical job belongs to.
        burst = 1.0
        for name, step in self._enqueues:
            children = float(self.mix @ self.prepared.mask([name])) * step.times
            burst += children * step.times * (1 + step.count.scv)
        return max(0.0, of_jobs) + max(1.0, self.prepared.work.gaps.scv) * burst

    @property
    def longest_background_delay_s(self) -> float:
        """Under endless load, a retry after a background error comes no later than this. See `engine.broker.retry`.

        A job that is put off for so long has missed any goal on the time to finish, as it would have anyway.
        """
        scenario = self.prepared.scenario
        goals = [scenario.goal, *(job.goal for job in scenario.job.values() if job.goal)]
        return max(self.settle_s, SHORTEST_DELAY_S, *(2 * (goal.finish_p95 or 0.0) for goal in goals))

    @property
    def background_retries_s(self) -> float:
        """How long until the retries of background errors have built up to their steady rate."""
        scenario = self.prepared.scenario
        if any(job.always_fails for job in scenario.job.values()):
            depth = 30
        elif any(scenario.downstream[str(step.call)].error_rate for _, step in scenario.calls()):
            depth = 3
        else:
            return 0.0
        longest_s = self.longest_background_delay_s
        delays_s = [
            mean_delays_s(fleet.retry.but(max_retries=min(depth, fleet.retry.max_retries)))
            for fleet in self.fleets
        ]
        return max(sum(min(delay_s, longest_s) for delay_s in each) for each in delays_s)


def reaction_s(fleet: FleetSpec) -> float:
    """The time that a fleet's scaler, if it has one, takes to go up and come down again."""
    if fleet.worker.autoscale is None:
        return 0.0
    rule = fleet.worker.autoscale.rule
    return rule.scale_down_after_s + rule.scale_up_after_s + rule.every_s + fleet.host.boot
