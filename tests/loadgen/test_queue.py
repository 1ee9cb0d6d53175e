"""The embedded queue by itself, and the table of keys that a run cannot honour."""

import asyncio
from collections import Counter
from importlib import import_module

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loadgen.caps import Caps
from loadgen.clock import Clock
from loadgen.runtimes.embedded.queue import LeaseQueue
from loadgen.runtimes.embedded.waiting import Entry
from loadgen.runtimes.gaps import as_notes
from workerplan.scenario import Scenario

STEPS = {"steps": [{"cpu": "1ms"}]}


def queue_for(jobs=None, **runtime):
    scenario = Scenario.from_dict({"job": jobs or {"a": STEPS}, "runtime": runtime})
    return LeaseQueue(
        scenario, scenario.fleets["worker"], concurrency=2, caps=Caps(scenario), clock=Clock(), seed=0
    )


async def serve(queue, count, instance="w1"):
    queue.start(instance)
    served = []
    for _ in range(count):
        lease = await asyncio.wait_for(queue.take(instance), 10)
        queue.finish(instance, lease.receipt, None)
        served.append(lease.entry)
    return served


@given(jobs=st.integers(1, 12), running=st.integers(0, 2), prefetch=st.integers(0, 3), cleanly=st.booleans())
def test_with_late_acknowledgement_every_job_outlives_its_instance(jobs, running, prefetch, cleanly):
    async def story():
        queue = queue_for(prefetch=prefetch, visibility_timeout="1ms")
        for number in range(jobs):
            queue.put(Entry(str(number), "a"))
        queue.start("doomed")
        for _ in range(min(running, jobs)):
            await queue.take("doomed")
        queue.gone("doomed", cleanly)
        assert len(queue.jobs()) == jobs
        assert len({entry.job for entry in await serve(queue, jobs)}) == jobs
        assert not queue.jobs()

    asyncio.run(story())


def test_queues_are_fetched_in_proportion_to_weight():
    async def story():
        queue = queue_for({"heavy": STEPS | {"weight": 3}, "light": STEPS | {"weight": 1}})
        for number in range(2000):
            queue.put(Entry(str(number), "heavy" if number % 2 else "light"))
        return Counter(entry.name for entry in await serve(queue, 1000))

    assert asyncio.run(story())["heavy"] == pytest.approx(750, abs=45)


@pytest.mark.parametrize(("fresh_first", "order"), [(False, ["retry", "fresh"]), (True, ["fresh", "retry"])])
def test_fresh_jobs_can_go_before_older_retries(fresh_first, order):
    async def story():
        queue = queue_for(fresh_first=fresh_first)
        queue.put(Entry("retry", "a", retries=1))
        queue.put(Entry("fresh", "a"))
        return [entry.job for entry in await serve(queue, 2)]

    assert asyncio.run(story()) == order


@pytest.mark.parametrize(
    ("kind", "changes", "key"),
    [
        ("embedded", {"worker.overhead": "1ms"}, "worker.overhead"),
        ("embedded", {"runtime.pushed": True}, "runtime.pushed"),
        ("celery", {"runtime.renews": True}, "runtime.renews"),
        ("celery", {"runtime.expires_after": "1h"}, "runtime.expires_after"),
        ("celery", {"job.a.weight": 2}, "job.a.weight"),
        ("bullmq", {"runtime.prefetch": 2}, "runtime.prefetch"),
        ("bullmq", {"job.a.pace": "1/s"}, "job.a.pace"),
        ("sidekiq", {"runtime.ack": "late"}, "runtime.ack"),
        ("sidekiq", {"worker.cpus": 0.5}, "worker.cpus"),
    ],
)
def test_a_key_that_cannot_be_honoured_is_named(kind, changes, key):
    runtime = "lease" if kind == "embedded" else kind
    plain = Scenario.from_dict({"worker": {"runtime": runtime}, "job": {"a": STEPS}})
    gaps = import_module(f"loadgen.runtimes.{kind}.gaps").gaps

    def notes(scenario):
        return " ".join(as_notes(gaps(scenario, scenario.fleets["worker"])))

    assert key not in notes(plain)
    assert key in notes(plain.set(changes))
