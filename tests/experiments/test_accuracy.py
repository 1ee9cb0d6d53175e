"""Predictions against the recorded runs of real workers in data/accuracy."""

import pytest

from benchmarks import accuracy

# The drain times that miss the standard, as docs/accuracy.md says. They may come closer, but not drift further.
PUBLISHED_MISSES = {
    ("bullmq-cpu", "--fleet 1x7"): 0.056,
    ("bullmq-cpu", "--fleet 1x20"): 0.047,
    ("sidekiq-cpu", "--fleet 1x7"): 0.045,
}
WORKLOADS = [
    pytest.param(folder, route, id=f"{folder.name}, {route}")
    for folder in accuracy.workloads()
    for route in accuracy.routes(folder)
]


@pytest.mark.parametrize(("folder", "route"), WORKLOADS)
def test_the_recorded_fleets_are_predicted_to_the_standard(folder, route):
    for case in accuracy.compare(folder, route):
        assert case.verdict_agrees, case.options
        for figure in case.figures:
            allowed = figure.allowed
            if figure.metric == "drain_s":
                allowed = PUBLISHED_MISSES.get((case.workload, case.options), allowed)
            assert abs(figure.error) <= allowed, (case.options, figure)
