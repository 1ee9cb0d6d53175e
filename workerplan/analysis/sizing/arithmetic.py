"""A fleet by arithmetic alone, with each step shown. It knows nothing of retries, contention or deploys."""

import math
from dataclasses import asdict, dataclass
from typing import Any

from workerplan import words
from workerplan.analysis.result import Result
from workerplan.errors import InputError
from workerplan.models.ceilings import Ceiling
from workerplan.models.demand import mixed
from workerplan.models.prepared import PreparedScenario
from workerplan.models.workload import HOUR_S
from workerplan.planning.search.needs import least_share, needed_rates, slots_for_short_waits
from workerplan.prediction.goals import targets
from workerplan.prediction.validation import prepare
from workerplan.scenario import Deployment, Fleet, FleetSpec, Scenario
from workerplan.scenario.deployment import MAX_INSTANCES, MAX_SLOTS
from workerplan.scenario.edits import assign

HEADROOM = 1.25
CPU_BUSY = 0.8
MOST_CEILINGS = 3
FAR = 10
"""A ceiling this many times above the lowest is not worth a line."""


def sketch(
    *,
    backlog: int = 0,
    within: str | None = None,
    arrivals: str | None = None,
    peak: float | None = None,
    wait_p95: str | None = None,
    cpu: str | None = None,
    calls: float = 1,
    latency: str = "100ms",
    limit: str | None = None,
    runtime: str = "lease",
    cost_per_month: float | None = None,
) -> Scenario:
    """A scenario from a few numbers: each job makes `calls` to one API with a mean `latency`.

    `peak` is how many times the mean rate of `arrivals` comes in the busiest hour of the day.
    """
    call = {"call": "api", "times": calls, "latency": {"mean": latency, "cv": 0.5}}
    steps = [{"cpu": cpu}, call] if cpu else [call]
    tables = {"name": "A few numbers", "downstream": {"api": {}}, "job": {"job": {"steps": steps}}}
    given = {
        "work.backlog": backlog,
        "work.arrivals": arrivals,
        "goal.drain_within": within,
        "goal.wait_p95": wait_p95,
        "worker.runtime": runtime,
        "worker.cost_per_month": cost_per_month,
        "downstream.api.limits": limit and [limit],
    }
    for key, value in given.items():
        assign(tables, key, value, "sketch")
    return _with_peak(Scenario.from_dict(tables, "sketch"), peak)


def _with_peak(scenario: Scenario, peak: float | None) -> Scenario:
    arrivals = scenario.work.arrivals
    if peak is None and arrivals and arrivals.rate and arrivals.rate.period_s > HOUR_S:
        raise InputError(
            f"How do the {arrivals.rate} jobs come? If evenly, at {words.rate(arrivals.rate.per_s)}, add peak=1. "
            "If the busiest hour has three times the mean, add peak=3. If they come all at once, give backlog and "
            "within instead."
        )
    if peak is None or peak == 1:
        return scenario
    if not (arrivals and 1 < peak <= 24):
        raise InputError("peak is a multiple of the mean rate of arrivals, from 1 to 24.")
    others = (24 - peak) / 23
    return scenario.set({"work.arrivals.profile": [others] * 12 + [peak] + [others] * 11})


@dataclass(frozen=True)
class Line:
    """One step of the arithmetic."""

    step: str
    arithmetic: str
    result: str


class FleetEstimate:
    """The arithmetic for one fleet, beside what the other fleets take of each limit."""

    def __init__(self, prepared: PreparedScenario, spec: FleetSpec) -> None:
        self.prepared = prepared
        self.spec = spec
        self.lines: list[Line] = []
        rates = needed_rates(prepared, targets(prepared.scenario))
        self._own_rates = rates * prepared.fleet_mask(spec.name)
        self._other_rates = rates - self._own_rates
        self._mix = self._own_rates
        if not self._mix.any():
            self._mix = prepared.work.mix * prepared.fleet_mask(spec.name)
        self.per_job = mixed(prepared.demands, self._mix)
        self.job_s = self.per_job.slot_s
        self.needed_per_s = float(self._own_rates.sum())
        self.least_slots = self._with_short_waits(self._with_idle_time(self._floor()))
        self.ceiling: Ceiling | None = None
        """The lowest that no fleet can raise."""
        self.most_per_s = math.inf
        self._find_ceilings()
        self.slots = self._slots_to_run()
        self.instances = self._instances()

    @property
    def most_slots(self) -> int:
        """The slots that reach the ceiling."""
        if self.ceiling is None:
            return MAX_SLOTS
        return math.floor(self.most_per_s * self.job_s + 1e-9)

    @property
    def fleet(self) -> Fleet:
        """The fleet to run."""
        return Fleet(self.instances, math.ceil(self.slots / self.instances))

    def _floor(self) -> int:
        per_job = self.per_job
        parts = {"CPU": per_job.cpu_s} | {f"in {name}": each for name, each in per_job.in_flight_s.items()}
        rest_s = self.job_s - sum(parts.values())
        parts["of other time"] = rest_s
        added = " + ".join(f"{words.duration(each)} {what}" for what, each in parts.items() if each >= 1e-5)
        if rest_s < -1e-9:
            added += ", some of it at once"
        rate = words.rate(self.needed_per_s, "jobs")
        load = self.needed_per_s * self.job_s
        self.lines += [
            Line("Time per job", added, words.duration(self.job_s)),
            Line("Rate needed", self._why_that_rate(), rate),
            Line(
                "The floor",
                f"{rate} × {words.duration(self.job_s)} (Little’s law)",
                words.count(load, "slot"),
            ),
        ]
        return max(1, math.ceil(load - 1e-9))

    def _why_that_rate(self) -> str:
        work = self.prepared.work
        scenario = self.prepared.scenario
        if not scenario.work.keeps_coming and scenario.goal.drain_within and not self.spec.table:
            return f"{work.one_off_jobs.sum():,.0f} jobs ÷ {words.duration(scenario.goal.drain_within)}"
        if any(burst.jobs @ self._own_rates for burst in work.bursts):
            return "the arrivals, with the backlog or batch by its deadline"
        return "the rate of arrivals" if work.is_flat else "the rate of arrivals at the peak"

    def _with_idle_time(self, least: int) -> int:
        load = self.needed_per_s * self.job_s
        for target in targets(self.prepared.scenario):
            if target.metric == "busy_share" and target.fleet == self.spec.name:
                least = max(1, math.ceil(load / target.limit - 1e-9))
                arithmetic = f"{words.number(load)} ÷ {words.percent(target.limit)} busy"
                self.lines.append(Line("With idle time", arithmetic, words.count(least, "slot")))
        return least

    def _with_short_waits(self, least: int) -> int:
        scenario = self.prepared.scenario
        load = self.needed_per_s * self.job_s
        if not (scenario.work.arrivals and load):
            return least
        slots = slots_for_short_waits(
            self.prepared, targets(scenario), self.spec.name, self.needed_per_s, load, least
        )
        if slots is None:
            return least
        how = "Allen-Cunneen, a formula for the time in the queue when arrivals and job times vary"
        self.lines.append(Line("With a short queue", how, words.count(slots, "slot")))
        return slots

    def _find_ceilings(self) -> None:
        mix = self._mix / (self._mix.sum() or 1.0)
        allowed = {
            ceiling: max(0.0, 1 - ceiling.load(self._other_rates)) / ceiling.load(mix)
            for ceiling in self.prepared.reachable()
            # A quota for the day is spent by the amount of work, however many slots do it.
            if ceiling.load(mix) and ceiling.period_s <= HOUR_S
        }
        for ceiling in sorted(allowed, key=allowed.__getitem__)[:MOST_CEILINGS]:
            per_s = allowed[ceiling]
            if per_s > FAR * self.most_per_s:
                break
            arithmetic = f"{words.rate(per_s, 'jobs')} × {words.duration(self.job_s)}, from {ceiling.label}"
            self.lines.append(Line("A ceiling", arithmetic, words.count(per_s * self.job_s, "slot")))
            if self.ceiling is None:
                self.ceiling = ceiling
                self.most_per_s = per_s

    def _slots_to_run(self) -> int:
        least = self.least_slots
        midway = round(math.sqrt(least * self.most_slots))
        slots = max(least, min(math.ceil(HEADROOM * least), midway))
        rule = "a quarter above the floor"
        if self.ceiling:
            rule += ", but no more than midway to the ceiling"
        self.lines.append(Line("Slots to run", rule, words.count(slots, "slot")))
        return slots

    def _instances(self) -> int:
        spec = self.spec
        if not spec.has_instances:
            return 1
        scenario = self.prepared.scenario
        widest = scenario.search.max_concurrency or spec.runtime.max_concurrency
        fits = max(1, min(widest, spec.concurrency_that_fits(scenario.goal.max_memory)))
        cores = self.needed_per_s * self.per_job.cpu_s
        instances = max(1, math.ceil(cores / (CPU_BUSY * spec.cores)), math.ceil(self.slots / fits))
        arithmetic = (
            f"enough for {words.number(cores, 2)} vCPU of work at {CPU_BUSY * spec.cores:g} each, "
            f"and for {words.count(self.slots, 'slot')} at up to {fits:,} each"
        )
        self.lines.append(Line("Instances", arithmetic, words.count(instances, "instance")))
        return instances


@dataclass(frozen=True, repr=False)
class Estimate(Result):
    """The arithmetic for each fleet."""

    fleets: dict[str, FleetEstimate]
    fleet: Fleet | Deployment | None
    """What to run. None if no fleet can meet the goal."""

    def rows(self) -> list[dict[str, Any]]:
        return [{"fleet": name} | asdict(line) for name, each in self.fleets.items() for line in each.lines]


def estimate(scenario: Scenario) -> Estimate:
    """The floor from Little's law, the ceiling from the limits, and a fleet between the two."""
    prepared = prepare(scenario)
    fleets = {name: FleetEstimate(prepared, spec) for name, spec in prepared.fleets.items()}
    needed = {ceiling: least_share(prepared, targets(scenario), ceiling) for ceiling in prepared.reachable()}
    fullest = max(needed, key=needed.__getitem__, default=None)
    if fullest and needed[fullest] > 1:
        finding = (
            f"No fleet can do it: the goal needs {words.times(needed[fullest])} what {fullest.label} allows."
        )
        return Estimate(finding, "", fleets, None)
    for each in fleets.values():
        if each.slots >= MAX_SLOTS or each.instances > MAX_INSTANCES:
            finding = f"It takes {each.slots:,} slots or more, which is past what can be planned."
            return Estimate(finding, "", fleets, None)

    deployment = Deployment({name: each.fleet for name, each in fleets.items()})
    if only := deployment.only:
        size = f"{words.count(only.instances, 'instance')} × concurrency {only.concurrency:,}"
        finding = f"Arithmetic alone suggests {size}."
        [detail] = map(_range_words, fleets.values())
        return Estimate(finding, detail, fleets, only)
    finding = f"Arithmetic alone suggests {words.listed(f'{name} at {fleet}' for name, fleet in deployment.items())}."
    detail = " ".join(
        f"For {name}, {words.uncapitalised(_range_words(each))}" for name, each in fleets.items()
    )
    return Estimate(finding, detail, fleets, deployment)


def _range_words(fleet: FleetEstimate) -> str:
    floor = "One slot would do"
    if fleet.least_slots > 1:
        floor = f"Fewer than {fleet.least_slots:,} slots cannot meet the goal"
    if fleet.ceiling is None:
        return f"{floor}. No stated limit sets a ceiling."
    return f"{floor}, and more than {fleet.most_slots:,} reach {fleet.ceiling.label}."
