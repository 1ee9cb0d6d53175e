"""Choosing a deployment, and explaining the choice.

    result = plan(scenario)
    print(result.reason)
    for advice in result.advice:
        print(advice.text, advice.changes, advice.cost)

`search` finds the pick. `margins` estimates how far it can be pushed, `findings` lists the settings that will hurt, and
`risks` ranks what is left. `advice` tries changes that might help, and `reasons` puts all of it into words.
"""

import lazy_loader

# The names are listed, with their types, in __init__.pyi. Each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
