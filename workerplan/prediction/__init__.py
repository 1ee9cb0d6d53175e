"""From one deployment to a verdict. `plan`, `predict`, `check` and every view share this one evaluation.

    prediction = predict(scenario, "2x8")
    for row in prediction.goals:
        print(row.metric, row.value, row.limit, row.met)

An `Evaluation` splits the system into independent `parts`. `replicating` makes whole runs of each, with its `drills`,
until the sequential test has decided every goal in its `worst_window`. `rules` and `rare_failures` cover what no run
shows: memory, pools, a scaler's maximum, and failures too rare to have been drawn. `estimating` gives the same figures
from the fluid model, where runs would take too long and no verdict is needed. `variants` compares changed systems.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
