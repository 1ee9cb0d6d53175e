"""Dividing the time between an attempt's calls into CPU, plain waiting, and waiting for a core.

Only the first two are demand. With `cpu_s`, the question is whether the rest of a gap was spent waiting for a
core. Without it, the question is whether a gap is CPU at all, and the answer is in how gaps treat each other:
on an event loop CPU lets nothing else happen, and under a GIL gaps that overlap stretch.
"""

import numpy as np
import pandas as pd

from workerplan.fitting.evidence import Evidence, Notes
from workerplan.fitting.timeline import TICK_S, Array, Load, apart, changes, open_at, ordinals
from workerplan.scenario import Scenario

PLACES = 12  # gaps past this many in an attempt are treated alike
MATERIAL_LOAD = 0.05  # a core less busy than this delays nothing worth taking out
BURST_S = 0.001  # shorter CPU is bookkeeping
LOOP_TURN_S = 0.002  # a call that returns this soon after other CPU work may have been waiting for it


def divide_time(evidence: Evidence, scenario: Scenario, rng: np.random.Generator, notes: Notes) -> None:
    """Give each call the `cpu` and `wait` before it, and each attempt their totals."""
    attempts, calls = evidence.attempts, evidence.calls
    cores = scenario.cores if evidence.run.info.source == "production" else max(scenario.cores, 1.0)
    cores *= evidence.instances_per_lane
    gaps = _gaps(evidence)
    gaps["share"] = _core_time(gaps, cores)
    if attempts.cpu.notna().any():
        cpu = attempts.cpu.fillna(attempts.groupby("kind").cpu.transform("mean")).fillna(0).to_numpy()
        hidden_s = max((_process_cpu(evidence) or 0.0) - cpu.sum(), 0.0) / len(cpu)
        _place_cpu(gaps, np.minimum(cpu, attempts.end - attempts.start), cores)
    else:
        hidden_s = _infer_cpu(gaps, evidence, scenario, cores, notes)
    _mend_queued(gaps, rng)

    span = max(attempts.end.max() - attempts.start.min(), 1e-9)
    load = (gaps.cpu.sum() + hidden_s * len(attempts)) / (span * evidence.lanes * cores)
    crowded = evidence.slots_per_lane > cores and load > MATERIAL_LOAD
    bursts = gaps[gaps.on_core & (gaps.length > BURST_S)]
    if crowded and scenario.runtime.one_core and evidence.instances_per_lane == 1:
        evidence.busy = [bursts.lane.to_numpy(), bursts.start.to_numpy(), bursts.end.to_numpy()]
        _free_returns(evidence, scenario, rng)
    if crowded and (scenario.runtime.one_core or not gaps.on_core.all()):
        evidence.contended = True
        notes.say(
            f"Jobs shared cores that were {min(load, 1):.0%} busy, and their waits for one are estimated and "
            "left out. A run at concurrency 1 would need no such estimate."
        )

    # CPU that the gaps have no room for was spent inside calls. It becomes a step, so it leaves their latency.
    kinds = gaps.groupby("kind")[["cpu", "share", "wait"]].sum()
    inside = (kinds.cpu - kinds.share).clip(lower=0).where(kinds.wait <= 0.05 * kinds.cpu, 0.0)
    _shorten_calls(evidence, inside)
    attempts["own_cpu"] = np.bincount(gaps.row, gaps.cpu, len(attempts))
    attempts["wait"] = np.bincount(gaps.row, gaps.wait, len(attempts))
    attempts["cpu"], attempts["hidden_cpu"] = attempts.own_cpu + hidden_s, hidden_s
    before = gaps[gaps.call >= 0]
    for column in ("cpu", "wait"):
        calls[column] = np.bincount(before.call, before[column], len(calls))


def _gaps(evidence: Evidence) -> pd.DataFrame:
    """The stretches of each attempt outside its calls. `call` is the next call to succeed, or -1."""
    attempts = evidence.attempts
    calls = evidence.calls[(evidence.calls.row >= 0) & evidence.traced]
    count = len(attempts)
    # Each attempt ends with a call of no length, so that every gap comes before a call.
    order = np.argsort(np.append(calls.row, np.arange(count)), kind="stable")

    def column(of_calls: pd.Series | pd.Index, of_ends: object) -> Array:
        return np.append(of_calls, np.broadcast_to(np.asarray(of_ends), count))[order]

    row, ok = column(calls.row, np.arange(count)), column(calls.ok, True)
    first = changes(row)
    reached = pd.Series(column(calls.end, attempts.end)).groupby(row).cummax().to_numpy()
    start = np.where(first, attempts.start.to_numpy()[row], np.roll(reached, 1))
    backing_off = ~first & ~np.roll(ok, 1)
    end = np.where(backing_off, start, np.maximum(start, column(calls.start, attempts.end)))
    call = pd.Series(column(calls.index, -1)).where(ok).bfill().to_numpy(int)
    lane, kind = attempts.lane.to_numpy()[row], pd.factorize(attempts.kind)[0][row]
    place = np.where(call < 0, PLACES, ordinals(row).clip(max=PLACES - 1))
    opens, closes = apart(lane, start, end)
    columns = {
        "row": row,
        "call": call,
        "lane": lane,
        "kind": kind,
        "place": place,
        "start": start,
        "end": end,
    }
    queued = column(calls.queued, False)
    return pd.DataFrame(columns).assign(opens=opens, closes=closes, length=end - start, queued=queued)


def _core_time(gaps: pd.DataFrame, cores: float) -> Array:
    """What each gap would have had of the cores, if all of them wanted one."""
    opens, closes = gaps.opens.to_numpy(), gaps.closes.to_numpy()
    return Load(opens, closes).over(opens, closes, lambda n: np.minimum(1, cores / n.clip(1))).clip(0)


def _place_cpu(gaps: pd.DataFrame, cpu_s: Array, cores: float) -> None:
    """Spread each attempt's recorded CPU over its gaps, and call the rest waiting unless the cores were full."""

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
            on_core[rows] = explained[rows].sum() >= 0.85 * length[rows].sum()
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
    gaps: pd.DataFrame, evidence: Evidence, scenario: Scenario, cores: float, notes: Notes
) -> float:
    """Class each place as CPU or waiting. Returns the CPU per attempt that only the process's total shows."""
    opens, closes, length = gaps.opens.to_numpy(), gaps.closes.to_numpy(), gaps.length.to_numpy()
    event_loop = scenario.runtime.cpu_slice is None and scenario.runtime.one_core and cores <= 1
    stamps = np.sort(np.append(opens, closes))
    interrupted = np.searchsorted(stamps, closes - 5 * TICK_S) > np.searchsorted(stamps, opens + 5 * TICK_S)
    rivals = open_at(opens, closes, opens - TICK_S)
    # With nothing to go by, a gap between recorded calls is CPU, and an attempt with unrecorded calls is not.
    presumed = evidence.traced or (event_loop and _had_rivals(evidence))
    on_core = np.zeros(len(gaps), bool)
    for rows in gaps.groupby(["kind", "place"]).indices.values():
        if event_loop:
            on_core[rows] = presumed and interrupted[rows].mean() < 0.1
        elif (rivals[rows] >= cores).mean() < 0.1 or np.ptp(rivals[rows]) == 0:
            on_core[rows] = presumed
        else:
            ranks = pd.Series(length[rows]).round(4).rank()
            stretch = np.corrcoef(rivals[rows], ranks)[0, 1] if ranks.nunique() > 1 else 0.0
            on_core[rows] = stretch > max(0.1, 3 / np.sqrt(len(rows)))
    cpu = np.zeros(len(gaps))
    cpu[on_core] = _core_time(gaps[on_core], cores)
    gaps["cpu"], gaps["wait"], gaps["on_core"] = cpu, length * ~on_core, on_core
    gaps.loc[on_core, "share"] = cpu[on_core]

    total = _process_cpu(evidence)
    if total is None:
        notes.say(
            "No CPU time was recorded. Time outside calls is taken as CPU unless other jobs ran freely during it."
            if presumed or on_core.any()
            else "No CPU time was recorded, so jobs are taken to use none. If they do, state it as a cpu step."
        )
        return 0.0
    notes.say("Attempts have no CPU time of their own. The processes' total is shared among them.")
    if total < 0.9 * cpu.sum() or not evidence.traced:
        weights = cpu if cpu.any() else length
        _place_cpu(gaps, np.bincount(gaps.row, weights) * min(total / max(weights.sum(), 1e-12), 1), cores)
    return max(total - gaps.cpu.sum(), 0.0) / len(evidence.attempts)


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


def _mend_queued(gaps: pd.DataFrame, rng: np.random.Generator) -> None:
    """A gap that ended in a wait for a connection takes the waiting of one like it that did not."""
    if not gaps.queued.any():
        return
    wait, queued = gaps.wait.to_numpy().copy(), gaps.queued.to_numpy()
    for rows in gaps.groupby(["kind", "place"]).indices.values():
        free, held = rows[~queued[rows]], rows[queued[rows]]
        wait[held] = np.minimum(wait[held], rng.choice(wait[free], len(held))) if len(free) else 0.0
    gaps["wait"] = wait


def _free_returns(evidence: Evidence, scenario: Scenario, rng: np.random.Generator) -> None:
    """A call that returned to a busy core ended at some unknown time in that busy stretch.

    It takes a latency, within those bounds, from the calls like it that returned to an idle core.
    """
    calls, attempts = evidence.calls, evidence.attempts
    lanes, starts, ends = evidence.busy
    own = calls[calls.ok & (calls.row >= 0)]
    if not len(starts) or own.empty:
        return
    span = 2 * attempts.end.max() + 10
    starts, ends = np.sort(starts + lanes * span), np.sort(ends + lanes * span)
    returned = own.end.to_numpy() + attempts.lane.to_numpy()[own.row] * span
    opens = np.append(True, starts[1:] > ends[:-1] + LOOP_TURN_S)
    since, until = starts[opens], ends[np.roll(opens, -1)]
    stretch = np.searchsorted(since, returned - BURST_S) - 1
    delayed = (stretch >= 0) & (returned < until[stretch] + LOOP_TURN_S)
    turn_s = min(float(np.quantile(ends - starts, 0.9)), 4 * (scenario.runtime.cpu_slice or np.inf))
    longest = np.minimum(returned - since[stretch], (evidence.slots_per_lane - 1) * turn_s)

    latency = own.latency.to_numpy().copy()
    places = [
        attempts.kind.to_numpy()[own.row],
        own.downstream,
        ordinals(own.row.to_numpy()).clip(max=PLACES),
    ]
    for rows in own.groupby(places, observed=True).indices.values():
        late = rows[delayed[rows]]
        clean = np.sort(latency[rows[~delayed[rows]]])
        if len(clean) < 10:
            clean = np.sort(latency[rows])[: max(len(rows) // 10, 1)]
        low, high = np.searchsorted(clean, [latency[late] - longest[late], latency[late]], "right")
        pick = (low + rng.random(len(late)) * (high - low)).astype(int)
        drawn = clean[np.where(high > low, pick, high - 1).clip(0)]
        latency[late] = np.clip(drawn, latency[late] - longest[late], latency[late])
    calls.loc[own.index, "latency"] = latency


def _shorten_calls(evidence: Evidence, inside_s: pd.Series) -> None:
    """Take each class's CPU inside calls out of their latency, in equal parts."""
    calls = evidence.calls
    own = calls[calls.ok & (calls.row >= 0)]
    kinds = pd.factorize(evidence.attempts.kind)[0][own.row]
    each = inside_s.to_numpy()[kinds] / np.bincount(kinds)[kinds]
    calls.loc[own.index, "latency"] = np.maximum(own.latency - each, own.latency / 2)
