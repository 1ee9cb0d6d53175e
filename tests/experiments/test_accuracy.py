"""Predictions against the recorded runs of real workers in data/accuracy."""

import pytest

from benchmarks import accuracy

pytestmark = pytest.mark.slow

REPLICATIONS = 200
CHANCE = 1.08
"""With so few replications, other random numbers move an error by up to this factor of what is allowed."""
# The errors that miss the standard, as docs/accuracy.md gives them. They may come closer, but not drift further.
PUBLISHED_MISSES = {
    ("bullmq-cpu", "fitted blind", "--fleet 1x7"): {"drain_s": 0.051},
    ("bullmq-cpu", "fitted blind", "--fleet 1x20"): {"drain_s": 0.044},
    ("bullmq-cpu", "fitted with steps", "--fleet 1x7"): {"drain_s": 0.060},
    ("bullmq-cpu", "fitted with steps", "--fleet 1x20"): {"drain_s": 0.068},
    ("celery-mixed", "fitted with steps", "--fleet 1x6"): {"wait_mean_s": 0.43, "wait_p95_s": 0.39},
    ("rq", "fitted blind", "--fleet 2x3"): {"failed_share": 0.085},
}
WORKLOADS = [
    pytest.param(folder, route, id=f"{folder.name}, {route}")
    for folder in accuracy.workloads()
    for route in accuracy.routes(folder)
]


@pytest.mark.parametrize(("folder", "route"), WORKLOADS)
def test_the_recorded_fleets_are_predicted_to_the_standard(folder, route):
    for case in accuracy.compare(folder, route, REPLICATIONS):
        assert case.verdict_agrees, case.options
        published = PUBLISHED_MISSES.get((case.workload, route, case.options), {})
        for figure in case.figures:
            allowed = published.get(figure.metric, figure.allowed)
            assert abs(figure.error) <= CHANCE * allowed, (case.options, figure)
