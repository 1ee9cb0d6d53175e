"""Dividing the time between an attempt's calls into CPU, plain waiting, and waiting for a core.

Only the first two are demand. With `cpu_s`, the question is whether the rest of a gap was spent waiting for a
core. Without it, the question is whether a gap is CPU at all, and the answer is in how gaps treat each other:
on an event loop CPU lets nothing else happen, and under a GIL gaps that overlap stretch.
"""

import numpy as np
import pandas as pd

from workerplan.fitting.evidence import Evidence, Notes
from workerplan.fitting.gaps import PLACES, gaps_of, mend_queued
from workerplan.fitting.returns import BURST_S, free_returns
from workerplan.fitting.timeline import TICK_S, Array, Load
from workerplan.scenario import Scenario

MATERIAL_LOAD = 0.05  # a core less busy than this delays nothing worth taking out
FULL = 0.93  # the runtime's own work takes the rest of a core that is never idle
MOSTLY_FULL = 0.82


def divide_time(evidence: Evidence, scenario: Scenario, rng: np.random.Generator, notes: Notes) -> None:
    """Give each call the `cpu` and `wait` before it, and each attempt their totals."""
    attempts, calls = evidence.attempts, evidence.calls
    cores = evidence.cores(scenario) * evidence.instances_per_lane
    gaps = gaps_of(evidence)
    gaps["share"] = _core_time(gaps, cores)
    total_s = _process_cpu(evidence)
    if attempts.cpu.notna().any():
        cpu = attempts.cpu.fillna(attempts.groupby("kind").cpu.transform("mean")).fillna(0).to_numpy()
        # Calls that are declared but not recorded are in the gaps, which are then less likely to be all CPU.
        enough = FULL if scenario.downstream and not evidence.traced else MOSTLY_FULL
        _place_cpu(gaps, np.minimum(cpu, attempts.end - attempts.start), cores, enough)
    else:
        _infer_cpu(gaps, evidence, scenario, cores, total_s, notes)
    if total_s is not None:
        evidence.unseen_cpu_s = max(total_s - gaps.cpu.sum(), 0.0) / len(attempts)
    mend_queued(gaps, rng)

    span = max(attempts.end.max() - attempts.start.min(), 1e-9)
    load = max(gaps.cpu.sum(), total_s or 0.0) / (span * evidence.lanes * cores)
    crowded = evidence.slots_per_lane > cores and load > MATERIAL_LOAD
    bursts = gaps[gaps.on_core & (gaps.length > BURST_S)]
    if crowded and scenario.runtime.one_core and evidence.instances_per_lane == 1:
        evidence.busy = [bursts[key].to_numpy() for key in ("lane", "start", "end")] if len(bursts) else []
        if (
            evidence.run.info.source != "mock"
        ):  # the mock times calls itself, so no wait for a core is in them
            free_returns(evidence, scenario, rng)
    if crowded and load > 3 * MATERIAL_LOAD and (scenario.runtime.one_core or not gaps.on_core.all()):
        evidence.contended = True
        notes.say(
            f"Jobs shared cores that were {min(load, 1):.0%} busy, and their waits for one are estimated and "
            "left out. A run at concurrency 1 would need no such estimate."
        )
    if crowded and load > FULL:
        notes.say(
            "The cores were always busy, which hides how long jobs wait for other things. Predictions for "
            "a lower concurrency are uncertain: measure one."
        )

    # CPU that the gaps have no room for was spent inside calls. It moves from latency to a step.
    kinds = gaps.groupby("kind")[["cpu", "share", "wait"]].sum()
    inside = (kinds.cpu - kinds.share).clip(lower=0).where(kinds.wait <= 0.05 * kinds.cpu, 0.0)
    shorten_calls(evidence, scenario, inside.to_numpy())
    attempts["cpu"] = np.bincount(gaps.row, gaps.cpu, len(attempts))
    attempts["wait"] = np.bincount(gaps.row, gaps.wait, len(attempts))
    before = gaps[gaps.call >= 0]
    for column in ("cpu", "wait"):
        calls[column] = np.bincount(before.call, before[column], len(calls))


def _core_time(gaps: pd.DataFrame, cores: float) -> Array:
    """What each gap would have had of the cores, if all of them wanted one."""
    opens, closes = gaps.opens.to_numpy(), gaps.closes.to_numpy()
    return Load(opens, closes).over(opens, closes, lambda n: np.minimum(1, cores / n.clip(1))).clip(0)


def _place_cpu(gaps: pd.DataFrame, cpu_s: Array, cores: float, enough: float = FULL) -> None:
    """Spread each attempt's CPU over its gaps. The rest is waiting, unless the cores were `enough` full."""

    def spread(weights: Array) -> Array:
        weights = weights + 1e-9
        return np.asarray(cpu_s)[gaps.row] * weights / np.bincount(gaps.row, weights)[gaps.row]

    length, share = gaps.length.to_numpy(), gaps.share.to_numpy()
    opens, closes = gaps.opens.to_numpy(), gaps.closes.to_numpy()
    cpu = spread(share)
    full = Load(opens, closes, (cpu / length.clip(1e-9)).clip(max=1)).over(opens, closes) / cores
    explained = np.minimum(np.maximum(cpu, full), length)
    alone = np.bincount(gaps.row, length * min(cores, 1) - share)[gaps.row] <= 0.02 * cpu
    weights, on_core, idle = share.copy(), np.ones(len(gaps), bool), np.zeros(len(gaps))
    for rows in gaps.groupby("kind").indices.values():
        lone = rows[alone[rows] & ~gaps.queued.to_numpy()[rows]]
        if len(np.unique(gaps.row.to_numpy()[lone])) >= 10:
            idle[rows] = max(share[lone].sum() / max(cpu[lone].sum(), 1e-12) - 1, 0)
            on_core[rows] = idle[rows[0]] < 0.1
        else:
            on_core[rows] = explained[rows].sum() >= enough * length[rows].sum()
        if not on_core[rows[0]]:
            weights[rows] = length[rows] * _cpu_by_place(gaps.iloc[rows], np.asarray(cpu_s))
    gaps["cpu"], gaps["on_core"] = spread(weights), on_core
    rest = np.bincount(gaps.row, length - gaps.cpu / min(cores, 1)).clip(0)[gaps.row]
    room = (length - gaps.cpu.to_numpy()).clip(1e-12)
    gaps["wait"] = np.where(on_core, gaps.cpu * idle, rest * room / np.bincount(gaps.row, room)[gaps.row])


def _cpu_by_place(gaps: pd.DataFrame, cpu_s: Array) -> Array:
    """How much of each gap is CPU, from how attempts' CPU varies with the gap at that place."""
    from scipy.optimize import nnls

    table = gaps.head(50_000).pivot_table("length", "row", "place", "sum", fill_value=0.0)
    slopes = np.zeros(PLACES + 1)
    slopes[table.columns] = nnls(table.to_numpy(), cpu_s[table.index], maxiter=1000)[0]
    return slopes.clip(1e-6, 1)[gaps.place]


def _infer_cpu(
    gaps: pd.DataFrame,
    evidence: Evidence,
    scenario: Scenario,
    cores: float,
    total: float | None,
    notes: Notes,
) -> None:
    """Class each place as CPU or waiting. `total` is the CPU of the processes, if it is known."""
    opens, closes, length = gaps.opens.to_numpy(), gaps.closes.to_numpy(), gaps.length.to_numpy()
    one_core = scenario.runtime.one_core and cores <= 1
    turn_s = (scenario.runtime.cpu_slice or np.inf) if one_core else 0.0  # that nothing interrupts
    stamps = np.sort(np.append(opens, closes))
    interrupted = np.searchsorted(stamps, closes - 5 * TICK_S) > np.searchsorted(stamps, opens + 5 * TICK_S)
    logs = np.log(gaps[["length", "share"]].to_numpy() + TICK_S)
    # With nothing to go by, a gap between recorded calls is CPU, and an attempt with unrecorded calls is not.
    presumed = evidence.traced or (turn_s == np.inf and _had_rivals(evidence))
    on_core = np.zeros(len(gaps), bool)
    for rows in gaps.groupby(["kind", "place"]).indices.values():
        if np.quantile(length[rows], 0.1) < turn_s:
            on_core[rows] = presumed and interrupted[rows[length[rows] < turn_s]].mean() < 0.1
            continue
        # Sharing cores makes CPU vary, so undoing it steadies the gaps. It only adds noise to plain waiting.
        as_seen, undone = logs[rows].var(axis=0)
        sharing = np.var(logs[rows, 0] - logs[rows, 1])
        telling = sharing > 4 * min(as_seen, undone) / len(rows) + 1e-4
        on_core[rows] = (
            undone < as_seen + (sharing / 3 if presumed else -sharing / 3) if telling else presumed
        )
    cpu = np.zeros(len(gaps))
    cpu[on_core] = _core_time(gaps[on_core], cores)
    gaps["cpu"], gaps["wait"], gaps["on_core"] = cpu, length * ~on_core, on_core
    gaps.loc[on_core, "share"] = cpu[on_core]

    if total is None:
        notes.say(
            "No CPU time was recorded. Time outside calls is taken as CPU unless other jobs ran freely in it."
            if presumed or on_core.any()
            else "No CPU time was recorded, so jobs are taken to use none. If they do, state a cpu step."
        )
        return
    notes.say("Attempts have no CPU time of their own. The processes' total is shared among them.")
    if total < 0.9 * cpu.sum() or not evidence.traced:
        weights = cpu if cpu.any() else length
        _place_cpu(gaps, np.bincount(gaps.row, weights) * min(total / max(weights.sum(), 1e-12), 1), cores)


def _had_rivals(evidence: Evidence) -> bool:
    """Whether other jobs were waiting, with slots free for them, as most attempts began."""
    attempts = evidence.attempts
    return evidence.slots_per_lane > 1 and (attempts.enqueued < attempts.start.shift()).mean() > 0.5


def _process_cpu(evidence: Evidence) -> float | None:
    """The CPU that the worker processes used while attempts ran, from their running totals."""
    if (samples := evidence.run.resources) is None:
        return None
    first, last = evidence.attempts.start.min(), evidence.attempts.end.max()
    used, covered = 0.0, 0.0
    for _, own in (
        samples.dropna(subset=["time", "cpu_s"]).sort_values("time").groupby("instance", dropna=False)
    ):
        own = own[(own.time - evidence.origin).between(first, last)]
        if len(own) > 2:
            used += own.cpu_s.diff().clip(lower=0).sum()
            since, until = own.time.iloc[[0, -1]] - evidence.origin
            starts, ends = evidence.attempts.start, evidence.attempts.end
            covered = max(
                covered, (ends.clip(since, until) - starts.clip(since, until)).sum() / (ends - starts).sum()
            )
    return used / covered if covered > 0.5 else None


def shorten_calls(evidence: Evidence, scenario: Scenario, inside_s: Array) -> None:
    """Take each class's CPU inside calls out of their latency, in equal parts.

    A connection is held through that CPU too. So calls that need one are spared, if the class makes others.
    """
    calls = evidence.calls
    own = calls[calls.ok & (calls.row >= 0)]
    kinds = pd.factorize(evidence.attempts.kind)[0][own.row]
    pooled = [name for name, stated in scenario.downstream.items() if stated.connections or stated.pool]
    weights = np.where(own.downstream.isin(pooled), 1e-9, 1.0)
    each = inside_s[kinds] * weights / np.bincount(kinds, weights)[kinds]
    calls.loc[own.index, "latency"] = np.maximum(own.latency - each, own.latency / 2)
