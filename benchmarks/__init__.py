"""Speed, memory and accuracy, measured. `python -m benchmarks` runs the speed set."""
