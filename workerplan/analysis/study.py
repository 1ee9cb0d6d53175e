"""What a notebook works on: a scenario, and whatever has been recorded of it."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from workerplan.analysis.evidence import as_list, as_runs, fitted_runs
from workerplan.analysis.logs import import_once
from workerplan.errors import InputError
from workerplan.files import PathLike
from workerplan.fitting import Fit, fit
from workerplan.runs import Run
from workerplan.scenario import FleetLike, Scenario, load


class Study:
    """With `runs`, the jobs are fitted to them. Without, the scenario stands, with the runs of its last fit.

    A run that `verify` made is never fitted to: that would change the scenario that it verifies.
    """

    def __init__(
        self,
        scenario: Scenario | PathLike,
        runs: Iterable[Run | PathLike] | PathLike | None = (),
        changes: Mapping[str, Any] | None = None,
    ) -> None:
        self.changes = _checked_changes(changes)
        if isinstance(scenario, Scenario):
            self.stated = scenario.set(self.changes)
        elif isinstance(scenario, str | os.PathLike):
            self.stated = load(scenario, self.changes)
        else:
            raise InputError(f'SCENARIO is {scenario!r}. Name a file, as in "../scenario.toml".')
        self.own_runs: list[Run] = []
        """The runs that the jobs are fitted to."""
        self.add(as_runs(as_list(runs)))

    def __repr__(self) -> str:
        return f"<Study of {self.stated.name}: {len(self.runs)} runs>"

    def add(self, runs: Iterable[Run]) -> None:
        """Fit the jobs to these runs too. One whose folder is already in the study takes its place."""
        for run in runs:
            if run.info.verifies is None:
                self.own_runs = [other for other in self.own_runs if not _same_folder(other, run)]
                self.own_runs.append(run)
        for stale in ("runs", "fit"):
            self.__dict__.pop(stale, None)

    def add_logs(
        self,
        files: PathLike | Iterable[PathLike],
        fleet: FleetLike | None,
        output: PathLike,
        columns: Mapping[str, str] | None = None,
        **options: Any,
    ) -> list[Run]:
        """Import logs, traces or metrics under `output`. Doing it again adds no second copy.

        `options` are the others that `import_run` takes, such as `tenant` and `sampled`.
        """
        runs = import_once(as_list(files), output, fleet=fleet, columns=columns, **options)
        self.own_runs = [run for run in self.own_runs if not run.path or (run.path / "run.toml").exists()]
        self.add(runs)
        return runs

    @cached_property
    def runs(self) -> list[Run]:
        """The evidence: its own runs, or else those that the scenario was last fitted to."""
        return list(self.own_runs) or fitted_runs(self.stated)

    @cached_property
    def fit(self) -> Fit | None:
        """The jobs fitted to the runs, or None if there is no run."""
        if not self.runs:
            return None
        return fit(self.stated, *self.runs)

    @property
    def scenario(self) -> Scenario:
        """The scenario to plan from. A change to a job outranks the fit."""
        if not self.own_runs or self.fit is None:
            return self.stated
        to_jobs = {key: value for key, value in self.changes.items() if key.startswith("job.")}
        return self.fit.scenario.set({key: value for key, value in to_jobs.items() if value is not None})


def _checked_changes(changes: Mapping[str, Any] | None) -> dict[str, Any]:
    if not changes:
        return {}
    if not isinstance(changes, Mapping) or not all(isinstance(key, str) for key in changes):
        raise InputError(f'CHANGES is {changes!r}. Write it as in {{"work.backlog": 50_000}}.')
    return dict(changes)


def _same_folder(first: Run, second: Run) -> bool:
    if first.path is None or second.path is None:
        return first is second
    return first.path.resolve() == second.path.resolve()
