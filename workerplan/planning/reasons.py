"""A plan in plain words."""

from dataclasses import replace

from workerplan import words
from workerplan.models.workload import HOUR_S
from workerplan.planning import wording
from workerplan.planning.advice.advisor import RELAXATIONS, Advice
from workerplan.planning.margins import NextLimit, chosen_caps
from workerplan.planning.result import SearchResult
from workerplan.planning.risks import margins
from workerplan.planning.search.cheapest import Search
from workerplan.planning.search.pacing import guarding_paces
from workerplan.planning.search.ranges import SafeRange
from workerplan.prediction.misses import Miss
from workerplan.prediction.prediction import FleetFigures, Prediction
from workerplan.prediction.validation import prepare
from workerplan.scenario.distributions import Floats
from workerplan.spelling import option

SAME_COST = 0.01
"""Costs that differ by less than this share are not told apart."""


def sentences(plan: SearchResult) -> dict[str, str]:
    """The reason, by topic. Topics with nothing to say are left out."""
    if plan.choice:
        by_topic = _of_choice(plan) | {"cheaper": _cheaper(plan.advice)}
    elif plan.after_changes:
        own = _after_changes(plan, plan.after_changes)
        by_topic = {"answer": "", "why": ""} | sentences(plan.after_changes) | own
    else:
        by_topic = {
            "answer": _why_none(plan.search, plan.closest),
            "advice": " ".join(options("To make it possible", plan.advice)),
            "horizon": plan.closest.horizon.sentence,
        }
    by_topic["unfinished"] = _unfinished(plan)
    return {topic: text for topic, text in by_topic.items() if text}


def _unfinished(plan: SearchResult) -> str:
    texts = _left_open(plan)
    if plan.choice is None and plan.after_changes:
        texts += _left_open(plan.after_changes)
    if not texts:
        return ""
    return (
        f"To answer in good time, the plan stopped early. So {'; '.join(texts)}. "
        f"With {option('exhaustive', True)} and no time limit, it takes as long as it needs."
    )


def _left_open(plan: SearchResult) -> list[str]:
    consequences = {
        "search": "a cheaper fleet may exist" if plan.choice else "a fleet may exist that was not tried",
        "confirmation": "no whole run has confirmed this fleet",
        "settings": "there are no settings to paste",
        "margins": "its margins were not estimated",
        "redundant": "no fleet of two or more instances was looked for",
        "advice": "other changes may help or cost less",
    }
    return [consequences[task] for task in plan.unfinished]


def _of_choice(plan: SearchResult) -> dict[str, str]:
    assert plan.choice
    pick = plan.choice.prediction
    ranges = [_safe_range(safe, pick.fleets[name]) for name, safe in plan.choice.ranges.items()]
    if len(ranges) > 1:
        ranges.append("Each range holds while the other fleets run as planned.")
    room = [risk.text for risk in margins(plan.growth, plan.latency_range)]
    return {
        "answer": f"{wording.what_to_set(pick)} {wording.excused_failures(pick)}".strip(),
        "caveat": pick.caveat,
        "narrow": " ".join(map(_narrow, plan.choice.narrow_goals)),
        "bound": _bound(plan),
        "evidence": wording.poor_fit(pick),
        "advised": _advised(plan, pick),
        "result": wording.what_it_achieves(pick),
        "fixed": _beside_fixed(pick, plan.fixed),
        "safe_max": f"{_safe_max(plan)} {_why_not_zero(plan, pick)}".strip(),
        "binds": wording.bottleneck(pick),
        "sharing": wording.sharing(pick),
        "range": "\n".join(ranges),
        "margins": " ".join(["The margins are estimates.", *room] if room else []),
        "limit": limit_to_growth(plan.limit_to_growth, plan.closest),
        "redundant": _redundant(plan, pick),
        "horizon": pick.horizon.sentence,
    }


def _narrow(miss: Miss) -> str:
    consequence = "A check at another seed may be too close to call, but twice the instances do no better."
    return f"{words.sentence(miss.text)} {consequence}"


def _bound(plan: SearchResult) -> str:
    assert plan.choice
    parts = []
    for name in plan.choice.bound_fleets:
        whose = f" for {name}" if plan.scenario.fleet_tables else ""
        parts.append(
            f"The search stopped at a concurrency of {plan.search.sizes[name][0].searched:,}{whose}."
        )
    return " ".join([*parts, "A higher search.max_concurrency may need fewer instances."]) if parts else ""


def _advised(plan: SearchResult, pick: Prediction) -> str:
    faults = [finding for finding in plan.findings if finding.severity == "fault" and finding.changes]
    if plan.advised and wording.fleet_words(plan.advised) != wording.fleet_words(pick) and faults:
        return (
            "That leaves a fault in the settings, which the findings name. The settings to paste fix it, and so "
            f"run {wording.with_cost(plan.advised)}."
        )
    if plan.advised and abs(plan.advised.cost - pick.cost) > SAME_COST * pick.cost:
        return f"With the settings to paste, it costs {wording.cost_words(plan.advised)}."
    if not plan.is_fixed:
        return (
            "The findings name a fault whose fix no fleet could take, so the settings to paste still have it."
        )
    return ""


def _after_changes(plan: SearchResult, changed: SearchResult) -> dict[str, str]:
    first = plan.advice[0]
    which = "No fleet" if plan.search.is_finished else "No fleet that was tried"
    lead = f"{which} meets the goal until a setting is changed. {words.sentence(first.text)}"
    return {
        "answer": f"{lead} Then: {sentences(changed)['answer']}",
        "why": first.why,
        "advice": " ".join(options("Instead", plan.advice[1:])),
    }


def _option(advice: Advice) -> str:
    return f"{advice.text} (then run {wording.with_cost(advice.prediction)})"


def options(opening: str, advice: list[Advice]) -> list[str]:
    """A sentence for each piece of advice, after any reasons to relax a limit or the goal."""
    reasons = dict.fromkeys(each.why for each in advice if each.why and each.kind in RELAXATIONS)
    listed = [f"{'Or' if place else f'{opening},'} {_option(each)}." for place, each in enumerate(advice)]
    return [*reasons, *listed]


def _cheaper(advice: list[Advice]) -> str:
    return " ".join([advice[0].why, *options("To need less", advice)]) if advice else ""


def _safe_range(safe: SafeRange, fleet: FleetFigures) -> str:
    least, most = safe.slots
    span = words.count(least, "slot") if least == most else f"{least:,} to {most:,} slots"
    whose = f" of {fleet.spec.name}" if fleet.spec.table else ""
    where = f" on {safe.instances:,} instances" if safe.instances > 1 else ""
    parts = [f"The safe range{whose} is an estimated {span} in all{where}."]
    if safe.floor_slots > 1:
        parts.append(f"By rate × duration, any fleet needs at least {safe.floor_slots:,}.")
    for concurrency, why_not in filter(None, (safe.below, safe.above)):
        parts.append(f"With {concurrency * safe.instances:,}, {why_not}.")
    if safe.top == "wasted":
        parts.append(f"More were not tried, since they would mostly wait for {safe.waits_for}.")
    elif safe.top == "memory":
        is_stated = "runtime.memory_per_slot" in fleet.spec.stated
        per_slot = words.memory(fleet.spec.runtime.memory_per_slot)
        parts.append(
            f"More would not fit in memory, at {'' if is_stated else 'an assumed '}{per_slot} a slot."
        )
    elif safe.top == "open":
        parts.append("The upper end is only where the search stopped.")
    return " ".join(parts)


def limit_to_growth(limit: NextLimit | None, pick: Prediction) -> str:
    """What stops a deployment as instances are added, as a sentence. Empty if nothing was found."""
    if limit is None:
        return ""
    added = (
        "instances like these" if any(each.spec.has_instances for each in pick.fleets.values()) else "slots"
    )
    if round(limit.growth, 1) <= 1:
        return f"More load needs a new plan, since more {added} would run into {limit.label}."
    load = f"about {words.number(limit.growth, 2)}× this load"
    caps = chosen_caps(pick)
    also = [f"raising the cap on {job}" for job in pick.scenario.job if f"job.{job}.max_running" in caps]
    if any(each.per == "instance" for each in guarding_paces(prepare(pick.scenario))):
        also.append("dividing the pace among them")
    if also:
        added += f", and {words.listed(also)},"
    return f"Adding {added} works up to {load}, and then runs into {limit.label}. A new plan may go further."


def _beside_fixed(pick: Prediction, fixed: Prediction | None) -> str:
    if fixed is None:
        return ""
    unscaled = [name for name, fleet in pick.fleets.items() if fleet.autoscale is None]
    if len(unscaled) == len(pick.fleets):
        return "Each scaler setting that was tried costs more, misses the goal or is unsafe, so the count is fixed."
    text = f"The best fixed fleet is {wording.with_cost(fixed)}."
    saving = 1 - pick.cost / fixed.cost if fixed.cost else 0.0
    if saving < SAME_COST:
        return f"{text} Scaling saves nothing worth having on this load, so it may as well run fixed."
    amount = words.count(fixed.cost - pick.cost, "instance") + " on average"
    if fixed.cost_per_month is not None:
        amount = f"{words.money(fixed.cost - pick.cost)} a month"
    return f"{text} Scaling saves {amount}, or {words.percent(saving)}."


def _safe_max(plan: SearchResult) -> str:
    parts = []
    for name, safe in plan.safe_max.items():
        whose = f" of {name}" if plan.scenario.fleet_tables else ""
        if safe is None:
            parts.append(f"No max{whose} would break a limit or a pool.")
        elif safe.instances == 0:
            parts.append(
                f"No max{whose} is safe: with a full queue, even one instance could break {safe.label}."
            )
        else:
            parts.append(
                f"The highest safe max{whose} is {safe.instances:,}: with more, a full queue could break {safe.label}."
            )
    if len(plan.scenario.fleets) > 1 and any(safe and safe.kind != "pool" for safe in plan.safe_max.values()):
        parts.append(
            "That allows for the other fleets' peaks and batches, but not for an outage that fills every queue."
        )
    return " ".join(parts)


def _why_not_zero(plan: SearchResult, pick: Prediction) -> str:
    """For each fleet that the scenario scales to zero and the pick does not."""
    parts = []
    for name, fleet in pick.fleets.items():
        stated = plan.scenario.fleets[name].worker.autoscale
        if not (stated and stated.min == 0 and fleet.autoscale and fleet.autoscale.min):
            continue
        by_try = []
        for evaluation in plan.search.evaluations:
            tried = evaluation.prepared.fleets[name].worker.autoscale
            if tried and tried.min == 0 and tried.max == fleet.autoscale.max:
                shown = evaluation.broken_rules + evaluation.simulated_misses
                by_try.append([miss for miss in shown if name in miss.fleets])
        reason = by_try[-1][0].text if by_try and all(by_try) else "it would save too little"
        parts.append(f"The min{f' of {name}' if fleet.spec.table else ''} is not 0, because then {reason}.")
    return " ".join(parts)


def _redundant(plan: SearchResult, pick: Prediction) -> str:
    if plan.needs_one_instance:
        return "No fleet of two or more instances meets the goal."
    if plan.redundant is None or pick.instances > 1:
        return ""
    return f"With two or more instances, run {wording.with_cost(plan.redundant)}."


def _why_none(search: Search, closest: Prediction) -> str:
    if search.forbidding:
        return f"No fleet can meet the goal: {_forbidden(search)}"
    if search.outlasted:
        target, seconds = max(search.outlasted.items(), key=lambda pair: pair[1])
        longest = words.duration(seconds)
        if target.metric != "drain_s":
            return (
                f"No fleet can meet the goal: the {target.job + ' ' if target.job else ''}jobs themselves take "
                f"longer. With no wait at all, their p95 is {longest} (goal: {words.duration(target.limit)})."
            )
        return (
            f"No fleet can meet the goal: among so many jobs, the longest alone takes over {longest} in one run "
            "of twenty. Split long jobs, or give them a timeout and a retry."
        )
    if search.loses_jobs:
        return (
            "No fleet can meet the goal: an instance that stops loses its running jobs, and no job may fail."
        )
    if closest.meets_goal:
        return (
            f"No fleet meets the goal with a safe margin. {closest.fleet} does meet it, but so narrowly that chance "
            f"could make it miss. {wording.bottleneck(closest)}"
        )
    if closest.too_close:
        return (
            f"No fleet could be shown to meet the goal. The closest, {closest.fleet}, is too close to call: "
            f"{closest.why_not}. {wording.bottleneck(closest)}"
        )
    where = "where" if closest.replications else "where, by estimate,"
    if not search.is_finished:
        return (
            f"No fleet that was tried meets the goal. The closest is {closest.fleet}, {where} {closest.why_not}. "
            f"{wording.bottleneck(closest)}"
        )
    sizes = [option for options in search.sizes.values() for option in options]
    most = max(option.max_instances for option in sizes)
    widest = max(option.max_concurrency for option in sizes)
    slots = search.prepared.scenario.search.max_slots
    bounds = f"{words.count(most, 'instance')} of concurrency {widest:,}"
    if not any(option.spec.has_instances for option in sizes):
        bounds = f"a cap of {widest:,}"
    if slots < most * widest and "max_slots" in search.prepared.scenario.search.model_fields_set:
        bounds = words.count(slots, "slot")
    return (
        f"No fleet can meet the goal within {bounds}. The closest is {closest.fleet}, {where} "
        f"{closest.why_not}. {wording.bottleneck(closest)}"
    )


def _forbidden(search: Search) -> str:
    ceiling = search.forbidding[0]
    prepared, work = search.prepared, search.prepared.work
    users = ceiling.per_job > 0
    at_peak = work.peak_rates(prepared.scenario.goal.window or HOUR_S)

    def allows(jobs: Floats) -> str:
        of_these = replace(ceiling, mix=jobs / max(jobs.sum(), 1e-300))
        return f"{ceiling.label} allows only {wording.capacity(of_these, prepared.scenario)}"

    def arrive(rates: Floats) -> str:
        whose, share = (
            ("that tenant's", prepared.largest_tenant_share) if ceiling.is_per_tenant else ("they", 1)
        )
        per_s = share * float(rates @ users)
        return f"{whose} arrive at {words.rate(per_s, like=per_s / max(ceiling.load(rates), 1e-300))}"

    if prepared.scenario.work.recurs and ceiling.load(work.rates) > 1:
        return f"{allows(work.rates)}, and {arrive(work.rates)}, so the queue is unstable."
    if ceiling.load(at_peak) > 1 or not work.bursts:
        return f"{allows(at_peak)}, and at the peak {arrive(at_peak)}."
    jobs = max(work.bursts, key=lambda burst: ceiling.earliest_s(burst.jobs)).jobs
    earliest = words.duration(ceiling.earliest_s(jobs))
    return f"{allows(jobs)}, so {float(jobs @ users):,.0f} jobs take at least {earliest}."
