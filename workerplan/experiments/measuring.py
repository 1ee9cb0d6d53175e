"""Real runs: a sample of the scenario on each fleet, one run folder each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from workerplan.errors import InputError
from workerplan.experiments.launch import launch
from workerplan.experiments.order import Progress
from workerplan.experiments.sampling import DEFAULT_SECONDS, Sample, sample_of
from workerplan.files import PathLike
from workerplan.prediction.predicting import chosen_fleet
from workerplan.runs import Run
from workerplan.scenario import Fleet, FleetLike, Scenario
from workerplan.seeds import checked_seed

Watcher = Callable[[Fleet, Progress], None]


@dataclass(frozen=True)
class Rig:
    """How a real run is carried out."""

    seconds: float = DEFAULT_SECONDS
    """About how long a sample should take."""
    full: bool = False
    """Run the scenario as it is, with no sampling."""
    seed: int = 0
    broker: str | None = None
    """A Redis URL to use in place of a private server."""
    web_port: int | None = None
    processes: int = 1
    on_progress: Watcher | None = None

    def sample(self, scenario: Scenario, fleet: Fleet) -> Sample:
        return sample_of(scenario, fleet, self.seconds, self.full)

    def run(self, sample: Sample, stands_for: Fleet, folder: Path, **info: str) -> Run:
        watcher = self.on_progress
        return launch(
            sample.scenario,
            sample.fleet,
            folder,
            seed=checked_seed(self.seed),
            limit_s=sample.limit_s,
            aim_s=None if self.full else self.seconds,
            broker=self.broker,
            info={"notes": sample.notes, "speedup": sample.speedup, "stands_for": str(stands_for), **info},
            on_progress=(lambda progress: watcher(stands_for, progress)) if watcher else None,
            web_port=self.web_port,
            processes=self.processes,
        )


def new_folder(output: PathLike, name: str) -> Path:
    """`output`/`name`, numbered if that is taken: a run is never overwritten."""
    if (Path(output) / "run.toml").exists() or Path(output).is_file():
        raise InputError(f"{output}: is already a file or a run. Name a folder to put runs under.")
    names = (name if number == 1 else f"{name}-{number}" for number in count(1))
    return next(folder for each in names if not (folder := Path(output) / each).exists())


def measure(
    scenario: Scenario,
    fleets: FleetLike | Iterable[FleetLike] | None = None,
    output: PathLike = "runs",
    *,
    seconds: float = DEFAULT_SECONDS,
    full: bool = False,
    seed: int = 0,
    broker: str | None = None,
    web_port: int | None = None,
    processes: int = 1,
    on_progress: Watcher | None = None,
) -> list[Run]:
    """Run each fleet (default: today's) for real, for about `seconds`. See `Rig` for the options."""
    one = (
        fleets is None
        or isinstance(fleets, str)
        or (isinstance(fleets, tuple) and isinstance(fleets[0], int))
    )
    chosen = [chosen_fleet(scenario, fleet) for fleet in ([fleets] if one else fleets)]  # type: ignore[arg-type,union-attr]
    rig = Rig(seconds, full, seed, broker, web_port, processes, on_progress)
    samples = [rig.sample(scenario, fleet) for fleet in chosen]
    return [
        rig.run(sample, fleet, new_folder(output, str(fleet)))
        for sample, fleet in zip(samples, chosen, strict=True)
    ]
