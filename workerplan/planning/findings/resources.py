"""Findings about what instances and slots share: connections, memory, and time."""

from collections.abc import Iterator

from workerplan import words
from workerplan.models.demand import demand
from workerplan.planning.findings.finding import Case, Finding
from workerplan.prediction import goals

MEMORY_WARNING = 0.8
LONG_RATIO = 10


def pools(case: Case) -> Iterator[Finding]:
    instances = case.fleet.instances
    peak = goals.peak_instances(case.scenario, case.fleet, case.system.per_job.slot_s)
    for name, downstream in case.scenario.downstream.items():
        pool, usable = downstream.pool, downstream.usable_connections
        if pool and usable and pool * peak > usable:
            safe, at_rest = usable // peak, pool * instances
            text = f"{words.count(instances, 'pool')} of {pool} can open {at_rest:,} connections to {name}"
            if at_rest <= usable:
                text += (
                    f", which fits in {usable:,}. In a deploy {peak} instances can open {pool * peak:,}, "
                    "which does not."
                )
            else:
                text += f", and it allows {usable:,}."
            yield Finding(
                "pools",
                "fault" if any(miss.cause == "connections" for miss in case.prediction.misses) else "risk",
                text,
                f"The largest safe pool is {safe}."
                if safe
                else "Use fewer instances, or a connection pooler.",
                {f"downstream.{name}.pool": safe} if safe else {},
                {"at_rest": at_rest, "at_peak": pool * peak, "allowed": usable, "safe_pool": safe},
            )


def memory(case: Case) -> Iterator[Finding]:
    scenario, concurrency = case.scenario, case.fleet.concurrency
    used, total, runtime = goals.memory_used(scenario, concurrency), scenario.size.memory, scenario.runtime
    if used <= min(MEMORY_WARNING, scenario.goal.max_memory):
        return
    spare = (1 - used) * total / concurrency
    room = min(MEMORY_WARNING, scenario.goal.max_memory) * total - runtime.memory_per_instance
    fits = max(0, int(room // max(runtime.memory_per_slot, 1.0)))
    yield Finding(
        "memory",
        "fault" if used > scenario.goal.max_memory else "risk",
        f"{words.count(concurrency, 'slot')} of {words.memory(runtime.memory_per_slot)} fill {words.percent(used)} of "
        f"{words.memory(total)} before any work"
        + (f", leaving {words.memory(spare)} each." if spare > 0 else "."),
        f"Memory caps concurrency: keep it to {fits}, or use a larger instance."
        if fits
        else "Use a larger instance.",
        numbers={"used_share": used, "spare_bytes_per_slot": spare, "max_concurrency": fits},
    )


def starvation(case: Case) -> Iterator[Finding]:
    """A short class suffers from sharing workers with a long or a paced one."""
    scenario, fleet = case.scenario, case.fleet
    lengths = {
        name: demand(scenario, shares={name: 1.0}).slot_s
        for name, share in case.system.shares.items()
        if share
    }
    if len(lengths) < 2:
        return
    short = min(lengths, key=lambda name: (scenario.job[name].pace is not None, lengths[name]))
    long, job = max(lengths, key=lengths.__getitem__), scenario.job[short]
    longest = case.prediction.classes[short]["wait_max_s"]
    paced = [name for name in lengths if name != short and scenario.job[name].pace]
    if paced and not job.pace and longest and longest.mean > LONG_RATIO * max(lengths[short], 1.0):
        yield Finding(
            "starvation",
            "fault",
            f"Paced {paced[0]} jobs fill the workers' prefetch while they wait, so the last {short} job waits about "
            f"{words.duration(longest.mean)}.",
            f"Give {short} its own workers.",
            numbers={"wait_max_s": longest.mean},
        )
    elif (
        lengths[long] > LONG_RATIO * lengths[short] and longest and longest.mean > LONG_RATIO * lengths[short]
    ):
        weighted = job.weight is not None and job.priority == scenario.job[long].priority
        fetches = {n: (scenario.job[n].weight or 1.0) if weighted else case.system.shares[n] for n in lengths}
        share = fetches[short] * lengths[short] / sum(fetches[name] * lengths[name] for name in lengths)
        how = (
            "Weights share fetches, not time: while all queues are full,"
            if weighted
            else "Long jobs take the slots:"
        )
        yield Finding(
            "starvation",
            "risk",
            f"{how} {short} ({words.duration(lengths[short])} a job) gets {words.percent(share)} of slot time beside "
            f"{long} ({words.duration(lengths[long])}), and waits up to {words.duration(longest.mean)}.",
            f"Reserve slots for {short}: run it on workers of its own, apart from these {fleet.slots:,} slots.",
            numbers={"slot_time_share": share},
        )
