"""The compiled core of the simulator: a few small functions per mechanism, over the records in `state`.

Every function takes the `world`, which is one replication's whole state. A job goes through the modules in this
order, and each module calls only those that are listed before it:

| Modules | Job |
|---|---|
| `memory`, `compiling`, `state` | the records, how compiled code reaches them, and where that code is kept |
| `rng`, `events`, `fifo` | random draws, the event heap, and linked queues |
| `arrivals` | each queue's next fresh job |
| `tallies`, `messages` | what is measured; a job's record, its copies and its family |
| `broker`, `caps`, `recovery`, `fetching` | from a queue to a slot, and back from a dead worker |
| `cpu`, `pools`, `calls`, `slots` | running a job's steps |
| `instances`, `autoscaling` | starting and stopping workers |
| `peaks`, `snapshots` | bins of time |
| `agenda` | the scenario's clock |
| `loop` | the event loop |

Where a call would make a cycle, a function puts a slot on `world.runnable`, and the loop carries on with it.
"""
