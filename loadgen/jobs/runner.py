"""The supervisor's side of an attempt: it draws the steps, answers the calls, and decides the outcome.

For a call step the worker opens some lanes, and each makes HTTP calls. The answer is the mock's, with a real
status, and its body says what a client with the scenario's retry policy would do next. A step that only the
supervisor can take, such as `enqueue`, reaches it as one such call.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.context import RunContext
from loadgen.control import Message, Response
from loadgen.feed.feed import ScheduledJob
from loadgen.jobs.population import Job, JobClass, Population
from loadgen.mock.costs import Charge, draw_charge
from loadgen.mock.service import Call, Service
from loadgen.recorder import Attempt
from workerplan.models.backoff import backoff_for, backoff_s
from workerplan.scenario.jobs import MAX_CALLS


class _Lane(NamedTuple):
    """A call that its client is about to try, or to try again."""

    retries: int
    charge: Charge


@dataclass(slots=True)
class _Running:
    record: Attempt
    job: Job
    retries: int
    pid: int
    deadline: float
    unstarted: dict[int, int] = field(default_factory=dict)  # calls, by step
    unfinished: dict[int, int] = field(default_factory=dict)
    lanes: dict[int, _Lane] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)
    failed_step: int | None = None
    retry_after_s: float = 0.0

    @property
    def failed(self) -> bool:
        return self.failed_step is not None

    def has_calls_left(self, step: int) -> bool:
        return not self.failed and self.unstarted[step] > 0


class JobRunner:
    """Answers the `start`, `call` and `end` messages of our workers."""

    def __init__(
        self, run: RunContext, jobs: Population, enqueue: Callable[[list[ScheduledJob]], None]
    ) -> None:
        self._jobs = jobs
        self._enqueue = enqueue
        self._services = run.services
        self._recorder = run.recorder
        self._clock = run.clock
        self._seed = run.order.seed
        self._rng = random.Random(f"{self._seed} steps")
        self._client_backoff = {
            name: backoff_for(each.retry) for name, each in run.scenario.downstream.items()
        }
        self._running: dict[int, _Running] = {}
        self._gone: set[str] = set()
        self._tickets = itertools.count()
        run.control.handlers |= {"start": self.start, "call": self.call, "end": self.end}

    def busy_pids(self) -> set[int]:
        """The processes that are in the middle of an attempt."""
        return {running.pid for running in self._running.values()}

    def instance_gone(self, instance: str) -> None:
        """Drop an instance's attempts, and close its connections."""
        self._gone.add(instance)
        for ticket, running in list(self._running.items()):
            if running.record.instance == instance:
                self._finish(ticket)
        for service in self._services.values():
            service.connections.close(instance)

    async def start(self, message: Message) -> Message:
        """Begin an attempt. Each step is ["cpu", seconds], ["wait", seconds] or ["call", its number, lanes]."""
        job = self._jobs[message["job"]]
        record = self._recorder.start(self._recorder.job(job.id), message["instance"], self._clock.epoch())
        ticket = next(self._tickets)
        if message["instance"] in self._gone:  # it sent this just before it was killed
            self._recorder.interrupt(message["instance"])
            return {"ticket": ticket, "steps": []}
        deadline = self._clock.now() + (job.job_class.fleet.runtime.job_timeout or math.inf)
        running = _Running(record, job, message["retries"], message["pid"], deadline)
        self._running[ticket] = running
        return {"ticket": ticket, "steps": list(self._draw_steps(running))}

    async def call(self, message: Message) -> Message | Response:
        """Make one call on one lane. The answer says whether to call `again`, after `sleep_s`."""
        running = self._running.get(message["ticket"])
        if running is None:
            return {"again": False, "failed": True}
        number = message["step"]
        self._check_deadline(running, number)
        if running.job.job_class.steps[number].call is None:
            await self._take_other_step(running, number)
        elif lane := self._take_lane(running, number, message["lane"]):
            return await self._call_on_lane(running, number, message["lane"], lane)
        return {"again": False, "failed": running.failed}

    async def end(self, message: Message) -> Message:
        """The outcome, and the scenario's delay before a retry, for a library that has no setting for it."""
        if message["ticket"] not in self._running:
            return {"outcome": "interrupted"}
        running = self._finish(message["ticket"])
        job = running.job
        last_step = len(job.job_class.steps) - 1
        self._check_deadline(running, last_step)
        retry = job.job_class.fleet.retry
        outcome = "interrupted" if message.get("interrupted") else self._outcome(running)
        self._recorder.end(running.record, outcome, self._clock.epoch(), message["cpu_s"])
        if outcome != "retry":
            too_old = outcome == "failed" and running.retries < retry.max_retries
            return {"outcome": outcome, "too_old": too_old}
        if retry.resume:
            job.resume_step = last_step if running.failed_step is None else running.failed_step
            job.resume_calls = running.unfinished.get(job.resume_step, 0)
        jittered = backoff_for(retry)
        unjittered = backoff_for(retry.but(jitter="none"))
        return {
            "outcome": outcome,
            "delay_s": backoff_s(jittered, running.retries, self._rng.random(), running.retry_after_s),
            "unjittered_s": backoff_s(unjittered, running.retries, 0.0, running.retry_after_s),
        }

    def _draw_steps(self, running: _Running) -> Iterator[list[object]]:
        job = running.job
        job_class = job.job_class
        for number in range(job.resume_step, len(job_class.steps)):
            step = job_class.steps[number]
            if step.cpu:
                yield ["cpu", next(job_class.times[number])]
            elif step.wait and running.deadline == math.inf:
                yield ["wait", next(job_class.times[number])]
            elif step.call is None:
                yield ["call", number, 1]
            elif calls := self._calls_to_make(job, number):
                running.unstarted[number] = calls
                running.unfinished[number] = calls
                yield ["call", number, min(calls, step.parallel)]

    def _calls_to_make(self, job: Job, number: int) -> int:
        if number == job.resume_step and job.resume_calls:
            return job.resume_calls
        return min(MAX_CALLS, self._draw_count(job.job_class, number))

    def _draw_count(self, job_class: JobClass, number: int) -> int:
        """A count of 2.5 is two or three, equally often."""
        return int(next(job_class.counts[number]) + self._rng.random())

    def _check_deadline(self, running: _Running, number: int) -> None:
        if not running.failed and self._clock.now() > running.deadline:
            running.failed_step = number

    async def _take_other_step(self, running: _Running, number: int) -> None:
        """A release, an enqueue, or a wait that the job's timeout may cut short."""
        job_class = running.job.job_class
        step = job_class.steps[number]
        if running.failed:
            return
        if step.release is not None:
            self._release(running, step.release)
        elif step.enqueue is not None:
            count = self._draw_count(job_class, number)
            self._enqueue(self._jobs.add_children(running.job, step.enqueue, count))
        else:
            wait_s = next(job_class.times[number])
            left_s = running.deadline - self._clock.now()
            await self._clock.sleep(min(wait_s, left_s))
            if wait_s > left_s:
                running.failed_step = number

    def _take_lane(self, running: _Running, number: int, lane: int) -> _Lane | None:
        """The call that this lane is retrying, or else the step's next. None if there is neither."""
        if lane in running.lanes:
            return running.lanes.pop(lane)
        if not running.has_calls_left(number):
            return None
        running.unstarted[number] -= 1
        job = running.job
        step = job.job_class.steps[number]
        meters = self._services[str(step.call)].meters
        if not meters:
            return _Lane(0, Charge())
        # A call costs the same in every attempt of its job. Drawn afresh, cheap tries would slip past a limit.
        rng = random.Random(f"{self._seed} {job.id} {number} {running.unstarted[number]}")
        return _Lane(0, draw_charge(step, meters, rng, job.cost_factor))

    async def _call_on_lane(self, running: _Running, number: int, lane_number: int, lane: _Lane) -> Response:
        job_class = running.job.job_class
        step = job_class.steps[number]
        service = self._services[str(step.call)]
        call = Call(
            started_at=self._clock.epoch(),
            latency_s=next(job_class.times[number]),
            charge=lane.charge,
            tenant=running.job.tenant,
            instance=running.record.instance,
            deadline=running.deadline,
            connected=service.name in running.held,
            holds=step.hold or service.name in running.held,
        )
        await self._make(call, running, service)
        sleep_s = None
        if call.status == "ok":
            running.unfinished[number] -= 1
        elif (sleep_s := self._client_delay_s(call, service, lane.retries)) is not None:
            running.lanes[lane_number] = _Lane(lane.retries + 1, lane.charge)
        else:
            running.failed_step = number
            running.retry_after_s = max(running.retry_after_s, call.retry_after_s)
        again = lane_number in running.lanes or running.has_calls_left(number)
        advice = {"again": again, "sleep_s": sleep_s or 0.0, "failed": running.failed}
        return Response(advice, call.http_status, call.headers)

    def _client_delay_s(self, call: Call, service: Service, retries: int) -> float | None:
        """How long the client waits to try a failed call again. None if it gives up."""
        policy = self._client_backoff[service.name]
        if retries >= policy.max_retries:
            return None
        delay_s = backoff_s(policy, retries, self._rng.random(), call.retry_after_s)
        if self._clock.now() + delay_s >= call.deadline:
            return None
        return delay_s

    async def _make(self, call: Call, running: _Running, service: Service) -> None:
        was_held = call.connected
        try:
            await service.serve(call)
        finally:
            self._recorder.call(running.record, service.name, call)
            if call.connected and not was_held:
                running.held.add(service.name)
                if running.record not in self._recorder.running:  # its instance went meanwhile
                    self._release(running, service.name)

    def _outcome(self, running: _Running) -> str:
        job = running.job
        if not running.failed and not job.doomed:
            return "ok"
        retry = job.job_class.fleet.retry
        too_old = self._clock.now() - job.due_s >= (retry.give_up_after or math.inf)
        if too_old or running.retries >= retry.max_retries:
            return "failed"
        return "retry"

    def _release(self, running: _Running, downstream: str) -> None:
        if downstream in running.held:
            running.held.remove(downstream)
            self._services[downstream].connections.release(running.record.instance)

    def _finish(self, ticket: int) -> _Running:
        running = self._running.pop(ticket)
        for downstream in list(running.held):
            self._release(running, downstream)
        return running
