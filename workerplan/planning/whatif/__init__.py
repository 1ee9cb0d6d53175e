"""Questions around a plan. Each function gives a `Result`: a finding in words, and the figures behind it.

Most take a plan, or the prediction of any fleet, and simulate its neighbours quickly, with its seed.
"""

from workerplan.lazy import lazy_names

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "study": "Study",
        "estimating": "estimate sketch",
        "timing": "time_spent",
        "evidence": "replay",
        "formulas": "compare_models",
        "fleets": "alternatives grid",
        "sweeps": "cliff growth latency_sweep",
        "costs": "cost_curve",
        "influence": "next_limits sensitivity",
        "remedying": "remedies",
        "drilling": "drills",
        "review": "advice verifications",
    },
)
