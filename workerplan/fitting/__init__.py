"""Runs in, a scenario out: what the jobs do, how surely that is known, and what had to be assumed.

A recorded time is demand plus waiting, and the simulator adds its own waiting. So the fit first takes out the
waits for connections (`pools`) and cores (`cores`), then reads steps off what is left (`steps`, `around`).
"""

from workerplan.fitting.distributions import Candidate, FittedDistribution
from workerplan.fitting.fitter import Fit, fit

__all__ = ["Candidate", "Fit", "FittedDistribution", "fit"]
