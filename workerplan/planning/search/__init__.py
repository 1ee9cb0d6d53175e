"""Which deployment is the cheapest that meets the goal?

`cheapest` has the one loop: estimates propose a deployment, and whole runs confirm it or correct them. `frontier` sizes
one fleet, `fleets` several together, and `scalers` their autoscalers. `needs`, `sizes` and `pacing` are the arithmetic
that bounds them.
"""
