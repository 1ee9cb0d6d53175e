"""What a plan says around its pick. Each field is applied to the scenario, and held against the truth."""

import math
from collections.abc import Iterator

import workerplan as wp
from benchmarks.audit import truth
from workerplan.prediction.bottleneck import raised
from workerplan.scenario.variants import with_latency, with_load


def claims(plan: wp.Plan) -> Iterator[tuple[str, bool]]:
    """Each claim's name, and whether it is so."""
    final = plan.final
    pick = final.recommended
    if pick is None or final.choice is None:
        yield from _bottleneck(plan.closest)
        return
    scenario = pick.scenario
    if pasted := final.to_paste:
        yield "the settings to paste", truth.strain(pasted.scenario, pasted.deployment) <= 1
    for name, safe in final.choice.ranges.items():
        for end in {safe.least, safe.most}:
            deployment = pick.deployment.but(name, wp.Fleet(safe.instances, end))
            yield "an end of the safe range", truth.strain(scenario, deployment) <= 1
    if final.growth and final.growth.factor > 1:
        yield "the room to grow", truth.strain(with_load(scenario, final.growth.factor), pick.deployment) <= 1
    for edge in (final.latency_range.faster, final.latency_range.slower) if final.latency_range else ():
        if edge.factor != 1:
            varied = with_latency(scenario, edge.factor)
            yield "an end of the range of latency", truth.strain(varied, pick.deployment) <= 1


def _bottleneck(closest: wp.Prediction) -> Iterator[tuple[str, bool]]:
    ceiling = closest.bottleneck_ceiling
    if ceiling and ceiling.setting and closest.is_bottleneck_tested and closest.stable:
        relaxed = closest.scenario.set(raised(closest.scenario, ceiling, 2))
        before, after = (truth.strain(each, closest.deployment) for each in (closest.scenario, relaxed))
        if math.isfinite(before) or math.isfinite(after):
            yield "the bottleneck", after < before
