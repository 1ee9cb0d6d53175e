"""A small SimPy worker that records runs. It shares no code with the product, so it is a fair truth."""

import math

import numpy as np
import pandas as pd
import pytest
import simpy

from workerplan.runs import Run, RunInfo

EPOCH = 1_800_000_000.0


class Failed(Exception):
    pass


class Worker:
    """One instance. A job is a generator function made of `attempt.cpu`, `.call` and `.wait`."""

    def __init__(self, cores, slice_s, pools, admits, errors, seed):
        self.env, self.rng = simpy.Environment(), np.random.default_rng(seed)
        self.core, self.slice_s, self.one_core = simpy.Resource(self.env, cores), slice_s, cores == 1
        self.pools = {name: simpy.Resource(self.env, size) for name, size in pools.items()}
        self.admits, self.errors, self.calls = admits, errors, []


class Attempt:
    def __init__(self, worker, job_id, number):
        self.worker, self.env, self.rng = worker, worker.env, worker.rng
        self.job_id, self.number, self.cpu_s, self.turn = job_id, number, 0.0, None

    def lognormal(self, mean_s, sigma=0.5):
        return mean_s * self.rng.lognormal(-(sigma**2) / 2, sigma)

    def wait(self, seconds):
        self.leave_core()
        yield self.env.timeout(seconds)
        if self.worker.one_core:
            yield from self.take_core()

    def cpu(self, seconds):
        self.cpu_s += seconds
        slices = max(1, math.ceil(seconds / self.worker.slice_s))
        for index in range(slices):
            if index:
                self.leave_core()
            yield from self.take_core()
            yield self.env.timeout(seconds / slices)

    def take_core(self):
        if self.turn is None:
            self.turn = self.worker.core.request()
            yield self.turn

    def leave_core(self):
        if self.turn is not None:
            self.worker.core.release(self.turn)
        self.turn = None

    def call(self, name, seconds, cost=None, clock_includes_wait=True):
        worker, began, waited_s, status = self.worker, self.env.now, 0.0, "ok"
        self.leave_core()
        if not worker.admits(began):
            status, seconds = "throttled", 0.12
        elif self.rng.random() < worker.errors:
            status, seconds = "error", 0.005
        if pool := worker.pools.get(name):
            with pool.request() as connection:
                yield connection
                waited_s = self.env.now - began
                began = began if clock_includes_wait else self.env.now
                yield self.env.timeout(seconds)
        else:
            yield self.env.timeout(seconds)
        if worker.one_core:
            yield from self.take_core()
        worker.calls.append((self.job_id, self.number, name, began, self.env.now, status, cost, waited_s))
        if status != "ok":
            raise Failed

    def fail(self):
        raise Failed


def record(
    jobs,
    count=600,
    slots=4,
    *,
    shares=None,
    arrivals=None,
    cores=64,
    slice_s=math.inf,
    pools=None,
    admits=lambda now: True,
    errors=0.0,
    overhead_s=0.0,
    retries=3,
    until=None,
    without=("waited_s",),
    seed=1,
    **info,
):
    jobs = jobs if isinstance(jobs, dict) else {"export": jobs}
    worker = Worker(cores, slice_s, pools or {}, admits, errors, seed)
    env, rows = worker.env, []
    free = simpy.Resource(env, slots)

    def live(job_id, kind, enqueued_at):
        yield env.timeout(enqueued_at)
        for number in range(1, retries + 2):
            with free.request() as slot:
                yield slot
                yield env.timeout(overhead_s)
                attempt = Attempt(worker, job_id, number)
                if worker.one_core:
                    yield from attempt.take_core()
                rows.append(
                    row := [job_id, kind, number, "w0", enqueued_at, env.now, None, "unfinished", None]
                )
                try:
                    yield from jobs[kind](attempt)
                    outcome = "ok"
                except Failed:
                    outcome = "retry" if number <= retries else "failed"
                attempt.leave_core()
                row[-3:] = env.now, outcome, attempt.cpu_s
            if outcome != "retry":
                return
            yield env.timeout(number)

    times = np.zeros(count) if arrivals is None else arrivals
    for job_id, kind in enumerate(worker.rng.choice(list(jobs), len(times), p=shares)):
        env.process(live(str(job_id), kind, times[job_id]))
    env.run(until)

    def table(data, names):
        frame = pd.DataFrame(data, columns=names.split())
        stamps = [name for name in frame if name.endswith("_at")]
        frame[stamps] = (frame[stamps].astype(float) + EPOCH).round(4)
        return frame.drop(columns=list(without), errors="ignore")

    attempts = table(rows, "job_id job attempt instance enqueued_at started_at finished_at outcome cpu_s")
    calls = table(worker.calls, "job_id attempt downstream started_at finished_at status cost waited_s")
    info = RunInfo(instances=1, concurrency=slots, complete=until is None, **info)
    return Run(info, attempts, None if "calls" in without else calls)


def demand(scenario, job="export"):
    """The mean time that a job asks of `cpu`, `wait` and each downstream."""
    totals = {"cpu": 0.0, "wait": 0.0}
    for step in scenario.job[job].steps:
        if step.time:
            key = step.call or ("cpu" if step.cpu else "wait")
            totals[key] = totals.get(key, 0.0) + step.times * step.time.average
    return totals


@pytest.fixture(name="record", scope="session")
def _record():
    return record


@pytest.fixture(name="demand", scope="session")
def _demand():
    return demand
