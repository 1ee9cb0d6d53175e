"""How many workers? By arithmetic, on a map of fleets, against the goal, and under an autoscaler."""
