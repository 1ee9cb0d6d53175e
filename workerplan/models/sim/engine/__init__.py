"""The compiled core of the simulator: a few small functions per mechanism, over the records in `state`.

From the bottom up: `memory`, `state`, `chance`, `events`, `lines`, `arrivals`, `ledger`, `broker`, `fetching`,
`cpu`, `pools`, `calls`, `slots`, `instances`, `loop`. A module calls only those before it. Where that would
make a cycle, a function puts a slot on `world.runnable` and the loop carries on with it.
"""
