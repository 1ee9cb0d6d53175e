"""How many instances each fleet runs, and at what concurrency: "2x8", or "fast=1x3,bulk=2x6"."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from workerplan.errors import InputError

MAX_INSTANCES = 10_000
MAX_SLOTS = 100_000
ONLY_FLEET = "worker"
"""The name of the one fleet of a scenario that has no `[fleet.NAME]` tables."""


class Fleet(NamedTuple):
    """`instances` workers, each running `concurrency` jobs at once."""

    instances: int
    concurrency: int

    @property
    def slots(self) -> int:
        """The jobs that the whole fleet can run at once."""
        return self.instances * self.concurrency

    def __str__(self) -> str:
        return f"{self.instances}x{self.concurrency}"

    @classmethod
    def of(cls, value: object) -> "Fleet":
        """A fleet from "2x8" or (2, 8)."""
        text = "x".join(map(str, value)) if isinstance(value, tuple) else str(value)
        match = re.fullmatch(r"\s*([0-9]{1,12})\s*[xX×*]\s*([0-9]{1,12})\s*", text)
        if not match or not int(match[1]) * int(match[2]):
            raise InputError(f"'{text}' is not a fleet. Write instances x concurrency, as in 2x8.")
        fleet = cls(int(match[1]), int(match[2]))
        if fleet.instances > MAX_INSTANCES or fleet.slots > MAX_SLOTS:
            raise InputError(
                f"{fleet} is past the limit of {MAX_INSTANCES:,} instances or {MAX_SLOTS:,} slots."
            )
        return fleet


class Deployment(Mapping[str, Fleet]):
    """Every fleet of a scenario, by name. `Scenario.deployment` makes one from what a user types."""

    def __init__(self, fleets: Mapping[str, Fleet]) -> None:
        self._fleets = dict(fleets)

    def __getitem__(self, name: str) -> Fleet:
        return self._fleets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fleets)

    def __len__(self) -> int:
        return len(self._fleets)

    def __hash__(self) -> int:
        return hash(frozenset(self._fleets.items()))

    def __str__(self) -> str:
        if self.only:
            return str(self.only)
        return ",".join(f"{name}={fleet}" for name, fleet in self.items())

    def __repr__(self) -> str:
        return f"<Deployment {self}>"

    @property
    def only(self) -> Fleet | None:
        """The one fleet, or None if there are several."""
        if len(self) > 1:
            return None
        return next(iter(self.values()))

    @property
    def instances(self) -> int:
        """The instances of all fleets together."""
        return sum(fleet.instances for fleet in self.values())

    @property
    def slots(self) -> int:
        """The slots of all fleets together."""
        return sum(fleet.slots for fleet in self.values())

    def but(self, name: str, fleet: Fleet) -> "Deployment":
        """A copy in which one fleet differs."""
        return Deployment({**self, name: fleet})


FleetLike = Fleet | tuple[int, int] | str | Mapping[str, Fleet | tuple[int, int] | str]


def read_fleets(value: FleetLike) -> dict[str | None, Fleet]:
    """The fleets that `value` gives, by name. A fleet with no name is under None."""
    if isinstance(value, Mapping):
        return {name: Fleet.of(fleet) for name, fleet in value.items()}
    if not isinstance(value, str) or "=" not in value:
        return {None: Fleet.of(value)}
    fleets: dict[str | None, Fleet] = {}
    for part in re.split(r"[,;]", value.strip(" ,;")):
        name, _, text = part.rpartition("=")
        if name.strip() in fleets:
            raise InputError(f"'{value}' gives the fleet '{name.strip()}' twice. Keep one.")
        fleets[name.strip()] = Fleet.of(text)
    return fleets
