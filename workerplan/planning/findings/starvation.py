"""Findings about a short class that suffers from sharing a fleet with a long or a paced one."""

from collections.abc import Iterator

from workerplan import words
from workerplan.planning.findings.context import FleetContext
from workerplan.planning.findings.finding import Finding
from workerplan.prediction.figures import SATURATED

LONG_RATIO = 10


def starvation(fleet: FleetContext) -> Iterator[Finding]:
    """The shortest class spends many times its own length in the queue, behind another."""
    jobs = fleet.scenario.job
    slot_s = dict(zip(jobs, fleet.whole.prepared.slot_s.tolist(), strict=True))
    lengths = {name: slot_s[name] for name in fleet.classes}
    short = min(lengths, key=lambda name: (jobs[name].pace is not None, lengths[name]))
    longest_wait_s = fleet.mean("wait_max_s", short) or 0.0
    paced = [name for name in lengths if jobs[name].pace and _waits_for_its_pace_in_the_worker(fleet, name)]
    if paced and not jobs[short].pace and longest_wait_s > LONG_RATIO * max(lengths[short], 1.0):
        yield Finding(
            "starvation",
            "fault",
            f"Paced {paced[0]} jobs fill the workers' prefetch while they wait, so the last {short} job waits "
            f"about {words.duration(longest_wait_s)}.",
            f"Give {short} its own workers.",
            numbers={"wait_max_s": longest_wait_s},
        )
    elif min(max(lengths.values()), longest_wait_s) > LONG_RATIO * lengths[short] and _is_late(fleet, short):
        yield _behind_long_jobs(fleet, lengths, short, longest_wait_s)


def _waits_for_its_pace_in_the_worker(fleet: FleetContext, job: str) -> bool:
    own = fleet.whole.prepared.mask([job])
    paces = [
        use for use in fleet.whole.prediction.uses if use.ceiling.kind == "pace" and use.ceiling.per_job @ own
    ]
    is_full = any(use.highest >= SATURATED for use in paces)
    return is_full and bool(fleet.runtime.prefetch or fleet.runtime.pace_in_worker)


def _is_late(fleet: FleetContext, job: str) -> bool:
    """A class that meets a goal on its time in the queue is not starved."""
    goals = (fleet.scenario.goal, fleet.scenario.job[job].goal)
    has_goal = any(goal and (goal.wait_p95 or goal.wait_mean or goal.finish_p95) for goal in goals)
    return not has_goal or fleet.misses("slow")


def _behind_long_jobs(fleet: FleetContext, lengths: dict[str, float], short: str, wait_s: float) -> Finding:
    jobs = fleet.scenario.job
    long = max(lengths, key=lengths.__getitem__)
    opening = "Long jobs take the slots:"
    fetches = fleet.whole.prepared.shares
    if jobs[short].weight is not None and jobs[short].priority == jobs[long].priority:
        opening = "Weights share fetches, not time: while all queues are full,"
        fetches = {name: jobs[name].weight or 1.0 for name in lengths}
    share = fetches[short] * lengths[short] / sum(fetches[name] * lengths[name] for name in lengths)
    return Finding(
        "starvation",
        "risk",
        f"{opening} {short} ({words.duration(lengths[short])} a job) gets {words.percent(share)} of slot time "
        f"beside {long} ({words.duration(lengths[long])}), and waits up to {words.duration(wait_s)}.",
        f"Reserve slots for {short}: run it on workers of its own.",
        numbers={"slot_time_share": share, "wait_max_s": wait_s},
    )
