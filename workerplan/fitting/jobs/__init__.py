"""The classes of job: the steps of each, what it enqueues, how it fails, and its share of the work.

classes       reads each class's steps off its attempts, with `steps`, `around` and `splitting`
attribution   finds the class of calls that name no job
histograms    does the same as `classes` from metrics
children      finds the jobs that jobs enqueue
failures      finds the failures that no call explains
mix           decides which classes there are, and their shares
"""

import math
from dataclasses import dataclass

from workerplan.fitting.distributions import FittedDistribution, rescaled, rounded, uncertain
from workerplan.fitting.jobs.children import Children, with_children
from workerplan.fitting.jobs.mix import Keys
from workerplan.fitting.jobs.sample import FittedStep
from workerplan.fitting.jobs.splitting import Part
from workerplan.fitting.parts import part_names
from workerplan.scenario import Job, Scenario


@dataclass(frozen=True)
class Classes:
    """The fitted classes."""

    jobs: dict[str, Job]
    distributions: dict[str, FittedDistribution]
    """By key, such as `job.export.steps.1.latency`."""
    parts: dict[str, list[str]]
    """The names in `jobs` of each class that was fitted."""


def assemble(
    scenario: Scenario,
    mix: dict[str, Keys],
    steps: dict[str, list[Part]],
    children: dict[str, list[Children]],
) -> Classes:
    """The classes of the `mix`, with their fitted steps or else their stated ones."""
    jobs = {}
    distributions: dict[str, FittedDistribution] = {}
    for name in sorted(mix, key=[*scenario.job, *steps].index):
        if name not in steps:
            stated = [FittedStep(step) for step in scenario.job[name].steps]
            kept = tuple(each.step for each in _to_parts(stated, mix, steps))
            jobs[name] = scenario.job[name].but(steps=kept or scenario.job[name].steps, **mix[name])
            continue
        for part_name, part in zip(part_names(name, len(steps[name])), steps[name], strict=True):
            fitted = _to_parts(with_children(part.steps, children.get(name, [])), mix, steps)
            own = tuple(each.step for each in fitted)
            job = scenario.job.get(name, Job(steps=own)).but(steps=own, **mix[name])
            if part.fraction < 1:
                error = math.hypot(job.uncertainty, part.error)
                job = job.but(share=rounded(job.share * part.fraction), **uncertain(error))
            jobs[part_name] = job
            for index, each in enumerate(fitted):
                distributions |= {
                    f"job.{part_name}.steps.{index}.{key}": fit for key, fit in each.fits.items()
                }
    return Classes(jobs, distributions, {name: part_names(name, len(parts)) for name, parts in steps.items()})


def _to_parts(
    fitted: list[FittedStep], mix: dict[str, Keys], steps: dict[str, list[Part]]
) -> list[FittedStep]:
    """A step that enqueues a split class becomes one for each part. One whose class is left out goes too."""
    result = []
    for each in fitted:
        child = each.step.enqueue
        if child is not None and len(steps.get(child, [])) > 1:
            for name, part in zip(part_names(child, len(steps[child])), steps[child], strict=True):
                result.append(
                    FittedStep(each.step.but(enqueue=name, count=rescaled(each.step.count, part.fraction)))
                )
        elif child is None or child in mix:
            result.append(each)
    return result
