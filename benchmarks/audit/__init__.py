"""The planner against the truth, on random scenarios: `python -m benchmarks audit`.

To see some in detail, give their numbers: `python -m benchmarks.audit 17 230-239`.
"""

import resource
import statistics
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import workerplan as wp
from benchmarks.audit import truth
from benchmarks.audit.claims import claims
from benchmarks.audit.scenarios import random_scenario
from benchmarks.harness import hold
from workerplan.models.native.loading import machine_code
from workerplan.planning.findings import Finding
from workerplan.prediction.evaluation import Evaluation
from workerplan.prediction.options import SimulationOptions
from workerplan.prediction.validation import prepare

SCENARIOS = range(7600, 7638)
"""Once a fault has been fixed on one of these, they prove nothing. Move on to numbers that have never been run."""
OTHER_SEED = 7


@dataclass
class Result:
    """How one plan did. A field that does not apply to it is None."""

    seed: int
    features: set[str]
    unfinished: list[str] = field(default_factory=list)
    pick: str | None = None
    strains: dict[str, float] = field(default_factory=dict)
    """For the pick, and for that of each piece of advice: the worst figure over its goal, in the truth."""
    passes_again: dict[str, bool] = field(default_factory=dict)
    is_on_a_grid: bool = True
    better: str | None = None
    """A much cheaper fleet or policy or, where the plan has none, any fleet that works."""
    claims: list[tuple[str, bool]] = field(default_factory=list)
    verdicts: int = 0
    changed_verdicts: list[str] = field(default_factory=list)

    @property
    def faults(self) -> list[str]:
        """Everything in which it fell short."""
        faults = [
            f"{name} is at {strain:.2f} of its goal" for name, strain in self.strains.items() if strain > 1
        ]
        faults += [
            f"{name} fails at another seed" for name, passes in self.passes_again.items() if not passes
        ]
        faults += [f"the verdict on {fleet} depends on the horizon" for fleet in self.changed_verdicts]
        faults += [f"{name} is not so" for name, holds in self.claims if not holds]
        if self.better:
            faults.append(f"{self.better} works")
        return faults


def audit(seed: int) -> Result:
    """Plan one scenario, and hold everything that the plan says against the truth."""
    scenario, features = random_scenario(seed)
    plan = wp.plan(scenario)
    result = Result(seed, features)
    result.unfinished = [*plan.unfinished, *(plan.after_changes.unfinished if plan.after_changes else ())]
    picks = {advice.text: (scenario.set(advice.changes), advice.prediction) for advice in plan.advice}
    if plan.recommended:
        picks["the pick"] = plan.recommended.scenario, plan.recommended
    for name, (changed, each) in picks.items():
        result.strains[name] = truth.strain(changed, each.deployment)
        if result.strains[name] > 1:  # the worst of hundreds of windows can be past its goal by luck
            result.strains[name] = truth.strain(changed, each.deployment, steps=10 * truth.STEPS)
        result.passes_again[name] = wp.check(changed, each.fleet, seed=OTHER_SEED).meets_goal
    if pick := plan.pick:
        result.pick = str(pick.fleet)
        _apply_cures(pick, (plan if plan.choice else plan.after_changes).findings, result)
    if "large" in features:  # a grid of whole runs would take hours
        result.is_on_a_grid = False
    elif plan.recommended:
        result.better = truth.much_cheaper(plan.fixed or plan.recommended)
        if plan.fixed and not result.better:
            result.better = truth.cheaper_policy(scenario, plan.recommended, plan.fixed)
    else:
        result.better = truth.any_fleet(plan.closest)
    if result.is_on_a_grid:
        result.claims = list(claims(plan))
    if scenario.work.endless and result.is_on_a_grid:
        _compare_horizons(plan.closest, result)
    return result


def _apply_cures(pick: wp.Prediction, findings: list[Finding], result: Result) -> None:
    """The advice against flapping is not pasted, so the truth has not yet seen it."""
    for finding in findings:
        if finding.key == "flapping" and finding.changes:
            cured = wp.check(pick.scenario.set(finding.changes), pick.fleet, seed=OTHER_SEED)
            flaps = any((each.key, each.fleet) == (finding.key, finding.fleet) for each in cured.findings)
            result.passes_again[f"{finding.fleet}: {finding.advice}"] = cured.meets_goal and not flaps


def _compare_horizons(prediction: wp.Prediction, result: Result) -> None:
    prepared = prepare(prediction.scenario)
    usual, doubled = (
        Evaluation(prepared, prediction.deployment, SimulationOptions(stretch=stretch)).prediction()
        for stretch in (1, 2)
    )
    if not (usual.too_close or doubled.too_close):
        result.verdicts += 1
        if usual.meets_goal != doubled.meets_goal:
            result.changed_verdicts.append(str(prediction.fleet))


def run(seeds: Iterable[int]) -> None:
    """Audit these scenarios, with a line for each, and then hold the totals against their targets."""
    results = []
    for seed in seeds:
        results.append(result := audit(seed))
        print(
            f"{seed:4} {result.pick}, {len(result.strains)} picks",
            *(feature for feature in result.features if feature.startswith("full") or feature == "large"),
            "|",
            *result.faults,
            flush=True,
        )
    _report(results)


def _report(results: list[Result]) -> None:
    strains = [strain for result in results for strain in result.strains.values()]
    missed = sum(strain > 1 for strain in strains)
    worst = max(strains, default=0.0)
    figure = f"{missed} of {len(strains)}; the worst is at {worst:.2f} of its goal"
    hold(
        "Picks that miss their goal",
        figure,
        "under 1%, none past 1.25",
        missed <= 0.01 * len(strains) and worst <= 1.25,
    )
    again = [passes for result in results for passes in result.passes_again.values()]
    hold("Picks and advice that pass at another seed", f"{sum(again)} of {len(again)}", "all", all(again))
    small = [result for result in results if result.is_on_a_grid]
    right = sum(result.better is None for result in small)
    figure = f"{right} of {len(small)}, of which {sum(result.pick is None for result in small)} have no fleet"
    hold("Near the cheapest, or rightly none", figure, "98%", right >= 0.98 * len(small))
    changed = sum(len(result.changed_verdicts) for result in results)
    figure = f"{changed} of {sum(result.verdicts for result in results)}"
    hold("Verdicts that change with the horizon", figure, "none", changed == 0)
    for name in dict.fromkeys(name for result in results for name, _ in result.claims):
        held = [holds for result in results for each, holds in result.claims if each == name]
        hold(f"Claims that are so: {name}", f"{sum(held)} of {len(held)}", "all", all(held))
    stopped = Counter(task for result in results for task in set(result.unfinished))
    print(f"Stopped early: {sum(bool(result.unfinished) for result in results)} plans,", dict(stopped))
    features = Counter(feature for result in results for feature in result.features)
    print("Features:", ", ".join(f"{feature} {count}" for feature, count in features.most_common()))


def time_plans(seeds: Iterable[int]) -> None:
    """Hold the time and memory of the small plans against their targets. It must come before any truth is run."""
    machine_code()
    times_s = []
    for scenario, features in map(random_scenario, seeds):
        if "large" not in features:
            started_at = time.perf_counter()
            wp.plan(scenario).to_dict()
            times_s.append(time.perf_counter() - started_at)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    median_s = statistics.median(times_s)
    slow = sum(each > 30 for each in times_s)
    hold(f"plan, median of {len(times_s)}", f"{median_s:.1f} s", "2 s", median_s <= 2)
    hold("plan, worst", f"{max(times_s):.0f} s; {slow} past the target", "30 s", not slow)
    hold("plan, most memory", f"{peak_mb:.0f} MB", "500 MB", peak_mb < 500)


def main() -> None:
    """The whole audit."""
    time_plans(SCENARIOS)
    run(SCENARIOS)
