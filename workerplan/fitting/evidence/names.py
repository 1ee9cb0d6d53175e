"""The scenario's names for the classes and the downstreams that runs record."""

import re
from dataclasses import replace
from fnmatch import fnmatchcase

import pandas as pd

from workerplan.errors import InputError
from workerplan.fitting.notes import Notes
from workerplan.fitting.parts import is_part
from workerplan.runs import Run
from workerplan.runs.metrics import counted_jobs
from workerplan.scenario import Scenario

MAX_CLASSES = 100
MAX_DOWNSTREAMS = 30
UNNAMED_CLASS = "job"
UNNAMED_DOWNSTREAM = "api"
THE_REST = "other"
COMMON_LABELS = ("api", "www")  # they begin the hosts of many services, and so name none


def with_scenario_names(
    runs: list[Run], scenario: Scenario, notes: Notes
) -> tuple[list[Run], dict[str, str]]:
    """The runs under the scenario's names, and the host of each downstream that had to be given a name."""
    classes = _class_names(runs, scenario, notes)
    downstreams, hosts = _downstream_names(runs, scenario, notes)
    renamed = [
        replace(
            run,
            attempts=_renamed(run.attempts, "job", classes),
            calls=_renamed(run.calls, "downstream", downstreams),
            counts=_renamed(run.counts, "job", classes),
            histogram=_renamed(run.histogram, "job", classes),
            info=run.info.model_copy(update={"sampled": _renamed_keys(run.info.sampled, classes)}),
        )
        for run in runs
    ]
    mix = pd.concat([run.attempts.job for run in renamed]).value_counts(normalize=True)
    if mix.empty:
        mix = pd.Series(scenario.shares, dtype=float)
    return [_with_totals_divided(run, mix, notes) for run in renamed], hosts


def _with_totals_divided(run: Run, mix: pd.Series, notes: Notes) -> Run:
    """Series that time nothing and name no known class, such as a queue's, count the jobs of all classes."""
    counts = run.counts
    if counts is None or mix.empty or counts.timed.sum() or counts.job.isin(mix.index).any():
        return run
    if run.histogram is not None:
        return run
    notes.say(f"The series in {run.name} name no known class, so they are taken to count all jobs together.")
    amounts = ["enqueued", "succeeded", "retried", "failed"]
    total = counts.groupby(["started_at", "finished_at"], dropna=False)[amounts].sum(min_count=1)
    parts = [(total * share).reset_index().assign(job=name) for name, share in mix.items()]
    return replace(run, counts=pd.concat(parts))


def _renamed(table: pd.DataFrame | None, column: str, names: dict[str, str]) -> pd.DataFrame | None:
    if table is None or table.empty:
        return table
    codes, distinct = pd.factorize(table[column].fillna(""))
    new = pd.array([names[name] for name in distinct], dtype=table[column].dtype)
    return table.assign(**{column: new.take(codes)})


def _renamed_keys(shares: dict[str, float], names: dict[str, str]) -> dict[str, float]:
    return {names.get(name, name): share for name, share in shares.items()}


def _commonest_first(tallies: list[pd.Series]) -> list[str]:
    total = pd.concat([pd.Series(dtype=float), *tallies]).groupby(level=0).sum()
    return list(total.sort_values(ascending=False, kind="stable").index)


def _seen_classes(run: Run) -> pd.Series:
    tallies = [run.attempts.job.fillna("").value_counts()]
    if run.counts is not None:
        tallies.append(counted_jobs(run.counts).groupby(run.counts.job.fillna("")).sum())
    if run.histogram is not None:
        tallies.append(0 * run.histogram.job.fillna("").value_counts())
    return pd.concat(tallies)


def _class_names(runs: list[Run], scenario: Scenario, notes: Notes) -> dict[str, str]:
    """The scenario's name for each class that was seen. The empty name is that of rows which give none."""
    stated = [name for name in scenario.job if not is_part(name, scenario)]
    for run in runs:
        if len(stated) > 1 and len(run.attempts) and run.attempts.job.isna().all():
            raise InputError(
                f"{run.name}: the attempts do not name their job, and the scenario has {len(stated)} classes. "
                "Fill in the job column, or state one class."
            )
    seen = _commonest_first([_seen_classes(run) for run in runs])
    named = [name for name in seen if name]
    names = {name: _stated_spelling(name, list(scenario.job), named) or name for name in named}
    if len(stated) == 1 and len(named) == 1 and names[named[0]] not in scenario.job:
        notes.say(f"The run's one class, '{named[0]}', is taken to be the scenario's '{stated[0]}'.")
        names[named[0]] = stated[0]
    candidates = list(dict.fromkeys(names.values())) or stated
    names[""] = UNNAMED_CLASS
    if len(candidates) == 1:
        names[""] = candidates[0]
    return _with_the_rest(names, list(scenario.job), MAX_CLASSES, "classes", notes)


def _stated_spelling(name: str, stated: list[str], seen: list[str]) -> str | None:
    """The stated name that differs only by its case, or by the module before it."""
    if name in stated:
        return name
    spellings = {each.lower(): each for each in stated if each not in seen}
    return spellings.get(name.lower()) or spellings.get(re.split(r"\.|::", name.lower())[-1])


def _with_the_rest(
    names: dict[str, str], stated: list[str], most: int, noun: str, notes: Notes
) -> dict[str, str]:
    """Names come commonest first. Those that there is no room for become one."""
    new = [name for name in dict.fromkeys(names.values()) if name not in stated]
    rare = set(new[max(most - len(stated), 0) :])
    if len(rare) < 2:
        return names
    notes.say(f"The {len(rare):,} rarest {noun} are fitted as one, '{THE_REST}'.")
    return names | {seen: THE_REST for seen, name in names.items() if name in rare}


def _downstream_names(
    runs: list[Run], scenario: Scenario, notes: Notes
) -> tuple[dict[str, str], dict[str, str]]:
    stated = list(scenario.downstream)
    tallies = [run.calls.downstream.fillna("").value_counts() for run in runs if run.calls is not None]
    seen = [name for name in _commonest_first(tallies) if name]
    short_names = [_short_name(name) for name in seen]
    names = {}
    hosts = {}
    for host, short in zip(seen, short_names, strict=True):
        name = _by_match(host, scenario) or _stated_spelling(host, stated, seen)
        if name is None and (name := _by_label(host, seen, scenario)):
            hosts[name] = host
        if name is None:
            name = host
            if short_names.count(short) == 1 and short not in (*stated, *seen):
                name = short
                hosts[name] = host
        names[host] = name
    names[""] = UNNAMED_DOWNSTREAM
    if len(stated) == 1:
        names[""] = stated[0]
    return _with_the_rest(names, stated, MAX_DOWNSTREAMS, "downstreams", notes), hosts


def _by_match(host: str, scenario: Scenario) -> str | None:
    """The downstream whose `match` names this host. It may be a URL, have a `*`, or leave out the port."""
    for spelling in (host.lower(), host.lower().partition(":")[0]):
        for name, downstream in scenario.downstream.items():
            pattern = (downstream.match or "").lower().rpartition("://")[2].partition("/")[0]
            if pattern == spelling or fnmatchcase(spelling, pattern):
                return name
    return None


def _by_label(host: str, seen: list[str], scenario: Scenario) -> str | None:
    """`stripe` for api.stripe.com, if it has no `match` and no other host could be meant."""
    for name, downstream in scenario.downstream.items():
        could_be = [each for each in seen if name.lower() in each.lower().split(".")]
        if downstream.match is None and could_be == [host]:
            return name
    return None


def _short_name(host: str) -> str:
    """`stripe` for api.stripe.com. Anything but a domain name stays as it is."""
    *labels, top_level = host.split(".")
    if not top_level.isalpha():
        return host
    return next((label for label in labels if label not in COMMON_LABELS), host)
