"""Choosing a deployment, and explaining the choice.

    result = plan(scenario)
    print(result.reason)
    for advice in result.advice:
        print(advice.text, advice.changes, advice.cost)

Arithmetic and queueing formulas propose where to start (`needs`). `fleet_search` and `rows` size one fleet,
`system_search` several together, and `policies` their autoscalers. `search` confirms the pick. `margins` finds how
far it can be pushed, and `findings` the settings that will hurt. `proposals` lists changes that might help, and
`advice` keeps those that simulation confirms. `reasons` puts all of it into words.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
