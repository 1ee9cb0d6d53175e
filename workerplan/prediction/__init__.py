"""From one deployment to a verdict. `plan`, `predict`, `check` and every view share this one evaluation.

    prediction = predict(scenario, "2x8")
    for row in prediction.goals:
        print(row.metric, row.value, row.limit, row.met)

An `Evaluation` simulates the scenario as it is, and again through each of its `drills`. It adds replications until
every goal is clearly met or missed in its `worst` window. `rules` and `risks` cover what no simulation shows:
memory, pools, a scaler's maximum, and failures too rare to have been drawn.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
