"""The closed forms and the simulator, each asked about the same runs.

A backlog tests what a model says of throughput, and a stream what it says of waiting. Where no run of one
shape was recorded, the formulas are held against the simulator instead.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from workerplan import words
from workerplan.analysis.evidence.replay import conditions, fleet_of, name_of
from workerplan.analysis.result import Result
from workerplan.errors import InputError
from workerplan.experiments.comparing import without_goals
from workerplan.models.intervals import Interval
from workerplan.models.prepared import PreparedScenario
from workerplan.models.queueing import Station, fit_usl, ggc, mmc, mva
from workerplan.prediction.predicting import predict
from workerplan.runs import Run
from workerplan.scenario import Deployment, Fleet, Rate, Scenario
from workerplan.scenario.work import Arrivals, Work

THROUGHPUT = "throughput_per_s"
WAIT = "wait_mean_s"
SIMULATOR = "Simulator"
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
USUAL_SLOTS = 16
FAR_OFF = 0.5
"""An error past which a formula is not said to be within anything."""


@dataclass(frozen=True)
class Case:
    """One run, and what each model says of one metric in it."""

    name: str
    metric: str
    slots: int
    measured: float | None
    """None for a simulated run that stands in for a real one."""
    simulated: Interval
    formulas: dict[str, float]

    @property
    def truth(self) -> float:
        """The measurement, or else the simulator's mean."""
        return self.simulated.mean if self.measured is None else self.measured

    def errors(self) -> dict[str, float]:
        """Each model's error, relative to `truth`."""
        if not self.truth:
            return {}
        answers = dict(self.formulas)
        if self.measured is not None:
            answers[SIMULATOR] = self.simulated.mean
        return {model: answer / self.truth - 1 for model, answer in answers.items()}


@dataclass(frozen=True, repr=False)
class Models(Result):
    """Cases of throughput, and then cases of the time in the queue."""

    cases: list[Case]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "run": case.name,
                "metric": case.metric,
                "measured": case.measured,
                SIMULATOR: case.simulated.mean,
            }
            | case.formulas
            for case in self.cases
        ]


def worst_errors(cases: Iterable[Case]) -> dict[str, tuple[float, Case]]:
    """Each model's largest error, and the case in which it made it."""
    worst: dict[str, tuple[float, Case]] = {}
    for case in cases:
        for model, error in case.errors().items():
            if model not in worst or abs(error) > abs(worst[model][0]):
                worst[model] = (error, case)
    return worst


def finding_for(cases: list[Case]) -> str:
    """The best model and the worst, for cases of one metric."""
    worst = {model: abs(error) for model, (error, _) in worst_errors(cases).items() if model != "USL"}
    what = "throughput" if cases[0].metric == THROUGHPUT else "the mean time in the queue"
    truth = "the simulator" if cases[0].measured is None else "what was measured"
    if not worst:
        return f"There is too little to compare the models on {what}."
    if all(
        case.measured is not None and all(map(case.simulated.holds, case.formulas.values())) for case in cases
    ):
        return f"On {what}, the models differ by less than chance would in these runs."
    best = min(worst, key=worst.__getitem__)
    last = max(worst, key=worst.__getitem__)
    if math.isinf(worst[best]):
        return f"On {what}, the formulas say that the queue would keep growing."
    if worst[best] > FAR_OFF:
        return f"On {what}, no formula comes near {truth}: the best is off by up to {words.percent(worst[best])}."
    text = f"On {what}, {INTRODUCTIONS[best]} is within {words.percent(worst[best])} of {truth}"
    if math.isinf(worst[last]):
        return f"{text}; {INTRODUCTIONS[last]} says that the queue would keep growing."
    if worst[last] > 1.05 * worst[best]:
        return f"{text}; {INTRODUCTIONS[last]} is off by up to {words.percent(worst[last])}."
    return f"{text}."


def compare_models(scenario: Scenario, runs: Iterable[Run] = (), *, seed: int = 0) -> Models:
    """Little's law, MVA, the USL, Erlang C, Allen-Cunneen and the simulator, beside what was measured.

    The formulas describe one queue. Of several fleets, the one with the most arrivals is simulated alone.
    """
    if not scenario.job:
        return Models("There are no jobs to model yet.", "Measure a fleet, or import a log.", [])
    cases = []
    for run in runs:
        like = conditions(scenario, run)
        if like and len(like.fleets) == 1 and (fleet := fleet_of(run)):
            measured = run.metrics()[_metric_of(like)]
            if measured is not None:
                cases += _case(name_of(run), like, fleet, measured, seed)
    seen = {case.metric for case in cases}
    busiest = max(scenario.fleets.values(), key=lambda spec: sum(scenario.shares[job] for job in spec.jobs))
    for name, like, fleet in _stand_ins(scenario, busiest.name):
        if _metric_of(like) not in seen:
            cases += _case(name, like, fleet, None, seed)

    cases.sort(key=lambda case: case.slots)
    groups = [_with_usl([case for case in cases if case.metric == metric]) for metric in (THROUGHPUT, WAIT)]
    finding, *details = [finding_for(group) for group in groups if group] or ["The jobs take no time."]
    if len(scenario.fleets) > 1:
        details.append(f"The formulas describe one queue, so this is the {busiest.name} fleet alone.")
    return Models(finding, " ".join(details), [case for group in groups for case in group])


def _metric_of(scenario: Scenario) -> str:
    return WAIT if scenario.work.keeps_coming else THROUGHPUT


def _case(name: str, scenario: Scenario, fleet: Fleet, measured: float | None, seed: int) -> list[Case]:
    prepared = PreparedScenario(scenario)
    metric = _metric_of(scenario)
    prediction = predict(scenario, fleet, seed=seed, effort="quick" if measured is None else "full")
    simulated = prediction.metrics[metric]
    if simulated is None or not prepared.per_job.slot_s:
        return []
    formulas = _waits if metric == WAIT else _throughputs
    return [Case(name, metric, fleet.slots, measured, simulated, formulas(prepared, prediction.deployment))]


def _throughputs(prepared: PreparedScenario, deployment: Deployment) -> dict[str, float]:
    per_job = prepared.per_job
    [spec] = prepared.fleets.values()
    cpu = Station("cpu", per_job.cpu_s, None)
    if spec.has_instances:
        cores = deployment.instances * spec.cores
        cpu = Station("cpu", per_job.cpu_s * math.ceil(cores) / cores, math.ceil(cores))
    pools = [
        Station(name, per_job.connection_s[name], each.usable_connections)
        for name, each in prepared.scenario.downstream.items()
        if each.connections
    ]
    think_s = max(0.0, per_job.slot_s - per_job.cpu_s - sum(pool.demand_s for pool in pools))
    return {
        "Little’s law": prepared.reachable(deployment)[0].jobs_per_s,
        "MVA": mva(deployment.slots, [cpu, *pools], think_s).throughput_per_s,
    }


def _waits(prepared: PreparedScenario, deployment: Deployment) -> dict[str, float]:
    job_s = prepared.per_job.slot_s
    queue = (float(prepared.work.rates.sum()), job_s, deployment.slots)
    general = ggc(*queue, prepared.work.gaps.scv, float(prepared.durations().var() / job_s**2))
    return {"Erlang C": mmc(*queue).wait_mean_s, "Allen-Cunneen": general.wait_mean_s}


def _with_usl(cases: list[Case]) -> list[Case]:
    if len({case.slots for case in cases if case.metric == THROUGHPUT}) < 3:
        return cases
    try:
        curve = fit_usl([case.slots for case in cases], [case.truth for case in cases])
    except InputError:
        return cases
    return [
        replace(case, formulas=case.formulas | {"USL": float(curve.throughput(case.slots))}) for case in cases
    ]


def _stand_ins(scenario: Scenario, name: str) -> Iterator[tuple[str, Scenario, Fleet]]:
    """Backlogs on fleets either side of the lowest ceiling, and ever faster streams on a safe fleet."""
    alone = scenario.but(work=Work(backlog=STAND_IN_JOBS))
    if scenario.fleet_tables:
        alone = alone.only(name)
    alone = without_goals(alone).but(worker=alone.worker.but(autoscale=None), event=())
    prepared = PreparedScenario(alone)
    job_s = prepared.per_job.slot_s
    if not job_s:
        return
    family = float(prepared.work.family(None).sum())
    backlog = alone.but(work=Work(backlog=math.ceil(STAND_IN_JOBS / family)))
    instances = alone.worker.instances or 1
    ceilings = prepared.reachable(alone.deployment(Fleet(instances, 1)))
    shared = [ceiling.jobs_per_s for ceiling in ceilings if ceiling.kind != "slots"]
    knee = min(MOST_SLOTS, min(shared) * job_s if shared else USUAL_SLOTS) / instances
    for width in sorted({max(1, round(knee * factor)) for factor in (0.25, 0.5, 0.9, 1.3, 2)}):
        yield f"{instances}x{width}", backlog, Fleet(instances, width)

    safe = Fleet(instances, max(1, round(knee / 2)))
    stated = scenario.work.arrivals
    for busy in (0.7, 0.8, 0.9):
        per_s = busy * min([safe.slots / job_s, *shared])
        rate = Rate(per_s / family, 1.0)
        arrivals = Arrivals.model_construct(rate=rate, burstiness=stated.burstiness if stated else 1.0)
        stream = alone.but(work=Work.model_construct(arrivals=arrivals))
        yield f"{safe} at {words.rate(per_s, 'jobs')}", stream, safe
