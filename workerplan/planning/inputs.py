"""Where each input came from, so that a reader can tell what was measured from what was assumed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from workerplan import words
from workerplan.prediction.goals import survives_rollout
from workerplan.scenario import Autoscale, Distribution, Downstream, FleetSpec, Limit, Retry, Scenario, Step
from workerplan.scenario.hosts import UNVERIFIED, UNVERIFIED_EVERYWHERE
from workerplan.scenario.work import Arrivals

STATED = "stated"
FITTED = "fitted to runs"
ASSUMED = "assumed"
DOCUMENTED = "documented default"
SOURCES = {"stated": STATED, "mock": "measured against the mock", "production": "observed in production"}


@dataclass(frozen=True)
class Input:
    """One value that a prediction rests on."""

    key: str
    value: str
    source: str
    """One of `SOURCES`, or `fitted to runs`. A preset that is left alone is a `documented default` or `assumed`."""


def inputs(scenario: Scenario) -> list[Input]:
    """The inputs of the work, the jobs, the downstreams and then each fleet."""
    found = [*_work(scenario), *_tenants(scenario), *_jobs(scenario)]
    for name, downstream in scenario.downstream.items():
        found += _downstream(f"downstream.{name}", downstream)
    for fleet in scenario.fleets.values():
        found += _fleet(scenario, fleet)
    fitted = tuple(f"{key}." for key in scenario.fit.keys) if scenario.fit else ()
    return [replace(each, source=FITTED) if f"{each.key}.".startswith(fitted) else each for each in found]


def _work(scenario: Scenario) -> Iterator[Input]:
    work = scenario.work
    if work.backlog:
        yield Input("work.backlog", words.count(work.backlog, "job"), STATED)
    if work.arrivals:
        yield Input("work.arrivals", _arrivals(work.arrivals), SOURCES[work.arrivals.source])
    for index, batch in enumerate(work.batches):
        value = words.count(batch.jobs, "job")
        if batch.every:
            value += f" every {words.duration(batch.every)}"
        yield Input(f"work.batches.{index}", value, STATED)


def _arrivals(arrivals: Arrivals) -> str:
    if arrivals.rate is None:
        return "a trace"
    parts = [str(arrivals.rate)]
    if arrivals.burstiness != 1:
        parts.append(f"burstiness {arrivals.burstiness:g}")
    if arrivals.profile:
        parts.append("with a profile")
    return ", ".join(parts)


def _tenants(scenario: Scenario) -> Iterator[Input]:
    if scenario.tenants is None:
        return
    weights = scenario.tenants.weights()
    value = f"{len(weights):,}, the largest with {words.percent(float(weights.max()))} of the jobs"
    yield Input("tenants", value, STATED)
    if scenario.tenants.max_running:
        yield Input("tenants.max_running", f"{scenario.tenants.max_running:,}", STATED)


def _jobs(scenario: Scenario) -> Iterator[Input]:
    for name, job in scenario.job.items():
        for index, step in enumerate(job.steps):
            if step.release is None:
                yield Input(f"job.{name}.steps.{index}", _step(step), SOURCES[step.source])
        if job.max_running:
            yield Input(f"job.{name}.max_running", f"{job.max_running:,}", STATED)


def _step(step: Step) -> str:
    if step.time is None:
        value = f"enqueues {words.count(step.times, f'{step.enqueue} job')}"
    elif step.call is not None:
        value = f"{words.count(step.times, 'call')} to {step.call}, {_time(step.time)}"
    elif step.cpu:
        value = f"CPU, {_time(step.time)}"
    else:
        value = f"waiting, {_time(step.time)}"
    if step.uncertainty:
        value += f" ± {words.percent(step.uncertainty)}"
    return value


def _time(distribution: Distribution) -> str:
    mean = words.duration(distribution.average)
    if not distribution.scv:
        return mean
    return f"{mean} (p95 {words.duration(float(distribution.quantile(0.95)))})"


def _retries(retry: Retry) -> str:
    if not retry.max_retries:
        return "none"
    return f"{retry.max_retries:,}, {retry.backoff} from {words.duration(retry.base)}, jitter {retry.jitter}"


def _limit(limit: Limit) -> str:
    if limit.burst:
        return f"{limit}, burst {words.number(limit.burst)}"
    if limit.rate:
        return f"{limit}, {limit.algorithm}"
    return str(limit)


def _downstream(key: str, downstream: Downstream) -> Iterator[Input]:
    for index, limit in enumerate(downstream.limits):
        yield Input(f"{key}.limits.{index}", _limit(limit), SOURCES[limit.source])
    if downstream.limits:
        source = STATED if "reject_latency" in downstream.model_fields_set else ASSUMED
        yield Input(f"{key}.reject_latency", words.duration(downstream.reject_latency), source)
    for name in ("connections", "pool"):
        if count := getattr(downstream, name):
            yield Input(f"{key}.{name}", f"{count:,}", STATED)
    for name in ("pool_timeout", "timeout"):
        if seconds := getattr(downstream, name):
            yield Input(f"{key}.{name}", words.duration(seconds), STATED)
    if downstream.retry:
        yield Input(f"{key}.retry", _retries(downstream.retry), STATED)


def _preset(fleet: FleetSpec, key: str, value: str, unless_stated: str = DOCUMENTED) -> Input:
    """A value that comes from a runtime's or a host's row, unless the scenario states it."""
    return Input(fleet.key(key), value, STATED if key in fleet.stated else unless_stated)


def _fleet(scenario: Scenario, fleet: FleetSpec) -> Iterator[Input]:
    worker = fleet.worker
    for name in ("overhead", "pickup"):
        if seconds := getattr(worker, name):
            yield Input(fleet.key(f"worker.{name}"), words.duration(seconds), SOURCES[worker.overhead_source])
    yield _preset(fleet, "retry", _retries(fleet.retry))
    for name in ("job_timeout", "expires_after"):
        if seconds := getattr(fleet.runtime, name):
            yield _preset(fleet, f"runtime.{name}", words.duration(seconds))
    if not fleet.has_instances:
        return
    for name in ("memory_per_instance", "memory_per_slot"):
        yield _preset(fleet, f"runtime.{name}", words.memory(getattr(fleet.runtime, name)), ASSUMED)
    if worker.autoscale:
        yield from _scaler(fleet, worker.autoscale)
    is_drilled = survives_rollout(scenario, fleet) or scenario.goal.survive_instance_loss
    if is_drilled or scenario.event or worker.autoscale:
        yield from _shutdown(fleet)
        yield from _host(scenario, fleet)


def _scaler(fleet: FleetSpec, autoscale: Autoscale) -> Iterator[Input]:
    rule = autoscale.rule
    timers = {"every": rule.zero_poll_s or rule.every_s, "scale_down_after": rule.scale_down_after_s}
    for name, seconds in timers.items():
        source = ASSUMED if name in rule.unverified else DOCUMENTED
        if name in autoscale.model_fields_set:
            source = STATED
        yield Input(fleet.key(f"worker.autoscale.{name}"), words.duration(seconds), source)


def _shutdown(fleet: FleetSpec) -> Iterator[Input]:
    runtime = fleet.runtime
    yield _preset(fleet, "runtime.ack", runtime.ack)
    yield _preset(fleet, "runtime.on_stop", runtime.on_stop)
    yield _preset(fleet, "runtime.visibility_timeout", words.duration(runtime.visibility_timeout))


def _host(scenario: Scenario, fleet: FleetSpec) -> Iterator[Input]:
    host = fleet.host
    values = {name: words.duration(getattr(host, name)) for name in ("grace", "boot", "overlap")}
    if scenario.goal.survive_instance_loss:
        values["replace_after"] = words.duration(host.replace_after)
    values["surge"] = words.percent(host.surge) if host.surge else "one instance at a time"
    values["unavailable"] = words.percent(host.unavailable)
    if host.sizes and fleet.worker.cost_per_month is None:
        values["sizes"] = host.prices or "as listed"
    unverified = (*UNVERIFIED[fleet.worker.host], *UNVERIFIED_EVERYWHERE)
    for name, value in values.items():
        yield _preset(fleet, f"host.{name}", value, ASSUMED if name in unverified else DOCUMENTED)
