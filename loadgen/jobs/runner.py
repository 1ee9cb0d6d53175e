"""The supervisor's side of an attempt: it draws the steps, answers the calls, and decides the outcome.

For a call step the worker opens some lanes, and each makes HTTP calls. The answer is the mock's, with a real
status, and its body says what a client with the scenario's retry policy would do next.
"""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.context import RunContext
from loadgen.control import Message, Response
from loadgen.draws import draws
from loadgen.feed.feed import ScheduledJob
from loadgen.mock.service import Call, Service
from loadgen.recorder import Attempt
from workerplan.models.backoff import backoff_for, backoff_s
from workerplan.models.workload import Schedule
from workerplan.scenario import FleetSpec, Job, Step


def job_id(index: int) -> str:
    """The id of the job at this place in the schedule."""
    return f"j{index + 1}"  # BullMQ refuses ids that are whole numbers


class _JobClass(NamedTuple):
    name: str
    job: Job
    fleet: FleetSpec
    step_times: list[Iterator[float]]


class _Lane(NamedTuple):
    """A call that its client is about to try, or to try again."""

    retries: int
    cost: float


@dataclass(slots=True)
class _Running:
    record: Attempt
    index: int
    job_class: _JobClass
    retries: int
    pid: int
    unstarted: dict[int, int] = field(default_factory=dict)  # calls, by step
    unfinished: dict[int, int] = field(default_factory=dict)
    lanes: dict[int, _Lane] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)
    failed_step: int | None = None
    retry_after_s: float = 0.0

    def has_calls_left(self, step: int) -> bool:
        return self.failed_step is None and self.unstarted[step] > 0


class JobRunner:
    """Answers the `start`, `call` and `end` messages of our workers."""

    def __init__(self, run: RunContext, schedule: Schedule) -> None:
        scenario = run.scenario
        self._schedule = schedule
        self._services = run.services
        self._recorder = run.recorder
        self._clock = run.clock
        self._seed = run.order.seed
        self._rng = random.Random(f"{self._seed} steps")
        self._classes = [
            _JobClass(name, job, scenario.fleet_of(name), [draws(step.time, self._rng) for step in job.steps])
            for name, job in scenario.job.items()
        ]
        self._doomed = [self._rng.random() < self._classes[kind].job.always_fails for kind in schedule.kinds]
        self._client_backoff = {name: backoff_for(each.retry) for name, each in scenario.downstream.items()}
        self._resume_at: dict[int, tuple[int, int]] = {}  # by job: a step, and the calls that it has left
        self._running: dict[int, _Running] = {}
        self._gone: set[str] = set()
        self._tickets = itertools.count()
        run.control.handlers |= {"start": self.start, "call": self.call, "end": self.end}

    def scheduled_jobs(self) -> list[ScheduledJob]:
        """Every job of the schedule, for Locust."""
        classes = [self._classes[kind] for kind in self._schedule.kinds]
        return [
            ScheduledJob(job_id(index), classes[index].name, due_s, classes[index].fleet.name)
            for index, due_s in enumerate(self._schedule.times.tolist())
        ]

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
            service.close_pool(instance)

    async def start(self, message: Message) -> Message:
        """Begin an attempt. Each step is ["cpu", seconds], ["wait", seconds] or ["call", its number, lanes]."""
        index = int(message["job"][1:]) - 1
        job_class = self._classes[self._schedule.kinds[index]]
        job = self._recorder.job(message["job"])
        job.name = job_class.name
        job.due_s = float(self._schedule.times[index])
        record = self._recorder.start(job, message["instance"], self._clock.epoch())
        ticket = next(self._tickets)
        if message["instance"] in self._gone:  # it sent this just before it was killed
            self._recorder.interrupt(message["instance"])
            return {"ticket": ticket, "steps": []}
        running = _Running(record, index, job_class, message["retries"], message["pid"])
        self._running[ticket] = running
        return {"ticket": ticket, "steps": list(self._draw_steps(running))}

    async def call(self, message: Message) -> Message | Response:
        """Make one call on one lane. The answer says whether to call `again`, after `sleep_s`."""
        running = self._running.get(message["ticket"])
        if running is None:
            return {"again": False, "failed": True}
        number = message["step"]
        step = running.job_class.job.steps[number]
        if step.release is not None:
            self._release(running, step.release)
        lane = self._take_lane(running, number, message["lane"]) if step.call else None
        if step.call is None or lane is None:
            return {"again": False, "failed": running.failed_step is not None}
        call = Call(self._clock.epoch(), next(running.job_class.step_times[number]), lane.cost)
        await self._make(call, running, self._services[step.call], step.hold)

        policy = self._client_backoff[step.call]
        sleep_s = 0.0
        if call.status == "ok":
            running.unfinished[number] -= 1
        elif lane.retries < policy.max_retries:
            running.lanes[message["lane"]] = _Lane(lane.retries + 1, lane.cost)
            sleep_s = backoff_s(policy, lane.retries, self._rng.random(), call.retry_after_s)
        else:
            running.failed_step = number
            running.retry_after_s = max(running.retry_after_s, call.retry_after_s)
        again = message["lane"] in running.lanes or running.has_calls_left(number)
        advice = {"again": again, "sleep_s": sleep_s, "failed": running.failed_step is not None}
        return Response(advice, call.http_status, call.headers)

    async def end(self, message: Message) -> Message:
        """The outcome, and the scenario's delay before a retry, for a library that has no setting for it."""
        if message["ticket"] not in self._running:
            return {"outcome": "interrupted"}
        running = self._finish(message["ticket"])
        retry = running.job_class.fleet.retry
        outcome = "interrupted" if message.get("interrupted") else self._outcome(running)
        self._recorder.end(running.record, outcome, self._clock.epoch(), message["cpu_s"])
        if outcome != "retry":
            too_old = outcome == "failed" and running.retries < retry.max_retries
            return {"outcome": outcome, "too_old": too_old}
        if retry.resume:
            step = running.failed_step
            if step is None:
                step = len(running.job_class.job.steps) - 1
            self._resume_at[running.index] = step, running.unfinished.get(step, 0)
        unjittered = backoff_for(retry.but(jitter="none"))
        return {
            "outcome": outcome,
            "delay_s": backoff_s(
                backoff_for(retry), running.retries, self._rng.random(), running.retry_after_s
            ),
            "unjittered_s": backoff_s(unjittered, running.retries, 0.0, running.retry_after_s),
        }

    def _draw_steps(self, running: _Running) -> Iterator[list[object]]:
        first, calls_left = self._resume_at.get(running.index, (0, 0))
        for number, step in list(enumerate(running.job_class.job.steps))[first:]:
            if step.release is not None:
                yield ["call", number, 1]
            elif step.call is None:
                yield ["cpu" if step.cpu else "wait", next(running.job_class.step_times[number])]
            elif calls := (number == first and calls_left) or int(step.times + self._rng.random()):
                running.unstarted[number] = calls
                running.unfinished[number] = calls
                yield ["call", number, min(calls, step.parallel)]

    def _take_lane(self, running: _Running, number: int, lane: int) -> _Lane | None:
        """The call that this lane is retrying, or else the step's next. None if there is neither."""
        if lane in running.lanes:
            return running.lanes.pop(lane)
        if not running.has_calls_left(number):
            return None
        running.unstarted[number] -= 1
        return _Lane(0, self._cost(running, running.job_class.job.steps[number], number))

    def _cost(self, running: _Running, step: Step, number: int) -> float:
        """A call costs the same in every attempt of its job."""
        cost = step.cost_of("cost").average
        if step.cost_of("cost").scv:
            call = f"{self._seed} {running.index} {number} {running.unstarted[number]}"
            cost = float(step.cost_of("cost").quantile(random.Random(call).random()))
        return cost * float(self._schedule.costs[running.index])

    def _outcome(self, running: _Running) -> str:
        if running.failed_step is None and not self._doomed[running.index]:
            return "ok"
        retry = running.job_class.fleet.retry
        age_s = self._clock.now() - self._schedule.times[running.index]
        too_old = retry.give_up_after is not None and age_s >= retry.give_up_after
        return "failed" if too_old or running.retries >= retry.max_retries else "retry"

    async def _make(self, call: Call, running: _Running, service: Service, hold: bool) -> None:
        instance = running.record.instance
        borrowed = False
        try:
            if service.name not in running.held:
                if not await service.connect(call, instance):
                    return
                if hold and running.record in self._recorder.running:
                    running.held.add(service.name)
                else:
                    borrowed = True
            await service.answer(call, service.downstream.timeout)
        finally:
            if borrowed:
                service.disconnect(instance)
            self._recorder.call(running.record, service.name, call)

    def _release(self, running: _Running, downstream: str) -> None:
        if downstream in running.held:
            running.held.remove(downstream)
            self._services[downstream].disconnect(running.record.instance)

    def _finish(self, ticket: int) -> _Running:
        running = self._running.pop(ticket)
        for downstream in list(running.held):
            self._release(running, downstream)
        return running
