"""Tells the workers that run a scenario's jobs what to do, so that their code stays thin in any language.

A worker reports the `start` of an attempt and gets its steps, already drawn. It burns CPU and sleeps itself.
For a call step it opens some lanes, and each makes HTTP calls. The answer is the mock's, with a real status,
and its body says what a client with the scenario's retry policy would do next. At the `end` the worker learns
whether the attempt failed, and leaves the retry to its library.
"""

import itertools
import random
from dataclasses import dataclass, field

from loadgen.clock import Clock
from loadgen.ledger import Attempt, Ledger
from loadgen.server import Answer, Message, Route
from loadgen.service import Call, Service, draws
from workerplan.models.backoff import backoff_for, backoff_s
from workerplan.models.workload import Schedule
from workerplan.scenario import Scenario, Step


def job_id(index: int) -> str:
    return f"j{index + 1}"  # BullMQ refuses ids that are whole numbers


@dataclass(slots=True)
class _Running:
    record: Attempt
    index: int
    retries: int
    pid: int
    unstarted: dict[int, int] = field(default_factory=dict)  # calls, by step
    unfinished: dict[int, int] = field(default_factory=dict)
    lanes: dict[int, tuple[int, float]] = field(default_factory=dict)  # retries so far, and the call's cost
    held: set[str] = field(default_factory=set)
    failed_step: int | None = None
    retry_after_s: float = 0.0


class Conductor:
    def __init__(
        self,
        scenario: Scenario,
        jobs: Schedule,
        services: dict[str, Service],
        ledger: Ledger,
        clock: Clock,
        seed: int,
    ) -> None:
        self._jobs, self._services, self._ledger, self._clock = jobs, services, ledger, clock
        self._classes = list(scenario.job.items())
        self._chance = chance = random.Random(f"{seed} steps")
        self._times = [[draws(step.time, chance) for step in job.steps] for _, job in self._classes]
        self._seed = seed
        self._doomed = [chance.random() < self._classes[kind][1].always_fails for kind in jobs.kinds]
        self._retry = scenario.retry
        self._backoff = backoff_for(self._retry)
        self._unjittered = backoff_for(self._retry.but(jitter="none"))
        self._client_backoff = {name: backoff_for(each.retry) for name, each in scenario.downstream.items()}
        self._resume_at: dict[int, tuple[int, int]] = {}  # by job: a step, and the calls that it has left
        self._running: dict[int, _Running] = {}
        self._gone: set[str] = set()
        self._tickets = itertools.count()
        self.routes: dict[str, Route] = {"start": self.start, "call": self.call, "end": self.end}

    def pids(self) -> set[int]:
        """The processes that are in the middle of an attempt."""
        return {running.pid for running in self._running.values()}

    def instance_gone(self, instance: str) -> None:
        self._gone.add(instance)
        for ticket, running in list(self._running.items()):
            if running.record.instance == instance:
                self._finish(ticket)
        for service in self._services.values():
            service.close_pool(instance)

    async def start(self, message: Message) -> Message:
        """Each step is ["cpu", seconds], ["wait", seconds] or ["call", its number, lanes]."""
        index, ticket = int(message["job"][1:]) - 1, next(self._tickets)
        kind, job = self._jobs.kinds[index], self._ledger.job(message["job"])
        job.name, job.due_s = self._classes[kind][0], float(self._jobs.times[index])
        record = self._ledger.start(job, message["instance"], self._clock.epoch())
        if message["instance"] in self._gone:  # its last words
            self._ledger.interrupt(message["instance"])
            return {"ticket": ticket, "steps": []}
        running = self._running[ticket] = _Running(record, index, message["retries"], message["pid"])
        first, calls_left = self._resume_at.get(index, (0, 0))
        steps: list[list[object]] = []
        for number, step in list(enumerate(self._steps(running)))[first:]:
            if step.release is not None:
                steps.append(["call", number, 1])
            elif step.call is None:
                steps.append(["cpu" if step.cpu else "wait", next(self._times[kind][number])])
            elif calls := (number == first and calls_left) or int(step.times + self._chance.random()):
                running.unstarted[number] = running.unfinished[number] = calls
                steps.append(["call", number, min(calls, step.parallel)])
        return {"ticket": ticket, "steps": steps}

    async def call(self, message: Message) -> Message | Answer:
        """One call on one lane. The answer says whether to call `again`, after `sleep_s`."""
        if (running := self._running.get(message["ticket"])) is None:
            return {"again": False, "failed": True}
        number, lane = message["step"], message["lane"]
        step, kind = self._steps(running)[number], self._jobs.kinds[running.index]
        if step.release is not None:
            self._release(running, step.release)
        if step.call is None or not (lane in running.lanes or self._more(running, number)):
            return {"again": False, "failed": running.failed_step is not None}
        if lane not in running.lanes:
            running.unstarted[number] -= 1
            running.lanes[lane] = 0, self._cost(running, step, number)
        retries, cost = running.lanes.pop(lane)
        call = Call(self._clock.epoch(), next(self._times[kind][number]), cost)
        await self._make(call, running, self._services[step.call], step.hold)

        policy, sleep_s = self._client_backoff[step.call], 0.0
        if call.status == "ok":
            running.unfinished[number] -= 1
        elif retries < policy.max_retries:
            running.lanes[lane] = retries + 1, cost
            sleep_s = backoff_s(policy, retries, self._chance.random(), call.retry_after_s)
        else:
            running.failed_step = number
            running.retry_after_s = max(running.retry_after_s, call.retry_after_s)
        again = lane in running.lanes or self._more(running, number)
        advice = {"again": again, "sleep_s": sleep_s, "failed": running.failed_step is not None}
        return Answer(advice, call.http_status, call.headers)

    def _cost(self, running: _Running, step: Step, number: int) -> float:
        """A call costs the same in every attempt of its job."""
        cost = step.cost_of("cost").average
        if step.cost_of("cost").scv:
            call = f"{self._seed} {running.index} {number} {running.unstarted[number]}"
            cost = float(step.cost_of("cost").quantile(random.Random(call).random()))
        return cost * float(self._jobs.costs[running.index])

    async def end(self, message: Message) -> Message:
        """The outcome, and the scenario's delay before a retry, for a library that has no setting for it."""
        if message["ticket"] not in self._running:
            return {"outcome": "interrupted"}
        running = self._finish(message["ticket"])
        outcome = "interrupted" if message.get("interrupted") else self._outcome(running)
        self._ledger.end(running.record, outcome, self._clock.epoch(), message["cpu_s"])
        if outcome != "retry":
            return {
                "outcome": outcome,
                "too_old": outcome == "failed" and running.retries < self._retry.max_retries,
            }
        if self._retry.resume:
            step = len(self._steps(running)) - 1 if running.failed_step is None else running.failed_step
            self._resume_at[running.index] = step, running.unfinished.get(step, 0)
        return {
            "outcome": outcome,
            "delay_s": backoff_s(
                self._backoff, running.retries, self._chance.random(), running.retry_after_s
            ),
            "unjittered_s": backoff_s(self._unjittered, running.retries, 0.0, running.retry_after_s),
        }

    def _outcome(self, running: _Running) -> str:
        if running.failed_step is None and not self._doomed[running.index]:
            return "ok"
        age_s = self._clock.now() - self._jobs.times[running.index]
        too_old = self._retry.give_up_after is not None and age_s >= self._retry.give_up_after
        return "failed" if too_old or running.retries >= self._retry.max_retries else "retry"

    async def _make(self, call: Call, running: _Running, service: Service, hold: bool) -> None:
        instance, borrowed = running.record.instance, False
        try:
            if service.name not in running.held:
                if not await service.connect(call, instance):
                    return
                if hold and running.record in self._ledger.running:
                    running.held.add(service.name)
                else:
                    borrowed = True
            await service.answer(call, service.downstream.timeout)
        finally:
            if borrowed:
                service.disconnect(instance)
            self._ledger.call(running.record, service.name, call)

    def _steps(self, running: _Running) -> tuple[Step, ...]:
        return self._classes[self._jobs.kinds[running.index]][1].steps

    def _more(self, running: _Running, step: int) -> bool:
        return running.failed_step is None and running.unstarted[step] > 0

    def _release(self, running: _Running, downstream: str) -> None:
        if downstream in running.held:
            running.held.remove(downstream)
            self._services[downstream].disconnect(running.record.instance)

    def _finish(self, ticket: int) -> _Running:
        running = self._running.pop(ticket)
        for downstream in list(running.held):
            self._release(running, downstream)
        return running
