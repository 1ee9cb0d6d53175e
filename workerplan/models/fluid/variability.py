"""How unevenly one fleet's work comes, which sets the waits that chance adds."""

from workerplan.models.prepared import PreparedScenario


def variability_of(prepared: PreparedScenario, name: str) -> tuple[float, float]:
    """The squared coefficients of variation of a fleet's arrivals, and of its jobs' times."""
    own = prepared.work.mix * prepared.fleet_mask(name)
    total = max(float(own.sum()), 1e-300)
    of_arrivals = 1 + (prepared.work.gaps.scv - 1) * total
    # Children come together. Those of a batch come at a known time, and not by chance.
    stream = prepared.work.family(None)
    streamed = max(float(stream @ prepared.fleet_mask(name)), 1e-300)
    for parent, step in prepared.scenario.enqueues():
        if prepared.fleet_names[str(step.enqueue)] == name:
            share = float(stream @ prepared.mask([parent])) * step.times / streamed
            of_arrivals += share * max(0.0, step.times * (1 + step.count.scv) - 1)
    durations = prepared.class_durations
    mean_s, square = own @ durations.mean(axis=1) / total, own @ (durations**2).mean(axis=1) / total
    return of_arrivals, max(0.0, float(square / max(mean_s**2, 1e-300)) - 1)
