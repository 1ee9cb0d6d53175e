"""A writer for each host and each autoscaler: the count, the size, the grace and the rollout."""

from collections.abc import Callable, Iterator

from workerplan.scenario import Autoscale
from workerplan.views.settings.hosts import ecs, keda, kubernetes, simple
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.setting import Part

WRITERS: dict[str, Callable[[PlannedFleet], Iterator[Part]]] = {
    "docker": simple.compose,
    "ecs": ecs.service,
    "kubernetes": kubernetes.deployment,
    "railway": simple.railway,
    "render": simple.render,
    "vercel-daemons": simple.vercel_daemons,
}
SCALER_WRITERS: dict[str, Callable[[PlannedFleet, Autoscale], Iterator[Part]]] = {
    "ecs": ecs.target_tracking,
    "hpa": kubernetes.autoscaler,
    "keda": keda.scaled_object,
    "render": simple.render_scaling,
}
