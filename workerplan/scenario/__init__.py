"""The one typed, frozen description of a system, with its units and presets."""

from workerplan.scenario.distributions import Amount, Distribution, Time
from workerplan.scenario.downstream import Downstream, Limit
from workerplan.scenario.fleet import Event, Fleet, FleetLike
from workerplan.scenario.hosts import Host, Size
from workerplan.scenario.jobs import Goal, Job, JobGoal, Pace, Step
from workerplan.scenario.retries import QueueRetry, Retry
from workerplan.scenario.runtimes import Runtime
from workerplan.scenario.scenario import Scenario
from workerplan.scenario.toml import dumps, load, save, shareable
from workerplan.scenario.units import Rate, Seconds

__all__ = [
    "Amount",
    "Distribution",
    "Downstream",
    "Event",
    "Fleet",
    "FleetLike",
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
    "Time",
    "dumps",
    "load",
    "save",
    "shareable",
]
