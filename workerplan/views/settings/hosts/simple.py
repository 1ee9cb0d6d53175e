"""The hosts that take a few keys: Compose, Render, Railway and Vercel Daemons."""

from collections.abc import Iterator
from typing import Any

from workerplan.scenario import Autoscale
from workerplan.views.settings import manual
from workerplan.views.settings.hosts import scaling
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.setting import Manual, Part, Setting
from workerplan.views.settings.syntax import json_file, number, whole, yaml_file

RENDER_MOST_CPU_PERCENT = 90


def compose(planned: PlannedFleet) -> Iterator[Part]:
    """A service of a Compose file."""
    size = planned.spec.size
    limits = {"cpus": number(size.cpus), "memory": f"{whole(size.memory / 2**20)}M"}
    service = {
        "image": "YOUR_IMAGE",
        "init": True,
        "stop_grace_period": f"{whole(planned.host.grace)}s",
        "deploy": {"replicas": planned.fleet.instances, "resources": {"limits": limits}},
    }
    yield yaml_file("compose.yaml", "compose.yaml", {"services": {planned.label: service}})
    yield from manual.unset_rollout(planned)


def render(planned: PlannedFleet) -> Iterator[Part]:
    """The keys of a worker in a Render Blueprint."""
    keys: dict[str, Any] = {"plan": planned.spec.size.name}
    if planned.autoscale is None:
        keys["numInstances"] = planned.fleet.instances
    keys["maxShutdownDelaySeconds"] = max(1, whole(planned.host.grace))
    yield yaml_file("render.yaml, in the worker's entry", "render.yaml", keys)
    yield from manual.unset_rollout(planned)


def render_scaling(planned: PlannedFleet, autoscale: Autoscale) -> Iterator[Part]:
    """The `scaling` block of a worker in a Render Blueprint."""
    percent = scaling.cpu_percent(autoscale)
    block = {
        "minInstances": autoscale.min,
        "maxInstances": planned.most_instances,
        "targetCPUPercent": min(percent, RENDER_MOST_CPU_PERCENT),
    }
    where = "render.yaml, in place of the worker's numInstances"
    yield yaml_file(where, "render-scaling.yaml", {"scaling": block}, "Needs a Pro workspace.")
    if percent > RENDER_MOST_CPU_PERCENT:
        text = f"The plan assumes {percent}%, and Render takes {RENDER_MOST_CPU_PERCENT}% at most."
        yield Manual("worker.autoscale.target", text)
    yield from scaling.unset_timers(autoscale, ["every_s", "scale_down_after_s"])


def railway(planned: PlannedFleet) -> Iterator[Part]:
    """A service's variables. With no health check, only the overlap keeps old workers until the new ones fetch."""
    host = planned.host
    size = planned.spec.size
    lines = [
        f"# Replicas: {planned.fleet.instances}, each of {number(size.cpus)} vCPU and {whole(size.memory / 2**20)} MiB",
        f"RAILWAY_DEPLOYMENT_OVERLAP_SECONDS={whole(host.boot + host.overlap)}",
        f"RAILWAY_DEPLOYMENT_DRAINING_SECONDS={whole(host.grace)}",
    ]
    yield Setting("Railway service variables", "sh", "\n".join(lines), "railway.env")
    yield from manual.unset_rollout(planned, ["overlap"])


def vercel_daemons(planned: PlannedFleet) -> Iterator[Part]:
    """The keys of a daemon's entry."""
    keys = {
        "instances": {"iad1": planned.fleet.instances},
        "resources": {"requests": {"memory": f"{whole(planned.spec.size.memory / 2**30)}Gi"}},
        "terminationGracePeriodSeconds": whole(planned.host.grace),
    }
    yield json_file("vercel.json, in the daemon's entry (with your region for iad1)", "daemon.json", keys)
    yield from manual.unset_rollout(planned)
