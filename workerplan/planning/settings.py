"""The settings to paste, in each runtime's and host's own syntax. Users' names are written as quoted strings."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workerplan.scenario import Fleet, Scenario
from workerplan.scenario.runtimes import runtime_preset


@dataclass(frozen=True)
class Setting:
    where: str
    language: str
    text: str


Writer = Callable[[Scenario, Fleet], Iterator[Setting]]


def settings(scenario: Scenario, fleet: Fleet) -> list[Setting]:
    writers = (_RUNTIMES[scenario.worker.runtime], _HOSTS.get(scenario.worker.host), _pools)
    return [setting for write in writers if write for setting in write(scenario, fleet)]


def _changed(scenario: Scenario, key: str) -> bool:
    return getattr(scenario.runtime, key) != getattr(runtime_preset(scenario.worker.runtime), key)


def _celery(scenario: Scenario, fleet: Fleet) -> Iterator[Setting]:
    runtime = scenario.runtime
    pool = "threads" if runtime.one_core else "prefork"
    yield Setting(
        "Start command", "sh", f"celery -A YOUR_APP worker --pool={pool} --concurrency={fleet.concurrency}"
    )
    lines = ["task_acks_late = True", "task_reject_on_worker_lost = True"] if runtime.ack == "late" else []
    if _changed(scenario, "prefetch"):
        lines.append(
            f"worker_prefetch_multiplier = {runtime.prefetch}"
            if runtime.prefetch
            else "worker_disable_prefetch = True"
        )
    if _changed(scenario, "visibility_timeout"):
        lines.append(
            f'broker_transport_options = {{"visibility_timeout": {math.ceil(runtime.visibility_timeout)}}}'
        )
    if runtime.stop_timeout is not None:
        lines.append(
            f"worker_soft_shutdown_timeout = {runtime.stop_timeout:g}  # and REMAP_SIGTERM=SIGQUIT in the environment"
        )
    # Celery paces each task name apart, on each worker, so a shared pace is split among them.
    sharing = sum(share for name, share in scenario.shares.items() if not scenario.job[name].pace)
    limits = {}
    for name, job in scenario.job.items():
        if (pace := scenario.pace_of(name)) and (job.pace or scenario.shares[name]):
            per_s = pace.rate.per_s * (1 if job.pace else scenario.shares[name] / sharing)
            per_s /= fleet.instances if pace.per == "fleet" else 1
            unit, seconds = next((u for u in (("s", 1), ("m", 60)) if per_s * u[1] >= 1), ("h", 3600))
            limits[name] = {"rate_limit": f"{per_s * seconds:.4g}/{unit}"}
    if limits:
        lines.append(f"task_annotations = {json.dumps(limits)}  # keyed by task name")
    if lines:
        yield Setting("celeryconfig.py", "python", "\n".join(lines))


def _bullmq(scenario: Scenario, fleet: Fleet) -> Iterator[Setting]:
    runtime, options = scenario.runtime, ["connection", f"concurrency: {fleet.concurrency}"]
    if pace := scenario.worker.pace:
        count = max(1, math.floor(pace.rate.count))
        per_s = pace.rate.per_s * (fleet.instances if pace.per == "instance" else 1)
        options.append(f"limiter: {{ max: {count}, duration: {math.ceil(count / per_s * 1000 - 1e-6)} }}")
    for key, option in (("visibility_timeout", "lockDuration"), ("sweep_every", "stalledInterval")):
        if _changed(scenario, key):
            options.append(f"{option}: {round(getattr(runtime, key) * 1000)}")
    lines = [f"const worker = new Worker(queueName, processor, {{ {', '.join(options)} }});"]
    if runtime.on_stop == "drain":
        lines.append('process.on("SIGTERM", () => worker.close().then(() => process.exit(0)));')
    yield Setting("Worker", "js", "\n".join([*lines, *_class_paces(scenario, "//")]))


def _sidekiq(scenario: Scenario, fleet: Fleet) -> Iterator[Setting]:
    lines = [
        f":concurrency: {fleet.concurrency}",
        f":timeout: {math.ceil(scenario.runtime.stop_timeout or 0)}",
    ]
    if scenario.runtime.ack == "late":
        lines.append("# Late acknowledgement needs Sidekiq Pro's super_fetch.")
    if pace := scenario.worker.pace:
        lines.append(
            f"# Pace job starts at {pace.rate}: Sidekiq's open-source edition has no limiter of its own."
        )
    yield Setting("config/sidekiq.yml", "yaml", "\n".join([*lines, *_class_paces(scenario, "#")]))


def _class_paces(scenario: Scenario, comment: str) -> list[str]:
    return [
        f"{comment} Pace {json.dumps(name)} at {job.pace.rate}."
        for name, job in scenario.job.items()
        if job.pace
    ]


def _generic(scenario: Scenario, fleet: Fleet) -> Iterator[Setting]:
    lines = (
        [f"max concurrency = {fleet.slots}"]
        if scenario.runtime.pushed
        else [f"instances = {fleet.instances}", f"concurrency = {fleet.concurrency}"]
    )
    if pace := scenario.worker.pace:
        lines.append(f"pace = {pace.rate} per {pace.per or scenario.runtime.pace_per}")
    yield Setting("Workers", "text", "\n".join([*lines, *_class_paces(scenario, "#")]))


def _pools(scenario: Scenario, fleet: Fleet) -> Iterator[Setting]:
    if pools := [
        f"{json.dumps(name)}: {d.pool} per instance" for name, d in scenario.downstream.items() if d.pool
    ]:
        yield Setting("Connection pools", "text", "\n".join(pools))


def _host(where: str, language: str, template: str) -> Writer:
    def write(scenario: Scenario, fleet: Fleet) -> Iterator[Setting]:
        size = scenario.size
        values = {
            "instances": fleet.instances,
            "grace": math.ceil(scenario.host.grace),
            "size": json.dumps(size.name),
        }
        values |= {
            "cpus": f"{size.cpus:g}",
            "gib": math.ceil(size.memory / 2**30),
            "cpu_units": round(size.cpus * 1024),
            "mib": round(size.memory / 2**20),
        }
        yield Setting(where, language, template % values)

    return write


_RUNTIMES: dict[str, Writer] = {
    "celery": _celery,
    "celery-threads": _celery,
    "bullmq": _bullmq,
    "sidekiq": _sidekiq,
} | dict.fromkeys(("lease", "vercel-queues", "vercel-workflows"), _generic)

_HOSTS: dict[str | None, Writer] = {
    "vercel-daemons": _host(
        "vercel.json, in the daemon's entry (with your region for iad1)",
        "js",
        '"instances": { "iad1": %(instances)s },\n"resources": { "requests": { "memory": "%(gib)sGi" } },\n'
        '"terminationGracePeriodSeconds": %(grace)s',
    ),
    "render": _host(
        "render.yaml",
        "yaml",
        "plan: %(size)s\nnumInstances: %(instances)s\nmaxShutdownDelaySeconds: %(grace)s",
    ),
    "railway": _host(
        "Railway service variables",
        "sh",
        (
            "# Replicas: %(instances)s, each of %(cpus)s vCPU and %(mib)s "
            "MiB\nRAILWAY_DEPLOYMENT_DRAINING_SECONDS=%(grace)s"
        ),
    ),
    "ecs": _host(
        "ECS",
        "js",
        '// service\n"desiredCount": %(instances)s\n// task definition\n"cpu": "%(cpu_units)s", "memory": "%(mib)s"\n'
        '// container definition\n"stopTimeout": %(grace)s',
    ),
    "docker": _host(
        "compose.yaml",
        "yaml",
        (
            "stop_grace_period: %(grace)ss\ndeploy:\n  replicas: %(instances)s\n  resources:\n    limits: "
            '{ cpus: "%(cpus)s", memory: %(mib)sM }'
        ),
    ),
    "kubernetes": _host(
        "Deployment",
        "yaml",
        "spec:\n  replicas: %(instances)s\n  template:\n    spec:\n      terminationGracePeriodSeconds: %(grace)s\n"
        '      containers:\n        - resources:\n            requests: { cpu: "%(cpus)s", memory: %(mib)sMi }',
    ),
}
