"""A scenario in a few words: its load, its goal, what runs today, and where its inputs came from."""

from collections import Counter

from workerplan import words
from workerplan.analysis.gauges import GOAL_WORDS
from workerplan.metrics import METRICS
from workerplan.planning.plans import Plan
from workerplan.prediction.goals import targets
from workerplan.scenario import FleetSpec, Scenario

SLOT = "A slot runs one job at a time. 2x8 means 2 instances with a concurrency of 8 each, so 16 slots."
SCALED_SLOT = "(1 to 6)x8 is autoscaled from 1 to 6 instances."
MOST_LISTED = 3


def notation(scenario: Scenario) -> str:
    """What a slot is, and how this scenario's fleets are written."""
    if any(spec.worker.autoscale for spec in scenario.fleets.values()):
        return f"{SLOT} {SCALED_SLOT}"
    return SLOT


def _some(phrases: list[str]) -> list[str]:
    if len(phrases) > MOST_LISTED + 1:
        return [*phrases[:MOST_LISTED], f"{len(phrases) - MOST_LISTED} more"]
    return phrases


def load_words(scenario: Scenario) -> str:
    """The load that a scenario assumes."""
    work = scenario.work
    loads = []
    if work.backlog:
        loads.append(f"a backlog of {words.count(work.backlog, 'job')}")
    if (arrivals := work.arrivals) and arrivals.rate:
        stream = f"{words.rate(arrivals.rate.per_s, 'jobs')} arriving"
        if arrivals.profile:
            peak = max(arrivals.profile) * len(arrivals.profile) / sum(arrivals.profile)
            stream += f" on average ({words.rate(peak * arrivals.rate.per_s, 'jobs')} at the peak)"
        loads.append(stream)
    elif arrivals:
        loads.append("a recorded trace of arrivals")
    batches = []
    for batch in work.batches:
        every = f" every {words.duration(batch.every)}" if batch.every else ""
        batches.append(f"a batch of {words.count(batch.jobs, 'job')}{every}")
    text = words.listed(loads + _some(batches)) or "no work stated"
    return text + ", with the jobs that those enqueue" * any(scenario.enqueues())


def _goal_words(scenario: Scenario) -> str:
    aims: dict[str, list[str]] = {}
    for target in targets(scenario):
        if target.metric in GOAL_WORDS:
            aim = GOAL_WORDS[target.metric].format(METRICS[target.metric].format(target.limit))
            if target.allows_no_failure:
                aim = "no job failed" + " (the default)" * target.is_default
            aims.setdefault(aim, []).extend(filter(None, [target.job]))
    phrases = [f"{aim} ({', '.join(_some(jobs))})" if jobs else aim for aim, jobs in aims.items()]
    return words.listed(_some(phrases))


def _stated_size(spec: FleetSpec) -> str:
    assert spec.today
    size = str(spec.today)
    if scaler := spec.worker.autoscale:
        size = f"({scaler.min} to {scaler.max or 'any'})x{spec.today.concurrency}"
    return f"{spec.name} {size}" if spec.table else size


def stated_sizes(scenario: Scenario) -> str:
    """What a scenario says that each fleet runs today."""
    return words.listed(map(_stated_size, scenario.fleets.values()))


def brief(scenario: Scenario) -> str:
    """The load, the workers and the goal, in a line."""
    fleets = scenario.fleets.values()
    runtimes = words.listed(dict.fromkeys(spec.worker.runtime for spec in fleets))
    hosts = words.listed(dict.fromkeys(spec.worker.host for spec in fleets if spec.worker.host))
    sentences = [f"{words.capitalised(load_words(scenario))}, run by {runtimes}{hosts and f' on {hosts}'}."]
    if goal := _goal_words(scenario):
        sentences.append(f"The goal is {goal}.")
    if scenario.today:
        sentences.append(f"Today it runs {stated_sizes(scenario)}.")
    return " ".join(sentences)


def provenance(plan: Plan) -> str:
    """How many inputs came from each source."""
    counts = Counter(each.source for each in plan.inputs)
    listed = words.listed(
        words.count(count, source) if source.endswith("default") else f"{count} {source}"
        for source, count in counts.most_common()
    )
    if counts["observed in production"]:
        return f"Inputs: {listed}."
    return f"Inputs: {listed}. None was observed in production."
