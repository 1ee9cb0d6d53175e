"""Where each input came from."""

from collections.abc import Iterator
from dataclasses import dataclass

from workerplan import words
from workerplan.prediction import goals
from workerplan.scenario import Distribution, Retry, Scenario
from workerplan.scenario.hosts import UNVERIFIED, UNVERIFIED_EVERYWHERE

SOURCES = {"stated": "stated", "mock": "measured against the mock", "production": "observed in production"}
ASSUMED, DOCUMENTED = "assumed", "documented default"


@dataclass(frozen=True)
class Input:
    key: str
    value: str
    source: str
    """One of `SOURCES`; or, for a preset that the scenario leaves alone, `documented default` or `assumed`."""


def inputs(scenario: Scenario) -> list[Input]:
    return [*_work(scenario), *_jobs(scenario), *_downstreams(scenario), *_presets(scenario)]


def _work(scenario: Scenario) -> Iterator[Input]:
    work = scenario.work
    if work.backlog:
        yield Input("work.backlog", f"{work.backlog:,} jobs", "stated")
    if arrivals := work.arrivals:
        shape = f", burstiness {arrivals.burstiness:g}" if arrivals.burstiness != 1 else ""
        value = (
            f"{arrivals.rate}{shape}{', with a profile' if arrivals.profile else ''}"
            if arrivals.rate
            else "a trace"
        )
        yield Input("work.arrivals", value, SOURCES[arrivals.source])
    for index, batch in enumerate(work.batches):
        every = f" every {words.duration(batch.every)}" if batch.every else ""
        yield Input(f"work.batches.{index}", f"{batch.jobs:,} jobs{every}", "stated")


def _time(distribution: Distribution) -> str:
    tail = f" (p95 {words.duration(float(distribution.quantile(0.95)))})" if distribution.scv else ""
    return words.duration(distribution.average) + tail


def _jobs(scenario: Scenario) -> Iterator[Input]:
    for name, job in scenario.job.items():
        for index, step in enumerate(job.steps):
            if step.time:
                what = (
                    "CPU"
                    if step.cpu
                    else "waiting"
                    if step.wait
                    else f"{words.count(step.times, 'call')} to {step.call}"
                )
                error = f" ± {words.percent(step.uncertainty)}" if step.uncertainty else ""
                yield Input(
                    f"job.{name}.steps.{index}", f"{what}, {_time(step.time)}{error}", SOURCES[step.source]
                )
    for key in ("overhead", "pickup"):
        if seconds := getattr(scenario.worker, key):
            yield Input(f"worker.{key}", words.duration(seconds), SOURCES[scenario.worker.overhead_source])


def _retries(retry: Retry) -> str:
    if not retry.max_retries:
        return "none"
    return f"{retry.max_retries:,}, {retry.backoff} from {words.duration(retry.base)}, jitter {retry.jitter}"


def _downstreams(scenario: Scenario) -> Iterator[Input]:
    for name, downstream in scenario.downstream.items():
        for index, limit in enumerate(downstream.limits):
            shape = (
                f", burst {limit.burst:g}" if limit.burst else f", {limit.algorithm}" if limit.rate else ""
            )
            yield Input(f"downstream.{name}.limits.{index}", f"{limit}{shape}", SOURCES[limit.source])
        if downstream.limits:
            source = "stated" if "reject_latency" in downstream.model_fields_set else ASSUMED
            yield Input(
                f"downstream.{name}.reject_latency", words.duration(downstream.reject_latency), source
            )
        for key in ("connections", "pool"):
            if value := getattr(downstream, key):
                yield Input(f"downstream.{name}.{key}", f"{value:,}", "stated")
        if downstream.retry:
            yield Input(f"downstream.{name}.retry", _retries(downstream.retry), "stated")


def _presets(scenario: Scenario) -> Iterator[Input]:
    runtime, host = scenario.runtime, scenario.host
    yield Input("retry", _retries(scenario.retry), "stated" if scenario.retry_overrides else DOCUMENTED)
    stated = scenario.runtime_overrides.model_fields_set if scenario.runtime_overrides else set()
    for key in () if runtime.pushed else ("memory_per_instance", "memory_per_slot"):
        yield Input(
            f"runtime.{key}", words.memory(getattr(runtime, key)), "stated" if key in stated else ASSUMED
        )
    if not (scenario.event or goals.survives_rollout(scenario) or scenario.goal.survive_instance_loss):
        return
    shown = {
        "ack": runtime.ack,
        "on_stop": runtime.on_stop,
        "visibility_timeout": words.duration(runtime.visibility_timeout),
    }
    yield from (Input(f"runtime.{k}", v, "stated" if k in stated else DOCUMENTED) for k, v in shown.items())
    stated = scenario.host_overrides.model_fields_set if scenario.host_overrides else set()
    unverified = (*UNVERIFIED[scenario.worker.host], *UNVERIFIED_EVERYWHERE)
    timed = ("grace", "boot", "overlap", *(["replace_after"] if scenario.goal.survive_instance_loss else []))
    shown = {key: words.duration(getattr(host, key)) for key in timed}
    shown["surge"] = words.percent(host.surge) if host.surge else "one instance at a time"
    shown["unavailable"] = words.percent(host.unavailable)
    if host.sizes and scenario.worker.cost_per_month is None:
        shown["sizes"] = host.prices or "as listed"
    for key, value in shown.items():
        yield Input(
            f"host.{key}", value, "stated" if key in stated else ASSUMED if key in unverified else DOCUMENTED
        )
