"""From a scenario's events to the life of each instance: when it starts, gets SIGTERM, and gets SIGKILL.

The simulator and the real runs both follow this timetable. An instance lives once; a restart is a new one.
"""

import math
from dataclasses import dataclass

from workerplan.scenario import Event, Fleet, Host, Scenario
from workerplan.scenario.hosts import host_preset


@dataclass
class Life:
    starts_at: float
    """When it begins to fetch jobs. With `after`, the earliest that it could."""
    stops_at: float = math.inf
    killed_at: float = math.inf
    after: int | None = None
    """The index of an instance that must exit first. This one then starts `gap_s` later."""
    gap_s: float = 0.0


def timetable(scenario: Scenario, fleet: Fleet) -> list[Life]:
    """Every instance of the run, the first fleet first."""
    lives = [Life(0.0) for _ in range(fleet.instances)]
    host = scenario.host
    for event in sorted(scenario.event, key=lambda event: event.at):
        current = [
            index for index, life in enumerate(lives) if min(life.stops_at, life.killed_at) == math.inf
        ]
        if event.kind == "rollout":
            _roll_out(lives, current, event.at, host)
        elif event.kind == "scale":
            wanted = event.instances or 0
            lives += [Life(event.at + host.boot) for _ in range(wanted - len(current))]
            for index in current[wanted:]:
                _stop(lives[index], event.at, host.grace)
        elif event.kind == "move":
            new_host = host_preset(event.to) if event.to else host
            ready_at = event.at + (host.boot if "boot" in host.model_fields_set else new_host.boot)
            lives += [Life(ready_at) for _ in range(event.instances or len(current))]
            for index in current:
                _stop(lives[index], ready_at + (event.overlap or 0.0), host.grace)
            host = new_host
        else:
            _take_down(lives, current[: event.instances or 1], event, host)
    return lives


def most_fetching(lives: list[Life]) -> int:
    """The most instances that fetch jobs at once."""
    return _peak([(life.starts_at, min(life.stops_at, life.killed_at)) for life in lives])


def most_alive(lives: list[Life], drain_s: float) -> int:
    """The most instances running at once, if a stopped one takes `drain_s` to finish its jobs."""
    exits = [min(life.stops_at + drain_s, life.killed_at) for life in lives]
    starts = [life.starts_at if life.after is None else exits[life.after] + life.gap_s for life in lives]
    return _peak(list(zip(starts, exits, strict=True)))


def _peak(spans: list[tuple[float, float]]) -> int:
    changes = sorted(change for start, end in spans if start < end for change in ((start, 1), (end, -1)))
    count = peak = 0
    for _, step in changes:
        count += step
        peak = max(peak, count)
    return peak


def _stop(life: Life, at: float, grace_s: float) -> None:
    life.stops_at, life.killed_at = at, at + grace_s


def _take_down(lives: list[Life], chosen: list[int], event: Event, host: Host) -> None:
    for index in chosen:
        if event.kind == "stop":
            _stop(lives[index], event.at, host.grace)
        else:
            lives[index].killed_at = event.at
        if event.restart:
            gap_s = event.down_for + host.boot
            lives.append(Life(event.at + gap_s, after=index, gap_s=gap_s))


def _roll_out(lives: list[Life], old: list[int], at: float, host: Host) -> None:
    """Replace the fleet in waves. Each wave stops some at once, and the rest when their replacements are up."""
    unavailable = math.floor(host.unavailable * len(old) + 1e-9)
    wave = unavailable + max(1, math.ceil(host.surge * len(old) - 1e-9))
    for first in range(0, len(old), wave):
        ready_at = at + host.boot
        for place, index in enumerate(old[first : first + wave]):
            stop_now = place < unavailable or host.waits_for_exit
            _stop(lives[index], at if stop_now else ready_at + host.overlap, host.grace)
            lives.append(
                Life(ready_at, after=index, gap_s=host.boot) if host.waits_for_exit else Life(ready_at)
            )
        at = ready_at + host.overlap
