"""What a notebook works on: a scenario, and whatever has been recorded of it."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from os import PathLike as OsPath
from typing import Any

from workerplan.analysis.evidence import as_runs, fitted_runs
from workerplan.experiments.measuring import new_folder
from workerplan.files import PathLike
from workerplan.fitting import Fit, fit
from workerplan.runs import Run, import_run
from workerplan.scenario import Fleet, FleetLike, Scenario, load


class Study:
    """With `runs`, the jobs are fitted to them. Without, the scenario stands, with the runs of its last fit."""

    def __init__(
        self,
        scenario: Scenario | PathLike,
        runs: Iterable[Run | PathLike] | PathLike = (),
        changes: Mapping[str, Any] | None = None,
    ) -> None:
        self.changes = dict(changes or {})
        self.stated = (
            scenario.set(self.changes) if isinstance(scenario, Scenario) else load(scenario, self.changes)
        )
        self.own_runs = as_runs([runs] if isinstance(runs, str | OsPath) else runs)

    def __repr__(self) -> str:
        return f"<Study of {self.stated.name}: {len(self.runs)} runs>"

    def add(self, runs: Iterable[Run]) -> None:
        self.own_runs += runs
        for stale in ("runs", "fit"):
            self.__dict__.pop(stale, None)

    def add_logs(
        self, files: PathLike | Iterable[PathLike], fleet: FleetLike | None, output: PathLike
    ) -> None:
        """Import logs of one format as one run, and save it under `output`."""
        ran = None if fleet is None else Fleet.of(fleet)
        self.add([import_run(files, fleet=ran, output=new_folder(output, "imported"))])

    @cached_property
    def runs(self) -> list[Run]:
        return list(self.own_runs) or fitted_runs(self.stated)

    @cached_property
    def fit(self) -> Fit | None:
        return fit(self.stated, *self.runs) if self.runs else None

    @property
    def scenario(self) -> Scenario:
        """The scenario to plan from. A change to a job outranks the fit."""
        if not self.own_runs or self.fit is None:
            return self.stated
        to_jobs = {k: v for k, v in self.changes.items() if k.startswith("job.") and v is not None}
        return self.fit.scenario.set(to_jobs)
