"""What the calls show of each downstream: its errors, its rejections, and limits that nobody declared."""

from typing import Any

import numpy as np
import pandas as pd

from workerplan.fitting.distributions import rounded
from workerplan.fitting.evidence import Evidence, Notes, retried
from workerplan.fitting.limits import estimate_limit
from workerplan.fitting.timeline import ordinals
from workerplan.scenario import Downstream, Retry, Scenario, Seconds

ENOUGH_REJECTIONS = 5


def mark_timeouts(evidence: Evidence, scenario: Scenario) -> None:
    """An error that took the whole timeout is a slow call, and belongs to the latency."""
    calls = evidence.calls
    limits = {name: (d.timeout or np.inf) / evidence.speedup for name, d in scenario.downstream.items()}
    timeout_s = np.array([limits.get(name, np.inf) for name in calls.downstream.cat.categories])
    calls["timed_out"] = (
        ~calls.ok & ~calls.throttled & (calls.latency >= 0.98 * timeout_s[calls.downstream.cat.codes])
    )


def fit_downstreams(runs: list[Evidence], scenario: Scenario, notes: Notes) -> dict[str, Downstream]:
    result = dict(scenario.downstream)
    for name in sorted({name for evidence in runs for name in evidence.calls.downstream.unique()}):
        if name not in result:
            notes.say(f"Jobs call {name}, which the scenario did not declare. State any limits that it has.")
        stated = result.get(name, Downstream())
        # A mock that replays the scenario has nothing to add to it.
        seen = [
            (evidence, evidence.calls[evidence.calls.downstream == name])
            for evidence in runs
            if not (evidence.run.info.latency_replayed and name in scenario.downstream and stated.limits)
        ]
        keys: dict[str, Any] = {}
        if seen:
            keys = _rejections(seen, stated, name, notes) | _client_retry(seen, stated, name, notes)
        real = [calls for evidence, calls in seen if not evidence.run.info.latency_replayed]
        answered = sum(int((~calls.throttled).sum()) for calls in real)
        errors = sum(int((~calls.ok & ~calls.throttled & ~calls.timed_out).sum()) for calls in real)
        if errors and not stated.outages:
            keys["error_rate"] = rounded(errors / answered, 3)
            keys["error_uncertainty"] = rounded(errors**-0.5, 2)
        elif not errors and stated.error_rate * answered > 3:
            keys["error_rate"] = 0.0
        result[name] = stated.but(**keys)
    return result


def _rejections(
    seen: list[tuple[Evidence, pd.DataFrame]], stated: Downstream, name: str, notes: Notes
) -> dict[str, Any]:
    evidence, calls = max(seen, key=lambda pair: pair[1].throttled.sum())
    rejected = calls[calls.throttled]
    if len(rejected) < ENOUGH_REJECTIONS:
        if len(rejected) and not stated.limits:
            notes.say(
                f"{name} rejected {len(rejected)} calls: too few to estimate its limit. State the limit."
            )
        return {}
    round_trip_s = (rejected.latency - rejected.waited.fillna(0)).clip(lower=0).mean() * evidence.speedup
    keys: dict[str, Any] = {"reject_latency": Seconds(round(rounded(round_trip_s), 9))}
    info = evidence.run.info
    origins = [-(evidence.origin % 3600), (info.time_zero or evidence.origin) - evidence.origin]
    limit, misjudged = estimate_limit(calls, origins, evidence.speedup)
    described = f"{limit}{f' with a burst of {limit.burst:g}' if limit.burst else ''}"
    alike = [other for other in stated.limits if other.counts == limit.counts]
    tighter = limit.rate and misjudged < 0.3 and all(limit.per_s < 0.9 * other.per_s for other in alike)
    if stated.limits and not (tighter and alike and not any(other.in_flight for other in alike)):
        return keys
    notes.say(
        f"{name} rejected {len(rejected):,} calls, as a limit of {described} would. It is added"
        + (", being tighter than any stated." if stated.limits else ".")
        + (" It explains them poorly: other clients may share the limit." if misjudged > 0.5 else "")
    )
    return keys | {"limits": (*stated.limits, limit.but(source=info.source))}


def _client_retry(
    seen: list[tuple[Evidence, pd.DataFrame]], stated: Downstream, name: str, notes: Notes
) -> dict[str, Any]:
    """Retries by the client, where failed calls are mostly made again and the scenario does not say so."""
    evidence, calls = max(seen, key=lambda pair: (~pair[1].ok).sum())
    again, failures = retried(calls), int((~calls.ok).sum())
    in_turn = not (calls.start < calls.end.shift() - 1e-3)[ordinals(calls.row.to_numpy()) > 0].any()
    if stated.retry or not in_turn or again.sum() < max(ENOUGH_REJECTIONS, failures / 3):
        return {}
    number = ordinals(np.cumsum(~again))[again]
    delays = (
        ((calls.start - calls.end.shift())[again].clip(lower=0) * evidence.speedup).groupby(number).mean()
    )
    grows = len(delays) > 1 and delays.iloc[1] > 1.5 * delays.iloc[0]
    retry = Retry(
        max_retries=int(number.max()),
        backoff="exponential" if grows else "fixed",
        base=Seconds(round(rounded(delays.iloc[0], 3), 9)),
    )
    notes.say(f"The client repeats failed calls to {name}. Its retries are fitted as seen, without jitter.")
    return {"retry": retry}
