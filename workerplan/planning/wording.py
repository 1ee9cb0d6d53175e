"""One prediction in plain words."""

from workerplan import words
from workerplan.metrics import METRICS
from workerplan.models.ceilings import Ceiling
from workerplan.models.pacing import pace_words
from workerplan.planning.search.pacing import pace_groups
from workerplan.prediction.drills import INSTANCE_LOSS, ROLLOUT
from workerplan.prediction.misses import GoalRow
from workerplan.prediction.prediction import FleetFigures, Prediction
from workerplan.prediction.validation import prepare
from workerplan.prediction.worst_window import Use
from workerplan.scenario import Scenario


def _one_fleet(fleet: FleetFigures) -> str:
    if not fleet.spec.has_instances:
        return f"a cap of {fleet.fleet.slots:,} on total concurrency"
    size = f" ({fleet.spec.size.name})" if fleet.spec.worker.size else ""
    autoscale = fleet.autoscale
    fixed = f"{words.count(fleet.instances, 'instance')}{size} × concurrency {fleet.concurrency:,}"
    if autoscale is None:
        return fixed
    if autoscale.min == autoscale.max:
        return f"{fixed}, with the scaler held at that count"
    target = f"{words.count(autoscale.aim, 'queued job')} per instance"
    if autoscale.watches == "cpu":
        target = f"{words.percent(autoscale.aim)} CPU"
    return (
        f"{autoscale.min:,} to {autoscale.max:,} instances{size} × concurrency {fleet.concurrency:,}, "
        f"scaled by {autoscale.rule.label} to a target of {target}"
    )


def fleet_words(prediction: Prediction) -> str:
    """The deployment, as in "2 instances × concurrency 8"."""
    if len(prediction.fleets) == 1:
        return _one_fleet(*prediction.fleets.values())
    return "; ".join(f"{name} at {_one_fleet(fleet)}" for name, fleet in prediction.fleets.items())


def cost_words(prediction: Prediction) -> str:
    """The price a month, or the instance count where there is none."""
    if prediction.cost_per_month is not None:
        return f"{words.money(prediction.cost_per_month)} a month"
    on_average = " on average" if prediction.cost != prediction.instances else ""
    return words.count(prediction.cost, "instance") + on_average


def paces(scenario: Scenario) -> list[str]:
    """Each pace, as in "job starts at 5/s per instance"."""
    prepared = prepare(scenario)
    listed = []
    for group in pace_groups(prepared):
        own = scenario.job[group.classes[0]].pace
        pace = own or group.fleet.worker.pace
        assert pace
        what = group.classes[0] if own else f"{group.fleet.name + ' ' if group.fleet.table else ''}job starts"
        listed.append(f"{what} at {pace_words(pace.rate, group.per)}")
    return listed


def with_cost(prediction: Prediction) -> str:
    """The deployment and its pace, with its cost where that says more than the count does."""
    text = fleet_words(prediction)
    if paced := paces(prediction.scenario):
        text += f", and pace {words.listed(paced)}"
    if prediction.cost_per_month is not None or prediction.cost != prediction.instances:
        text += f", for {cost_words(prediction)}"
    return text


def what_to_set(prediction: Prediction) -> str:
    """The answer."""
    has_instances = any(fleet.spec.has_instances for fleet in prediction.fleets.values())
    return f"{'Run' if has_instances else 'Set'} {with_cost(prediction)}."


def outcome(prediction: Prediction, why_not: str) -> str:
    """Whether it meets the goal, and if not, why, as in "probably misses the goal: ..."."""
    if prediction.confirmed and prediction.too_close:
        return f"is too close to call, so it does not pass: {why_not}"
    probably = "" if prediction.is_certain else "probably "
    return f"{probably}meets the goal" if prediction.meets_goal else f"{probably}misses the goal: {why_not}"


def excused_failures(prediction: Prediction) -> str:
    """A warning, where jobs fail that no fleet could save and the goal leaves out. Otherwise empty."""
    share = prediction.excused_failed_share
    if not share:
        return ""
    allowed = words.percent(prediction.scenario.goal.max_failed or 0.0)
    return (
        f"On any fleet, {words.percent(share)} of jobs fail from always_fails or an error_rate, which is more than "
        f"the {allowed} of max_failed. The goal leaves those out."
    )


def poor_fit(prediction: Prediction) -> str:
    """A warning, where the fitted scenario does not reproduce the evidence that it came from. Otherwise empty."""
    fit = prediction.scenario.fit
    if fit and fit.replay and fit.replay.verdict == "differs":
        return fit.replay.sentence
    return ""


def _achieved(row: GoalRow, names_fleet: bool) -> str:
    assert row.value
    metric = METRICS[row.metric]
    whose = f" for {row.job}" if row.job else ""
    if row.target.fleet and names_fleet:
        whose = f" in {row.target.fleet}"
    when = f" in the worst {words.duration(row.window[1] - row.window[0])}" if row.window else ""
    value = metric.format(row.value.mean)
    ends = [metric.format(row.value.low), metric.format(row.value.high)]
    if ends[0] != ends[1]:
        value += f" ({ends[0]} to {ends[1]})"
    return (
        f"{metric.label}{whose}{when}: {value}, against a {row.target.called} of {metric.format(row.limit)}."
    )


def what_it_achieves(prediction: Prediction) -> str:
    """Each goal on time or busy slots, and the drills that it holds through."""
    names_fleet = len(prediction.fleets) > 1
    rows = [row for row in prediction.goals if row.value and METRICS[row.metric].kind == "speed"]
    parts = [_achieved(row, names_fleet) for row in rows]
    drills = [name for name in (ROLLOUT, INSTANCE_LOSS) if name in prediction.drills]
    if drills:
        parts.append(f"That holds through {words.listed(map(words.one, drills))} at peak load.")
    return " ".join(parts)


def bottleneck(prediction: Prediction) -> str:
    """The resource that was shown to hold the jobs back, or else only the busiest."""
    use = busiest(prediction)
    if use is None:
        return ""
    text = f"The busiest resource is {_use(prediction, use)}."
    if prediction.is_bottleneck_tested:
        text = f"The bottleneck is {use.ceiling.label}."
    if prediction.bottleneck_ceiling:
        mixed = "Over all classes of job, it" if (use.ceiling.per_job > 0).sum() > 1 else "It"
        text += f" {mixed} can serve {capacity(use.ceiling, prediction.scenario)}."
    if use.ceiling.limit and use.ceiling.limit.spent:
        text += f" At the start, {words.percent(use.ceiling.limit.spent)} of it is already spent."
    return text


def busiest(prediction: Prediction, fleet: str | None = None) -> Use | None:
    """The use of the bottleneck, or else of the fullest resource. With `fleet`, of those that its jobs use."""
    jobs = prediction.fleets[fleet].spec.jobs if fleet else prediction.scenario.job
    own = [name in jobs for name in prediction.scenario.job]
    uses = [use for use in prediction.uses if use.ceiling.per_job @ own]
    key = prediction.bottleneck_ceiling and prediction.bottleneck_ceiling.key
    return max(uses, key=lambda use: (use.ceiling.key == key, use.highest), default=None)


def capacity(ceiling: Ceiling, scenario: Scenario) -> str:
    """The jobs that use a resource and that it can serve, as in "80 calls/s ÷ 0.4 calls a job = 200 jobs/s"."""
    per_job = float(ceiling.per_job @ ceiling.mix) / max(float(ceiling.mix @ (ceiling.per_job > 0)), 1e-300)
    whose = ""
    if ceiling.is_per_tenant and scenario.tenants:
        share = float(scenario.tenants.weights().max())
        per_job /= share
        whose = f" for each tenant, of which the largest has {words.percent(share)} of the jobs"
    jobs_per_s = ceiling.per_s / max(per_job, 1e-300)
    served = words.rate(jobs_per_s, "jobs") + whose
    if ceiling.kind == "pace":
        return served
    if ceiling.limit and ceiling.limit.rate:
        unit = ceiling.limit.unit
        each = words.count(per_job, "call") if unit == "calls" else f"{words.number(per_job)} {unit}"
        return f"{words.rate(ceiling.per_s, unit, like=jobs_per_s)} ÷ {each} a job = {served}"
    units = {"slots": "slot", "cap": "slot", "cpu": "core", "connections": "connection"}
    amount = words.count(ceiling.per_s, units.get(ceiling.kind, "open call"))
    return f"{amount} ÷ {words.duration(per_job)} a job = {served}"


def _use(prediction: Prediction, use: Use) -> str:
    ceiling = use.ceiling
    if use.while_draining:
        return f"{ceiling.label}, at about {words.percent(use.while_draining)} while a batch drains"
    is_scaled = ceiling.kind in ("slots", "cpu") and prediction.fleets[str(ceiling.fleet)].autoscale
    whose = " of the running instances" if is_scaled else ""
    span = words.duration(use.window[1] - use.window[0])
    return f"{ceiling.label}, at {words.percent(use.share)}{whose} on average over its busiest {span}"


def sharing(prediction: Prediction) -> str:
    """How several fleets share each downstream that has a limit or a cap on connections."""
    parts = []
    for name, downstream in prediction.scenario.downstream.items():
        calls = {}
        for fleet, figures in prediction.fleets.items():
            if rate := figures.downstreams[name]["calls_per_s"]:
                calls[fleet] = rate.mean
        total = sum(calls.values())
        shares = [f"{fleet} {words.percent(rate / total)}" for fleet, rate in calls.items() if rate]
        if len(shares) > 1 and (downstream.limits or downstream.connections):
            parts.append(f"The calls to {name} come from {words.listed(shares)}.")
    return " ".join(parts)
