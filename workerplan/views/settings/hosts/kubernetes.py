"""Kubernetes: a Deployment, and a HorizontalPodAutoscaler."""

from collections.abc import Iterator
from typing import Any

from workerplan.scenario import Autoscale
from workerplan.views.settings import manual
from workerplan.views.settings.hosts import scaling
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.setting import Manual, Part
from workerplan.views.settings.syntax import whole, yaml_file

LONGEST_WINDOW_S = 3600


def deployment(planned: PlannedFleet) -> Iterator[Part]:
    """A Deployment whose rollout keeps each old pod until its replacement fetches jobs."""
    host = planned.host
    spec: dict[str, Any] = {}
    if planned.autoscale is None:
        spec["replicas"] = planned.fleet.instances
    spec["minReadySeconds"] = whole(host.boot + host.overlap)
    spec["strategy"] = _strategy(planned)
    spec["selector"] = {"matchLabels": {"app": planned.label}}
    container = {
        "name": planned.label,
        "image": "YOUR_IMAGE",
        "resources": {"requests": _resources(planned), "limits": _resources(planned)},
    }
    spec["template"] = {
        "metadata": {"labels": {"app": planned.label}},
        "spec": {"terminationGracePeriodSeconds": whole(host.grace), "containers": [container]},
    }
    yield yaml_file("Deployment", "deployment.yaml", manifest(planned, "apps/v1", "Deployment", spec))
    pasted = ["overlap", "surge", "unavailable"]
    if _recreates(planned):
        pasted.append("waits_for_exit")
    yield from manual.unset_rollout(planned, pasted)


def manifest(planned: PlannedFleet, api_version: str, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
    """An object that is named after the fleet."""
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": planned.label}, "spec": spec}


def _recreates(planned: PlannedFleet) -> bool:
    return planned.host.waits_for_exit and planned.host.unavailable == 1


def _strategy(planned: PlannedFleet) -> dict[str, Any]:
    if _recreates(planned):
        return {"type": "Recreate"}
    host = planned.host
    rolling: dict[str, int | str] = {"maxSurge": 1, "maxUnavailable": 0}
    if host.surge:
        rolling["maxSurge"] = f"{whole(host.surge * 100)}%"
    if host.unavailable:
        rolling["maxUnavailable"] = f"{round(host.unavailable * 100)}%"
    return {"type": "RollingUpdate", "rollingUpdate": rolling}


def _resources(planned: PlannedFleet) -> dict[str, str]:
    size = planned.spec.size
    return {"cpu": _quantity(size.cpus), "memory": f"{whole(size.memory / 2**20)}Mi"}


def _quantity(value: float) -> str:
    if value % 1:
        return f"{whole(value * 1000)}m"
    return str(round(value))


def behavior(autoscale: Autoscale) -> dict[str, Any]:
    """Any `behavior` also lets the fleet grow by four pods or double at each step, as it is simulated."""
    window_s = min(LONGEST_WINDOW_S, whole(autoscale.rule.scale_down_after_s))
    return {"scaleDown": {"stabilizationWindowSeconds": window_s}}


def unset_timers(autoscale: Autoscale) -> Iterator[Manual]:
    """The period of the controller is the cluster's own, and its window is an hour at most."""
    yield from scaling.unset_timers(autoscale, ["every_s"])
    if autoscale.rule.scale_down_after_s > LONGEST_WINDOW_S:
        yield Manual(
            "worker.autoscale.scale_down_after", "Kubernetes waits an hour at most, and the plan longer."
        )


def autoscaler(planned: PlannedFleet, autoscale: Autoscale) -> Iterator[Part]:
    """A HorizontalPodAutoscaler for the Deployment."""
    spec = {
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": planned.label},
        "minReplicas": autoscale.min,
        "maxReplicas": planned.most_instances,
        "metrics": [_metric(autoscale)],
        "behavior": behavior(autoscale),
    }
    kind = "HorizontalPodAutoscaler"
    yield yaml_file(kind, "hpa.yaml", manifest(planned, "autoscaling/v2", kind, spec))
    if autoscale.watches == "queue":
        text = f"Have a metrics adapter serve YOUR_QUEUE_LENGTH: {scaling.queue_metric(autoscale)}."
        yield Manual("worker.autoscale.metric", text)
    yield from unset_timers(autoscale)


def _metric(autoscale: Autoscale) -> dict[str, Any]:
    target: dict[str, Any]
    if autoscale.watches == "cpu":
        target = {"type": "Utilization", "averageUtilization": scaling.cpu_percent(autoscale)}
        return {"type": "Resource", "resource": {"name": "cpu", "target": target}}
    target = {"type": "AverageValue", "averageValue": _quantity(autoscale.aim)}
    return {"type": "External", "external": {"metric": {"name": "YOUR_QUEUE_LENGTH"}, "target": target}}
