"""The user's own worker, unmodified: started by its own command, and observed from outside.

Real code can do real harm, so a run passes four guards in turn:

1. `backend`: the worker gets only the variables that `[app]` lists, and its broker must be vacant.
2. `startup`: one instance starts first, and is ended at once if it turns to another broker.
3. `trial`: one job goes first, and has to succeed and call the mock.
4. `proxy`: on the user's broker, nobody else's job is run or removed. One that appears ends the run.
"""
