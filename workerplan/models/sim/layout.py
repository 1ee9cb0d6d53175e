"""From a scenario and a fleet to the engine's records. Built once, and copied for each replication."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from workerplan.models.backoff import backoff_for
from workerplan.models.lifecycle import timetable
from workerplan.models.limiters import limiters_of, pacer_for
from workerplan.models.sim.engine import state
from workerplan.models.sim.tables import Quantiles
from workerplan.models.workload import Workload
from workerplan.scenario import Fleet, Scenario

MAX_LANES = 3_000_000
EMPTY_LINE = {"head": -1, "tail": -1}
NEW_CURSOR = {"number": -1, "stream_at": -1.0}
Array = np.ndarray


def table(dtype: np.dtype, length: int, **columns: Any) -> Array:
    """Rows of `dtype`, zero but for the given columns. A nested record is given as a dict."""
    rows = np.zeros(length, dtype)
    _fill(rows, columns)
    return rows


def _fill(rows: Array, columns: dict[str, Any]) -> None:
    for name, value in columns.items():
        if isinstance(value, dict):
            _fill(rows[name], value)
        else:
            rows[name] = value


def _stack(dtype: np.dtype, rows: list[dict[str, Any]]) -> Array:
    result = np.zeros(len(rows), dtype)
    for index, row in enumerate(rows):
        _fill(result[index : index + 1], row)
    return result


def _or_forever(seconds: float | None) -> float:
    return math.inf if seconds is None else seconds


class Layout:
    def __init__(self, scenario: Scenario, fleet: Fleet, work: Workload) -> None:
        self.scenario, self.fleet, self.work = scenario, fleet, work
        self.lives = timetable(scenario, fleet)
        self._quantiles = Quantiles()
        self.steps = [step for job in scenario.job.values() for step in job.steps]
        self.lanes_per_slot = max(step.parallel for step in self.steps)
        self.steps_per_job = 4 + max(
            sum(1 + step.times for step in job.steps) for job in scenario.job.values()
        )
        if len(self.lives) * fleet.concurrency * self.lanes_per_slot > MAX_LANES:
            raise scenario.error("worker", f"{fleet} is past the limit of {MAX_LANES:,} calls open at once")
        self.tables = self._jobs() | self._downstreams() | self._workers()
        self.world = table(state.WORLD, 1, **self._rules(), **self._cpu_rules(), **self._work())
        self.quantiles = self._quantiles.values()

    def _draw(self, distribution: Any, otherwise: float = 0.0) -> dict[str, float]:
        return dict(zip(("table", "scale"), self._quantiles.add(distribution, otherwise), strict=True))

    def _jobs(self) -> dict[str, Array]:
        scenario, names = self.scenario, [None, *self.scenario.downstream]
        steps = [
            {
                "action": state.CPU
                if s.cpu
                else state.WAIT
                if s.wait
                else state.CALL
                if s.latency
                else state.RELEASE,
                "downstream": names.index(s.release if s.call is None else s.call) - 1,
                "time": self._draw(s.time),
                "cost": self._draw(s.cost, 1.0),
                "times": s.times,
                "parallel": s.parallel,
                "hold": s.hold,
            }
            for s in self.steps
        ]
        # Classes of one priority share a queue, unless they have a weight.
        queue_of = [
            (-job.priority, job.weight or 1.0, name if job.weight else "")
            for name, job in scenario.job.items()
        ]
        queues = sorted(set(queue_of))
        gates: list[Array] = []
        kinds, first_step = [], 0
        gate_of: dict[str | None, int] = {}
        for (name, job), queue in zip(scenario.job.items(), queue_of, strict=True):
            pace, owner = scenario.pace_of(name), name if job.pace else None
            if pace and owner not in gate_of:
                gate_of[owner] = sum(map(len, gates))
                limiter = asdict(pacer_for(pace, scenario.runtime.pace_window))
                count = len(self.lives) if pace.per == "instance" else 1
                gates.append(table(state.GATE_ROW, count, limiter=limiter, waiting=EMPTY_LINE))
            kinds.append(
                {
                    "first_step": first_step,
                    "end_step": (first_step := first_step + len(job.steps)),
                    "queue": queues.index(queue),
                    "gate": gate_of[owner] if pace else -1,
                    "gate_per_instance": bool(pace and pace.per == "instance"),
                    "always_fails": job.always_fails,
                }
            )
        lines = {"front": EMPTY_LINE, "back": EMPTY_LINE, "fresh": NEW_CURSOR}
        return {
            "steps": _stack(state.STEP, steps),
            "kinds": _stack(state.KIND, kinds),
            "gates": np.concatenate([table(state.GATE_ROW, 0), *gates], dtype=state.GATE_ROW),
            "queues": _stack(state.QUEUE, [{"priority": -q[0], "weight": q[1], **lines} for q in queues]),
        }

    def _downstreams(self) -> dict[str, Array]:
        pool_sizes: list[int] = []
        rows, job_cost = [], float(self.work.batches["cost"].max())
        self.limiters, self.outages = [], []
        for name, downstream in self.scenario.downstream.items():
            usable = downstream.usable_connections
            rows.append(
                {
                    "retry": asdict(backoff_for(downstream.retry)),
                    "reject_latency_s": downstream.reject_latency,
                    "sends_retry_after": downstream.sends_retry_after,
                    "timeout_s": _or_forever(downstream.timeout),
                    "error_rate": downstream.error_rate,
                    "contention": downstream.contention,
                    "coherency": downstream.coherency,
                    "pool": len(pool_sizes) if downstream.pool or usable else -1,
                    "pool_per_instance": bool(downstream.pool),
                    "max_open": usable or 2**62,
                }
            )
            pool_sizes += (
                [downstream.pool] * len(self.lives) if downstream.pool else [usable] if usable else []
            )
            limiters = limiters_of(self.scenario, name, job_cost)
            self.limiters.append(_stack(state.LIMITER, [asdict(limiter) for limiter in limiters]))
            periods = [{"starts_at": out.at, "ends_at": out.at + out.lasts} for out in downstream.outages]
            self.outages.append(_stack(state.OUTAGE, periods))
        pools = table(state.POOL, len(pool_sizes), size=pool_sizes, waiters=EMPTY_LINE)
        return {"downstreams": _stack(state.DOWNSTREAM, rows), "pools": pools}

    def _workers(self) -> dict[str, Array]:
        count, concurrency = len(self.lives), self.fleet.concurrency
        first_slots, slots = np.arange(count) * concurrency, np.arange(count * concurrency)
        instances = table(
            state.INSTANCE,
            count,
            idle_slots={"head": first_slots, "tail": first_slots + concurrency - 1},
            ready=EMPTY_LINE,
            share_alarm_at=math.inf,
            successor=-1,
            after=[-1 if life.after is None else life.after for life in self.lives],
            **{
                key: [getattr(life, key) for life in self.lives]
                for key in ("starts_at", "stops_at", "killed_at", "gap_s")
            },
        )
        followers = np.flatnonzero(instances["after"] >= 0)
        instances["successor"][instances["after"][followers]] = followers
        next_idle = np.where((slots + 1) % concurrency, slots + 1, -1)
        return {
            "instances": instances,
            "slots": table(state.SLOT, len(slots), instance=slots // concurrency, next=next_idle, job=-1),
            "lanes": table(
                state.LANE, len(slots) * self.lanes_per_slot, slot=slots.repeat(self.lanes_per_slot)
            ),
        }

    def _rules(self) -> dict[str, Any]:
        runtime, retry = self.scenario.runtime, self.scenario.retry
        return {
            "concurrency": self.fleet.concurrency,
            "lanes_per_slot": self.lanes_per_slot,
            "room": self.fleet.concurrency * max(1, runtime.prefetch),
            "prefetches": runtime.prefetch > 0,
            "acks_early": runtime.ack == "early",
            "visibility_s": runtime.visibility_timeout,
            "renews": runtime.renews,
            # A sweep reads every message, so even a queue that needs none is swept at intervals.
            "sweep_every_s": runtime.sweep_every or runtime.visibility_timeout / 60,
            "max_redeliveries": 255 if runtime.max_redeliveries is None else runtime.max_redeliveries,
            "retry": asdict(backoff_for(retry)),
            "resumes": retry.resume,
            "give_up_after_s": _or_forever(retry.give_up_after),
            "retries_wait_in_worker": runtime.retries_wait_in == "worker",
            "poll_every_s": runtime.poll_every,
            "fresh_first": runtime.fresh_first,
            "drains_on_stop": runtime.on_stop == "drain",
            "stop_timeout_s": _or_forever(runtime.stop_timeout),
            "requeues_on_stop": runtime.requeues_on_stop,
            "overhead_s": self.scenario.worker.overhead,
            "pickup_s": self.scenario.worker.pickup,
            "may_have_work": True,
            "free_job": -1,
            **dict.fromkeys(("runnable", "hungry", "due"), EMPTY_LINE),
            **dict.fromkeys(("arrival_alarm_at", "sweep_alarm_at", "emptied_at"), math.inf),
        }

    def _cpu_rules(self) -> dict[str, Any]:
        scenario, runtime, cores = self.scenario, self.scenario.runtime, self.scenario.cores
        demands = [
            (scenario.shares[name] * step.cpu.average, step.cpu.average)
            for name, job in scenario.job.items()
            for step in job.steps
            if step.cpu
        ]
        contended = bool(demands) and self.fleet.concurrency > cores and not runtime.pushed
        slice_s = _or_forever(runtime.cpu_slice)
        in_long_steps = sum(work for work, length_s in demands if length_s > slice_s)
        return {
            "cpu_cores": cores,
            "cpu_speed": cores / math.ceil(cores),
            "cpu_contended": contended,
            "cpu_shared": in_long_steps > sum(work for work, _ in demands) / 2,
            "cpu_slice_s": slice_s,
            "switch_loss": runtime.switch_loss,
            "waits_for_core": runtime.one_core and contended,
        }

    def _work(self) -> dict[str, Any]:
        work = self.work
        return {
            "period_s": work.period_s,
            "duration_s": work.duration_s,
            "gaps": self._draw(work.gaps),
            "census": NEW_CURSOR,
            "drains_below": work.backlog or (2**62 if self.scenario.work.batches else 0),
            "waits_from": work.backlog if work.arriving else 0,
        }
