"""Changes that might make a goal possible, or a deployment cheaper. `advisor` simulates them.

Each source is a function from a `Situation` to series of proposals. A series is one idea at ever larger sizes, such as
a limit raised by 10%, then 30%, and the first that works becomes the advice. To add a kind of advice, add a function.
"""

from collections.abc import Iterator

from workerplan.planning.advice import isolation, limits_and_goals, settings
from workerplan.planning.advice.advisor import RELAXATIONS, Advice, Advisor, Proposal
from workerplan.planning.advice.situation import Series, Situation
from workerplan.prediction.prediction import Prediction

ISOLATION = (isolation.priority, isolation.batch_apart, isolation.cap, isolation.own_fleet)
RELAXING = (
    limits_and_goals.oversized_calls,
    limits_and_goals.higher_limits,
    limits_and_goals.later_goals,
    limits_and_goals.wider_bounds,
)


MOST_RELAXATIONS = 2
"""A limit and a goal may both be in the way before any setting can help."""


def advice_for(situation: Situation, advisor: Advisor) -> list[Advice]:
    """With no pick and no one change that works, the first relaxation is made and the next obstacle is tackled."""
    ideas = _proposals(situation)
    for _ in range(MOST_RELAXATIONS):
        if (advice := advisor.confirmed(ideas)) or situation.pick:
            return advice
        first = next((series[0] for series in ideas if series[0].kind in RELAXATIONS), None)
        if first is None or (search := advisor.search_with(first)) is None:
            return []
        ideas = [
            [_together(first, each) for each in series]
            for series in _proposals(Situation(search, None, search.closest()))
            if series[0].changes.keys() - first.changes.keys()
        ]
    return advisor.confirmed(ideas)


def _together(first: Proposal, second: Proposal) -> Proposal:
    """Two changes as one. It is a relaxation if either is."""
    kept = [each for each in first.parts or (first,) if each.changes.keys() - second.changes.keys()]
    parts = sorted([*kept, *(second.parts or (second,))], key=lambda each: each.kind not in RELAXATIONS)

    def smaller(pick: Prediction) -> Iterator[Proposal]:
        return (_together(first, each) for each in (second.smaller(pick) if second.smaller else ()))

    return Proposal(
        first.kind if first.kind in RELAXATIONS else second.kind,
        ", and ".join(each.text for each in parts),
        first.changes | second.changes,
        second.why if second.kind in RELAXATIONS else f"{second.why} {first.why}".strip(),
        smaller,
        first.needs_code or second.needs_code,
        tuple(parts),
    )


def _proposals(situation: Situation) -> list[Series]:
    """Every series that is worth simulating."""
    fixes = list(settings.from_findings(situation))
    sources = [settings.pace, settings.no_pace, settings.count_running_jobs, *ISOLATION]
    if situation.pick is None:
        sources += RELAXING
    ideas = [series for source in sources for series in source(situation) if series]
    if fixes and situation.loses_jobs:
        # Nothing else can work while deploys lose jobs.
        ideas = [[_together(fixes[0][-1], each) for each in series] for series in ideas]
    return ideas if situation.forbidding else [*fixes, *ideas]
