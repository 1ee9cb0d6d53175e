"""The one description of a system, which drives both the real run and the simulation: checked, loaded and changed."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import PrivateAttr, ValidationError, model_validator

from workerplan.errors import InputError, suggest
from workerplan.scenario import references, subsets
from workerplan.scenario.edits import explain, make_changes, without_secrets
from workerplan.scenario.system import FORMAT, System


@dataclass(frozen=True)
class _Edits:
    """How a scenario came about, which has no part in whether it equals another."""

    changes: dict[str, Any] = field(compare=False)
    original: "Scenario | None" = field(default=None, compare=False)
    uncalled: tuple[str, ...] = field(default=(), compare=False)
    """The downstreams that the changes added, and that no job has called since."""


class Scenario(System):
    """The top of the file. Every table is optional until a command needs it."""

    _file: Path | None = PrivateAttr(None)
    _edits: "_Edits" = PrivateAttr(default_factory=lambda: _Edits({}))

    @classmethod
    def from_dict(
        cls,
        data: Mapping[str, Any],
        origin: str = "scenario",
        file: Path | None = None,
        changes: Mapping[str, Any] | None = None,
    ) -> Self:
        """A scenario from the tables of a `file`, with `changes` made to it. Errors begin with `origin`."""
        data = copy.deepcopy(dict(data)) if changes else dict(data)
        added = make_changes(data, changes or {}, origin)
        if isinstance(data.get("format"), int) and data["format"] > FORMAT:
            raise InputError(
                f"{origin}: format {data['format']} is from a later release. Upgrade workerplan."
            )
        try:
            scenario = cls.model_validate(data)
        except ValidationError as error:
            raise InputError(f"{origin}: {explain(error, cls)}") from None
        scenario._origin = origin
        scenario._file = file
        scenario._edits = _Edits(dict(changes or {}), uncalled=scenario._uncalled(added))
        return scenario

    def to_dict(self) -> dict[str, Any]:
        """The tables as a file has them: only what was stated, with units."""
        return self.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)

    def set(self, changes: Mapping[str, Any]) -> Self:
        """A what-if: `set({"work.backlog": 200_000, "downstream.api.limits.0.rate": "150/s"})`.

        A value of None removes the key.
        """
        changed = self.from_dict(self.to_dict(), self._origin, self._file, changes)
        uncalled = changed._uncalled([*self._edits.uncalled, *changed._edits.uncalled])
        changed._edits = _Edits({**self.changes, **changes}, self.original, uncalled)
        return changed

    def _uncalled(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(name for name in names if name in self.downstream and not any(self.calls(name)))

    def refuse_uncalled_downstreams(self) -> None:
        """A change under a misspelt name adds a downstream, and so changes nothing. A fit may yet find its calls."""
        for name in self._uncalled(self._edits.uncalled):
            called = dict.fromkeys(str(step.call) for _, step in self.calls())
            problem = f"a change added this downstream, but no job calls it. {suggest(name, called)}"
            raise self.error(f"downstream.{name}", problem.strip())

    @property
    def original(self) -> "Scenario":
        """The scenario as it was loaded or built, before any call of `set`."""
        return self._edits.original or self

    @property
    def changes(self) -> dict[str, Any]:
        """How it differs from its file, as the keys and values that were set. It leaves out those under `app`."""
        return without_secrets(self._edits.changes)

    def only(self, name: str) -> "Scenario":
        """One class or one fleet, with its part of the load, as on workers of its own.

        A class's own goal takes precedence. Jobs that enqueue it are kept, but take no time.
        """
        return subsets.only(self, name)

    @property
    def file(self) -> Path | None:
        """The file that it was loaded from."""
        return self._file

    @property
    def input_files(self) -> list[Path]:
        """Its own file and every file that it reads. No output may replace one."""
        files = [self._file] if self._file else []
        if self.work.arrivals and self.work.arrivals.trace:
            files.append(Path(self.work.arrivals.trace))
        if self.app:
            files += self.app.files
        return files

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for problem in references.problems(self):
            raise ValueError(problem)
        return self
