"""One step from evidence to a plan: import the files, fit them, and write a scenario that asks for the rest.

project = init_from("myplan", ["spans.jsonl"], fleet="2x8")
for question in project.questions:
    print(question.text)
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Unpack

from workerplan import bundle, words
from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.fitting import Fit, fit
from workerplan.fitting.evidence import Workers
from workerplan.fitting.fleets import with_fleet_keys
from workerplan.fitting.jobs.failures import OWN_ERRORS
from workerplan.runs import ImportOptions, Run, import_runs
from workerplan.runs.importing import Files
from workerplan.runs.run import require_vacant
from workerplan.scenario import Downstream, FleetSpec, Scenario, load, save
from workerplan.scenario.runtimes import RUNTIMES

DATABASES = ("postgresql", "mysql", "mariadb", "mssql", "oracle", "mongodb", "cockroachdb")
"""Values of `db.system` whose limit is a count of connections."""
WITHOUT_LIMITS = ("redis", "memcached", "sqlite", OWN_ERRORS)


class Question(NamedTuple):
    """Something that a plan needs, and that the evidence does not show."""

    table: tuple[str, ...]
    """The table of the scenario that takes the answer."""
    text: str
    example: str
    """An answer, as lines of that table."""

    @property
    def key(self) -> str:
        """The table's name, as `--set` spells it."""
        return ".".join(self.table)


@dataclass(frozen=True, repr=False)
class Project:
    """A folder that `init_from` made."""

    folder: Path
    scenario: Scenario
    runs: tuple[Run, ...]
    fit: Fit
    questions: tuple[Question, ...]

    def __repr__(self) -> str:
        return f"<Project in {self.folder}: {words.count(len(self.questions), 'question')}>"

    @property
    def scenario_path(self) -> Path:
        """The scenario's file."""
        return self.folder / "scenario.toml"


def init_from(folder: PathLike, files: Files, *, seed: int = 0, **options: Unpack[ImportOptions]) -> Project:
    """Write `scenario.toml` from files of any formats, with their runs and the notebooks. Nothing is overwritten."""
    target = Path(folder)
    path = target / "scenario.toml"
    if os.path.lexists(path):
        raise InputError(
            f"{path}: already exists, and is never overwritten. Name a new folder, or use `import` and `fit`."
        )
    runs = import_runs(files, **options)
    folders = _run_folders(target, runs)
    named = [replace(run, path=run_folder) for run, run_folder in zip(runs, folders, strict=True)]
    fitted = fit(_blank(target, runs), *named, seed=seed)
    scenario = _with_todays_fleets(fitted.scenario, fitted.workers, runs)
    questions = tuple(_questions(scenario, fitted, runs))
    # Each table that takes an answer is written, even if it is empty so far.
    tables: dict[str, object] = {
        question.key: {} for question in questions if question.table[0] not in scenario.to_dict()
    }
    bundle.copy_examples(target)
    for run, run_folder in zip(runs, folders, strict=True):
        run.save(run_folder)
    save(scenario.set(tables), path, _comments(questions, fitted, runs))
    scenario = load(path)
    return Project(target, scenario, tuple(named), replace(fitted, scenario=scenario), questions)


def _run_folders(target: Path, runs: list[Run]) -> list[Path]:
    folders: list[Path] = []
    for run in runs:
        kind = "jobs"
        if run.counts is not None:
            kind = "metrics"
        elif run.calls is not None:
            kind = "traces"
        folder = target / "runs" / kind
        number = 1
        while folder in folders or os.path.lexists(folder):
            number += 1
            folder = folder.with_name(f"{kind}-{number}")
        require_vacant(folder)
        folders.append(folder)
    return folders


def _blank(target: Path, runs: list[Run]) -> Scenario:
    """The runtime comes before the fit, since it says whether jobs share one core."""
    keys: dict[str, object] = {"name": target.resolve().name or "My workers"}
    if runtimes := [run.info.runtime for run in runs if run.info.runtime in RUNTIMES]:
        keys["worker"] = {"runtime": runtimes[0]}
    return Scenario.from_dict(keys)


def _ran_on(fleet: FleetSpec, seen: tuple[Workers, ...]) -> Workers | None:
    return next((workers for workers in seen if set(workers.classes) & set(fleet.jobs)), None)


def _with_todays_fleets(scenario: Scenario, seen: tuple[Workers, ...], runs: list[Run]) -> Scenario:
    is_sample = any(share < 1 for run in runs for share in run.info.sampled.values())
    for fleet in scenario.fleets.values():
        workers = _ran_on(fleet, seen)
        stated = runs[0].info.fleet(fleet.name)
        if workers and (workers.size_is_stated or not is_sample):
            scenario = with_fleet_keys(scenario, fleet, **workers.size._asdict())
        elif stated.concurrency:
            scenario = with_fleet_keys(
                scenario, fleet, instances=stated.instances, concurrency=stated.concurrency
            )
    return scenario


def _questions(scenario: Scenario, fitted: Fit, runs: list[Run]) -> list[Question]:
    work = scenario.work
    questions = []
    if not (work.backlog or work.keeps_coming):
        questions.append(
            Question(("work",), "How much work comes? The evidence does not say.", 'arrivals = "5/s"')
        )
    elif any(run.info.imported and run.info.imported.may_be_sampled for run in runs) and len(runs) == 1:
        text = "Do the traces hold every job? If they are a sample, start again with its size, as in --sampled 10%."
        questions.append(Question(("work",), text, ""))
    if not scenario.job:
        example = '[job.example]\nsteps = [{ wait = { median = "400ms", p95 = "2s" } }]'
        questions.append(Question(("job",), "How long do jobs take? The evidence does not say.", example))
    elif set(scenario.downstream) <= {OWN_ERRORS}:
        text = (
            "What do the jobs call? The evidence shows no calls, so a plan cannot see any limit. Add each "
            "[downstream.NAME], put a call step in its jobs, and fit again; or start from traces."
        )
        questions.append(Question(("downstream",), text, '[downstream.api]\nlimits = ["100/s"]'))
    questions += filter(None, (_of_downstream(name, each) for name, each in scenario.downstream.items()))
    for fleet in scenario.fleets.values():
        questions += _of_fleet(fleet, _ran_on(fleet, fitted.workers))
    text = (
        "What is one instance? Until you say, it has 1 CPU and 2 GiB, and a plan counts instances for cost."
    )
    example = 'cpus = 1\nmemory = "2GiB"\ncost_per_month = 25'
    if "runtime" not in scenario.worker.model_fields_set:
        text = f"Which library runs the jobs? {text}"
        example = f'runtime = "celery"\n{example}'
    questions.append(Question(("worker",), text, example))
    example = 'wait_p95 = "10s"'
    if work.backlog and not work.keeps_coming:
        example = 'drain_within = "30min"'
    questions.append(Question(("goal",), "What must the fleet achieve?", f'{example}\nmax_failed = "0.1%"'))
    return questions


def _of_downstream(name: str, downstream: Downstream) -> Question | None:
    table = ("downstream", name)
    if name in WITHOUT_LIMITS:
        return None
    if name in DATABASES:
        return Question(table, f"How many connections to {name} may the workers hold?", "connections = 20")
    if downstream.limits:
        return Question(
            table, f"Is {downstream.limits[0]} the limit of {name}? It is estimated from the 429s.", ""
        )
    text = f"What are the limits of {downstream.match or name}? Until you say, it has none."
    return Question(table, text, 'limits = ["100/s"]')


def _of_fleet(fleet: FleetSpec, workers: Workers | None) -> list[Question]:
    table: tuple[str, ...] = ("worker",)
    if fleet.table:
        table = ("fleet", fleet.name)
    if fleet.today is None:
        return [Question(table, "What runs today? Only `check` needs it.", "instances = 2\nconcurrency = 8")]
    if workers and not workers.size_is_stated:
        return [Question(table, f"Is today's fleet {fleet.today}? That is the most that was seen busy.", "")]
    return []


def _comments(
    questions: tuple[Question, ...], fitted: Fit, runs: list[Run]
) -> dict[tuple[str, ...], list[str]]:
    files = [name for run in runs if run.info.imported for name in run.info.imported.files]
    source = words.listed(files)
    if len(files) > 3:
        source = f"{len(files):,} files"
    comments: dict[tuple[str, ...], list[str]] = {
        (): [
            f"Fitted from {source}. {fitted.replay.sentence}",
            *fitted.replay.advice,
            "Answer each TODO below, then run `workerplan plan scenario.toml`. If you state connections, cpus or "
            "calls, first fit again: `workerplan fit scenario.toml runs -o fitted.toml`.",
        ]
    }
    for question in questions:
        comments.setdefault(question.table, []).extend(
            [f"TODO: {question.text}", *question.example.splitlines()]
        )
    return comments
