"""Why a run differed from its prediction: the part of a job's time that was furthest from the model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from workerplan import words
from workerplan.models.sim import record
from workerplan.prediction.prediction import Prediction
from workerplan.runs import Run

BUSY_MACHINE = 0.7
"""Past this share of the machine's CPU, workers begin to wait for a core."""
NOTICEABLE = 0.015
"""A smaller part of a job's time than this is within the allowance for model error."""
STANDARD_ERRORS = 2.5


@dataclass(frozen=True)
class Cause:
    """The likeliest reason for a contradiction."""

    kind: Literal["busy machine", "latency", "overhead", "chance"]
    measured: float = 0.0
    """The share of the machine's CPU in use, the time of one call, or a job's time outside its calls."""
    modelled: float = 0.0
    downstream: str | None = None

    @property
    def sentence(self) -> str:
        """The cause in words, with what to do about it."""
        if self.kind == "busy machine":
            return f"The likeliest cause is a busy machine: its CPU was {words.percent(self.measured)} used."
        if self.kind == "chance":
            return (
                "Jobs took as long as modelled, so the likeliest cause is chance (one run in ten falls outside) "
                "or the rules of a limit or of retries."
            )
        what = "overhead: outside its calls, an attempt"
        if self.kind == "latency":
            what = f"latency under load: calls to {self.downstream}"
        return (
            f"The likeliest cause is {what} took {words.duration(self.measured)}, not "
            f"{words.duration(self.modelled)}. Measure this fleet, fit that run, and plan again."
        )


def likeliest_cause(run: Run, prediction: Prediction) -> Cause:
    """Hold each part of a job's time against the same part in a simulated run."""
    machine_cpu = run.info.machine_cpu or 0.0
    if machine_cpu > BUSY_MACHINE:
        return Cause("busy machine", machine_cpu)
    simulated = record(prediction.scenario, prediction.deployment, prediction.seed)
    added_s = dict(_other_latencies(run, simulated))
    overhead = Cause("overhead", _outside_calls_s(run), _outside_calls_s(simulated))
    added_s[overhead] = overhead.measured - overhead.modelled
    noticeable_s = NOTICEABLE * _durations(simulated.attempts).mean()
    causes = [cause for cause, seconds in added_s.items() if abs(seconds) > noticeable_s]
    return max(causes, key=lambda cause: abs(added_s[cause]), default=Cause("chance"))


def _other_latencies(run: Run, simulated: Run) -> Iterator[tuple[Cause, float]]:
    """Each latency that differs from the model's by more than chance, and the time that this adds to an attempt."""
    modelled = _latencies(simulated)
    for name, measured in _latencies(run).items():
        if name not in modelled:
            continue
        gap_s = measured.mean() - modelled[name].mean()
        if abs(gap_s) > STANDARD_ERRORS * math.hypot(measured.sem(), modelled[name].sem()):
            cause = Cause("latency", float(measured.mean()), float(modelled[name].mean()), name)
            yield cause, gap_s * len(measured) / len(run.attempts)


def _latencies(run: Run) -> dict[str, pd.Series]:
    if run.calls is None:
        return {}
    answered = run.calls[run.calls.status == "ok"]
    took = _durations(answered) - answered.waited_s.fillna(0.0)
    return dict(iter(took.groupby(answered.downstream)))


def _outside_calls_s(run: Run) -> float:
    """The mean time for which an attempt had no call open. Calls in parallel make it read too low."""
    attempts_s = _durations(run.attempts)
    in_calls_s = 0.0 if run.calls is None else _durations(run.calls).sum()
    return max(0.0, float(attempts_s.sum() - in_calls_s) / max(1, attempts_s.count()))


def _durations(rows: pd.DataFrame) -> pd.Series:
    return rows.finished_at - rows.started_at
