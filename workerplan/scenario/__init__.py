"""The one typed, frozen description of a system, with its units and presets.

A scenario says what work comes, what each class of job does, what the jobs call, which fleets run them, and
what the goal is. The same scenario drives the simulation and the real run.

    scenario = load("scenario.toml")
    busier = scenario.set({"work.arrivals.rate": "40/s"})
    for name, fleet in busier.fleets.items():
        print(name, fleet.jobs, fleet.runtime.prefetch, fleet.host.grace)
    deployment = busier.deployment("2x8")

A `FleetSpec` is what a fleet is: its classes, runtime, host, size and retries. A `Fleet` is how large it is,
as instances × concurrency. A `Deployment` gives a `Fleet` for each `FleetSpec`.
"""

from workerplan.scenario.deployment import Deployment, Fleet, FleetLike
from workerplan.scenario.distributions import Amount, Distribution, Time
from workerplan.scenario.downstream import Downstream, Limit
from workerplan.scenario.fleets import FleetSpec
from workerplan.scenario.hosts import Host, Size
from workerplan.scenario.jobs import Goal, Job, JobGoal, Pace, Step
from workerplan.scenario.retries import QueueRetry, Retry
from workerplan.scenario.runtimes import Runtime
from workerplan.scenario.scalers import Autoscale
from workerplan.scenario.scenario import Scenario
from workerplan.scenario.tenants import Tenants
from workerplan.scenario.toml import dumps, load, save, shareable
from workerplan.scenario.units import Rate, Seconds
from workerplan.scenario.worker import Drill, Event

__all__ = [
    "Amount",
    "Autoscale",
    "Deployment",
    "Distribution",
    "Downstream",
    "Drill",
    "Event",
    "Fleet",
    "FleetLike",
    "FleetSpec",
    "Goal",
    "Host",
    "Job",
    "JobGoal",
    "Limit",
    "Pace",
    "QueueRetry",
    "Rate",
    "Retry",
    "Runtime",
    "Scenario",
    "Seconds",
    "Size",
    "Step",
    "Tenants",
    "Time",
    "dumps",
    "load",
    "save",
    "shareable",
]
