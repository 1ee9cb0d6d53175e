"""The embedded queue, the job runner and the mock, held against the simulator on random scenarios.

They are two separate programs for the same rules. Here the real-run side has coroutines for workers, and a clock
that jumps to the next timer, so a run takes milliseconds and the machine adds no noise.
"""

import asyncio
import random
import selectors
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from loadgen.caps import Caps
from loadgen.clock import Clock
from loadgen.control import Response
from loadgen.jobs.population import Population
from loadgen.jobs.runner import JobRunner
from loadgen.mock.service import Service
from loadgen.recorder import Recorder
from loadgen.runtimes.embedded.backend import Embedded
from workerplan.models.sim import record
from workerplan.models.workload import schedule
from workerplan.scenario import Scenario


class JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "jobs are left, and nothing is due to happen"
        self.now += timeout
        return []


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        super().__init__(JumpingSelector())

    def time(self):
        return self._selector.now


async def run_slot(handlers, queue, instance, log):
    async def run_lane(ticket, step, lane):
        while True:
            advice = await handlers["call"]({"ticket": ticket, "step": step, "lane": lane})
            advice = advice.message if isinstance(advice, Response) else advice
            if not advice["again"]:
                return advice["failed"]
            await asyncio.sleep(advice["sleep_s"])

    done = None
    while delivery := await handlers[f"{queue}/next"]({"instance": instance, "done": done}):
        plan = await handlers["start"](delivery | {"instance": instance, "pid": 0})
        for kind, *details in plan["steps"]:
            if kind == "wait":
                await asyncio.sleep(*details)
            elif any(
                await asyncio.gather(*(run_lane(plan["ticket"], details[0], n) for n in range(details[1])))
            ):
                break
        done = await handlers["end"]({"ticket": plan["ticket"], "cpu_s": 0.0}) | delivery
        log(delivery["job"], done["outcome"])


async def run_embedded(scenario, seed):
    """The attempts, and the share of calls that were throttled."""
    clock = Clock()
    handlers = {}
    run = SimpleNamespace(
        scenario=scenario,
        order=SimpleNamespace(seed=seed, deployment=scenario.today),
        clock=clock,
        recorder=Recorder(clock),
        caps=Caps(scenario),
        control=SimpleNamespace(handlers=handlers),
        services={name: Service(scenario, name, clock, seed) for name in scenario.downstream},
    )
    for service in run.services.values():
        service.start()
    queues = {name: f"queue{index}" for index, name in enumerate(scenario.fleets)}
    backends = [Embedded(run, fleet) for fleet in scenario.fleets.values()]
    for backend in backends:
        await backend.open()
    attempts = []

    async def feed(jobs):
        for job in jobs:
            if job.due_s > clock.now():
                await clock.until(job.due_s)
            await handlers[f"{queues[job.fleet]}/put"]({"jobs": [(job.id, job.name)]})

    def log(job_id, outcome):
        attempts.append((run.recorder.jobs[job_id].name, clock.now(), outcome))

    async with asyncio.TaskGroup() as tasks:
        population = Population(run)
        JobRunner(run, population, lambda children: tasks.create_task(feed(children)))
        feeding = tasks.create_task(feed(population.add_schedule(schedule(scenario, seed))))
        await asyncio.sleep(0)
        instances = [(each, f"{each.fleet.name}{n}") for each in backends for n in range(each.size.instances)]
        for backend, name in instances:
            backend.started(SimpleNamespace(name=name))
            for _ in range(backend.size.concurrency):
                tasks.create_task(run_slot(handlers, queues[backend.fleet.name], name, log))
        await feeding
        while not run.recorder.all_done:
            assert clock.now() < 3600, "some jobs never end"
            await asyncio.sleep(1.0137)
        for backend, name in instances:
            await handlers[f"{queues[backend.fleet.name]}/stop"]({"instance": name})
    frame = pd.DataFrame(attempts, columns=["job", "finished_at", "outcome"])
    return frame, run.recorder.throttled / max(1, run.recorder.calls)


def figures(scenario, attempts, throttled):
    result = {"throttled": throttled}
    for name in scenario.job:
        own = attempts[attempts.job == name]
        result[f"{name}: attempts"] = len(own)
        result[f"{name}: failed"] = (own.outcome == "failed").sum()
        result[f"{name}: mean end"] = own.finished_at.mean()
        result[f"{name}: last end"] = own.finished_at.max()
    return result


def on_the_embedded_queue(scenario, seed):
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return figures(scenario, *runner.run(run_embedded(scenario, seed)))


def simulated(scenario, seed):
    run = record(scenario, scenario.today, seed)
    attempts = run.attempts.assign(finished_at=run.attempts.finished_at - run.info.time_zero)
    throttled = (run.calls.status == "throttled").sum() / max(1, len(run.calls))
    return figures(scenario, attempts, throttled)


def compared(scenario, seeds, errors):
    """Each figure's two means, and whether they differ by more than this many standard errors and 2%."""
    real = pd.DataFrame([on_the_embedded_queue(scenario, seed) for seed in seeds])
    model = pd.DataFrame([simulated(scenario, seed) for seed in seeds])
    error = np.sqrt((real.var() + model.var()) / len(seeds))
    apart = (real.mean() - model.mean()).abs() > errors * error + 0.02 * model.mean()
    return pd.DataFrame({"real": real.mean(), "simulated": model.mean(), "error": error, "apart": apart})


def assert_they_agree(scenario):
    """A few runs look for a difference, and many more tell it from chance."""
    means = compared(scenario, range(6), errors=3)
    if means.apart.any():
        means = compared(scenario, range(6, 46), errors=4)
    assert not means.apart.any(), f"{means[means.apart]}\n{scenario.to_dict()}"
    return means


def random_scenario(seed):
    rng = random.Random(seed)

    def one_of(*choices):
        return rng.choice(choices)

    def sometimes(tables):
        return tables if rng.random() < 0.35 else {}

    def latency():
        return {"mean": one_of("100ms", "400ms"), "cv": 0.3}

    def job():
        call = {"call": "api", "latency": latency(), "times": one_of(1, 2.5), "parallel": one_of(1, 2)}
        call |= {
            "cost": {"input": 50, "output": {"mean": 20, "cv": 0.5}},
            **sometimes({"reserve": {"output": 90}}),
        }
        return {
            "steps": [call, {"wait": latency()}],
            **sometimes({"pace": {"rate": "3/s", "per": one_of("fleet", "instance")}}),
            **sometimes(one_of({"priority": 1}, {"weight": 3})),
            **sometimes({"max_running": 2}),
        }

    def size():
        return {"instances": one_of(1, 2), "concurrency": one_of(2, 5)}

    algorithm = one_of("token-bucket", "fixed-window", "rolling-window")
    limits = one_of(
        [],
        [{"rate": "10/s", "algorithm": algorithm}],
        [{"rate": "4/s", "algorithm": algorithm, "per": "tenant"}],
        [{"rate": "400/s", "counts": "output", "algorithm": algorithm}, {"in_flight": 4}],
    )
    connections = one_of(
        {}, {"connections": 3}, {"connections": 2, "timeout": "900ms"}, {"pool": 2, "pool_timeout": "300ms"}
    )
    tables = {
        "work": {"backlog": 40, **sometimes({"arrivals": {"rate": "4/s"}, "duration": "8s"})},
        "worker": size() | sometimes({"pace": "6/s"}),
        "runtime": {
            "prefetch": one_of(0, 0, 1, 4),
            "ack": one_of("early", "late"),
            "retries_wait_in": one_of("queue", "worker"),
            "pace_window": one_of(True, False),
            "pace_by_class": one_of(True, False),
            "fresh_first": one_of(True, False),
            **sometimes({"job_timeout": "1.2s"}),
        },
        "retry": {"max_retries": 2, "base": "500ms", "resume": one_of(True, False)},
        "tenants": {"shares": [3, 1, 1], **sometimes({"max_running": 2})},
        "downstream": {"api": {"limits": limits, **connections, **sometimes({"retry": {"base": "200ms"}})}},
        "job": {"a": job(), "b": job()},
        **sometimes({"fleet": {"x": {"jobs": ["a"]} | size(), "y": {"jobs": ["b"]} | size()}}),
    }
    if rng.random() < 0.35:
        tables["job"]["a"]["steps"].append({"enqueue": "b", "times": 1.5})
    return Scenario.from_dict(tables)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_on_a_random_scenario(seed):
    assert_they_agree(random_scenario(seed))


@pytest.mark.parametrize(("prefetch", "blocked"), [(0, False), (1, True)])
def test_a_paced_class_is_in_anothers_way_only_through_prefetch(make, prefetch, blocked):
    text = """
    work.backlog = 40
    worker = { instances = 1, concurrency = 4 }
    job.paced = { steps = [{ wait = "10ms" }], pace = "2/s" }
    job.free.steps = [{ wait = "10ms" }]
    """
    means = assert_they_agree(make(text, {"runtime.prefetch": prefetch}))
    assert (means.real["free: last end"] > 5) == blocked


def test_jobs_under_two_caps_do_not_send_each_other_back_for_ever(make):
    text = """
    work.backlog = 40
    worker = { instances = 1, concurrency = 4 }
    tenants = { count = 2, max_running = 2 }
    job.a = { steps = [{ wait = "1s" }], max_running = 2 }
    job.b.steps = [{ wait = "1s" }]
    """
    for seed in range(20):
        figures = on_the_embedded_queue(make(text), seed)
        assert figures["a: attempts"] + figures["b: attempts"] == 40
