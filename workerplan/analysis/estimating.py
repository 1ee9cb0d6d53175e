"""A fleet by arithmetic alone, with each step shown. It knows nothing of retries, contention or deploys."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.result import Result
from workerplan.analysis.variants import needed_per_s
from workerplan.models.demand import Ceiling, durations
from workerplan.models.queueing import ggc
from workerplan.planning.planner import plannable
from workerplan.planning.relax import forbidding
from workerplan.planning.rows import first_true
from workerplan.prediction import goals
from workerplan.prediction.system import System
from workerplan.scenario import Fleet, Scenario
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS

HEADROOM = 1.25
CPU_BUSY = 0.8


def sketch(
    *,
    backlog: int = 0,
    within: str | None = None,
    arrivals: str | None = None,
    wait_p95: str | None = None,
    cpu: str | None = None,
    calls: float = 1,
    latency: str = "100ms",
    limit: str | None = None,
    runtime: str = "lease",
    cost_per_month: float | None = None,
) -> Scenario:
    """A scenario from a few numbers: each job makes `calls` to one API with a mean `latency`."""
    call = {"call": "api", "times": calls, "latency": {"mean": latency, "cv": 0.5}}
    tables = {"name": "A few numbers", "job": {"job": {"steps": [{"cpu": cpu}, call] if cpu else [call]}}}
    given = {
        "work.backlog": backlog,
        "work.arrivals": arrivals,
        "goal.drain_within": within,
        "goal.wait_p95": wait_p95,
        "worker.runtime": runtime,
        "worker.cost_per_month": cost_per_month,
        "downstream.api.limits": limit and [limit],
    }
    return Scenario.from_dict(tables | {"downstream": {"api": {}}}, "sketch").set(given)


@dataclass(frozen=True)
class Line:
    step: str
    arithmetic: str
    result: str


@dataclass(frozen=True, repr=False)
class Estimate(Result):
    lines: list[Line]
    fleet: Fleet | None
    job_s: float
    needed_per_s: float
    least_slots: int
    ceiling: Ceiling | None
    """The lowest that no fleet can raise."""

    def rows(self) -> list[dict[str, Any]]:
        return [asdict(line) for line in self.lines]


def estimate(scenario: Scenario) -> Estimate:
    """The floor from Little's law, the ceiling from the limits, and a fleet between the two."""
    system = plannable(scenario)
    job_s, rate, ceiling = system.per_job.slot_s, needed_per_s(system), next(iter(system.binding()), None)
    lines, least = _floor(system, rate)
    most = math.floor(ceiling.jobs_per_s * job_s + 1e-9) if ceiling else MAX_SLOTS
    for each in system.binding()[:3]:
        allows = f"{words.rate(each.jobs_per_s, 'jobs')} × {words.duration(job_s)}"
        lines.append(
            Line(
                "A ceiling", f"{allows}, from {each.label}", f"{words.number(each.jobs_per_s * job_s)} slots"
            )
        )

    def result(finding: str, detail: str, fleet: Fleet | None = None) -> Estimate:
        return Estimate(finding, detail, lines, fleet, job_s, rate, least, ceiling)

    if over := forbidding(system):
        allowed = f"{over[0].label} allows {words.rate(over[0].jobs_per_s)}"
        return result(f"No fleet can do it: the goal needs {words.rate(rate, 'jobs')}, and {allowed}.", "")
    slots = max(least, min(math.ceil(HEADROOM * least), round(math.sqrt(least * most))))
    rule = f"a quarter above the floor{', but no more than midway to the ceiling' if ceiling else ''}"
    lines.append(Line("Slots to run", rule, words.count(slots, "slot")))
    line, instances = _instances(system, rate, slots)
    if slots > MAX_SLOTS or instances > MAX_INSTANCES:
        return result(
            f"It takes {slots:,} slots on {instances:,} instances, which is past what can be planned.", ""
        )
    lines += [] if scenario.runtime.pushed else [line]
    fleet = Fleet(instances, math.ceil(slots / instances))
    detail = (
        f"Fewer than {words.count(least, 'slot')} cannot meet the goal" if least > 1 else "One slot would do"
    )
    detail += (
        f", and more than {most:,} reach {ceiling.label}." if ceiling else ". No stated limit sets a ceiling."
    )
    finding = f"By arithmetic, run {words.count(instances, 'instance')} × concurrency {fleet.concurrency:,}."
    return result(finding, detail, fleet)


def _floor(system: System, rate: float) -> tuple[list[Line], int]:
    scenario, per_job, work = system.scenario, system.per_job, system.work
    job_s, deadline_s = per_job.slot_s, scenario.goal.drain_within
    shares = {"CPU": per_job.cpu_s} | {f"in {name}": s for name, s in per_job.in_flight_s.items()}
    shares["of other time"] = job_s - sum(shares.values())
    added = " + ".join(f"{words.duration(s)} {what}" for what, s in shares.items() if s >= 1e-5)
    overlap = ", some of it at once" if shares["of other time"] < -1e-9 else ""
    by_deadline = deadline_s and rate > work.arriving_per_s
    asked = (
        f"{work.backlog:,} jobs ÷ {words.duration(deadline_s or 0)}"
        if by_deadline
        else "the mean rate of arrivals"
    )
    load = rate * job_s
    least = max(1, math.ceil(load - 1e-9))
    lines = [
        Line("Time per job", added + overlap, words.duration(job_s)),
        Line("Rate needed", asked, words.rate(rate, "jobs")),
        Line(
            "The floor",
            f"{words.rate(rate, 'jobs')} × {words.duration(job_s)} (Little’s law)",
            f"{words.number(load)} slots",
        ),
    ]
    if busiest := goals.max_busy(scenario):
        least = max(1, math.ceil(load / busiest - 1e-9))
        lines.append(
            Line(
                "With idle time",
                f"{words.number(load)} ÷ {words.percent(busiest)} busy",
                words.count(least, "slot"),
            )
        )
    goal, arrivals = scenario.goal, scenario.work.arrivals
    if arrivals and load and (goal.wait_p95 is not None or goal.wait_mean is not None):
        times = durations(scenario)
        scv = float(times.var() / times.mean() ** 2) if times.any() else 0.0

        def short_enough(slots: int) -> bool:
            queue = ggc(work.arriving_per_s, job_s, slots, arrivals.burstiness, scv)
            waits = ((queue.wait_quantile_s(0.95), goal.wait_p95), (queue.wait_mean_s, goal.wait_mean))
            return queue.stable and all(most is None or wait <= max(most, 1e-3) for wait, most in waits)

        least = first_true(min(least, MAX_SLOTS), MAX_SLOTS, short_enough)
        how = f"Allen-Cunneen, with burstiness {arrivals.burstiness:g} and job variability {scv:.2f}"
        lines.append(Line("With short waits", how, words.count(least, "slot")))
    return lines, least


def _instances(system: System, rate: float, slots: int) -> tuple[Line, int]:
    scenario, cores = system.scenario, rate * system.per_job.cpu_s
    widest = scenario.search.max_concurrency or scenario.runtime.max_concurrency
    fits = max(
        1, first_true(1, widest, lambda c: goals.memory_used(scenario, c) > scenario.goal.max_memory) - 1
    )
    needed = max(1, math.ceil(cores / (CPU_BUSY * scenario.cores)), math.ceil(slots / fits))
    cpu = f"{words.number(cores, 2)} cores of work at {CPU_BUSY * scenario.cores:g} each"
    line = Line(
        "Instances",
        f"enough for {cpu}, and for {slots:,} slots at up to {fits:,} each",
        words.count(needed, "instance"),
    )
    return line, 1 if scenario.runtime.pushed else needed
