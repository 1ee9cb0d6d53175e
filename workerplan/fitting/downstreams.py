"""What the calls show of each downstream: its errors, its rejections, and limits that nobody declared."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from workerplan.fitting.demand import Demand
from workerplan.fitting.distributions import rounded, seconds
from workerplan.fitting.evidence import Evidence
from workerplan.fitting.intervals import ordinals
from workerplan.fitting.limits import Estimate, estimate_limit
from workerplan.fitting.notes import Notes
from workerplan.scenario import Downstream, Retry, Scenario

ENOUGH_REJECTIONS = 5
EXPLAINS_WELL = 0.3
EXPLAINS_POORLY = 0.5


class _Calls(NamedTuple):
    """One run's calls to one downstream."""

    evidence: Evidence
    rows: pd.DataFrame


def fit_downstreams(
    demands: list[Demand], scenario: Scenario, hosts: dict[str, str], notes: Notes
) -> dict[str, Downstream]:
    """The stated downstreams and those that were called. `hosts` gives the `match` of any that was named here."""
    downstreams = dict(scenario.downstream)
    called = {name for demand in demands for name in demand.calls.downstream.unique()}
    for name in sorted(set(downstreams) - called):
        if called and not any(scenario.calls(name)):
            notes.say(
                f"No call to {name} was recorded or stated, so a plan would not see it. Check that jobs reach it "
                "through the mock's variable, or give its `match`."
            )
    for name in sorted(called):
        if name not in downstreams:
            notes.say(f"Jobs call {name}, which the scenario did not declare. State any limits that it has.")
        stated = downstreams.get(name, Downstream())
        # A mock that replays the scenario has nothing to add to it.
        seen = [
            _Calls(demand.evidence, demand.calls[demand.calls.downstream == name])
            for demand in demands
            if not (demand.evidence.info.latency_replayed and stated.limits)
        ]
        keys = _errors(seen, stated)
        if seen:
            keys |= _rejections(seen, stated, name, notes) | _client_retry(seen, stated, name, notes)
        if name in hosts:
            keys["match"] = hosts[name]
        downstreams[name] = stated.but(**keys)
    return downstreams


def _errors(seen: list[_Calls], stated: Downstream) -> dict[str, Any]:
    real = [calls for evidence, calls in seen if not evidence.info.latency_replayed]
    answered = sum(int((~calls.throttled).sum()) for calls in real)
    errors = sum(int((~calls.ok & ~calls.throttled & ~calls.timed_out).sum()) for calls in real)
    if errors and not stated.outages:
        return {"error_rate": rounded(errors / answered, 3), "error_uncertainty": rounded(errors**-0.5, 2)}
    if not errors and stated.error_rate * answered > 3:
        return {"error_rate": 0.0}
    return {}


def _rejections(seen: list[_Calls], stated: Downstream, name: str, notes: Notes) -> dict[str, Any]:
    evidence, calls = max(seen, key=lambda each: each.rows.throttled.sum())
    rejected = calls[calls.throttled]
    if len(rejected) < ENOUGH_REJECTIONS or evidence.is_sample:
        if len(rejected) and not stated.limits:
            notes.say(
                f"{name} rejected {len(rejected):,} calls, but too few calls are on record to estimate its limit. "
                "State the limit."
            )
        return {}
    round_trip_s = (rejected.latency - rejected.waited.fillna(0)).clip(lower=0).mean() * evidence.speedup
    keys: dict[str, Any] = {"reject_latency": seconds(round_trip_s)}
    limit, misjudged = _likeliest_limit(evidence, calls)
    alike = [other for other in stated.limits if (other.counts, other.per) == (limit.counts, limit.per)]
    tighter = limit.rate and all(other.rate and limit.per_s < 0.9 * other.per_s for other in alike)
    if stated.limits and not (alike and tighter and misjudged < EXPLAINS_WELL):
        return keys
    described = str(limit)
    if limit.burst:
        described += f" with a burst of {limit.burst:g}"
    note = f"{name} rejected {len(rejected):,} calls, as a limit of {described} would. It is added"
    if stated.limits:
        note += ", being tighter than any stated"
    if misjudged > EXPLAINS_POORLY:
        note += ". It explains them poorly: other clients may share the limit"
    notes.say(f"{note}.")
    return keys | {"limits": (*stated.limits, limit.but(source=evidence.info.source))}


def _likeliest_limit(evidence: Evidence, calls: pd.DataFrame) -> Estimate:
    """One that all calls share, unless one for each tenant explains the most rejected tenant's far better."""
    time_zero = evidence.info.time_zero or evidence.origin
    window_origins = [-(evidence.origin % 3600), time_zero - evidence.origin]
    shared = estimate_limit(calls, window_origins, evidence.speedup)
    tenants = evidence.jobs.rows.tenant
    if not evidence.traced or tenants.nunique() < 2:
        return shared
    joined = calls[calls.row >= 0]
    tenant = tenants.iloc[evidence.attempts.job.to_numpy()[joined.row]].set_axis(joined.index)
    rejections = tenant[joined.throttled].value_counts()
    if rejections.empty or rejections.iloc[0] < ENOUGH_REJECTIONS:
        return shared
    own = estimate_limit(joined[tenant == rejections.index[0]], window_origins, evidence.speedup)
    if own.misjudged < shared.misjudged / 2:
        return Estimate(own.limit.but(per="tenant"), own.misjudged)
    return shared


def _client_retry(seen: list[_Calls], stated: Downstream, name: str, notes: Notes) -> dict[str, Any]:
    """Retries by the client, where failed calls are mostly made again and the scenario does not say so."""
    evidence, calls = max(seen, key=lambda each: (~each.rows.ok).sum())
    since_last_s = calls.start - calls.end.shift()
    has_earlier = (calls.row >= 0) & (ordinals(calls.row.to_numpy()) > 0)
    in_turn = not (since_last_s[has_earlier] < -1e-3).any()
    is_retry = (has_earlier & ~calls.ok.shift(fill_value=True)).to_numpy()
    if stated.retry or not in_turn or is_retry.sum() < max(ENOUGH_REJECTIONS, (~calls.ok).sum() / 3):
        return {}
    number = ordinals(np.cumsum(~is_retry))[is_retry]
    delays_s = (since_last_s[is_retry].clip(lower=0) * evidence.speedup).groupby(number).mean()
    retry = Retry(max_retries=int(number.max()), backoff="fixed", base=seconds(delays_s.iloc[0], 3))
    if len(delays_s) > 1 and delays_s.iloc[1] > 1.5 * delays_s.iloc[0]:
        retry = retry.but(backoff="exponential")
    notes.say(f"The client repeats failed calls to {name}. Its retries are fitted as seen, without jitter.")
    return {"retry": retry}
