"""The classes of job: their shares, and the steps of each.

The simulator draws an attempt's steps independently. Real steps are often long together (a big export makes
more calls, and slower ones), which makes queues longer than independent steps would. Such a class is split by
size into `name`, `name/2`, ..., which keeps the variance of the whole.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from workerplan.fitting.around import steps_around, with_observed_calls
from workerplan.fitting.distributions import FittedDistribution, rounded
from workerplan.fitting.evidence import Evidence, Notes
from workerplan.fitting.sample import Drafted, Sample, uncertain
from workerplan.fitting.steps import traced_steps
from workerplan.fitting.timeline import Array
from workerplan.scenario import Job, Scenario, Step, load

MAX_PARTS = 4
LEAST_PART = 8  # attempts
MATTERS = 0.03  # of the mean square of an attempt's time, to which waits are proportional


@dataclass
class Classes:
    jobs: dict[str, Job] = field(default_factory=dict)
    distributions: dict[str, FittedDistribution] = field(default_factory=dict)
    parts: dict[str, list[str]] = field(default_factory=dict)  # each observed class's names in `jobs`


def fit_classes(runs: list[Evidence], scenario: Scenario, rng: np.random.Generator, notes: Notes) -> Classes:
    everything, loose = _pooled(runs, scenario, rng)
    kinds = everything.attempts.kind
    seen = list(kinds[everything.weights > 0].value_counts().index)
    stated = {
        name: job for name, job in scenario.job.items() if name in seen or name.rpartition("/")[0] not in seen
    }
    shares = _shares(runs, scenario, stated, seen, notes)
    result = Classes()
    for name in dict.fromkeys([*stated, *seen]):
        if name not in seen:
            result.jobs[name] = stated[name].but(**shares[name])
            notes.say(f"No attempt of '{name}' ran to its end, so it stays as stated.")
            continue
        sample = everything.where((kinds == name).to_numpy())
        parts = _parts(sample, name, runs[0], scenario, loose, everything, notes)
        result.parts[name] = [name] + [f"{name}/{number}" for number in range(2, len(parts) + 1)]
        for part_name, (part, drafts) in zip(result.parts[name], parts, strict=True):
            keys = dict(shares[name])
            if len(parts) > 1:
                fraction = part.weights.sum() / sample.weights.sum()
                error = math.hypot(keys.get("uncertainty", 0), 1 / math.sqrt((part.weights > 0).sum()))
                keys = {"share": rounded(keys.get("share", 1.0) * fraction), **uncertain(error)}
            steps = tuple(draft.step for draft in drafts)
            result.jobs[part_name] = stated.get(name, Job(steps=steps)).but(steps=steps, **keys)
            for index, draft in enumerate(drafts):
                for key, fitted in draft.fits.items():
                    result.distributions[f"job.{part_name}.steps.{index}.{key}"] = fitted
    return result


def _pooled(
    runs: list[Evidence], scenario: Scenario, rng: np.random.Generator
) -> tuple[Sample, pd.DataFrame]:
    """All runs as one sample at full scale, and the calls that belong to no known attempt."""
    attempts, calls, offset = [], [], 0
    for evidence in runs:
        own, made = _at_full_scale(evidence), evidence.calls
        made = made[made.ok | made.timed_out]
        rows = made.row.to_numpy()
        scaled = {key: made[key] * own[f"{key}_factor"].to_numpy()[rows] for key in ("cpu", "wait")}
        made = made.assign(
            row=np.where((rows >= 0) & evidence.traced, rows + offset, -1),
            weight=own.uncut_weight.to_numpy()[rows] if evidence.traced else 1.0,
            latency=made.latency * evidence.speedup * np.where(made.timed_out, 1.05, 1),
            downstream=made.downstream.astype(str),
            **scaled,
        )
        attempts.append(own)
        calls.append(made[made.row >= 0] if evidence.traced else made)
        offset += len(own)
    joined = pd.concat(calls, ignore_index=True).astype({"downstream": "category"})
    traced = joined[joined.row >= 0].reset_index(drop=True)
    sample = Sample(pd.concat(attempts, ignore_index=True), traced, runs[0].run.info.source, rng)
    return sample, joined[joined.row < 0]


def _at_full_scale(evidence: Evidence) -> pd.DataFrame:
    """The attempts on the real clock. Only what the steps asked for was sped up: the rest is real."""
    attempts, speedup = evidence.attempts.copy(), evidence.speedup
    path = evidence.run.scenario_path
    ran = load(path).job if speedup != 1 and path else {}
    for key in ("cpu", "wait"):
        factors = {}
        for kind, mean_s in attempts[attempts.whole].groupby("kind")[key].mean().items():
            if kind in ran and mean_s > 0 and (evidence.traced or key == "cpu"):
                asked_s = sum(getattr(s, key).average for s in ran[str(kind)].steps if getattr(s, key))
                factors[kind] = max(1 + (speedup - 1) * asked_s / mean_s, 0.0)
        attempts[f"{key}_factor"] = (
            attempts.kind.map(factors).astype(float).fillna(speedup) if factors else speedup
        )
        attempts[key] *= attempts[f"{key}_factor"]
    return attempts.assign(speedup=speedup)


def _shares(
    runs: list[Evidence], scenario: Scenario, stated: dict[str, Job], seen: list[str], notes: Notes
) -> dict[str, dict[str, float]]:
    """The keys `share` and `uncertainty` of each class. A mock run only repeats the stated mix."""
    if runs[0].run.info.source == "mock" and set(seen) <= set(stated) and len(stated) == len(scenario.job):
        return {
            name: {"share": job.share} if "share" in job.model_fields_set else {}
            for name, job in stated.items()
        }
    counts = pd.concat([evidence.jobs.kind for evidence in runs]).value_counts()
    for name in counts.index.difference([*seen, *stated]):
        notes.say(f"No attempt of '{name}' ran to its end, so it is left out. The plan is short by its work.")
    unseen = {name: scenario.shares[name] for name in stated if name not in seen}
    left = 1 - sum(unseen.values()) if len(unseen) < len(stated) else 1.0
    shares = {name: {"share": rounded(share)} for name, share in unseen.items()}
    for name in seen:
        # Counts are Poisson; the shares are normalised again in use, which makes them multinomial.
        error = 1 / math.sqrt(counts[name]) if len(seen) > 1 else 0.0
        shares[name] = {"share": rounded((left or 1) * counts[name] / counts[seen].sum()), **uncertain(error)}
    return shares


def _parts(
    sample: Sample,
    name: str,
    evidence: Evidence,
    scenario: Scenario,
    loose: pd.DataFrame,
    everything: Sample,
    notes: Notes,
) -> list[tuple[Sample, list[Drafted]]]:
    job, replayed = scenario.job.get(name), evidence.run.info.latency_replayed
    stated = job.steps if job else ()
    recorded = set(everything.calls.downstream.unique())
    if not evidence.traced:
        times = _calls_in_aggregate(loose, everything, scenario, name, notes)
        drafts = with_observed_calls(sample, stated, loose, times, replayed)
        return [(sample, steps_around(sample, drafts, recorded, name, notes))]
    for missing in sorted({step.call for step in stated if step.call} - recorded):
        notes.say(f"No call to {missing} was recorded. The stated calls to it are kept.")
    if any(step.call and (replayed or step.hold or step.call not in recorded) for step in stated):
        times = _calls_per_attempt(sample, stated)
        drafts = with_observed_calls(sample, stated, sample.calls[sample.calls.weight > 0], times, replayed)
        return [(sample, steps_around(sample, drafts, recorded, name, notes))]

    parts = [(sample, traced_steps(sample, name, notes))]
    if _varies_together(parts):
        if job and (job.weight or job.pace or any(batch.job == name for batch in scenario.work.batches)):
            notes.say(f"'{name}' varies more than its steps do one by one, so its waits will be understated.")
        else:
            parts = _split(parts, name, notes)
    if replayed:
        for draft in (draft for _, drafts in parts for draft in drafts if draft.step.call):
            draft.step = draft.step.but(source="stated")
    return parts


def _calls_per_attempt(sample: Sample, stated: tuple[Step, ...]) -> dict[str, float]:
    """The calls made to each downstream: as many as stated, unless the run shows otherwise."""
    times = {}
    for name, calls in sample.calls.groupby("downstream", observed=True):
        counts = sample.per_attempt(calls)
        expected = sum(step.times for step in stated if step.call == name)
        odds = sum(step.times % 1 * (1 - step.times % 1) for step in stated if step.call == name)
        noise = 3 * math.sqrt(max(sample.variance(counts), odds) / (sample.weights > 0).sum())
        times[str(name)] = expected if abs(sample.mean(counts) - expected) <= noise else sample.mean(counts)
    return times


def _calls_in_aggregate(
    calls: pd.DataFrame, everything: Sample, scenario: Scenario, name: str, notes: Notes
) -> dict[str, float]:
    """Calls per attempt of a class, when only the total is known: shared as stated, or else by time."""
    if calls.empty:
        called = sorted({str(step.call) for _, step in scenario.calls()})
        notes.say(
            f"No calls were recorded. The stated calls to {', '.join(called)} are kept, and the rest of each "
            "attempt is fitted around them."
            if called
            else "No calls were recorded or stated, so nothing limits these jobs. Add any call steps."
        )
        return {}
    notes.say(
        "The calls name no job, so calls per attempt are fitted in aggregate, and their order is assumed."
    )
    attempts = everything.attempts
    took = attempts.end - attempts.start
    usual = took[attempts.whole].groupby(attempts.kind).mean()
    done = np.where(
        attempts.whole, 1.0, (took / attempts.kind.map(usual).astype(float)).clip(upper=1).fillna(0)
    )
    effort = pd.Series(done).groupby(attempts.kind).sum()
    times = {}
    for downstream, count in calls.downstream.value_counts().items():
        stated = pd.Series(0.0, effort.index)
        for kind, step in scenario.calls(str(downstream)):
            stated[stated.index == kind] += step.times
        weights = stated if stated.any() else usual.reindex(effort.index).fillna(0) + 1e-12
        times[str(downstream)] = float(count * weights[name] / max(weights @ effort, 1e-12))
    return times


def _model_variance(parts: list[tuple[Sample, list[Drafted]]]) -> float:
    """The variance of an attempt's demand, if each part's steps are independent."""
    weights, means, variances = [], [], []
    for sample, drafts in parts:
        timed = [(d.step.times, d.step.time) for d in drafts if d.step.time]
        weights.append(sample.weights.sum())
        means.append(sum(n * time.average for n, time in timed))
        variances.append(sum((n * time.scv + n % 1 * (1 - n % 1)) * time.average**2 for n, time in timed))
    spread = (np.array(means) - np.average(means, weights=weights)) ** 2
    return float(np.average(variances + spread, weights=weights))


def _varies_together(parts: list[tuple[Sample, list[Drafted]]]) -> bool:
    sample = parts[0][0]
    work, count = sample.work, int((sample.weights > 0).sum())
    observed, modelled, square = sample.variance(work), _model_variance(parts), sample.mean(work) ** 2
    beyond_chance = observed > modelled * (1 + 5 / math.sqrt(count))
    return count >= 2 * LEAST_PART and beyond_chance and observed - modelled > MATTERS * (square + modelled)


def _split(
    whole: list[tuple[Sample, list[Drafted]]], name: str, notes: Notes
) -> list[tuple[Sample, list[Drafted]]]:
    sample = whole[0][0]
    work, best = sample.work, whole
    observed = sample.variance(work)
    for count in range(2, MAX_PARTS + 1):
        sizes = _size_groups(work, sample.weights, count)
        groups = [(sizes == size) & (sample.weights > 0) for size in range(count)]
        if min(group.sum() for group in groups) < (LEAST_PART if count > 2 else 2):
            break
        parts = [(part, traced_steps(part, name, notes)) for part in map(sample.where, groups)]
        if abs(_model_variance(parts) - observed) < abs(_model_variance(best) - observed):
            best = parts
        if _model_variance(best) > 0.93 * observed:
            break
    if len(best) > 1:
        notes.say(
            f"The steps of '{name}' are long or short together, so it is split by size, from '{name}' to "
            f"'{name}/{len(best)}'. That keeps its variance, on which waits depend."
        )
    return best


def _size_groups(work: Array, weights: Array, count: int) -> Array:
    """k-means in one dimension: each attempt's group, from the smallest jobs up."""
    low, high = np.quantile(work[weights > 0], [0.01, 0.99])
    centres = np.linspace(low, high, 2 * count + 1)[1::2]
    for _ in range(30):
        groups = np.searchsorted((centres[1:] + centres[:-1]) / 2, work)
        mass = np.bincount(groups, weights, count)
        centres = np.where(mass > 0, np.bincount(groups, weights * work, count) / mass.clip(1e-12), centres)
    return groups
