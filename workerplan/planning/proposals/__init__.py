"""Changes that might make a goal possible, or a deployment cheaper. `planning.advice` simulates them.

Each source is a function from a `Situation` to ladders. A ladder is one idea at ever larger sizes, such as a limit
raised by 5%, then 10%, and the first rung that works becomes the advice. To add a kind of advice, add a function.
"""

from workerplan.planning.proposals import isolation, relaxing, tuning
from workerplan.planning.proposals.situation import Ladder, Situation

__all__ = ["Situation", "proposals"]

ISOLATION = (isolation.priority, isolation.batch_apart, isolation.cap, isolation.own_fleet)
RELAXING = (relaxing.oversized_calls, relaxing.higher_limits, relaxing.later_goals, relaxing.wider_bounds)


def proposals(situation: Situation) -> list[Ladder]:
    """Every ladder that is worth simulating."""
    settings = list(tuning.settings(situation))
    sources = [tuning.pace, tuning.no_pace, *ISOLATION]
    if situation.pick is None:
        sources += RELAXING
    ladders = [ladder for source in sources for ladder in source(situation) if ladder]
    if settings and situation.loses_jobs:
        # Nothing else can work while deploys lose jobs.
        ladders = [[tuning.together(settings[0][-1], rung) for rung in ladder] for ladder in ladders]
    return ladders if situation.forbidding else [*settings, *ladders]
