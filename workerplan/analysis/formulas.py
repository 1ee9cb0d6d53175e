"""The closed forms and the simulator, each asked about the same runs.

A backlog tests what a model says of throughput, and a stream what it says of waiting. Where no run of one
shape was recorded, the formulas are held against the simulator instead.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from workerplan import words
from workerplan.analysis.evidence import conditions, fleet_of, name_of
from workerplan.analysis.result import Result
from workerplan.errors import InputError
from workerplan.models.demand import durations
from workerplan.models.queueing import Station, fit_usl, ggc, mmc, mva
from workerplan.prediction.intervals import Interval
from workerplan.prediction.predicting import predict
from workerplan.prediction.system import System
from workerplan.runs import Run
from workerplan.scenario import Fleet, Goal, Rate, Scenario
from workerplan.scenario.work import Arrivals, Work

THROUGHPUT, WAIT, SIMULATOR = "throughput_per_s", "wait_mean_s", "Simulator"
PURPOSES = {
    "Little’s law": "Throughput as slots ÷ time per job. It holds below every limit, and is an upper bound past one.",
    "MVA": "Mean value analysis, for throughput when jobs queue for cores or connections. It ignores rate limits.",
    "USL": "The universal scalability law, a curve of throughput against slots. It holds only between the runs.",
    "Erlang C": "Time in the queue, for random arrivals and exponential job times, with only the slots shared.",
    "Allen-Cunneen": "Time in the queue, for bursty arrivals and any job times. It is best when the slots are busy.",
    SIMULATOR: "Everything, as far as the scenario is right. It has the limits, the retries and the runtime’s rules.",
}
INTRODUCTIONS = {
    "Little’s law": "Little’s law (slots ÷ time per job)",
    "MVA": "MVA (a formula for shared cores and connections)",
    "Erlang C": "Erlang C (a formula for random arrivals)",
    "Allen-Cunneen": "Allen-Cunneen (a formula for bursty arrivals)",
    SIMULATOR: "the simulator",
}
STAND_IN_JOBS = 5000
MOST_SLOTS = 256


@dataclass(frozen=True)
class Case:
    name: str
    metric: str
    slots: int
    measured: float | None
    simulated: Interval
    formulas: dict[str, float]

    def errors(self) -> dict[str, float]:
        """Relative to the measurement, or else to the simulator."""
        truth = self.simulated.mean if self.measured is None else self.measured
        answers = self.formulas | ({} if self.measured is None else {SIMULATOR: self.simulated.mean})
        return {model: answer / truth - 1 for model, answer in answers.items()} if truth else {}


@dataclass(frozen=True, repr=False)
class Models(Result):
    cases: list[Case]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {"run": c.name, "metric": c.metric, "measured": c.measured, SIMULATOR: c.simulated.mean}
            | c.formulas
            for c in self.cases
        ]


def worst_errors(cases: Iterable[Case]) -> dict[str, tuple[float, Case]]:
    errors = sorted(
        ((abs(e), model, e, case) for case in cases for model, e in case.errors().items()), key=lambda x: x[0]
    )
    return {model: (error, case) for _, model, error, case in errors}


def finding_for(cases: list[Case]) -> str:
    """For cases of one metric."""
    worst = {model: abs(error) for model, (error, _) in worst_errors(cases).items() if model != "USL"}
    what = "throughput" if cases[0].metric == THROUGHPUT else "the mean time in the queue"
    truth = "the simulator" if cases[0].measured is None else "what was measured"
    if not worst:
        return f"There is too little to compare the models on {what}."
    if all(c.measured is not None and all(map(c.simulated.holds, c.formulas.values())) for c in cases):
        return f"On {what}, the models differ by less than chance would in these runs."
    best, last = (pick(worst, key=worst.__getitem__) for pick in (min, max))

    def named(model: str) -> str:
        return INTRODUCTIONS[model]

    def off(model: str) -> str:
        return (
            f"is off by up to {words.percent(worst[model])}"
            if worst[model] < math.inf
            else "finds the queue unstable"
        )

    text = f"On {what}, {named(best)} is within {words.percent(worst[best])} of {truth}"
    if math.isinf(worst[best]):
        return f"On {what}, the formulas find the queue unstable."
    return f"{text}; {named(last)} {off(last)}." if worst[last] > 1.05 * worst[best] else f"{text}."


def compare_models(scenario: Scenario, runs: Iterable[Run] = (), *, seed: int = 0) -> Models:
    """Little's law, MVA, the USL, Erlang C, Allen-Cunneen and the simulator, beside what was measured."""
    cases = []
    for run in runs:
        if (like := conditions(scenario, run)) and (fleet := fleet_of(run)):
            metric = WAIT if like.work.keeps_coming else THROUGHPUT
            if (measured := run.metrics()[metric]) is not None:
                cases += _case(name_of(run), like, fleet, measured, seed)
    seen = {case.metric for case in cases}
    for name, like, fleet in _stand_ins(scenario) if scenario.job else ():
        if (WAIT if like.work.keeps_coming else THROUGHPUT) not in seen:
            cases += _case(name, like, fleet, None, seed)
    groups = [
        group
        for metric in (THROUGHPUT, WAIT)
        if (group := _with_usl(sorted((c for c in cases if c.metric == metric), key=lambda c: c.slots)))
    ]
    if not groups:
        return Models("There are no jobs to model yet.", "Measure a fleet, or import a log.", [])
    finding, *rest = map(finding_for, groups)
    return Models(finding, " ".join(rest), [case for group in groups for case in group])


def _case(name: str, scenario: Scenario, fleet: Fleet, measured: float | None, seed: int) -> list[Case]:
    system, metric = System.of(scenario), WAIT if scenario.work.keeps_coming else THROUGHPUT
    simulated = predict(scenario, fleet, seed=seed, effort="quick" if measured is None else "full").metrics[
        metric
    ]
    if simulated is None or not system.per_job.slot_s:
        return []
    formulas = _waits(system, fleet) if metric == WAIT else _throughputs(system, fleet)
    return [Case(name, metric, fleet.slots, measured, simulated, formulas)]


def _throughputs(system: System, fleet: Fleet) -> dict[str, float]:
    scenario, per_job = system.scenario, system.per_job
    cores = math.inf if scenario.runtime.pushed else fleet.instances * scenario.cores
    servers = None if math.isinf(cores) else math.ceil(cores)
    stations = [Station("cpu", per_job.cpu_s * (servers / cores if servers else 1), servers)]
    stations += [
        Station(name, per_job.connection_s[name], each.usable_connections)
        for name, each in scenario.downstream.items()
        if each.connections
    ]
    think_s = max(0.0, per_job.slot_s - per_job.cpu_s - sum(station.demand_s for station in stations[1:]))
    bound = system.binding(fleet)[0].jobs_per_s
    return {"Little’s law": bound, "MVA": mva(fleet.slots, stations, think_s).throughput_per_s}


def _waits(system: System, fleet: Fleet) -> dict[str, float]:
    arrivals, times = system.scenario.work.arrivals, durations(system.scenario)
    queue = (system.work.arriving_per_s, system.per_job.slot_s, fleet.slots)
    scv = float(times.var() / system.per_job.slot_s**2)
    general = ggc(*queue, arrivals.burstiness if arrivals else 1.0, scv)
    return {"Erlang C": mmc(*queue).wait_mean_s, "Allen-Cunneen": general.wait_mean_s}


def _with_usl(cases: list[Case]) -> list[Case]:
    if len({case.slots for case in cases if case.metric == THROUGHPUT}) < 3:
        return cases
    values = [case.simulated.mean if case.measured is None else case.measured for case in cases]
    try:
        curve = fit_usl([case.slots for case in cases], values)
    except InputError:
        return cases
    return [replace(c, formulas=c.formulas | {"USL": float(curve.throughput(c.slots))}) for c in cases]


def _stand_ins(scenario: Scenario) -> list[tuple[str, Scenario, Fleet]]:
    """Backlogs on fleets either side of the lowest ceiling, and ever faster streams on a safe fleet."""
    jobs = {name: job.but(goal=None) for name, job in scenario.job.items()}
    backlog = scenario.but(
        work=Work(backlog=STAND_IN_JOBS), goal=Goal(survive_rollout=False), event=(), job=jobs
    )
    system, instances = System.of(backlog), scenario.worker.instances or 1
    if not (job_s := system.per_job.slot_s):
        return []
    shared = [c.jobs_per_s for c in system.binding(Fleet(instances, 1)) if c.kind != "slots"]
    knee = min(MOST_SLOTS, min(shared) * job_s if shared else 16) / instances
    widths = sorted({max(1, round(knee * factor)) for factor in (0.25, 0.5, 0.9, 1.3, 2)})
    found = [(f"{instances}x{width}", backlog, Fleet(instances, width)) for width in widths]
    safe, stated = Fleet(instances, max(1, round(knee / 2))), scenario.work.arrivals
    for busy in (0.7, 0.8, 0.9):
        rate = Rate(busy * min([safe.slots / job_s, *shared]), 1.0)
        arrivals = Arrivals.model_construct(rate=rate, burstiness=stated.burstiness if stated else 1.0)
        stream = backlog.but(work=Work.model_construct(arrivals=arrivals))
        found.append((f"{safe} at {words.rate(rate.per_s)}", stream, safe))
    return found
