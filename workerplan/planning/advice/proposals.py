"""Changes that might make a goal possible, or a deployment cheaper. `advisor` simulates them.

Each source is a function from a `Situation` to series of proposals. A series is one idea at ever larger sizes, such as
a limit raised by 10%, then 30%, and the first that works becomes the advice. To add a kind of advice, add a function.
"""

from workerplan.planning.advice import isolation, limits_and_goals, settings
from workerplan.planning.advice.situation import Series, Situation

ISOLATION = (isolation.priority, isolation.batch_apart, isolation.cap, isolation.own_fleet)
RELAXING = (
    limits_and_goals.oversized_calls,
    limits_and_goals.higher_limits,
    limits_and_goals.later_goals,
    limits_and_goals.wider_bounds,
    limits_and_goals.both,
)


def proposals(situation: Situation) -> list[Series]:
    """Every series that is worth simulating."""
    fixes = list(settings.from_findings(situation))
    sources = [settings.pace, settings.no_pace, settings.count_running_jobs, *ISOLATION]
    if situation.pick is None:
        sources += RELAXING
    ideas = [series for source in sources for series in source(situation) if series]
    if fixes and situation.loses_jobs:
        # Nothing else can work while deploys lose jobs.
        ideas = [[settings.together(fixes[0][-1], each) for each in series] for series in ideas]
    return ideas if situation.forbidding else [*fixes, *ideas]
