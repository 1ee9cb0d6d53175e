"""Runs in, a scenario out: what the jobs do, how surely that is known, and what had to be assumed.

    fitted = fit(load("scenario.toml"), "runs/monday")
    fitted.scenario          # the same scenario, with its jobs filled in
    fitted.replay.sentence   # whether it reproduces Monday

Each stage is a function from frozen inputs to a new value, and `fitter` calls them in this order:

    evidence      Run → Jobs → Evidence      attempts, their calls and their workers, in the scenario's names
    demand        Evidence → Demand          what each attempt asked for, without its waiting
    work          Jobs → RecordedWork → Work the backlog, batches and stream
    jobs          Demand → Classes           steps, children, failures and shares
    downstreams, fleets, tenants             the scenario's other tables
    calibration   Scenario → Scenario        `wait` steps scaled until a simulation takes as long as the run
    replay        Scenario → Replay          the verdict
"""

from workerplan.fitting.distributions import Candidate, FittedDistribution
from workerplan.fitting.fitter import Fit, fit
from workerplan.scenario.fitted import Figure, Replay

__all__ = ["Candidate", "Figure", "Fit", "FittedDistribution", "Replay", "fit"]
