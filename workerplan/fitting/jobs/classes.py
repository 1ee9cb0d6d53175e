"""The steps of each class, from the attempts of one or more runs."""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from workerplan.fitting.demand import Demand
from workerplan.fitting.jobs.around import SeenCalls, steps_around, with_seen_calls
from workerplan.fitting.jobs.attribution import attribute
from workerplan.fitting.jobs.failures import OWN_ERRORS
from workerplan.fitting.jobs.sample import FittedStep, Sample
from workerplan.fitting.jobs.splitting import Part, split, varies_together
from workerplan.fitting.jobs.steps import traced_steps
from workerplan.fitting.notes import Notes
from workerplan.scenario import Job, Scenario, Step, load

FEW = 30
PAST_THE_TIMEOUT = 1.05  # a call that timed out took longer than it was seen to


def steps_of_classes(
    demands: list[Demand],
    scenario: Scenario,
    wanted: Collection[str],
    batched: Collection[str],
    rng: np.random.Generator,
    notes: Notes,
) -> dict[str, list[Part]]:
    """The steps of the `wanted` classes, commonest first. Those that are `batched` are not split."""
    everything, loose_calls = _pooled(demands, rng)
    attempts = everything.attempts
    traced = demands[0].evidence.traced
    replayed = demands[0].evidence.info.latency_replayed
    for speedup in {demand.evidence.speedup for demand in demands} - {1}:
        notes.say(f"A run was {speedup:g} times faster than life. Its steps are scaled back.")
    recorded = set(everything.calls.downstream.unique())
    attributed: dict[str, dict[str, SeenCalls]] = {}
    if len(loose_calls):
        attributed = attribute(loose_calls, attempts, scenario, notes)
    elif not traced:
        say_no_calls(scenario, notes)

    if replayed and (recorded or attributed):
        notes.say(
            "The mock only replayed the stated latencies, so they stay stated. Check them in production."
        )

    classes = {}
    for name in (
        attempts.job_class[(attempts.weight > 0) & attempts.job_class.isin(wanted)].value_counts().index
    ):
        sample = everything.where((attempts.job_class == name).to_numpy())
        job = scenario.job.get(name)
        if sample.size < FEW:
            notes.say(f"'{name}' is fitted from only {sample.size} attempts, which may miss its slow cases.")
        stated = own_steps(job)
        if not traced:
            steps = with_seen_calls(sample, stated, attributed.get(name, {}), replayed)
            classes[name] = [Part(steps_around(sample, steps, recorded, name, notes))]
        elif _says_more(stated, recorded, replayed, notes):
            steps = with_seen_calls(sample, stated, _seen_calls(sample, stated), replayed)
            classes[name] = [Part(steps_around(sample, steps, recorded, name, notes))]
        else:
            one_class = name in batched or bool(job and (job.weight or job.pace or job.max_running))
            classes[name] = _traced_parts(sample, name, one_class, replayed, notes)
    return classes


def own_steps(job: Job | None) -> tuple[Step, ...]:
    """A stated class's steps, but for those that `children` and `failures` put back."""
    if job is None:
        return ()
    return tuple(step for step in job.steps if step.enqueue is None and step.call != OWN_ERRORS)


def say_no_calls(scenario: Scenario, notes: Notes) -> None:
    """Say what stands in for calls that were not recorded."""
    if called := sorted({str(step.call) for _, step in scenario.calls()} - {OWN_ERRORS}):
        notes.say(
            f"No calls were recorded. The stated calls to {', '.join(called)} are kept, and the rest of each "
            "attempt is fitted around them."
        )
    else:
        notes.say("No calls were recorded or stated, so nothing limits these jobs. Add any call steps.")


def _says_more(stated: tuple[Step, ...], recorded: set[str], replayed: bool, notes: Notes) -> bool:
    """Whether the stated call steps hold something that the run's own cannot."""
    calls = [step for step in stated if step.call]
    missing = sorted({str(step.call) for step in calls} - recorded)
    for name in missing:
        notes.say(
            f"No call to {name} was recorded, so the stated calls to it are kept. If the run has it under "
            f"another name, give that as downstream.{name}.match."
        )
    unrecordable = any(step.hold or step.reserve or isinstance(step.cost, dict) for step in calls)
    return bool(missing or unrecordable or (calls and replayed))


def _traced_parts(sample: Sample, name: str, one_class: bool, replayed: bool, notes: Notes) -> list[Part]:
    parts = [Part(traced_steps(sample, name, notes))]
    if varies_together(sample, parts[0]):
        if one_class:
            notes.say(f"'{name}' varies more than its steps do one by one, so its waits will be understated.")
        else:
            parts = split(sample, parts[0], name, notes)
    if replayed:
        return [part._replace(steps=list(map(_as_stated, part.steps))) for part in parts]
    return parts


def _as_stated(fitted: FittedStep) -> FittedStep:
    if fitted.step.call:
        return fitted.but(source="stated")
    return fitted


def _seen_calls(sample: Sample, stated: tuple[Step, ...]) -> dict[str, SeenCalls]:
    """The calls made to each downstream: as many as stated, unless the run shows otherwise."""
    seen = {}
    for name, calls in sample.calls.groupby("downstream", observed=True):
        counts = sample.per_attempt(calls)
        stated_times = [step.times for step in stated if step.call == name]
        stated_variance = sum(times % 1 * (1 - times % 1) for times in stated_times)
        noise = 3 * math.sqrt(max(sample.variance(counts), stated_variance) / sample.size)
        times = sample.mean(counts)
        if abs(times - sum(stated_times)) <= noise:
            times = sum(stated_times) or times
        seen[str(name)] = SeenCalls(calls[calls.weight > 0], times)
    return seen


def _pooled(demands: list[Demand], rng: np.random.Generator) -> tuple[Sample, pd.DataFrame]:
    """All runs as one sample at full scale, one after another, and the calls that belong to no known attempt."""
    attempts: list[pd.DataFrame] = []
    calls = []
    offset_s = 0.0
    for demand in demands:
        evidence = demand.evidence
        own = _at_full_scale(demand)
        made = demand.calls[demand.calls.ok | demand.calls.timed_out]
        latency = made.latency * evidence.speedup * np.where(made.timed_out, PAST_THE_TIMEOUT, 1)
        made = made.assign(latency=latency, downstream=made.downstream.astype(str), weight=1.0)
        if evidence.traced:
            made = made[made.row >= 0]
            made_in = own.iloc[made.row].set_axis(made.index)
            made = made.assign(
                row=made.row + sum(map(len, attempts)),
                weight=made_in.uncut_weight,
                cpu=made.cpu * made_in.cpu_factor,
                wait=made.wait * made_in.wait_factor,
            )
        attempts.append(own.assign(start=own.start + offset_s, end=own.end + offset_s))
        calls.append(made.assign(start=made.start + offset_s, end=made.end + offset_s))
        offset_s += own.end.max() + 1
    joined = pd.concat(calls, ignore_index=True).astype({"downstream": "category"})
    traced = joined[joined.row >= 0].reset_index(drop=True)
    sample = Sample(pd.concat(attempts, ignore_index=True), traced, demands[0].evidence.info.source, rng)
    return sample, joined[joined.row < 0]


def _at_full_scale(demand: Demand) -> pd.DataFrame:
    """The attempts on the real clock. Only what the steps asked for was sped up: the rest is real."""
    evidence = demand.evidence
    speedup = evidence.speedup
    attempts = demand.attempts.assign(took_s=(demand.attempts.end - demand.attempts.start) * speedup)
    as_run: dict[str, Job] = {}
    if speedup != 1 and evidence.run.scenario_path:
        as_run = load(evidence.run.scenario_path).job
    for key in ("cpu", "wait"):
        factors = {}
        for name, mean_s in attempts[attempts.whole].groupby("job_class")[key].mean().items():
            if name in as_run and mean_s > 0 and (evidence.traced or key == "cpu"):
                asked_s = sum(
                    getattr(step, key).average for step in as_run[str(name)].steps if getattr(step, key)
                )
                factors[name] = max(1 + (speedup - 1) * asked_s / mean_s, 0.0)
        attempts[f"{key}_factor"] = attempts.job_class.map(factors).astype(float).fillna(speedup)
        attempts[key] *= attempts[f"{key}_factor"]
    return attempts
