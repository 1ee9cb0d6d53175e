"""A deployment by the fluid model: the same rows and figures as from runs, in milliseconds at any size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workerplan.metrics import DISRUPTION
from workerplan.models.fluid.flow import TINY, Flow, Peak
from workerplan.models.intervals import TIME_ALLOWANCE, Interval, Intervals, ModelError, interval_of
from workerplan.models.sequential import ALLOWED
from workerplan.prediction.correction import Correction
from workerplan.prediction.drills import INSTANCE_LOSS, ROLLOUT
from workerplan.prediction.figures import SystemFigures, added_uses, billed
from workerplan.prediction.goals import FAILURES, Target, classes_behind, own_classes
from workerplan.prediction.misses import GoalRow, Miss, Verdict, cause_of, goal_clause
from workerplan.prediction.prediction import Figures, FleetFigures, HorizonFacts
from workerplan.prediction.replicating import Replications
from workerplan.prediction.saturation import efficiencies
from workerplan.prediction.worst_window import Use

PICK_MARGIN = 0.5
"""A pick's figure must be inside its limit by this part of what chance adds to its mean."""


class Estimate:
    """The fluid model of one part, as it is and through each kind of drill."""

    def __init__(self, runs: Replications) -> None:
        self.runs = runs
        self.prepared = runs.prepared
        self._rows: dict[Target, list[tuple[GoalRow, Miss]]] = {}
        self._mean_instances: dict[str, float] = {}

    def _calm(self) -> Flow:
        deployment = self.runs.deployment
        flow = Flow(self.prepared, deployment, self.runs.horizon, efficiencies(self.prepared, deployment))
        self._mean_instances = {name: _billed(flow, name) for name in self.prepared.fleets}
        return flow

    def _flows(self) -> dict[str | None, Flow]:
        """Drills of one kind come at different peaks, so one run of the model takes them all."""
        runs = self.runs
        flows: dict[str | None, Flow] = {None: self._calm()}
        for kind in (ROLLOUT, INSTANCE_LOSS):
            if events := [
                event for name, each in runs.drills.items() if name.startswith(kind) for event in each
            ]:
                flows[kind] = flows[None].with_events(events)
        return flows

    def _judged(self, fleet: str | None = None) -> list[tuple[GoalRow, Miss]]:
        """Flows take much memory and are not kept, so the rows that may bear on a fleet are worked out together."""
        names = self.prepared.fleet_names
        targets = [
            target
            for target in self.runs.targets
            if not target.is_time
            or fleet in (None, *map(names.get, classes_behind(self.prepared.scenario, target)))
        ]
        if wanted := [target for target in targets if target not in self._rows]:
            flows = self._flows()
            drills = [drill for drill, flow in flows.items() if drill is None or flow is not flows[None]]
            self._rows |= {
                target: [_row(flows[drill], target, drill) for drill in drills] for target in wanted
            }
        return [each for target in targets for each in self._rows[target]]

    def mean_instances(self, fleet: str) -> float:
        """Those of one fleet, over the horizon."""
        if not self._mean_instances:
            self._calm()
        return self._mean_instances[fleet]

    @property
    def rows(self) -> list[GoalRow]:
        """The model's own, without any correction."""
        return [row for row, _ in self._judged()]

    def verdict(self, correction: Correction, fleet: str | None = None) -> Verdict:
        """The likelier answer for each target, or for those that may bear on one fleet."""
        verdict = Verdict(is_exact=False)
        for row, miss in self._judged(fleet):
            if row.value:
                value = correction.applied(row.target, row.value)
                row = replace(row, value=value, met=value.high <= row.limit)
                text = goal_clause(row, names_fleet=bool(self.prepared.scenario.fleet_tables))
                miss = replace(miss, text=text, value=value.high)
                by_chance = max(0.0, value.high - value.mean * (1 + TIME_ALLOWANCE))
                verdict.misses += [miss] * (not row.met)
                if row.met and value.high + PICK_MARGIN * by_chance > row.limit:
                    verdict.narrow.append(replace(miss, is_close_call=True))
            verdict.rows.append(row)
        return verdict

    def figures(self) -> SystemFigures:
        """Those over the whole horizon. The model has none for tenants, or for what a deploy does to running jobs."""
        prepared, deployment, horizon = self.prepared, self.runs.deployment, self.runs.horizon
        flows = self._flows()
        calm = flows[None]
        fleets = {
            name: FleetFigures(
                spec,
                deployment[name],
                billed(prepared.scenario, spec, deployment, _billed(calm, name)),
                _of_jobs(calm, spec.jobs) | _of_fleets(calm, [name]),
                {each: _of_calls(calm, spec.jobs, each) for each in prepared.scenario.downstream},
            )
            for name, spec in prepared.fleets.items()
        }
        classes = list(prepared.scenario.job)
        cases = {
            drill: Figures(
                _of_jobs(flow, classes) | _of_fleets(flow, list(fleets)) | dict.fromkeys(DISRUPTION),
                {name: _of_jobs(flow, [name]) for name in classes},
                {name: _of_calls(flow, classes, name) for name in prepared.scenario.downstream},
            )
            for drill, flow in flows.items()
        }
        facts = HorizonFacts(
            horizon.endless, calm.span_s, horizon.warm_up_s, horizon.window_s, 1.0, self.runs.starts_at_s
        )
        return SystemFigures(cases, fleets, {}, added_uses(prepared, deployment, _uses(calm)), facts)


def _interval(flow: Flow, metric: str, value: float, classes: Sequence[str] = ()) -> Interval | None:
    prepared = flow.prepared
    running_s = prepared.least_finish_p95_s(classes) if metric == "finish_p95_s" else 0.0
    error = ModelError(0.0, 0.0, prepared.scenario.work.keeps_coming, running_s)
    return interval_of(metric, np.array([value]), error)


def _peak(flow: Flow, target: Target, window_s: float | None = None) -> Peak | None:
    scenario = flow.prepared.scenario
    classes = own_classes(scenario, target)
    if target.metric == "drain_s":
        return flow.drain_s(classes_behind(scenario, target))
    if not flow.total("fresh", classes).any():
        return None
    if target.metric == "wait_mean_s":
        return flow.mean_wait_s(classes, window_s)
    if target.metric == "wait_p95_s":
        return flow.p95_wait_s(classes, window_s)
    if target.metric == "finish_p95_s":
        return _finish_s(flow, classes, window_s)
    if target.allows_no_failure:
        failed = float(flow.failed(classes).sum())
        return Peak(failed / flow.total("fresh", classes).sum() * (failed > ALLOWED), 0.0)
    if target.metric == FAILURES:
        return flow.worst_share(
            flow.failed(classes), flow.total("succeeded", classes) + flow.total("failed", classes)
        )
    if target.metric == "throttled_share":
        return flow.worst_share(*flow.calls(classes))
    place = list(flow.prepared.fleets).index(str(target.fleet))
    row = flow.arrays.fleets["slots"][place]
    return flow.worst_share(flow.arrays.used[flow.measured, row], flow.arrays.offered[flow.measured, row])


def _finish_s(flow: Flow, classes: Sequence[str], window_s: float | None, depth: int = 0) -> Peak:
    """A wait, a job and the slowest of its children. Each is at its p95, so the sum is somewhat high."""
    prepared = flow.prepared
    wait_s, at = flow.p95_wait_s(classes, window_s)
    children = list({str(step.enqueue) for name, step in prepared.scenario.enqueues() if name in classes})
    later_s = (
        _finish_s(flow, children, window_s, depth + 1).value
        if children and depth < len(prepared.slot_s)
        else 0.0
    )
    weights = prepared.work.mix * prepared.mask(classes)
    # On part of a core, a job's CPU time takes that much longer.
    cores = np.array(
        [min(1.0, prepared.fleets[prepared.fleet_names[job]].cores) for job in prepared.scenario.job]
    )
    stretch = 1 + (1 / cores - 1) * prepared.cpu_s / prepared.slot_s.clip(TINY)
    job_s = (
        (np.quantile(prepared.class_durations, 0.95, axis=1) * stretch) @ weights / max(weights.sum(), TINY)
    )
    return Peak(wait_s + float(job_s) + later_s, at)


def _row(flow: Flow, target: Target, drill: str | None) -> tuple[GoalRow, Miss]:
    """A target's row, and the miss that it would be. `verdict` fills in what a correction can change."""
    prepared = flow.prepared
    peak = _peak(flow, target)
    is_whole = target.metric == "drain_s" or target.allows_no_failure or flow.span_s <= flow.horizon.window_s
    window = None if is_whole or not peak else (peak.at, peak.at + flow.horizon.window_s)
    value = peak and _interval(flow, target.metric, peak.value, own_classes(prepared.scenario, target))
    row = GoalRow(target, value, True, drill, window)
    classes = classes_behind(prepared.scenario, target)
    fleets = list(dict.fromkeys(prepared.fleet_names[name] for name in classes))
    cause = cause_of(target.metric)
    resource = None
    if cause == "failed" and flow.expired(classes).sum() > ALLOWED:
        cause = "slow"
    elif cause in ("throttled", "failed") and peak and peak.value:
        resource = max(prepared.scenario.downstream, key=lambda name: flow.calls(classes, name)[0].sum())
        fleets = list(
            dict.fromkeys(prepared.fleet_names[job] for job, _ in prepared.scenario.calls(resource))
        )
    elif len(fleets) > 1 and target.is_time:
        waits_s = {
            name: flow.mean_wait_s([job for job in classes if job in prepared.fleets[name].jobs])
            for name in fleets
        }
        if target.metric == "drain_s":
            waits_s = {name: flow.drain_s(prepared.fleets[name].jobs) or Peak(0, 0) for name in fleets}
        longest_s = max(each.value for each in waits_s.values())
        fleets = [name for name in fleets if waits_s[name].value >= min(target.limit, longest_s)]
    return row, Miss(cause, "", drill, target.metric, target.job, tuple(fleets), resource, None, target.limit)


def _replicas(flow: Flow, name: str) -> np.ndarray:
    return flow.arrays.replicas[flow.measured, list(flow.prepared.fleets).index(name)]


def _billed(flow: Flow, name: str) -> float:
    counts = _replicas(flow, name)
    steps = round(flow.horizon.lasting_s / flow.step_s) or len(counts)
    return float(flow.horizon.over_a_month(counts.mean(), counts[-steps:].mean()))


def _intervals(flow: Flow, values: dict[str, float], classes: Sequence[str] = ()) -> Intervals:
    return {metric: _interval(flow, metric, float(value), classes) for metric, value in values.items()}


def _of_jobs(flow: Flow, classes: Sequence[str]) -> Intervals:
    prepared = flow.prepared
    failed = flow.failed(classes).sum()
    jobs = (flow.total("succeeded", classes) + flow.total("failed", classes)).sum()
    throttled, calls = (each.sum() for each in flow.calls(classes))
    mix = prepared.work.mix * prepared.mask(classes)
    slot_s, attempts = (
        mix @ each / max(mix.sum(), TINY) for each in (prepared.slot_s * prepared.attempts, prepared.attempts)
    )
    drain = flow.drain_s(classes)
    values = {
        "drain_s": drain.value if drain else np.nan,
        "wait_mean_s": flow.mean_wait_s(classes, flow.span_s).value,
        "wait_p95_s": flow.p95_wait_s(classes, flow.span_s).value,
        "wait_max_s": np.nan,
        "throughput_per_s": (jobs - failed) / flow.span_s,
        "throttled_share": throttled / max(calls, TINY),
        "failed_share": failed / max(jobs, TINY),
        FAILURES: failed / max(jobs, TINY),
        "attempts_per_job": attempts * flow.total("started", classes).sum() / max(jobs, TINY),
        "slot_s_per_job": slot_s,
        "slot_time_share": slot_s
        * mix.sum()
        / max(prepared.work.mix @ (prepared.slot_s * prepared.attempts), TINY),
        "jobs": jobs,
    }
    goals = [prepared.scenario.goal, *(job.goal for job in prepared.scenario.job.values() if job.goal)]
    if any(prepared.scenario.enqueues()) or any(goal.finish_p95 for goal in goals):
        values["finish_p95_s"] = _finish_s(flow, classes, flow.span_s).value
    return _intervals(flow, values, classes)


def _of_fleets(flow: Flow, names: Sequence[str]) -> Intervals:
    counts = np.array([_replicas(flow, name) for name in names])
    values = {
        "instances_mean": counts.mean(axis=1).sum(),
        "instances_peak": counts.max(axis=1).sum(),
        "instances_billed": sum(_billed(flow, name) for name in names),
    }
    return _intervals(flow, values | {"scalings_per_h": np.nan})


def _of_calls(flow: Flow, classes: Sequence[str], downstream: str) -> Intervals:
    throttled, calls = flow.calls(classes, downstream)
    values = {
        "calls_per_s": calls.sum() / flow.span_s,
        "throttled_share": throttled.sum() / max(calls.sum(), TINY),
    }
    return _intervals(
        flow, values | {"peak_calls_per_s": calls.max() / flow.step_s, "peak_connections": np.nan}
    )


def _uses(flow: Flow) -> list[Use]:
    arrays = flow.arrays
    listed = []
    for row, ceiling in enumerate(flow.network.ceilings):
        window_s = min(flow.span_s, max(flow.horizon.window_s, ceiling.period_s))
        offered = arrays.offered[flow.measured, row]
        share, at = flow.worst_share(arrays.used[flow.measured, row], offered, window_s)
        if not flow.horizon.endless:
            share *= window_s / max(window_s, ceiling.period_s)
        overflows = float(arrays.throttled_by[flow.measured, row].any())
        whole = replace(ceiling, per_s=float(offered.max()) / flow.step_s)
        listed.append(Use(whole, min(1.0, share), (at, at + window_s), overflows))
    # The server's cap on connections is the ceiling only where no pool is.
    pooled = {use.ceiling.key for use in listed if use.ceiling.kind == "connections" and use.ceiling.fleet}
    return [use for use in listed if use.ceiling.fleet or use.ceiling.key not in pooled]
