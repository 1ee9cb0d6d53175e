"""One fleet on trial: replications are added until its verdict is clear, or the effort allowed is spent."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from workerplan import words
from workerplan.errors import InputError
from workerplan.models.sim.outcome import Outcome
from workerplan.models.sim.running import simulate
from workerplan.models.workload import Workload, workload
from workerplan.prediction import goals
from workerplan.prediction.intervals import ModelError, summarise
from workerplan.prediction.prediction import Figures, Miss, Prediction
from workerplan.prediction.shorten import SAMPLE_JOBS, SKETCH_JOBS, dilute, extrapolate, shorten
from workerplan.prediction.system import System
from workerplan.scenario import Event, Fleet, Scenario
from workerplan.seeds import checked_seed

Effort = Literal["quick", "firm", "search", "full"]
"""`quick` suits a slider. `firm` and `search` stop as soon as the verdict is plain, and `search` spends more on a
close call. `full` also gives steady intervals."""

MAX_REPLICATIONS = 100_000
MOST_REPLICATIONS, DECIDING_REPLICATIONS = 200, 1000
# Budgets in engine steps, of which a core does some 30 million a second. Setting up costs about SETUP_STEPS.
QUICK_STEPS, USUAL_STEPS, CLOSE_CALL_STEPS, SETUP_STEPS = 2e6, 12e6, 50e6, 20_000
SATURATED = 0.9


@dataclass(frozen=True)
class Method:
    """How to simulate."""

    seed: int = 0
    replications: int | None = None
    effort: Effort = "full"
    executor: Executor | None = None
    allowance: bool = True
    extrapolates: bool = True

    def __post_init__(self) -> None:
        checked_seed(self.seed)
        if self.replications is not None and not 1 <= self.replications <= MAX_REPLICATIONS:
            raise InputError(f"replications must be from 1 to {MAX_REPLICATIONS:,}.")

    def at(self, effort: Effort) -> "Method":
        return replace(self, effort=effort)


class Trial:
    def __init__(self, system: System, fleet: Fleet, method: Method, sample_jobs: int = SAMPLE_JOBS) -> None:
        self.system, self.fleet, self.method = system, fleet, method
        scenario = self.scenario = system.scenario
        self.targets = goals.targets(scenario)
        self.sample, self.factor = scenario, 1.0
        if method.extrapolates:
            self.sample, self.factor = shorten(
                scenario, system.work, fleet.slots, system.ceilings(fleet), sample_jobs
            )
        self.work = system.work if self.factor == 1 else workload(self.sample)
        self.drills = drills(replace(system, scenario=self.sample, work=self.work), fleet)
        self._calm: list[Outcome] = []
        self.outcomes: dict[str | None, list[Outcome]] = {None: [], **{name: [] for name in self.drills}}

    def run(self, effort: Effort | None = None) -> Prediction:
        effort = effort or self.method.effort
        if self.method.replications is not None:
            self._extend(self.method.replications)
        elif effort != "full" and not self._calm and (sketch := self._sketch()):
            return sketch
        else:
            self._replicate(effort)
        return self._prediction()

    def _sketch(self) -> Prediction | None:
        """Most fleets are far from any edge, and a few short runs show it."""
        sketch = Trial(self.system, self.fleet, self.method, SKETCH_JOBS)
        if sketch.factor < 2 * self.factor:
            return None
        sketch._extend(4)
        return sketch._prediction() if sketch._is_plain(may_pass=True, misses_needed=4) else None

    def _replicate(self, effort: Effort) -> None:
        self._extend(2)
        cost = sum(runs[0].steps + SETUP_STEPS for runs in self.outcomes.values())

        def affordable(budget: float, least: int, cap: int = MOST_REPLICATIONS) -> int:
            return 2 * int(min(cap, max(least, budget / cost)) / 2)

        usual, most = affordable(USUAL_STEPS, 8), affordable(CLOSE_CALL_STEPS, 8)
        stages = {
            "quick": [min(20, affordable(QUICK_STEPS, 4))],
            "firm": [6, min(24, usual), min(60, usual)],
            "search": [6, min(24, usual), usual, most],
            "full": [usual, most, affordable(CLOSE_CALL_STEPS, 8, DECIDING_REPLICATIONS)],
        }[effort]
        for index, count in enumerate(stages if cost < CLOSE_CALL_STEPS else [4]):
            may_stop = index > 0 or effort != "full"
            if not self._calm[0].finished or (may_stop and self._is_plain(may_pass=index > 0)):
                break
            self._extend(count)

    def _extend(self, count: int) -> None:
        numbers = range(len(self._calm), count)
        if not numbers:
            return
        calm = self._simulate(self.sample, numbers, self.work)
        self._calm += calm
        backlog = not self.scenario.work.keeps_coming
        waits_grow = backlog or self.system.overloaded(self.fleet) is not None
        whole = [extrapolate(outcome, self.factor, backlog, waits_grow) for outcome in calm]
        self.outcomes[None] += whole
        for name, drill in self.drills.items():
            runs = zip(self._simulate(drill, numbers, self.work), calm, whole, strict=True)
            self.outcomes[name] += [dilute(*run, self.factor) for run in runs]

    def _simulate(self, scenario: Scenario, numbers: range, work: Workload) -> list[Outcome]:
        return simulate(scenario, self.fleet, self.method.seed, numbers, self.method.executor, work)

    def _model_error(self, outcomes: list[Outcome]) -> ModelError | None:
        shares = [[o.metrics["throttled_share"], o.metrics["failed_share"]] for o in outcomes]
        throttled, failed = np.nan_to_num(shares).mean(axis=0).tolist()
        return (
            ModelError(throttled, failed, self.scenario.work.keeps_coming) if self.method.allowance else None
        )

    def _is_plain(self, may_pass: bool, misses_needed: int = 2) -> bool:
        """Whether more replications are unlikely to change the verdict."""
        if self._standing_misses():
            return True
        count, passes = len(self._calm), may_pass
        for outcomes in self.outcomes.values():
            error = self._model_error(outcomes)
            for target in self.targets:
                figures = [o.metrics if target.job is None else o.classes[target.job] for o in outcomes]
                values = np.nan_to_num([each[target.metric] for each in figures])
                # A fleet that meets the goal misses it in under one run of twenty.
                if (values > target.limit).sum() >= max(misses_needed, 0.05 * count + 0.7 * math.sqrt(count)):
                    return True
                extra = error.of(target.metric, float(values.mean())) if error else 0.0
                chance = values.std(ddof=1) / math.sqrt(count)
                if count >= 4 and values.mean() + extra - 3 * chance > target.limit:
                    return True
                reach = math.hypot((1.7 + 9 / math.sqrt(count)) * values.std(ddof=1), extra)
                # Where no failure is allowed, rejected calls warn of failures too rare to have shown yet.
                warned = target.limit == 0 and any(o.metrics["throttled_share"] for o in outcomes)
                passes = passes and values.mean() + reach <= target.limit and not warned
        return passes

    def _load(self) -> float:
        """The share of the slots that arriving jobs need, retries and contention included."""
        slot_s = np.nan_to_num(np.mean([outcome.metrics["slot_s_per_job"] for outcome in self._calm]))
        return float(self.system.work.arriving_per_s * slot_s / self.fleet.slots)

    def _standing_misses(self) -> list[Miss]:
        """The misses that need no interval."""
        system, load = self.system, self._load()
        misses = goals.broken_rules(self.scenario, self.fleet, system.per_job.slot_s)
        arriving = words.rate(system.work.arriving_per_s)
        if ceiling := system.overloaded(self.fleet):
            text = (
                f"the queue is unstable: jobs arrive at {arriving}, and {ceiling.label} can serve "
                f"{words.rate(ceiling.jobs_per_s)}"
            )
            if ceiling.kind == "slots":
                needed = system.work.arriving_per_s * system.per_job.slot_s
                text += f". The load is {words.number(needed)}, so it needs at least {math.floor(needed) + 1:,} slots"
            misses.append(Miss("unstable", text))
        elif system.sustained and load >= 1:
            misses.append(
                Miss(
                    "unstable",
                    f"the queue is unstable: retries and contention keep the slots from serving {arriving}",
                )
            )
        elif (busiest := goals.max_busy(self.scenario)) is not None:
            busy = load if system.sustained else float(np.mean([o.utilisation["slots"] for o in self._calm]))
            if busy > busiest:
                misses.append(
                    Miss("busy", f"slots are {words.percent(busy)} busy (goal: {words.percent(busiest)})")
                )
        for drill, outcomes in self.outcomes.items():
            if not all(outcome.finished for outcome in outcomes):
                text = "the run never ends: jobs deadlock on held connections, retry without end, or pile up"
                return [
                    *misses,
                    Miss("stuck", text if drill is None else f"in {words.one(drill)}, {text}", drill),
                ]
        return misses

    def _figures(self, outcomes: list[Outcome]) -> Figures:
        error = self._model_error(outcomes)
        metrics = summarise([outcome.metrics for outcome in outcomes], error)
        if not all(outcome.finished for outcome in outcomes):
            metrics |= dict.fromkeys(("drain_s", "wait_mean_s", "wait_p95_s", "wait_max_s"))
        return Figures(
            metrics,
            {name: summarise([o.classes[name] for o in outcomes], error) for name in self.scenario.job},
            {
                name: summarise([o.downstreams[name] for o in outcomes], None)
                for name in self.scenario.downstream
            },
        )

    def _prediction(self) -> Prediction:
        figures = {name: self._figures(outcomes) for name, outcomes in self.outcomes.items()}
        misses, strain = self._standing_misses(), 0.0
        stable = not any(
            miss.cause == "unstable" or (miss.cause == "stuck" and not miss.drill) for miss in misses
        )
        for target in self.targets:
            for drill, found in figures.items():
                value = (found.metrics if target.job is None else found.classes[target.job])[target.metric]
                strain = max(strain, value.high / max(target.limit, 1e-12) if value else 0.0)
                if value and value.high > target.limit:
                    lost = found.metrics.get("jobs_lost")
                    cause = "lost" if target.cause == "failed" and lost and lost.high else target.cause
                    when = "" if drill is None else f"in {words.one(drill)}, "
                    misses.append(Miss(cause, when + target.describe(value), drill))
                    break
        calm = figures.pop(None)
        work = self.scenario.work
        if not stable and work.arrivals and work.arrivals.rate and work.duration is None:
            for intervals in (calm.metrics, *calm.classes.values()):
                intervals.update(dict.fromkeys(("wait_mean_s", "wait_p95_s", "wait_max_s")))
        used = {
            name: float(np.nan_to_num(np.mean([o.utilisation[name] for o in self._calm])))
            for name in self._calm[0].utilisation
        }
        note = f"Extrapolated from runs of {self.work.jobs:,.0f} jobs, which cannot show failures much rarer than that."
        return Prediction(
            calm.metrics, calm.classes, calm.downstreams,
            scenario=self.scenario,
            fleet=self.fleet,
            stable=stable,
            bottleneck=self._bottleneck(calm, used, stable),
            utilisation=used | {"memory": goals.memory_used(self.scenario, self.fleet.concurrency)},
            misses=tuple(misses),
            strain=strain,
            replications=len(self._calm),
            seed=self.method.seed,
            drills={str(name): found for name, found in figures.items()},
            notes=(note,) if self.factor > 1 else (),
        )  # fmt: skip

    def _bottleneck(self, calm: Figures, used: dict[str, float], stable: bool) -> str:
        throttled = {
            name: share.mean for name, each in calm.downstreams.items() if (share := each["throttled_share"])
        }
        if max(throttled.values(), default=0.0) > 0.005:
            return max(throttled, key=throttled.__getitem__)
        shared = {"cpu": used["cpu"]} | {
            name: max(
                (v for k, v in used.items() if k.startswith((f"{name}.limits.", f"{name}.connections"))),
                default=0.0,
            )
            for name in self.scenario.downstream
        }
        if shared[fullest := max(shared, key=shared.__getitem__)] >= SATURATED:
            return fullest
        lowest = next(iter(self.system.binding(self.fleet)), None)
        keeps_up = (
            self.system.sustained and stable and not self.scenario.work.backlog and used["slots"] < SATURATED
        )
        if keeps_up or lowest is None:
            return "arrivals" if keeps_up else "slots"
        return "slots" if lowest.kind == "pace" else lowest.resource


def drills(system: System, fleet: Fleet) -> dict[str, Scenario]:
    """The scenario again with each disturbance that its goal says it must survive, at peak load."""
    scenario, found = system.scenario, {}
    if goals.survives_rollout(scenario):
        found["rollout"] = goals.with_rollout(scenario, system.peak_at(fleet))
    if scenario.goal.survive_instance_loss and not scenario.runtime.pushed:
        loss = Event.model_construct(
            kind="kill", at=system.peak_at(fleet), down_for=scenario.host.replace_after
        )
        found["instance loss"] = scenario.but(event=(*scenario.event, loss))
    return found
