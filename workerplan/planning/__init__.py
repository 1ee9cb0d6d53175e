"""Choosing a deployment, and explaining the choice.

    result = plan(scenario)
    print(result.reason)
    for advice in result.advice:
        print(advice.text, advice.changes, advice.cost)

`search` has the one loop: estimates propose a deployment, and whole runs confirm it or correct them. `frontier` sizes
one fleet, `system_search` several together, and `policies` their autoscalers. `margins` estimates how far the pick can
be pushed, and `findings` lists the settings that will hurt. `proposals` lists changes that might help, and
`advice` keeps those that simulation confirms. `reasons` puts all of it into words.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
