"""Predict, search, explain, measure and verify."""

from workerplan.lazy import lazy_names

__getattr__, __all__ = lazy_names(
    __name__,
    {
        "prediction": "Prediction Predictions",
        "predicting": "predict compare timeline",
        "planner": "plan",
        "plans": "Plan",
        "checking": "check Check",
        "measuring": "measure",
        "verifying": "verify Verification",
    },
)
