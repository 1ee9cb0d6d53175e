"""The jobs that a job enqueues: of which classes, how many, and when in its run."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import fit_distribution, rescaled, rounded
from workerplan.fitting.evidence import Jobs
from workerplan.fitting.jobs.sample import FittedStep
from workerplan.fitting.notes import Notes
from workerplan.scenario import Amount, Scenario, Step
from workerplan.scenario.jobs import MAX_CHILDREN


class Children(NamedTuple):
    """One enqueue step."""

    fitted: FittedStep
    after: float
    """The part of the job's time that has passed when it enqueues them."""


def children_of_classes(records: list[Jobs], scenario: Scenario, notes: Notes) -> dict[str, list[Children]]:
    """The enqueue steps of each class: as runs name them, or else as stated."""
    children = {name: _stated(scenario, name) for name in scenario.job}
    named = [jobs for jobs in records if jobs.names_parents]
    if not named:
        return _as_many_as_ran(children, records, notes)
    families = pd.concat([_families(jobs) for jobs in named], ignore_index=True)
    ran = {name for jobs in named for name in jobs.rows.job_class[jobs.rows.succeeded].unique()}
    replayed = all(jobs.run.info.latency_replayed for jobs in named)
    for parent in ran:
        stated = children.get(parent, [])
        # A stated child that ran nowhere in the record may be another fleet's.
        children[parent] = [each for each in stated if each.fitted.step.enqueue not in ran]
        for child, rows in families[families.parent_class == parent].groupby("child_class"):
            alike = [each for each in stated if each.fitted.step.enqueue == child]
            if alike and replayed and _could_be(rows.children, [each.fitted.step for each in alike]):
                children[parent] += [each for each in alike if child in ran]
            elif child in ran:
                children[parent].append(_fitted(rows, str(child), named[0].run.info.source))
    return children


def with_children(steps: list[FittedStep], children: list[Children]) -> list[FittedStep]:
    """The steps, with each enqueue step at the boundary that is nearest its time."""
    reached = _reached([each.step for each in steps])
    places = [len(steps) - int(np.argmin(np.abs(reached - each.after)[::-1])) for each in children]
    result = []
    for place in range(len(steps) + 1):
        result += [each.fitted for each, own in zip(children, places, strict=True) if own == place]
        result += steps[place : place + 1]
    return result


def _reached(steps: list[Step] | tuple[Step, ...]) -> np.ndarray:
    """The part of a job's time that has passed before each step, and after the last."""
    times_s = [step.times / step.parallel * step.time.average if step.time else 0.0 for step in steps]
    return np.cumsum([0.0, *times_s]) / max(sum(times_s), 1e-12)


def _stated(scenario: Scenario, name: str) -> list[Children]:
    steps = scenario.job[name].steps
    return [
        Children(FittedStep(step), after)
        for step, after in zip(steps, _reached(steps), strict=False)
        if step.enqueue is not None
    ]


def _as_many_as_ran(
    children: dict[str, list[Children]], records: list[Jobs], notes: Notes
) -> dict[str, list[Children]]:
    """With no parent named, a log still shows how many jobs ran of a class that only others enqueue."""
    real = [jobs.rows for jobs in records if jobs.run.info.source == "production"]
    if not real:
        return children
    rows = pd.concat(real)
    ran = rows.weight.groupby(rows.job_class).sum()
    for child in rows.job_class[~rows.is_root].unique():
        sources = {
            (parent, index): each.fitted.step.times
            for parent, own in children.items()
            for index, each in enumerate(own)
            if each.fitted.step.enqueue == child
        }
        if not all(parent in ran and parent != child for parent, _ in sources):
            continue
        expected = sum(ran[parent] * times for (parent, _), times in sources.items())
        if not expected or abs(ran[child] - expected) <= 3 * math.sqrt(expected):
            continue
        factor = ran[child] / expected
        notes.say(
            f"{factor:.3g} times as many '{child}' jobs ran as the stated steps enqueue. Those are scaled."
        )
        for parent, index in sources:
            fitted, after = children[parent][index]
            children[parent][index] = Children(fitted.but(count=rescaled(fitted.step.count, factor)), after)
    return children


def _families(jobs: Jobs) -> pd.DataFrame:
    """For each pair of classes, a row for each parent that succeeded: its `children`, and `after`."""
    rows = jobs.rows
    linked = rows[rows.parent >= 0]
    parents = rows.iloc[linked.parent].set_axis(linked.index)
    after = (linked.enqueued_at - parents.started_at) / (parents.finished_at - parents.started_at).clip(1e-9)
    linked = linked.assign(parent_class=parents.job_class, after=after.where(parents.tries == 1))
    tables = [pd.DataFrame(columns=["parent_class", "child_class", "children", "after"])]
    for (parent_class, child_class), own in linked.groupby(["parent_class", "job_class"]):
        candidates = rows[(rows.job_class == parent_class) & rows.succeeded]
        # The children of the last parents may have been enqueued after the record ends, or not have run in it.
        complete = candidates[candidates.started_at <= own.enqueued_at.max()]
        scale = own.weight.mean() / candidates.weight.mean()
        if complete.empty:
            complete = candidates
            # The children of parents from before the record stand in for those that it ends too soon to show.
            of_class = rows[(rows.job_class == child_class) & ~rows.is_root]
            scale *= len(of_class) / (of_class.parent >= 0).sum()
        elif len(complete) > 1 and _ends_within(jobs, own):
            complete = complete.drop(own.parent[own.enqueued_at.idxmax()], errors="ignore")
        by_parent = own.groupby("parent")
        table = pd.DataFrame({"children": by_parent.size() * scale, "after": by_parent.after.median()})
        table = table.reindex(complete.index).fillna({"children": 0.0})
        tables.append(table.assign(parent_class=parent_class, child_class=child_class))
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def _ends_within(jobs: Jobs, children: pd.DataFrame) -> bool:
    """Whether a production record may have ended before all of the last family had run."""
    return jobs.run.info.source == "production" and bool(children.started_at.notna().all())


def _could_be(counts: pd.Series, stated: list[Step]) -> bool:
    variance = sum(step.count.scv * step.times**2 + step.times % 1 * (1 - step.times % 1) for step in stated)
    return (
        abs(counts.mean() - sum(step.times for step in stated))
        <= 4 * math.sqrt(variance / len(counts)) + 1e-9
    )


def _fitted(families: pd.DataFrame, child: str, source: str) -> Children:
    counts = families.children.to_numpy(float).clip(max=MAX_CHILDREN / 2)
    after = families.after.astype(float).median()
    if np.isnan(after):
        after = 1.0
    step = Step(enqueue=child).but(source=source)
    # A constant of 2.5 is two or three, equally often.
    if np.ptp(counts) <= 1:
        return Children(FittedStep(step.but(count=Amount.constant(rounded(counts.mean())))), after)
    fitted = fit_distribution(counts, kind=Amount)
    return Children(FittedStep(step.but(count=fitted.chosen), {"times": fitted}), after)
