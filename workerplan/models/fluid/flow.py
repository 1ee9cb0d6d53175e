"""One run of the fluid model, and its figures at the worst time."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from workerplan.models.fluid.network import fetching_of, network_of, step_of
from workerplan.models.fluid.variability import variability_of
from workerplan.models.horizon import Horizon, horizon_for
from workerplan.models.prepared import PreparedScenario
from workerplan.models.sim.records import Array
from workerplan.models.workload import ANY
from workerplan.scenario import Deployment, Event, Limit

TINY = 1e-12
BISECTIONS = 16


class Peak(NamedTuple):
    """A figure in its worst window, and when that window, or that batch, begins."""

    value: float
    at: float


class Flow:
    """Arrays have a row for each measured step."""

    def __init__(
        self,
        prepared: PreparedScenario,
        deployment: Deployment,
        horizon: Horizon | None = None,
        efficiencies: Mapping[str, float] | None = None,
    ) -> None:
        self.prepared = prepared
        self.deployment = deployment
        self.horizon = horizon or horizon_for(prepared, deployment)
        self.efficiencies = efficiencies or {}
        self.network = network_of(prepared, deployment, self.horizon, self.efficiencies)
        self.arrays = arrays = self.network.arrays
        arrays.fill_in()
        self.step_s = arrays.step_s
        first = arrays.first_measured
        end = first + math.ceil(self.horizon.end_s / self.step_s - 1e-6)
        if not self.horizon.endless:
            end = max(end, len(np.trim_zeros(arrays.started.sum(axis=1) > TINY, "b")), first + 1)
        self.measured = slice(first, min(end, len(arrays.started) - 1))
        self.span_s = (self.measured.stop - first) * self.step_s

    def with_events(self, events: Sequence[Event]) -> "Flow":
        """The flow with these events too. It is this one if they leave as many instances fetching."""
        scenario = self.prepared.scenario
        disturbed = self.prepared.with_settings(scenario.but(event=(*scenario.event, *events)))
        if np.allclose(fetching_of(disturbed, self.deployment, self.edges), self.arrays.fetching):
            return self
        return Flow(disturbed, self.deployment, self.horizon, self.efficiencies)

    @property
    def edges(self) -> Array:
        """The times between all the steps, those of the warm-up included."""
        return self.arrays.start_s + np.arange(len(self.arrays.fresh)) * self.step_s

    def columns(self, classes: Sequence[str]) -> Array:
        """One for each of the model's classes that stands for one of these."""
        return self.prepared.mask(classes)[self.network.classes]

    def total(self, name: str, classes: Sequence[str]) -> Array:
        """One of the network's arrays by class, added up over these classes."""
        return getattr(self.arrays, name)[self.measured] @ self.columns(classes)

    def worst_share(self, part: Array, whole: Array, window_s: float | None = None) -> Peak:
        """The highest ratio of two totals in any window."""
        length = self._steps_in(window_s or self.horizon.window_s)
        shares = _in_windows(part, length) / _in_windows(whole, length).clip(TINY)
        worst = int(np.argmax(shares.round(9)))
        return Peak(float(shares[worst]), worst * self.step_s)

    def _steps_in(self, span_s: float) -> int:
        return int(np.clip(round(span_s / self.step_s), 1, self.measured.stop - self.measured.start))

    # Waits.

    @cached_property
    def _waits(self) -> Array:
        """For each step and queue: its least and its longest wait, and the chance and the mean of a further one."""
        arrays = self.arrays
        steps = np.arange(len(arrays.fresh))[self.measured, None]
        # What is never served is given a wait that is plainly too long.
        began, ended = (
            np.minimum(each[self.measured], 10 * len(arrays.fresh))
            for each in (arrays.began_at, arrays.ended_at)
        )
        has_batch = np.zeros((len(arrays.fresh), len(arrays.queues)))
        for queue in range(len(arrays.queues)):
            classes = [ANY, *self.network.classes[self.network.queue_of == queue]]
            has_batch[self._batch_steps[np.isin(self.network.batches["job_class"], classes)], queue] = 1
        first_s = (began - steps) * self.step_s
        last_s = (ended - steps - 1 + has_batch[self.measured]).clip(0) * self.step_s
        # A queue that begins a step empty serves its first jobs at once, whatever order the model took them in.
        first_s *= began >= steps + 1
        chances, means_s = zip(*map(self._by_chance, range(len(arrays.queues))), strict=True)
        return np.array(
            [
                np.minimum(first_s, last_s),
                np.maximum(first_s, last_s),
                np.transpose(chances),
                np.transpose(means_s),
            ]
        )

    def _by_chance(self, queue: int) -> tuple[Array, Array]:
        """The G/G/c queue, at the fleet's slots or at a class's cap, whichever is the likelier to be full."""
        arrays = self.arrays
        place = arrays.queues["fleet"][queue]
        name = list(self.prepared.fleets)[place]
        of_arrivals, of_jobs = variability_of(self.prepared, name)
        own = self.network.queue_of == queue
        started = arrays.started[self.measured]
        chance, mean_s = np.zeros((2, len(started)))
        steady_s = self.span_s if self.prepared.work.is_flat else self.horizon.window_s
        if self.prepared.scenario.work.arrivals is None:
            return chance, mean_s
        for row, ceiling in enumerate(self.network.ceilings):
            if ceiling.kind == "limit" or not arrays.usage[own, row].any():
                continue
            offered = arrays.offered[self.measured, row].clip(TINY)
            used = arrays.used[self.measured, row]
            load = (used / offered).clip(0, 1)
            servers = offered / self.step_s
            if ceiling.kind == "pace":
                servers = 1.0
            elif ceiling.kind not in (
                "slots",
                "cap",
            ):  # jobs wait for it inside their slots, until those are full
                servers = self.deployment[name].concurrency * arrays.replicas[self.measured, place]
            own_chance = _erlang_c((1 - load) * np.sqrt(servers * 2 / (1 + of_arrivals)))
            gap_s = used / (started @ (arrays.usage[:, row] > 0)).clip(TINY) * self.step_s / offered
            spread_s = gap_s * (of_arrivals + of_jobs * (ceiling.kind != "pace")) / 2
            spare = 1 - np.minimum(load, arrays.load_ahead[self.measured, queue])
            # A queue that is all but full gets no further than a random walk would, from when it filled.
            steady = np.minimum(spread_s / spare.clip(TINY), np.sqrt(spread_s * steady_s)) ** 2
            if ceiling.grows_with_instances:
                steady = np.minimum(steady, self._until_scaled_s(place, gap_s, spread_s) ** 2)
            walked = np.cumsum(spread_s) * self.step_s
            reached = walked + np.minimum.accumulate(steady - walked)
            own_mean_s = np.sqrt(np.maximum(reached, np.minimum(steady, spread_s**2)))
            is_worse = own_chance * own_mean_s > chance * mean_s
            chance, mean_s = np.where(is_worse, own_chance, chance), np.where(is_worse, own_mean_s, mean_s)
        return chance, mean_s

    def _until_scaled_s(self, place: int, gap_s: Array, spread_s: Array) -> Array | float:
        """The mean wait that chance can bring before a scaler that watches the queue has added an instance."""
        spec = list(self.prepared.fleets.values())[place]
        scaler = spec.worker.autoscale
        if scaler is None or scaler.watches != "queue":
            return math.inf
        replicas = self.arrays.replicas[self.measured, place]
        unseen = self.arrays.fleets["prefetched"][place]
        at_target_s = replicas * (scaler.aim * (1 + scaler.rule.tolerance_up) + unseen) * gap_s
        lag_s = scaler.rule.every_s + spec.host.boot
        # Few jobs wait for longer than at the target, so that is taken as the p95, which is three times the mean.
        return np.where(replicas < (scaler.max or 0), at_target_s / 3 + np.sqrt(spread_s * lag_s), math.inf)

    @property
    def _in_queues(self) -> Array:
        return self.network.queue_of[:, None] == np.arange(len(self.arrays.queues))

    def _timed(self, classes: Sequence[str]) -> tuple[Array, Array]:
        """The jobs of these classes whose waits count, and their `_waits`, in the queues that have any."""
        work = self.prepared.work
        fresh = self.arrays.fresh[self.measured] * self.columns(classes)
        if self.prepared.scenario.work.keeps_coming:
            fresh[0] = (fresh[0] - work.backlog * work.shares[self.network.classes]).clip(0)
        jobs = fresh @ self._in_queues
        return jobs[:, jobs.any(axis=0)], self._waits[:, :, jobs.any(axis=0)]

    def mean_wait_s(self, classes: Sequence[str], window_s: float | None = None) -> Peak:
        """The mean time in the queue."""
        jobs, (least_s, most_s, chance, mean_s) = self._timed(classes)
        total_s = (jobs * ((least_s + most_s) / 2 + chance * mean_s)).sum(axis=1)
        peak = self.worst_share(total_s, jobs.sum(axis=1), window_s)
        return peak._replace(value=peak.value + self._pickup_s(classes))

    def p95_wait_s(self, classes: Sequence[str], window_s: float | None = None) -> Peak:
        """The 95th percentile of the time in the queue."""
        jobs, waits = self._timed(classes)
        length = self._steps_in(window_s or self.horizon.window_s)
        in_windows = _in_windows(jobs.sum(axis=1), length).clip(TINY)
        # Each guess finds the window with most jobs above it, and that window's own p95 is the next guess.
        best = Peak(0.0, 0.0)
        first = round(self.mean_wait_s(classes, window_s).at / self.step_s)
        for _ in range(3):
            window = slice(first, first + length)
            best = max(best, Peak(_p95(jobs[window], waits[:, window]), first * self.step_s))
            earlier = first
            first = int(
                np.argmax((_in_windows(_over(jobs, waits, best.value), length) / in_windows).round(9))
            )
            if first == earlier:
                break
        return best._replace(value=best.value + self._pickup_s(classes))

    def _pickup_s(self, classes: Sequence[str]) -> float:
        workers = [self.prepared.fleets[self.prepared.fleet_names[name]].worker for name in classes]
        return max((worker.pickup + worker.overhead for worker in workers), default=0.0)

    # Drains.

    @cached_property
    def _batch_steps(self) -> Array:
        return step_of(self.network.batches["at"], self.edges)

    def drain_s(self, classes: Sequence[str]) -> Peak | None:
        """The longest that a backlog or a batch takes to get through these classes, if any has jobs of theirs."""
        prepared = self.prepared
        batches = self.network.batches
        is_measured = (self._batch_steps >= self.measured.start) & (self._batch_steps < self.measured.stop)
        # The last job ends about one long job's time after it starts.
        last_job_s = np.quantile(prepared.class_durations, 0.95, axis=1)
        offspring = prepared.scenario.offspring()
        wanted = prepared.mask(classes) > 0
        worst = None
        for job_class in np.unique(batches["job_class"][is_measured]).tolist():
            own = is_measured & (batches["job_class"] == job_class)
            steps = self._batch_steps[own]
            roots = np.flatnonzero(prepared.work.shares) if job_class == ANY else [job_class]
            generation = dict.fromkeys(roots, steps)
            for _ in range(len(wanted)):
                children: dict[int, Array] = {}
                for place, enqueued in generation.items():
                    ended = self._served_at(place, enqueued)
                    took_s = (ended - steps) * self.step_s + last_job_s[place]
                    took_s = took_s.clip(prepared.longest_in_burst_s(prepared.work.class_names[place]))
                    if wanted[place] and (worst is None or took_s.max() > worst.value):
                        worst = Peak(float(took_s.max()), float(batches["at"][own][took_s.round(6).argmax()]))
                    next_steps = np.minimum(ended.astype(int) + 1, len(self.arrays.fresh) - 1)
                    children |= dict.fromkeys(np.flatnonzero(offspring[place]).tolist(), next_steps)
                generation = children
        return worst

    def _served_at(self, job_class: int, steps: Array) -> Array:
        """When a class's queue has served these cohorts. A lone backlog or batch also waits for its retries."""
        queue = self.network.queue_of[self.network.classes == job_class][0]
        ended = self.arrays.ended_at[:, queue]
        is_left = self.arrays.cohorts[:, self.network.queue_of == queue].sum(axis=1) > TINY
        if len(self.network.batches) == 1 and not self.prepared.scenario.work.recurs:
            jobs = self.arrays.started[:, self.network.queue_of == queue].sum(axis=1)
            last = np.searchsorted(np.cumsum(jobs), jobs.sum() - 0.5)
            steps = np.maximum(steps, np.flatnonzero(ended < last + 1 + TINY).max(initial=0))
        served = np.where(np.isfinite(ended[steps]), ended[steps], steps)
        return np.where(is_left[steps], 2 * len(ended), served)

    # Calls.

    @cached_property
    def throttled_by_chance(self) -> Array:
        """For each step and ceiling, the share of calls that a burst takes past a limit that is not full on average."""
        arrays = self.arrays
        shares = np.zeros_like(arrays.used[self.measured])
        for row, ceiling in enumerate(self.network.ceilings):
            if not (ceiling.rejects and ceiling.limit and ceiling.period_s <= self.horizon.window_s):
                continue
            load = arrays.used[self.measured, row] / arrays.offered[self.measured, row]
            calls = self.prepared.per_job.calls[ceiling.resource]
            per_call = float(ceiling.per_job @ ceiling.mix) / max(calls, TINY)
            per_call /= self.prepared.largest_tenant_share if ceiling.is_per_tenant else 1
            room = ceiling.per_s * ceiling.period_s / per_call if ceiling.limit.rate else ceiling.per_s
            # Full slots space their calls as evenly as their jobs are long. Idle ones pass on the arrivals' bursts.
            fleets = self.prepared.fleets_using(ceiling)
            of_arrivals, of_jobs = np.max([variability_of(self.prepared, name) for name in fleets], axis=0)
            queues = np.unique(self.network.queue_of[arrays.usage[:, row] > 0])
            waiting = arrays.waiting[self.measured, :][:, queues].max(axis=1, initial=0)
            is_behind = np.maximum(waiting, np.append(0, waiting[:-1])) > 1  # at either end of the step
            is_paced = any(self.prepared.pacers[name] for name in fleets)
            when_full = max(TINY, min(1.0, of_jobs) * (not is_paced))
            share = _overflow(
                ceiling.limit, room, load, np.where(is_behind, when_full, of_arrivals).clip(TINY)
            )
            # No burst makes calls faster than full slots do.
            most = np.maximum(load, self._load_when_full(row))
            at_most = 1 - (1 - _overflow(ceiling.limit, room, most, when_full)) / most.clip(1)
            shares[:, row] = np.minimum(share, at_most) * (arrays.throttled_by[self.measured, row] == 0)
        return shares

    def _load_when_full(self, limit: int) -> Array:
        """For each step, the load on a limit if its callers fill their slots, or whatever else holds them back."""
        arrays, ceilings = self.arrays, self.network.ceilings
        fleet_of = arrays.queues["fleet"][self.network.queue_of]
        is_caller = arrays.usage[:, limit] > 0
        is_per_tenant = ceilings[limit].is_per_tenant
        total = np.zeros(self.measured.stop - self.measured.start)
        for fleet in np.unique(fleet_of[is_caller]):
            usage = arrays.usage[is_caller & (fleet_of == fleet)]
            bounds = [
                arrays.offered[self.measured, row]
                * (usage[:, limit] / usage[:, row]).max()
                / (self.prepared.largest_tenant_share if is_per_tenant != each.is_per_tenant else 1)
                for row, each in enumerate(ceilings)
                if each.kind != "limit" and usage[:, row].all() and (is_per_tenant or not each.is_per_tenant)
            ]
            total += np.min(bounds, axis=0)
        return total / arrays.offered[self.measured, limit]

    def calls(self, classes: Sequence[str], downstream: str | None = None) -> tuple[Array, Array]:
        """The calls of these classes in each step that are throttled, and all their calls."""
        prepared = self.prepared
        names = [downstream] if downstream else list(prepared.scenario.downstream)
        is_own = np.array([each.resource in names for each in self.network.ceilings])
        throttled, calls = np.zeros((2, self.measured.stop - self.measured.start))
        for name in names:
            per_job = np.array([demand.calls[name] for demand in prepared.demands]) * prepared.attempts
            weights = per_job[self.network.classes] * self.columns(classes)
            made = self.arrays.succeeded[self.measured] @ weights
            for row, ceiling in enumerate(self.network.ceilings):
                if ceiling.rejects and ceiling.resource == name:
                    throttled += (
                        made
                        * self.throttled_by_chance[:, row]
                        * self.arrays.exposed[:, row].min(initial=1, where=self.arrays.exposed[:, row] > 0)
                    )
            calls += made
        by_limit = self.arrays.throttled_by[self.measured]
        rejected = self.total("throttled", classes) * (by_limit @ is_own) / by_limit.sum(axis=1).clip(TINY)
        return throttled + rejected, calls + rejected

    def expired(self, classes: Sequence[str]) -> Array:
        """The jobs of these classes from each step that wait until their queue drops them."""
        expired = np.zeros(self.measured.stop - self.measured.start)
        for fleet in self.prepared.fleets.values():
            if fleet.runtime.expires_after:
                own = self.columns([name for name in classes if name in fleet.jobs])
                jobs = (self.arrays.fresh[self.measured] * own) @ self._in_queues
                expired += _over(jobs, self._waits, fleet.runtime.expires_after)
        return expired

    def failed(self, classes: Sequence[str]) -> Array:
        """The jobs of these classes that expire, or that limits make fail, in each step."""
        failed = self.total("failed", classes) + self.expired(classes)
        retries = self.arrays.fleets["retries"][self.arrays.queues["fleet"]][self.network.queue_of]
        for row in np.flatnonzero(self.arrays.ceilings["rejects"]):
            unretried = self.arrays.exposed[:, row] * self.columns(classes) * (retries == 0)
            failed = failed + self.throttled_by_chance[:, row] * (
                self.arrays.succeeded[self.measured] @ unretried
            )
        return failed


def _in_windows(values: Array, length: int) -> Array:
    running = np.append(0.0, np.cumsum(values))
    return (running[length:] - running[:-length]).clip(0)


def _over(jobs: Array, waits: Array, seconds: float) -> Array:
    """The jobs of each step that wait for longer than this."""
    least_s, most_s, chance, mean_s = waits
    surely = ((most_s - seconds) / (most_s - least_s + TINY)).clip(0, 1)
    by_chance = chance * np.exp(-(seconds - (least_s + most_s) / 2).clip(0) / (mean_s + TINY))
    return (jobs * (surely + (1 - surely) * by_chance)).sum(axis=1)


def _p95(jobs: Array, waits: Array) -> float:
    allowed = 0.05 * jobs.sum()
    if _over(jobs, waits, TINY).sum() <= allowed:
        return 0.0
    high = float((waits[1] + 3 * waits[3])[jobs > 0].max())
    low = high * 1e-7
    for _ in range(BISECTIONS):
        middle = math.sqrt(low * high)
        low, high = (middle, high) if _over(jobs, waits, middle).sum() > allowed else (low, middle)
    return high


def _overflow(limit: Limit, room: float, load: Array, variance: Array | float) -> Array:
    """The share of calls that chance takes past a limit, which has `room` for so many at once."""
    load = load.clip(TINY, 1 - 1e-6)
    if limit.rate and not limit.is_window:
        exponent = (2 * room * (1 - load) / (load * variance)).clip(TINY, 500)
        return ((1 - load) / load / np.expm1(exponent)).clip(0, 1)
    deviation = np.sqrt(variance * load * room)
    return (deviation * _normal_loss((1 - load) * room / deviation) / (load * room)).clip(0, 1)


def _normal_density(z: Array) -> Array:
    return np.exp(-(z.clip(0, 30) ** 2) / 2) / math.sqrt(2 * math.pi)


def _normal_tail(z: Array) -> Array:
    """Börjesson and Sundberg's approximation, which is within 0.3% for any z above zero."""
    return _normal_density(z) / (0.661 * z + 0.339 * np.sqrt(z**2 + 5.51))


def _normal_loss(z: Array) -> Array:
    """The mean amount by which a standard normal value exceeds z."""
    return (_normal_density(z) - z * _normal_tail(z)).clip(0)


def _erlang_c(spare: Array) -> Array:
    """The chance of waiting, by Halfin and Whitt's limit, where `spare` is the idle servers over the root of all."""
    density = _normal_density(spare)
    return density / (density + spare * (1 - _normal_tail(spare)))
