"""Why a run differed from its prediction: the part of a job's time that was furthest from the model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from workerplan import words
from workerplan.models.prepared import PreparedScenario
from workerplan.prediction.prediction import Prediction
from workerplan.runs import Run

BUSY_MACHINE = 0.7
"""Past this share of the machine's CPU, workers begin to wait for a core."""
NOTICEABLE = 0.015
"""A smaller part of a job's time than this is within the allowance for model error."""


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
        what = "overhead: outside its calls, a job"
        if self.kind == "latency":
            what = f"latency under load: calls to {self.downstream}"
        return (
            f"The likeliest cause is {what} took {words.duration(self.measured)}, not "
            f"{words.duration(self.modelled)}. Measure this fleet, fit that run, and plan again."
        )


def likeliest_cause(run: Run, prediction: Prediction) -> Cause:
    """Hold each part of a job's time against the model's."""
    machine_cpu = run.info.machine_cpu or 0.0
    if machine_cpu > BUSY_MACHINE:
        return Cause("busy machine", machine_cpu)
    prepared = PreparedScenario(prediction.scenario)
    extra_s = dict(_slower_calls(run, prepared))
    succeeded = run.attempts[run.attempts.outcome == "ok"]
    slot_s = prediction.mean("slot_s_per_job")
    if len(succeeded) and slot_s and not prediction.mean("throttled_share"):
        overhead_s = sum(
            prepared.shares[job] * fleet.worker.overhead
            for fleet in prepared.fleets.values()
            for job in fleet.jobs
        )
        took_s = float((succeeded.finished_at - succeeded.started_at).mean())
        gap_s = took_s - (slot_s - overhead_s) - sum(extra_s.values())
        modelled_s = max(0.0, slot_s - overhead_s - sum(prepared.per_job.in_flight_s.values()))
        extra_s[Cause("overhead", max(0.0, modelled_s + gap_s), modelled_s)] = gap_s
    worst = max(extra_s, key=lambda cause: abs(extra_s[cause]), default=None)
    if worst and abs(extra_s[worst]) > NOTICEABLE * prepared.per_job.slot_s:
        return worst
    return Cause("chance")


def _slower_calls(run: Run, prepared: PreparedScenario) -> Iterator[tuple[Cause, float]]:
    """For each downstream, its latency against the model's, and the time that the difference adds to a job."""
    if run.calls is None:
        return
    answered = run.calls[run.calls.status == "ok"]
    took = answered.finished_at - answered.started_at - answered.waited_s.fillna(0.0)
    for name, measured_s in took.groupby(answered.downstream).mean().items():
        if calls := prepared.per_job.calls[name]:
            modelled_s = prepared.per_job.in_flight_s[name] / calls
            yield Cause("latency", measured_s, modelled_s, name), (measured_s - modelled_s) * calls
