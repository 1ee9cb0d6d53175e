"""ECS on Fargate, as the JSON that the AWS command line takes with `--cli-input-json`."""

from collections.abc import Iterator
from typing import Any

from workerplan.scenario import Autoscale
from workerplan.views.settings import manual
from workerplan.views.settings.hosts import scaling
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.setting import Manual, Part
from workerplan.views.settings.syntax import json_file, whole

CLUSTER = "YOUR_CLUSTER"


def service(planned: PlannedFleet) -> Iterator[Part]:
    """The task definition's size and grace, and the service's count and rollout."""
    size = planned.spec.size
    container = {"name": planned.label, "image": "YOUR_IMAGE", "stopTimeout": whole(planned.host.grace)}
    task = {
        "family": planned.label,
        "requiresCompatibilities": ["FARGATE"],
        "networkMode": "awsvpc",
        "cpu": str(round(size.cpus * 1024)),
        "memory": str(whole(size.memory / 2**20)),
        "containerDefinitions": [container],
    }
    yield json_file("ECS task definition (aws ecs register-task-definition)", "task-definition.json", task)
    update: dict[str, Any] = {"cluster": CLUSTER, "service": planned.label}
    if planned.autoscale is None:
        update["desiredCount"] = planned.fleet.instances
    update["deploymentConfiguration"] = _rollout(planned)
    yield json_file("ECS service (aws ecs update-service)", "service.json", update)
    yield from manual.unset_rollout(planned, ["surge", "unavailable"])


def _rollout(planned: PlannedFleet) -> dict[str, int]:
    """ECS rounds the surge down to whole tasks, and the simulation rounds it up."""
    count = planned.autoscale.min if planned.autoscale else planned.fleet.instances
    extra_tasks = max(1, whole(planned.host.surge * count))
    return {
        "maximumPercent": 100 + whole(100 * extra_tasks / count),
        "minimumHealthyPercent": round(100 * (1 - planned.host.unavailable)),
    }


def target_tracking(planned: PlannedFleet, autoscale: Autoscale) -> Iterator[Part]:
    """The service's bounds, and the policy that moves it between them."""
    resource = {
        "ServiceNamespace": "ecs",
        "ResourceId": f"service/{CLUSTER}/{planned.label}",
        "ScalableDimension": "ecs:service:DesiredCount",
    }
    bounds = {"MinCapacity": autoscale.min, "MaxCapacity": planned.most_instances}
    where = "Scalable target (aws application-autoscaling register-scalable-target)"
    yield json_file(where, "scalable-target.json", resource | bounds)
    # The simulation decides at every reading, so a cooldown lasts no longer than the time between two.
    cooldown_s = whole(autoscale.rule.every_s)
    tracking = _metric(planned, autoscale) | {"ScaleOutCooldown": cooldown_s, "ScaleInCooldown": cooldown_s}
    policy = {
        "PolicyName": f"{planned.label}-{autoscale.watches}",
        "PolicyType": "TargetTrackingScaling",
        "TargetTrackingScalingPolicyConfiguration": tracking,
    }
    where = "Scaling policy (aws application-autoscaling put-scaling-policy)"
    yield json_file(where, "scaling-policy.json", resource | policy)
    if autoscale.watches == "queue":
        yield Manual(
            "worker.autoscale.metric",
            f"Publish YOUR_QUEUE_LENGTH to CloudWatch each minute: {scaling.queue_metric(autoscale)}. "
            "Turn on Container Insights, which counts the tasks.",
        )
    yield from scaling.unset_timers(autoscale, ["every_s", "scale_down_after_s"])


def _metric(planned: PlannedFleet, autoscale: Autoscale) -> dict[str, Any]:
    if autoscale.watches == "cpu":
        return {
            "TargetValue": scaling.cpu_percent(autoscale),
            "PredefinedMetricSpecification": {"PredefinedMetricType": "ECSServiceAverageCPUUtilization"},
        }
    waiting = {"Namespace": "YOUR_NAMESPACE", "MetricName": "YOUR_QUEUE_LENGTH"}
    tasks = {
        "Namespace": "ECS/ContainerInsights",
        "MetricName": "RunningTaskCount",
        "Dimensions": [
            {"Name": "ClusterName", "Value": CLUSTER},
            {"Name": "ServiceName", "Value": planned.label},
        ],
    }
    metrics = [
        {"Id": "waiting", "MetricStat": {"Metric": waiting, "Stat": "Average"}, "ReturnData": False},
        {"Id": "tasks", "MetricStat": {"Metric": tasks, "Stat": "Average"}, "ReturnData": False},
        {"Id": "per_task", "Expression": "waiting / tasks", "ReturnData": True},
    ]
    return {"TargetValue": autoscale.aim, "CustomizedMetricSpecification": {"Metrics": metrics}}
