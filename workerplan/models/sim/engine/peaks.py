"""The most calls and connections that each downstream has in each bin of time."""

from workerplan.models.sim.engine.compiling import compiled_apart
from workerplan.models.sim.engine.memory import NONE, Record


@compiled_apart
def note_peaks(world: Record) -> None:
    """Give the present bin the peaks so far."""
    if world.edges_passed == 0:
        return
    time_bin = min(world.edges_passed, world.bins) - 1
    for downstream_id in range(len(world.downstreams)):
        downstream = world.downstreams[downstream_id]
        peaks = world.peaks[downstream_id * world.bins + time_bin]
        connections = downstream.peak_in_flight if downstream.pool == NONE else downstream.peak_open
        peaks.connections = max(peaks.connections, connections)
        peaks.window_calls = max(peaks.window_calls, downstream.peak_window_calls)


@compiled_apart
def restart_peaks(world: Record) -> None:
    """Count the peaks afresh."""
    for downstream_id in range(len(world.downstreams)):
        downstream = world.downstreams[downstream_id]
        downstream.peak_in_flight = downstream.in_flight
        downstream.peak_open = downstream.open
        downstream.peak_window_calls = 0
