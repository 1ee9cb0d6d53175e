"""The life of each instance: when it is launched, starts to fetch, gets SIGTERM, and gets SIGKILL.

A `Roster` holds a fleet's lives. A `Change` is one of the scenario's events, and `apply_change` carries it out on
the instances that are current at that moment. A scaler calls `resize`. The simulator and real runs both do just
that, and then act on the times that have been set.

    roster = roster_for(fleet, instances=4, size=8)
    resize(roster, 6, now=30.0)  # two more start to fetch at 30 s plus the host's boot
"""

import math
from dataclasses import dataclass
from typing import Any

from workerplan.scenario import Drill, Event, FleetSpec, Host, Scenario
from workerplan.scenario.hosts import host_preset

ROLLOUT, STOP, KILL, SCALE, MOVE = range(5)
_KINDS = {"rollout": ROLLOUT, "stop": STOP, "kill": KILL, "scale": SCALE, "move": MOVE}
NOBODY = -1


@dataclass(slots=True)
class Life:
    """One instance. Its record can be used again once `in_use` is cleared, after it has exited."""

    in_use: bool = False
    serial: int = 0  # the order of launch
    starts_at: float = math.inf  # when it begins to fetch jobs; with `after`, the earliest that it could
    stops_at: float = math.inf
    killed_at: float = math.inf
    after: int = NOBODY  # the index of an instance that must exit first
    gap_s: float = 0.0  # from that exit until this one starts


@dataclass(slots=True)
class HostRules:
    """How a host replaces instances. The fields are those of `scenario.Host`."""

    boot_s: float
    grace_s: float
    overlap_s: float
    surge: float
    unavailable: float
    waits_for_exit: bool


@dataclass(slots=True)
class Roster:
    """A fleet's instances."""

    lives: Any
    launched: int  # how many there have ever been
    host: HostRules


@dataclass(slots=True)
class Change:
    """One event for one fleet. The fields are those of `scenario.Event`."""

    at: float
    within_s: float  # how much later than `at` it may come
    kind: int
    instances: int  # NOBODY if it is not stated
    down_for_s: float
    restart: bool
    overlap_s: float
    host: HostRules  # from then on


def is_current(life: Life) -> bool:
    """Whether the instance is running or on its way, with no end in view."""
    return life.in_use and life.stops_at == math.inf and life.killed_at == math.inf


def replicas(roster: Roster) -> int:
    """The instance count as the host reports it: booting instances count, and stopping ones do not."""
    count = 0
    for index in range(len(roster.lives)):
        count += is_current(roster.lives[index])
    return count


def _launch(roster: Roster, starts_at: float, after: int, gap_s: float) -> None:
    """Use a free record. If stopping instances fill them all, a scaler tries again at its next decision."""
    for step in range(len(roster.lives)):
        life = roster.lives[(roster.launched + step) % len(roster.lives)]
        if not life.in_use:
            roster.launched += 1
            life.in_use = True
            life.serial = roster.launched
            life.starts_at = starts_at
            life.stops_at = life.killed_at = math.inf
            life.after = after
            life.gap_s = gap_s
            return


def _stop(roster: Roster, life: Life, at: float) -> None:
    life.stops_at = at
    life.killed_at = at + roster.host.grace_s


def resize(roster: Roster, wanted: int, now: float) -> None:
    """Launch instances, or stop the newest, until `wanted` are current."""
    count = replicas(roster)
    for _ in range(wanted - count):
        _launch(roster, now + roster.host.boot_s, NOBODY, 0.0)
    for _ in range(count - wanted):
        newest = NOBODY
        for index in range(len(roster.lives)):
            life = roster.lives[index]
            if is_current(life) and (newest == NOBODY or life.serial > roster.lives[newest].serial):
                newest = index
        _stop(roster, roster.lives[newest], now)


def _roll_out(roster: Roster, life: Life, index: int, place: int, count: int, now: float) -> None:
    """A rollout goes in waves. Each stops some instances at once, and the rest when their replacements are up."""
    host = roster.host
    unavailable = math.floor(host.unavailable * count + 1e-9)
    wave = unavailable + max(1, math.ceil(host.surge * count - 1e-9))
    begins_at = now + place // wave * (host.boot_s + host.overlap_s)
    ready_at = begins_at + host.boot_s
    if host.waits_for_exit:
        _stop(roster, life, begins_at)
        _launch(roster, ready_at, index, host.boot_s)
    else:
        _stop(roster, life, begins_at if place % wave < unavailable else ready_at + host.overlap_s)
        _launch(roster, ready_at, NOBODY, 0.0)


def _take_down(roster: Roster, life: Life, index: int, change: Change, now: float) -> None:
    if change.kind == STOP:
        _stop(roster, life, now)
    else:
        life.killed_at = now
    if change.restart:
        gap_s = change.down_for_s + roster.host.boot_s
        _launch(roster, now + gap_s, index, gap_s)


def apply_change(roster: Roster, change: Change, now: float) -> None:
    """Set the times of every instance that an event stops or launches."""
    if change.kind == SCALE:
        resize(roster, change.instances, now)
        return
    count = replicas(roster)
    last_old = roster.launched
    place = 0
    for index in range(len(roster.lives)):
        life = roster.lives[index]
        if not is_current(life) or life.serial > last_old:
            continue
        if change.kind == ROLLOUT:
            _roll_out(roster, life, index, place, count, now)
        elif change.kind == MOVE:
            _stop(roster, life, now + change.host.boot_s + change.overlap_s)
        elif place < max(1, change.instances):
            _take_down(roster, life, index, change, now)
        place += 1
    if change.kind == MOVE:
        roster.host = change.host
        resize(roster, count if change.instances == NOBODY else change.instances, now)


COMPILED_APART = (is_current, replicas, _launch, _stop, resize, _roll_out, _take_down, apply_change)


def host_rules(host: Host) -> HostRules:
    """A host's values as plain numbers."""
    return HostRules(host.boot, host.grace, host.overlap, host.surge, host.unavailable, host.waits_for_exit)


def events_of(scenario: Scenario, fleet: FleetSpec) -> list[Event]:
    """The events that happen to one fleet, in order of time."""
    events = [event for event in scenario.event if event.fleet in (None, fleet.name)]
    return sorted(events, key=lambda event: event.at)


def changes_of(scenario: Scenario, fleet: FleetSpec) -> list[Change]:
    """One fleet's events, as `apply_change` takes them."""
    host = fleet.host
    changes = []
    for event in events_of(scenario, fleet):
        if event.to:
            # A boot time that the scenario states is the application's, and moves with it.
            own_boot = {"boot": host.boot} if "host.boot" in fleet.stated else {}
            host = host_preset(event.to).but(**own_boot)
        changes.append(
            Change(
                at=event.at,
                within_s=event.within if isinstance(event, Drill) else 0.0,
                kind=_KINDS[event.kind],
                instances=NOBODY if event.instances is None else event.instances,
                down_for_s=event.down_for,
                restart=event.restart,
                overlap_s=event.overlap or 0.0,
                host=host_rules(host),
            )
        )
    return changes


def records_needed(scenario: Scenario, fleet: FleetSpec, instances: int) -> int:
    """Enough records for every instance that the fleet's events and its scaler can have alive at once."""
    autoscale = fleet.worker.autoscale
    count = max(instances, autoscale.max or 0) if autoscale else instances
    # A scaler can grow back to its maximum while those that it stopped are still draining.
    needed = 2 * count + 2 if autoscale else count
    for event in events_of(scenario, fleet):
        if event.kind in ("stop", "kill"):
            needed += min(count, event.instances or 1)
        else:
            count = max(count, event.instances or 0)
            needed += count
    return needed


def roster_for(fleet: FleetSpec, instances: int, size: int) -> Roster:
    """A fleet at time zero, with `size` records in all."""
    roster = Roster([Life() for _ in range(size)], 0, host_rules(fleet.host))
    for _ in range(instances):
        _launch(roster, 0.0, NOBODY, 0.0)
    return roster


def timetable(scenario: Scenario, fleet: FleetSpec, instances: int) -> list[Life]:
    """Every instance that a fleet's events bring, in order of launch. It leaves out what a scaler would do."""
    roster = roster_for(fleet, instances, records_needed(scenario, fleet, instances))
    for change in changes_of(scenario, fleet):
        apply_change(roster, change, change.at)
    return [life for life in roster.lives if life.in_use]


def fetching_spans(lives: list[Life]) -> list[tuple[float, float]]:
    """When each instance fetches jobs, if one that is stopped exits at once."""
    ends = [min(life.stops_at, life.killed_at) for life in lives]
    return [(life.starts_at, max(life.starts_at, end)) for life, end in zip(lives, ends, strict=True)]


def most_fetching(lives: list[Life]) -> int:
    """The most instances that fetch jobs at once."""
    return _peak(fetching_spans(lives))


def most_alive(lives: list[Life], drain_s: float) -> int:
    """The most instances running at once, if a stopped one takes `drain_s` to finish its jobs."""
    exits = [min(life.stops_at + drain_s, life.killed_at) for life in lives]
    starts = [life.starts_at if life.after == NOBODY else exits[life.after] + life.gap_s for life in lives]
    return _peak(list(zip(starts, exits, strict=True)))


def _peak(spans: list[tuple[float, float]]) -> int:
    steps = sorted(step for start, end in spans if start < end for step in ((start, 1), (end, -1)))
    count = peak = 0
    for _, step in steps:
        count += step
        peak = max(peak, count)
    return peak
