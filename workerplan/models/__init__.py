"""Pure models: closed forms, the rules of limiters, retries and scalers, and the simulator. No files, no printing.

Arithmetic gives floors and ceilings, and the simulator gives everything between them:

    lowest = PreparedScenario(scenario).ceilings(deployment)[0]
    outcomes = simulate(scenario, deployment, seed=0, replications=range(8))

`limiters`, `backoff`, `contention`, `lifecycle` and `scaling` serve both the simulator and real runs. They touch
only attributes and use nothing that Numba cannot compile, so a real run calls them on dataclasses, and the
simulator compiles them over records with the same fields.
"""
