"""What a notebook works on: a scenario, and whatever has been recorded of it."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from workerplan.analysis.errors import blaming
from workerplan.analysis.evidence.logs import import_once
from workerplan.analysis.evidence.replay import as_list, as_runs, fitted_runs
from workerplan.analysis.evidence.step_changes import renumbered
from workerplan.analysis.sizing.autoscaling import autoscaled
from workerplan.errors import InputError, suggest
from workerplan.files import PathLike
from workerplan.fitting import Fit, fit
from workerplan.runs import Run
from workerplan.runs.formats.series.server import is_url
from workerplan.scenario import Deployment, FleetLike, Scenario, load
from workerplan.scenario.changes import Changes
from workerplan.spelling import IMPORT_OPTIONS, given_by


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
        self.own_runs: list[Run] = []
        """The runs that the jobs are fitted to."""
        with given_by("RUNS"):
            self.add(as_runs(as_list(runs)))
        # A fit would make up for a slower step or a smaller pool, since each attempt has to take as long as it did.
        self._after_fit = self.changes
        try:
            self._as_recorded = _loaded(scenario, {})
        except InputError:  # the file opens only with the changes
            self._as_recorded, self._after_fit = _loaded(scenario, self.changes), {}
        try:
            self.stated = _loaded(scenario, self.changes)
        except InputError:
            if not self.own_runs:
                raise
            self.stated = self.scenario  # the changes may name a class that only the fit finds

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
        with given_by("LOGS_OPTIONS"):
            for name in options.keys() - set(IMPORT_OPTIONS):
                raise InputError(f"There is no option '{name}'. {suggest(name, IMPORT_OPTIONS)}")
        with given_by("LOGS"):
            for file in as_list(files):
                if not is_url(file) and not os.path.exists(file):
                    raise InputError(f"{file}: no such file.")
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
        return fit(self._as_recorded, *self.runs)

    @property
    def scenario(self) -> Scenario:
        """The scenario to plan from. A change outranks the fit."""
        if not self.own_runs or self.fit is None:
            return self.stated
        with given_by("CHANGES"):
            changes = renumbered(self._after_fit, self._as_recorded, self.fit.scenario)
        return _changed(self.fit.scenario, changes)

    def deployment(self, fleet: FleetLike) -> Deployment:
        """The deployment that a notebook's `FLEET` names."""
        return blaming(f"FLEET = {fleet!r}", self.scenario, lambda each: each.deployment(fleet))

    def autoscaled(self, scaler: str | None = None) -> Scenario:
        """The scenario with a notebook's `SCALER` on every fleet, or else its own or its host's."""
        if scaler is None:
            return autoscaled(self.scenario)
        return blaming(f"SCALER = {scaler!r}", self.scenario, lambda each: autoscaled(each, scaler))


def _changed(scenario: Scenario, changes: Changes) -> Scenario:
    return blaming("CHANGES", scenario, lambda each: each.set(changes))


def _loaded(path: Scenario | PathLike, changes: Changes) -> Scenario:
    """Changes may fix a file, so the two are read together. A fault is theirs if the file alone has none."""
    if isinstance(path, Scenario):
        return _changed(path, changes)
    if not isinstance(path, str | os.PathLike):
        raise InputError(f'SCENARIO is {path!r}. Name a file, as in "../scenario.toml".')
    try:
        return load(path, changes)
    except InputError as error:
        refusal = error
    with given_by("SCENARIO"):
        written = load(path)
    _changed(written, changes)
    raise refusal


def _checked_changes(changes: Mapping[str, Any] | None) -> dict[str, Any]:
    if not changes:
        return {}
    if not isinstance(changes, Mapping) or not all(isinstance(key, str) for key in changes):
        raise InputError(
            'CHANGES is not a table of keys and values. Write it as in {"work.backlog": 50_000}.'
        )
    return dict(changes)


def _same_folder(first: Run, second: Run) -> bool:
    if first.path is None or second.path is None:
        return first is second
    return first.path.resolve() == second.path.resolve()
