"""What differs between job libraries. Each folder here is one library, and nothing else names it.

A folder's `__init__.py` lists the values of `worker.runtime` that it runs, as in `RUNTIMES = ("sidekiq",)`.
The embedded queue stands in for any runtime that no folder lists, and for a fleet with a `max_running`.
Beside that file are:

    backend.py    `BACKEND`, a subclass of `Backend`: the queue, and the command that starts a worker
    worker.*      the worker, which runs the scenario's jobs as `loadgen.jobs` directs
    producer.py   `connect`, with which Locust enqueues
    gaps.py       `gaps`, the scenario's keys that this library cannot honour
    app.py        optional: `BACKEND`, a subclass of `AppBackend`, which observes the user's own worker

Workers import this package as they boot, so it imports nothing itself.
"""
