"""Pacing for libraries that have no limiter: each job books the next free start in Redis, and sleeps until then."""

from collections.abc import Iterator

from workerplan.models.pacing import Pacer
from workerplan.views.settings.planned import PlannedFleet
from workerplan.views.settings.setting import Manual
from workerplan.views.settings.syntax import number, python_dict, quoted

SCRIPT = """\
local time = redis.call("TIME")
local now = time[1] * 1000 + time[2] / 1000
local start = math.max(now, tonumber(redis.call("GET", KEYS[1]) or 0))
redis.call("SET", KEYS[1], start + ARGV[1], "PX", math.ceil(start + ARGV[1] - now))
return math.ceil(start - now)"""
"""Takes the gap between starts, and returns the time to sleep, in milliseconds. It needs Redis 5."""

_PYTHON = '''\
# The Redis key and the milliseconds between starts, by {names}.
PACES = {paces}
BOOK_A_START = """
{script}
"""

def wait_for_turn(redis, name):
    if pace := PACES.get(name, PACES.get("*")):
        time.sleep(redis.eval(BOOK_A_START, 1, *pace) / 1000)'''


def paces(planned: PlannedFleet) -> dict[str, tuple[str, Pacer]]:
    """The Redis key and the pacer of each class that has a pace of its own, and under "*" those of the rest."""
    found = {}
    for index, pacer in enumerate(planned.pacers):
        is_shared = planned.covers_all(pacer) or not planned.scenario.job[pacer.classes[0]].pace
        name = "*" if is_shared else pacer.classes[0]
        found[name] = (f"pace:{planned.label}:{index}", pacer)
    return found


def gap_ms(pacer: Pacer) -> str:
    """The time between two starts."""
    return number(1000 / pacer.rate.per_s)


def python_imports(planned: PlannedFleet) -> list[str]:
    """What `python_pacer` needs."""
    if any(pacer.per == "instance" for pacer in planned.pacers):
        return ["import socket", "import time"]
    return ["import time"]


def python_pacer(planned: PlannedFleet, names: str) -> str:
    """The code of `wait_for_turn(redis, name)`. `names` says what the library calls a class."""
    entries = {}
    for name, (key, pacer) in paces(planned).items():
        literal = quoted(key)
        if pacer.per == "instance":
            literal += " + socket.gethostname()"
        entries[name] = f"({literal}, {gap_ms(pacer)})"
    return _PYTHON.format(names=names, paces=python_dict(entries), script=SCRIPT)


def held_slots(planned: PlannedFleet, names: str) -> Iterator[Manual]:
    """A sleeping job holds its slot. That changes nothing unless other classes could have used it."""
    own = [name for name in paces(planned) if name != "*"]
    if own:
        yield Manual(
            "job.*.pace",
            f"Check that each of {', '.join(map(quoted, own))} is {names}. A job holds its slot while it waits "
            "for its turn, which the plan leaves out: plan a fleet for the paced jobs, or they hold up the rest.",
        )
