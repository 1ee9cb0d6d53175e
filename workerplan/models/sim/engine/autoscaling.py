"""A fleet's scaler reads what the real one would, and the roster follows its decision."""

from workerplan.models.lifecycle import resize
from workerplan.models.scaling import decide, measured, next_decision_at
from workerplan.models.sim.engine.arrivals import queue_length
from workerplan.models.sim.engine.compiling import compiled_apart
from workerplan.models.sim.engine.events import schedule
from workerplan.models.sim.engine.instances import follow_roster
from workerplan.models.sim.engine.memory import Record
from workerplan.models.sim.engine.rng import uniform
from workerplan.models.sim.engine.state import FETCHING, INF, SCALE


@compiled_apart
def jobs_in_broker(world: Record, fleet: Record) -> float:
    """The length of the fleet's queues. It leaves out running, prefetched and delayed jobs."""
    jobs = fleet.parked + 0.0
    for queue_id in range(fleet.first_queue, fleet.end_queue):
        jobs += queue_length(world, queue_id)
    return jobs


@compiled_apart
def _metric(world: Record, fleet: Record) -> float:
    if fleet.scaler.watches_cpu:
        used_s = fleet.cpu_since_reading_s
        # A long step is charged as it starts, so what the cores could not yet have done is carried over.
        used_s = min(used_s, fleet.fetching * fleet.cpu_cores * fleet.scaler.every_s)
        fleet.cpu_since_reading_s -= used_s
        return used_s / (max(1, fleet.fetching) * fleet.cpus * fleet.scaler.every_s)
    jobs = jobs_in_broker(world, fleet)
    if fleet.scaler_counts_running:
        for instance_id in range(fleet.first_instance, fleet.end_instance):
            instance = world.instances[instance_id]
            if instance.phase >= FETCHING:
                jobs += instance.held + instance.running * (fleet.acks_early and fleet.prefetches)
    return jobs


@compiled_apart
def start_scaler(world: Record, fleet_id: int) -> None:
    """Its timers are not in step with the load, so each begins at a random point."""
    scaler = world.fleets[fleet_id].scaler
    scaler.reads_at *= 1 - uniform(world.rng)
    scaler.polls_at *= 1 - uniform(world.rng)
    schedule(world, next_decision_at(scaler), SCALE, fleet_id)


@compiled_apart
def on_scale(world: Record, fleet_id: int) -> None:
    """One decision of the scaler."""
    fleet = world.fleets[fleet_id]
    ready = measured(fleet.scaler, fleet.roster, world.now)
    metric = _metric(world, fleet)
    wanted = decide(fleet.scaler, world.now, fleet.replicas, ready, metric)
    if (
        world.arrivals_until == -INF
    ):  # endless load has been stopped, and only the simulator knows that silence
        wanted = max(wanted, fleet.replicas)
    if wanted != fleet.replicas:
        direction = 1 if wanted > fleet.replicas else -1
        world.fleet_tallies[fleet_id].reversals += direction == -fleet.last_scaled
        fleet.last_scaled = direction
        fleet.disrupted = False
        resize(fleet.roster, wanted, world.now)
        follow_roster(world, fleet_id)
    schedule(world, next_decision_at(fleet.scaler), SCALE, fleet_id)
