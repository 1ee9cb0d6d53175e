"""Random scenarios over every feature. In each, one ceiling is from 90% to 120% full at its worst moment."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

import workerplan as wp
from workerplan.models.prepared import PreparedScenario
from workerplan.planning.search.needs import likely_share
from workerplan.prediction.goals import targets

DAY = [3, 2.5, 2, 2, 2, 3, 5, 9, 14, 19, 21, 20, 17, 18, 20, 19, 16, 13, 10, 8, 6, 5, 4, 3.5]
MOST_JOBS = (10_000, 30_000, 30_000, 30_000, 100_000, 100_000, 100_000, 500_000)
"""In a backlog, a batch or a day's profile; each scenario draws one. The truth simulates every job of many runs."""
MOST_LOAD = 1500
RUNTIMES = ["lease", "celery", "celery-threads", "celery-gevent", "bullmq", "sidekiq", "rq", "dramatiq"]
HOSTS = ["kubernetes", "ecs", "render", "railway", "docker", "vercel-daemons"]
SCALERS = {"kubernetes": ["keda", "hpa"], "ecs": ["ecs"], "render": ["render"]}
SCALED_EVERY = 8
LARGE_EVERY = 40
"""A scenario whose number is a multiple of the first has a scaler. One past a multiple of the second is large."""
LARGE_JOBS = (2_000_000, 20_000_000)
MOST_SCALED_JOBS = 30_000
"""The truth simulates a hundred or so policies for each scenario, so these have fewer jobs."""
ALGORITHMS = ["token-bucket", "fixed-window", "sliding-window", "anchored-window", "rolling-window"]


def _seconds(value: float) -> str:
    return f"{value:.3g}s" if 1e-3 <= value < 1000 else f"{max(value, 1e-3):.3f}s"


class Draft:
    """One scenario's tables, filled in a part at a time."""

    KINDS = (
        "backlog",
        "backlog",
        "stream",
        "stream",
        "profile",
        "profile",
        "cron",
        "two crons",
        "backlog and stream",
    )

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng([seed, 10])
        self.features: set[str] = set()
        self.job_s = self.between(0.01, 7200) if self.maybe("any duration", 0.4) else self.between(0.05, 20)
        self.per_s = min(self.between(1 / 60, 500), MOST_LOAD / self.job_s)
        self.per_s = max(self.per_s, 1 / 60, min(1.5 / self.job_s, 100))
        self.most_jobs = self.one_of(list(MOST_JOBS))
        self.peak = 1.0
        self.calls = 0.0
        self.children = 0.0
        self.tables: dict[str, Any] = {
            "name": f"Audit {seed}",
            "work": {},
            "worker": {},
            "goal": {},
            "job": {},
        }

    def between(self, low: float, high: float) -> float:
        """A value that is evenly spread on a log scale."""
        return float(math.exp(self.rng.uniform(math.log(low), math.log(high))))

    def maybe(self, feature: str, chance: float) -> bool:
        """Whether this scenario has a feature."""
        if self.rng.random() < chance:
            self.features.add(feature)
            return True
        return False

    def one_of(self, options: list[Any]) -> Any:
        """One of the options, each as likely."""
        return options[self.rng.integers(len(options))]

    def time(self, mean_s: float) -> dict[str, Any]:
        """A lognormal time, now and then with a heavy tail."""
        sigma = self.rng.uniform(1.0, 1.5) if self.maybe("heavy tail", 0.1) else self.rng.uniform(0.2, 0.8)
        return {"mean": _seconds(mean_s), "sigma": round(float(sigma), 2)}

    def add_work(self) -> None:
        """A backlog, a stream, a daily profile or cron, with a goal that suits it."""
        work = self.tables["work"]
        goal = self.tables["goal"]
        kind = self.one_of(list(self.KINDS))
        self.features.add(kind)
        deadline_s = min(max(self.between(600, 6 * 3600), 30 * self.job_s), self.most_jobs / self.per_s)
        if kind == "profile":
            self.per_s = min(self.per_s, self.most_jobs / 86_400)
            self.peak = max(DAY) / np.mean(DAY)
            work["arrivals"] = {"rate": f"{self.per_s:.4f}/s", "profile": DAY}
        elif kind == "stream":
            work["arrivals"] = {"rate": f"{self.per_s:.4f}/s", "burstiness": self.one_of([1, 1, 4])}
        elif kind in ("cron", "two crons"):
            deadline_s = min(deadline_s, 6 * 3600)
            every_s = next(each for each in (900, 3600, 6 * 3600, 86_400) if each > 1.5 * deadline_s)
            work["batches"] = [{"jobs": math.ceil(self.per_s * deadline_s), "every": f"{every_s}s"}]
            if kind == "two crons":  # they meet in every eleventh cycle
                first = work["batches"][0] | {"jobs": math.ceil(self.per_s * deadline_s / 2)}
                work["batches"] = [
                    first,
                    first | {"every": f"{every_s * 11 // 12}s", "at": f"{every_s // 4}s"},
                ]
        else:
            work["backlog"] = math.ceil(self.per_s * deadline_s)
        if kind == "backlog and stream":
            work["arrivals"] = f"{self.per_s / 3:.4f}/s"
        if kind in ("stream", "profile"):
            if not self.maybe("no goal on time", 0.15):
                goal["wait_p95"] = _seconds(max(0.5, self.job_s * self.between(0.5, 30)))
        else:
            goal["drain_within"] = _seconds(deadline_s)
        if self.maybe("some failures allowed", 0.5):
            goal["max_failed"] = self.one_of(["0.1%", "1%"])

    def add_jobs(self) -> None:
        """One main class, and perhaps a rare slow one, children, or a nightly batch."""
        jobs = self.tables["job"]
        self.calls = float(self.one_of([1, 1, 2, 5]))
        cpu_s = min(self.job_s * self.between(0.005, 0.3), 20 / self.per_s)
        steps = [
            {"cpu": _seconds(cpu_s)},
            {"call": "db", "latency": self.time(min(0.05, self.job_s / 10))},
            {"call": "api", "times": self.calls, "latency": self.time(self.job_s / self.calls)},
        ]
        if self.calls > 2 and self.maybe("parallel calls", 0.4):
            steps[2]["parallel"] = 2
        jobs["main"] = {"steps": steps}
        if self.maybe("rare class", 0.25):
            jobs["rare"] = {"share": 0.01, "steps": [{"wait": self.time(min(7200, 20 * self.job_s))}]}
        if self.maybe("small class", 0.35):
            own = {
                key: self.tables["goal"][key]
                for key in ("wait_p95", "drain_within")
                if key in self.tables["goal"]
            }
            jobs["small"] = {"share": 0.02, "steps": [{"wait": self.time(2 * self.job_s)}]} | (
                {"goal": own} if own else {}
            )
        if self.per_s < 20 and self.job_s < 60 and self.maybe("fan-out", 0.2):
            self.children = float(self.one_of([2, 5]))
            steps.append({"enqueue": "child", "times": self.children})
            jobs["child"] = {"share": 0, "steps": [{"wait": self.time(self.job_s / 2)}]}
        if (
            "wait_p95" in self.tables["goal"]
            and self.per_s < 5
            and self.job_s < 60
            and self.maybe("batch", 0.25)
        ):
            batch = {"jobs": math.ceil(600 * self.per_s), "at": "2h", "every": "1day", "job": "report"}
            self.tables["work"]["batches"] = [batch]
            jobs["report"] = {
                "share": 0,
                "steps": [{"wait": self.time(self.job_s)}],
                "goal": {"drain_within": "2h"},
            }
            jobs["main"]["goal"] = {"wait_p95": self.tables["goal"].pop("wait_p95")}
            if self.maybe("cap", 0.4):
                jobs["report"]["max_running"] = math.ceil(self.per_s * self.job_s / 4) + 1

    def add_downstreams(self) -> None:
        """An API and a database, with room to spare."""
        calls_per_s = self.per_s * self.peak * self.calls
        api: dict[str, Any] = {"limits": []}
        if self.maybe("rate limit", 0.4):
            period_s = max(self.one_of([1, 10, 60]), math.ceil(20 / calls_per_s))
            limit = {"rate": f"{math.ceil(calls_per_s * period_s * self.between(1.5, 5))}/{period_s}s"}
            limit["algorithm"] = self.one_of(ALGORITHMS)
            if limit["algorithm"] == "token-bucket":
                limit["burst"] = math.ceil(calls_per_s * period_s) + 5
            if self.maybe("held calls", 0.15):
                limit["excess"] = "hold"
            api["limits"].append(limit)
        if self.per_s < self.most_jobs / 86_400 and self.maybe("daily quota", 0.2):
            quota = math.ceil(self.per_s * self.calls * 86_400 * self.between(1.5, 3))
            api["limits"].append({"rate": f"{quota}/day", "algorithm": "fixed-window"})
        if self.maybe("token limit", 0.1):
            self.tables["job"]["main"]["steps"][2]["cost"] = {"mean": 1000, "sigma": 0.5}
            tokens = math.ceil(max(60 * calls_per_s * self.between(1.5, 4), 40) * 1000)
            api["limits"].append({"rate": f"{tokens}/min", "burst": tokens, "counts": "cost"})
        if self.maybe("tenants", 0.12):
            self.tables["tenants"] = {"count": int(self.between(10, 5000)), "largest": "25%"}
            own = max(1, math.ceil(calls_per_s * 10 * self.between(0.6, 1.5)))
            api["limits"].append({"rate": f"{own}/10s", "burst": own + 5, "per": "tenant"})
        if self.maybe("client retries", 0.4):
            api["retry"] = {
                "max_retries": 3,
                "jitter": "full",
                "honour_retry_after": self.maybe("Retry-After", 0.6),
            }
        if self.maybe("errors", 0.15):
            api["error_rate"] = "1%"
        in_db = self.per_s * self.peak * min(0.05, self.job_s / 10)
        db: dict[str, Any] = {"connections": math.ceil(in_db * self.between(2, 6)) + 1}
        if self.maybe("pool", 0.3):
            db = {"pool": self.one_of([2, 5, 10]), "connections": self.one_of([100, 400])}
        self.tables["downstream"] = {"api": api, "db": db}

    def add_workers(self) -> None:
        """A runtime, and perhaps a host, retries, a pace, a second fleet or a scaler."""
        tables = self.tables
        worker = tables["worker"]
        worker["runtime"] = self.one_of(RUNTIMES)
        tables["runtime"] = {}
        if worker["runtime"] in ("rq", "dramatiq") and self.job_s > 2:
            tables["runtime"]["job_timeout"] = _seconds(2000 * self.job_s)
        if self.maybe("queue retries", 0.6):
            tables["retry"] = {"max_retries": self.one_of([3, 6]), "backoff": "exponential", "base": "2s"}
        if self.maybe("host", 0.5):
            worker["host"] = self.one_of(HOSTS)
            if self.maybe("safe shutdown", 0.7):
                tables["runtime"] |= {"ack": "late", "on_stop": "drain"}
        if self.maybe("instance loss", 0.12):
            tables["goal"]["survive_instance_loss"] = True
            tables["runtime"]["ack"] = "late"
        if tables["downstream"]["api"]["limits"] and self.maybe("pace", 0.25):
            worker["pace"] = f"{self.per_s * self.peak * 3:.4f}/s"
        others = [name for name in tables["job"] if name != "main"]
        if others and self.maybe("two fleets", 0.4):
            tables["fleet"] = {"front": {"jobs": ["main"]}, "back": {"jobs": others}}
        elif worker.get("host") in SCALERS and "backlog" not in self.features and self.maybe("scaler", 0.5):
            worker["autoscale"] = {"scaler": self.one_of(SCALERS[worker["host"]])}


class ScaledDraft(Draft):
    """A scenario whose fleets all have a scaler, and need enough instances for it to matter."""

    KINDS = ("profile", "profile", "profile", "cron", "cron", "stream")

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.most_jobs = MOST_SCALED_JOBS
        self.job_s = self.between(5, 120)
        self.per_s = self.between(4, 60) / self.job_s

    def add_workers(self) -> None:
        """Also a host that scales, and a cap on concurrency that calls for several instances."""
        super().add_workers()
        tables = self.tables
        worker = tables["worker"]
        host, scaler = self.one_of([(host, each) for host in SCALERS for each in SCALERS[host]])
        self.features |= {"scaler", "host", scaler}
        worker["host"] = host
        tables["runtime"] |= {"ack": "late", "on_stop": "drain"}
        tables["host"] = {"grace": "2min"}
        busy_slots = self.per_s * self.peak * self.job_s
        instances = self.between(3, 20)
        tables["search"] = {"max_concurrency": math.ceil(busy_slots / instances)}
        worker["autoscale"] = self._autoscale(scaler, instances)
        if "two fleets" not in self.features and self.maybe("two fleets", 0.2):
            tables["job"]["other"] = {"share": 0.3, "steps": [{"wait": self.time(self.job_s)}]}
            others = [name for name in tables["job"] if name != "main"]
            tables["fleet"] = {"front": {"jobs": ["main"]}, "back": {"jobs": others}}

    def _autoscale(self, scaler: str, instances: float) -> dict[str, Any]:
        autoscale: dict[str, Any] = {"scaler": scaler}
        if scaler == "render" or self.maybe("scales on cpu", 0.2):
            self.features.add("scales on cpu")
            autoscale["metric"] = "cpu"
        else:
            autoscale["counts_running"] = self.maybe("counts running jobs", 0.3)
            if scaler == "keda" and self.maybe("scales to zero", 0.6):
                autoscale["min"] = 0
        if self.maybe("stated max", 0.5):
            autoscale["max"] = math.ceil(instances * self.between(1, 6))
        return autoscale


class LargeDraft(Draft):
    """Millions of short jobs a day."""

    KINDS = ("profile", "profile", "backlog", "cron")

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.features.add("large")
        self.most_jobs = self.between(*LARGE_JOBS)
        self.job_s = self.between(0.05, 2)
        self.per_s = self.between(self.most_jobs / 86_400, 500)


def _ceilings(draft: Draft, scenario: wp.Scenario) -> dict[str, Callable[[float], dict[str, Any]]]:
    """For each kind of ceiling that suits the scenario, the changes that add one of a given capacity a second."""
    limit = f"downstream.api.limits.{len(scenario.downstream['api'].limits)}"
    algorithm = draft.one_of(ALGORITHMS)
    period_s = max(draft.one_of([1, 10, 60]), math.ceil(20 / (draft.per_s * draft.calls)))
    tenants = {} if scenario.tenants else {"tenants": {"count": draft.one_of([2, 20, 500]), "largest": "50%"}}
    capped = next((name for name in ("small", "rare", "child", "report") if name in scenario.job), "main")

    def rate(per_s: float, period_s: float, **more: str) -> dict[str, Any]:
        count = max(1, round(per_s * period_s))
        burst = {"burst": count + 5} if more["algorithm"] == "token-bucket" else {}
        return {limit: {"rate": f"{count}/{period_s}s"} | burst | more}

    def whole(count: float) -> int:
        return max(1, round(count))

    kinds = {
        "rate limit": lambda per_s: rate(per_s, period_s, algorithm=algorithm),
        "held limit": lambda per_s: rate(per_s, period_s, algorithm="token-bucket", excess="hold"),
        "quota": lambda per_s: rate(per_s, 86_400, algorithm="fixed-window"),
        "tenant's limit": lambda per_s: tenants | rate(per_s, period_s, algorithm=algorithm, per="tenant"),
        "tenant's quota": lambda per_s: tenants | rate(per_s, 3600, algorithm="fixed-window", per="tenant"),
        "tenant's cap": lambda count: tenants | {"tenants.max_running": whole(count)},
        "class's cap": lambda count: {f"job.{capped}.max_running": whole(count)},
        "calls in flight": lambda count: {limit: {"in_flight": whole(count)}},
        "connections": lambda count: {"downstream.api.connections": whole(count)},
    }
    return kinds | {"small class's cap": kinds["class's cap"]} if capped != "main" else kinds


def _with_a_full_ceiling(draft: Draft, scenario: wp.Scenario) -> wp.Scenario:
    """A fleet's own slots and cores are the full ceiling where no other is, since a plan picks as few as it can."""
    if draft.maybe("full: the fleet", 0.25):
        return scenario
    kinds = _ceilings(draft, scenario)
    kind = draft.one_of(list(kinds))
    draft.features.add(f"full: {kind}")
    known = {ceiling.key for ceiling in PreparedScenario(scenario).shared_ceilings}
    fullness = draft.rng.uniform(0.9, 1.2)
    capacity = 1000.0
    for _ in range(3):
        prepared = PreparedScenario(scenario.set(kinds[kind](capacity)))
        added = next((each for each in prepared.shared_ceilings if each.key not in known), None)
        if added is None:  # that class had a cap already
            return scenario
        capacity = added.per_s * likely_share(prepared, targets(scenario), added) / fullness
    return scenario.set(kinds[kind](capacity))


def _with_a_goal_on_finishing(draft: Draft, scenario: wp.Scenario) -> wp.Scenario:
    """It takes the place of the goal on waits, and is often little more than the jobs' own time."""
    if not (scenario.goal.wait_p95 and draft.maybe("time to finish", 0.4)):
        return scenario
    own_s = PreparedScenario(scenario).least_finish_p95_s(scenario.job)
    return scenario.set({"goal.wait_p95": None, "goal.finish_p95": _seconds(own_s * draft.between(1.05, 3))})


def random_scenario(seed: int) -> tuple[wp.Scenario, set[str]]:
    """A scenario, and the names of the features that it has."""
    draft = (LargeDraft if seed % LARGE_EVERY == 1 else Draft if seed % SCALED_EVERY else ScaledDraft)(seed)
    draft.add_work()
    draft.add_jobs()
    draft.add_downstreams()
    draft.add_workers()
    scenario = _with_a_goal_on_finishing(draft, wp.Scenario.from_dict(draft.tables))
    scenario = _with_a_full_ceiling(draft, scenario)
    return wp.Scenario.from_dict(scenario.to_dict(), f"audit {seed}"), draft.features
